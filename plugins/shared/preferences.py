"""What a broken soft rule costs a pod: more than a move, and less than a node."""

from collections.abc import Collection

from kubeplace.models.cluster import Cluster, Tally
from kubeplace.models.pod import PodSpec
from kubeplace.models.topology import Mask, Topology

BASE_COST = 2_000  # 0.002 an hour, twice a move
COST_PER_WEIGHT = 80  # so that the highest weight, 100, comes to 0.01
UNWEIGHTED_COST = 5_000  # for the rules that have no weight


def price_of(weight: int) -> int:
    return BASE_COST + COST_PER_WEIGHT * weight


def eligible_nodes(cluster: Cluster, spec: PodSpec) -> Mask:
    """A preference that none of these nodes could meet costs nothing."""
    return cluster.index.selected_by(spec) & cluster.index.tolerated_by(spec.tolerations)


def outside(cluster: Cluster, groups: Collection[int], topology: Topology) -> Tally | None:
    """Count these groups on the nodes that are in no domain; None if there are no such nodes."""
    if topology.labelled.all():
        return None
    return cluster.tally(groups, cluster.index.by_name.within(~topology.labelled))
