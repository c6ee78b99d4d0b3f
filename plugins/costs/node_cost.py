"""NodeCost: each node that cannot be removed costs its price."""

from kubeplace.models.placement import Placement, Scope
from kubeplace.plugins.base import BuiltIn
from kubeplace.plugins.fragment import Fragment


class NodeCost(BuiltIn):
    def prepare(self) -> None:
        self.prices: list[int] = self.cluster.prices.tolist()

    def cost(self, placement: Placement, scope: Scope) -> int:
        return sum(self.prices[node] for node in scope.nodes if placement.in_use(node))

    def encode(self, fragment: Fragment) -> None:
        for node in fragment.nodes:
            fragment.charge(self.prices[node] * fragment.in_use(node))
