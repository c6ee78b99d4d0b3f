"""ReplicaConcentration: the loss of one node or zone takes no more of a workload than it has to."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from kubeplace.models.node import ZONE
from kubeplace.models.topology import NO_DOMAIN, Topology
from kubeplace.plugins.domain_limits import DomainLimit, DomainLimitPlugin

_NODE_PARTS, _ZONE_PARTS = 3, 2  # a node may run a third of the replicas, and a zone half


class ReplicaConcentration(DomainLimitPlugin):
    """A limit is that share rounded up, or what the input's fullest node or zone has."""

    guard = True
    advisory = True
    risk = "Concentration"
    yields = True
    uses_metadata = False

    def limits(self) -> Iterator[DomainLimit]:
        cluster = self.cluster
        # Old nodes have only the beta label, which `Node.zone` knows.
        names = sorted({node.zone for node in cluster.nodes if node.zone})
        numbers = [names.index(node.zone) if node.zone else NO_DOMAIN for node in cluster.nodes]
        zones = Topology(ZONE, names, np.array(numbers, dtype=np.int64))
        for workload, groups in cluster.workloads.items():
            pods = cluster.size(groups)
            for topology, parts in ((cluster.index.by_name, _NODE_PARTS), (zones, _ZONE_PARTS)):
                before: Counter[int] = Counter()
                for group in groups:
                    for node, count in cluster.groups[group].origin.items():
                        before[topology.domain[node]] += count
                del before[NO_DOMAIN]
                # With fewer domains than parts, a new workload could only ever break the share.
                all_pending = topology.labelled.all() and not before
                domains = len(topology.members) if all_pending else parts
                share = -(-pods // max(1, min(parts, domains)))
                yield DomainLimit(str(workload), groups, topology, max(share, *before.values(), 1))
