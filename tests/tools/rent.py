"""A user's plugin that both a test and a benchmark hold against NodeCost."""

from kubeplace.plugins import Plugin


class Rent(Plugin):
    """The price of nodes as a user would write it: a twin and a fragment, and no hints."""

    def cost(self, placement, scope):
        return sum(self.cluster.prices[node] for node in scope.nodes if placement.in_use(node))

    def encode(self, fragment):
        for node in fragment.nodes:
            fragment.charge(int(self.cluster.prices[node]) * fragment.in_use(node))
