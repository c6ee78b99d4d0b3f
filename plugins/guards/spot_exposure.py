"""SpotExposure: no more of a workload ends on spot than began there, unless it asks for that."""

from collections.abc import Iterator

import numpy as np

from kubeplace.models.topology import NO_DOMAIN, Topology
from kubeplace.plugins.domain_limits import DomainLimit, DomainLimitPlugin


class SpotExposure(DomainLimitPlugin):
    guard = True
    advisory = True
    risk = "Spot"
    yields = True
    uses_metadata = False

    def limits(self) -> Iterator[DomainLimit]:
        cluster = self.cluster
        is_spot = [node.is_spot for node in cluster.nodes]
        spot = Topology("capacity type", ["spot"], np.where(is_spot, 0, NO_DOMAIN))
        for owner, groups in cluster.workloads.items():
            workload = cluster.snapshot.workloads.get(owner)
            if not workload or (workload.spot_percent, workload.min_on_demand) == (None, None):
                origins = (cluster.groups[group].origin.items() for group in groups)
                before = sum(count for origin in origins for n, count in origin if is_spot[n])
                yield DomainLimit(str(owner), groups, spot, before)
        # A pending pod without a controller is a workload of its own.
        for number, group in enumerate(cluster.groups):
            if group.pending and not group.workload:
                yield DomainLimit(group.subject, [number], spot, 0)
