"""Preferred node affinity and PreferNoSchedule taints: what a pod pays for its node."""

from collections import defaultdict
from collections.abc import Hashable
from functools import cache

import numpy as np
from numpy.typing import NDArray

from kubeplace.models.node import Taint
from kubeplace.models.placement import Placement, Scope
from kubeplace.models.pod import PodSpec, Toleration
from kubeplace.models.topology import Mask
from kubeplace.plugins.base import Plugin
from kubeplace.plugins.fragment import Fragment
from kubeplace.plugins.hints import Hints
from kubeplace.plugins.shared.preferences import (
    BASE_COST,
    COST_PER_WEIGHT,
    UNWEIGHTED_COST,
    eligible_nodes,
)


class _NodePreference(Plugin):
    """The best of the nodes that a pod may run on cost it nothing."""

    uses_metadata = False

    def wishes(self, spec: PodSpec) -> Hashable:
        """Return what the costs depend on; something false if the pod does not care."""
        raise NotImplementedError

    def rate(self, spec: PodSpec, eligible: Mask) -> NDArray[np.int64]:
        raise NotImplementedError

    def prepare(self) -> None:
        self.costs: dict[int, list[int]] = {}  # by group and node
        known: dict[tuple[Hashable, bytes], list[int]] = {}
        for number, group in enumerate(self.cluster.groups):
            spec = group.pods[0].spec
            if group.blocks_scale_down and (wishes := self.wishes(spec)):
                eligible = eligible_nodes(self.cluster, spec)
                key = (wishes, np.packbits(eligible).tobytes())
                if key not in known:
                    costs = self.rate(spec, eligible) * eligible if eligible.any() else eligible
                    known[key] = costs.tolist() if costs.any() else []
                if known[key]:
                    self.costs[number] = known[key]

    def concerns(self, group: int) -> bool:
        return group in self.costs

    def cost(self, placement: Placement, scope: Scope) -> int:
        total = 0
        for group in scope.groups:
            if costs := self.costs.get(group):
                counts = placement.nodes_of[group]
                few, many = sorted((counts, scope.nodes), key=len)
                total += sum(costs[node] * counts[node] for node in few if node in many)
        return total

    def hints(self) -> Hints:
        return Hints(exact=True)

    def encode(self, fragment: Fragment) -> None:
        for (group, node), count in fragment.count.items():
            if group in self.costs and self.costs[group][node]:
                fragment.charge(self.costs[group][node] * count)


class PreferredNodeAffinity(_NodePreference):
    name = "NodeAffinity"

    def wishes(self, spec: PodSpec) -> Hashable:
        return spec.preferred_nodes

    def rate(self, spec: PodSpec, eligible: Mask) -> NDArray[np.int64]:
        scores = np.zeros(len(eligible), dtype=np.int64)
        for weight, term in spec.preferred_nodes:
            scores += weight * self.cluster.index.matching_any((term,))
        # Nodes rank as the scheduler ranks them, and each step up is worth a move.
        levels = np.unique(scores[eligible])
        better = len(levels) - np.searchsorted(levels, scores, side="right")
        costs: NDArray[np.int64] = BASE_COST * better + COST_PER_WEIGHT * (levels[-1] - scores)
        return costs


class PreferNoSchedule(_NodePreference):
    name = "TaintToleration"

    def prepare(self) -> None:
        self.tainted: dict[Taint, list[int]] = defaultdict(list)
        for number, node in enumerate(self.cluster.nodes):
            for taint in node.taints:
                if taint.effect == "PreferNoSchedule":
                    self.tainted[taint].append(number)
        self.untolerated = cache(self._untolerated)
        super().prepare()

    def _untolerated(self, tolerations: tuple[Toleration, ...]) -> frozenset[Taint]:
        return frozenset(taint for taint in self.tainted if not taint.tolerated_by(tolerations))

    def wishes(self, spec: PodSpec) -> Hashable:
        return bool(self.tainted) and self.untolerated(spec.tolerations)

    def rate(self, spec: PodSpec, eligible: Mask) -> NDArray[np.int64]:
        taints = np.zeros(len(eligible), dtype=np.int64)
        for taint in self.untolerated(spec.tolerations):
            taints[self.tainted[taint]] += 1
        costs: NDArray[np.int64] = UNWEIGHTED_COST * (taints - taints[eligible].min())
        return costs
