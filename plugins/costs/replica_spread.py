"""ReplicaSpread: between otherwise equal plans, keep a workload's replicas on different nodes."""

from collections import defaultdict
from collections.abc import Iterable

from kubeplace.models.cluster import Tally
from kubeplace.models.placement import Placement, Scope
from kubeplace.models.pod import Owner
from kubeplace.plugins.base import BuiltIn
from kubeplace.plugins.fragment import Fragment


class ReplicaSpread(BuiltIn):
    """Costs 1 for each pair of replicas that share a node."""

    breaks_ties = True

    def prepare(self) -> None:
        cluster = self.cluster
        members: dict[Owner, list[int]] = defaultdict(list)
        for number, group in enumerate(cluster.groups):
            if group.workload and group.blocks_scale_down:
                members[group.workload].append(number)
        self.replicas: dict[int, Tally] = {}
        for groups in members.values():
            if len(groups) > 1 or len(cluster.groups[groups[0]].pods) > 1:
                self.replicas |= dict.fromkeys(groups, cluster.tally(groups, cluster.index.by_name))

    def concerns(self, group: int) -> bool:
        return group in self.replicas

    def _touched(self, groups: Iterable[int]) -> Iterable[Tally]:
        return dict.fromkeys(self.replicas[group] for group in groups if group in self.replicas)

    def cost(self, placement: Placement, scope: Scope) -> int:
        pairs = 0
        for replicas in self._touched(scope.groups):
            counts = placement.counts(replicas)
            for node in counts if len(counts) < len(scope.nodes) else scope.nodes:
                if (count := counts.get(node, 0)) > 1 and node in scope.nodes:
                    pairs += count * (count - 1) // 2
        return pairs

    def encode(self, fragment: Fragment) -> None:
        for replicas in self._touched(fragment.groups):
            counts, fixed = fragment.tally(replicas), fragment.fixed.counts(replicas)
            size = sum(len(self.cluster.groups[group].pods) for group in replicas.groups)
            for node, cells in fragment.cells(replicas).items():
                most = min(size, fixed.get(node, 0) + sum(fragment.ceilings[c] for c in cells))
                if most > 1:
                    pairs = fragment.above_zero(0, most=most * most)
                    for n in range(1, most):  # the tangents of n(n-1)/2
                        fragment.model.add(pairs >= n * counts[node] - n * (n + 1) // 2)
                    fragment.charge(pairs)
