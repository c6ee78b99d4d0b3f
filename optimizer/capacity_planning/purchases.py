"""Purchases: which pods a spot node, or one of another architecture, may be bought for."""

from collections import Counter
from collections.abc import Collection, Iterable

import numpy as np

from kubeplace.models.pod import Owner, Pod, PodSpec
from kubeplace.models.selectors import Selector
from kubeplace.models.snapshot import Snapshot
from kubeplace.models.topology import Mask
from kubeplace.optimizer.node_selection.offers import ARCH_KEYS
from kubeplace.plugins.base import Plugin
from kubeplace.plugins.costs.ondemand_spot_balancer import spot_target


def spot_targets(snapshot: Snapshot, pods: Iterable[Pod]) -> dict[Owner, int]:
    """Return the workloads whose annotations let some of these pods run on spot."""
    targets = {}
    for owner, size in Counter(snapshot.workload_of(pod) for pod in pods).items():
        workload = snapshot.workloads.get(owner) if owner else None
        if workload and (workload.spot_percent, workload.min_on_demand) != (None, None):
            targets[workload.identity] = spot_target(workload, size)
    return {owner: target for owner, target in targets.items() if target}


def accepts_arch(spec: PodSpec, arch: str) -> bool:
    def accepts(selector: Selector) -> bool:
        return all(rule.accepts(arch) for rule in selector.requirements if rule.key in ARCH_KEYS)

    terms = spec.node_affinity
    return accepts(spec.node_selector) and (not terms or any(accepts(t.labels) for t in terms))


class Purchases(Plugin):
    advisory = True
    uses_metadata = False

    def __init__(
        self, arches: Collection[str], on_spot: Collection[Owner], kept: Collection[str]
    ) -> None:
        self.arches, self.on_spot, self.kept = arches, on_spot, kept

    def prepare(self) -> None:
        nodes = self.cluster.nodes
        new = np.array([node.name not in self.kept for node in nodes], dtype=bool)
        self.spot = new & np.array([node.is_spot for node in nodes], dtype=bool)
        foreign = [node.labels.get(ARCH_KEYS[0]) not in self.arches for node in nodes]
        self.foreign = new & np.array(foreign, dtype=bool)

    def concerns(self, group: int) -> bool:
        return self.cluster.groups[group].blocks_scale_down

    def mask(self, group: int) -> Mask:
        allowed = self.cluster.index.all
        if self.cluster.groups[group].workload not in self.on_spot:
            allowed = allowed & ~self.spot
        if any(accepts_arch(self.cluster.pod(group).spec, arch) for arch in self.arches):
            allowed = allowed & ~self.foreign
        return allowed

    def reason(self, group: int, node: int) -> str:
        if self.spot[node] and self.cluster.groups[group].workload not in self.on_spot:
            return "spot is bought only for a workload's kubeplace/spot-percent"
        return f"{self.cluster.nodes[node].labels[ARCH_KEYS[0]]} is not in --arch"
