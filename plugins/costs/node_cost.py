"""NodeCost: each node that cannot be removed costs its price."""

from kubeplace.models.placement import Placement, Scope
from kubeplace.plugins.base import Plugin
from kubeplace.plugins.fragment import Fragment
from kubeplace.plugins.hints import Hints


class NodeCost(Plugin):
    uses_metadata = False

    def prepare(self) -> None:
        self.prices: list[int] = self.cluster.prices.tolist()

    def cost(self, placement: Placement, scope: Scope) -> int:
        return sum(self.prices[node] for node in placement.staying(scope.nodes))

    def hints(self) -> Hints:
        return Hints(node_prices=self.prices, exact=True)

    def encode(self, fragment: Fragment) -> None:
        for node, stays in fragment.staying().items():
            fragment.charge(self.prices[node] * stays)
