"""ReplicaSpread: between otherwise equal plans, keep a workload's replicas on different nodes."""

from kubeplace.models.cluster import Tally
from kubeplace.models.placement import Placement, Scope
from kubeplace.plugins.base import IndexedPlugin
from kubeplace.plugins.fragment import Fragment
from kubeplace.plugins.hints import Hints


class ReplicaSpread(IndexedPlugin[Tally]):
    """Costs 1 for each pair of replicas that share a node."""

    breaks_ties = True
    uses_metadata = False

    def prepare(self) -> None:
        cluster = self.cluster
        self.index(
            (cluster.tally(groups, cluster.index.by_name), groups)
            for groups in cluster.workloads.values()
            if cluster.size(groups) > 1
        )

    def cost(self, placement: Placement, scope: Scope) -> int:
        pairs = 0
        for replicas in self.touched(scope.groups):
            counts = placement.counts(replicas)
            for node in counts if len(counts) < len(scope.nodes) else scope.nodes:
                if (count := counts.get(node, 0)) > 1 and node in scope.nodes:
                    pairs += count * (count - 1) // 2
        return pairs

    def hints(self) -> Hints:
        return Hints(exact=True)

    def encode(self, fragment: Fragment) -> None:
        for replicas in self.touched(fragment.groups):
            counts, fixed = fragment.tally(replicas), fragment.fixed.counts(replicas)
            size = self.cluster.size(replicas.groups)
            for node, cells in fragment.cells(replicas).items():
                most = min(size, fixed.get(node, 0) + sum(fragment.ceilings[c] for c in cells))
                if most > 1:
                    pairs = fragment.above_zero(0, most=most * most)
                    for n in range(1, most):  # the tangents of n(n-1)/2
                        fragment.model.add(pairs >= n * counts[node] - n * (n + 1) // 2)
                    fragment.charge(pairs)
