"""What a topology spread constraint counts, and over which nodes; hard and soft ones alike."""

from collections import defaultdict
from dataclasses import dataclass

from kubeplace.models.cluster import Cluster, Tally
from kubeplace.models.pod import PodSpec, Spread
from kubeplace.models.topology import Mask, Topology


@dataclass(frozen=True, slots=True, eq=False)
class SpreadRule:
    spread: Spread
    owners: Tally  # the pods that carry the constraint
    counted: Tally
    floored: bool  # there are fewer domains than minDomains, so the smallest count is taken as 0


def labelled_nodes(cluster: Cluster, spec: PodSpec, hard: bool) -> Mask:
    """Return the nodes that have the keys of all the pod's constraints of one kind."""
    nodes = cluster.index.all
    for spread in spec.spread:
        if spread.hard == hard:
            nodes = nodes & cluster.index.topology(spread.topology_key).labelled
    return nodes


def domains_of(cluster: Cluster, spec: PodSpec, spread: Spread) -> Topology:
    eligible = labelled_nodes(cluster, spec, spread.hard)
    if spread.honor_node_affinity:
        eligible = eligible & cluster.index.selected_by(spec)
    if spread.honor_taints:
        eligible = eligible & cluster.index.tolerated_by(spec.tolerations)
    return cluster.index.topology(spread.topology_key).within(eligible)


def spread_rules(cluster: Cluster, hard: bool) -> list[SpreadRule]:
    carriers: dict[tuple[Spread, str, Topology], list[int]] = defaultdict(list)
    for group in range(len(cluster.groups)):
        pod = cluster.pod(group)
        for spread in pod.spec.spread:
            # An empty selector counts nothing, unlike that of an affinity term.
            counts = spread.selector is not None and spread.selector.requirements
            if spread.hard == hard and counts and not pod.terminating:
                topology = domains_of(cluster, pod.spec, spread)
                carriers[spread, pod.namespace, topology].append(group)
    rules = []
    for (spread, namespace, topology), owners in carriers.items():
        matching = cluster.matching(spread.selector, namespace)
        counted = cluster.tally((g for g in matching if not cluster.pod(g).terminating), topology)
        floored = len(topology.members) < spread.min_domains
        rules.append(SpreadRule(spread, cluster.tally(owners, topology), counted, floored))
    return rules
