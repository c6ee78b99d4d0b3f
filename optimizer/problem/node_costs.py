"""What keeping each node costs, as plugins state it in their hints or show it through `cost`."""

from collections.abc import Mapping
from numbers import Real

import numpy as np
from numpy.typing import NDArray

from kubeplace.models.errors import InputError
from kubeplace.models.placement import Placement, Scope
from kubeplace.plugins.base import Plugin, overrides
from kubeplace.plugins.hints import Hints


def checked_cost(plugin: Plugin, placement: Placement, scope: Scope) -> int:
    cost = plugin.cost(placement, scope)
    if type(cost) is int and cost >= 0:
        return cost
    if isinstance(cost, Real) and float(cost).is_integer() and cost >= 0:
        return int(cost)
    raise InputError(
        f"The plugin {plugin.name} returned the cost {cost!r}. Return a whole number of millionths "
        "an hour, 0 or more: round a fraction, and charge for the opposite of what earns a reward."
    )


class NodeCosts:
    def __init__(
        self, origin: Placement, weights: Mapping[Plugin, int], hints: Mapping[Plugin, Hints]
    ) -> None:
        cluster = origin.cluster
        self.prices: dict[Plugin, NDArray[np.int64]] = {}  # of the plugins that cost nothing else
        self.weighted = np.zeros(len(cluster.nodes))
        # The weight with which `cluster.prices` is certain to be in the cost. Proofs rely on it.
        self.price_weight = 0
        for plugin, weight in weights.items():
            stated = hints[plugin].node_prices
            prices = stated if overrides(plugin, "hints") else _observed(plugin, origin)
            if prices is not None and not plugin.breaks_ties:
                self.prices[plugin] = np.array(prices, dtype=np.int64)
                if len(prices) != len(cluster.nodes) or (abs(self.prices[plugin]) != prices).any():
                    raise InputError(
                        f"The hint node_prices of the plugin {plugin.name} needs a whole number of "
                        f"millionths, 0 or more, for each of the {len(cluster.nodes)} nodes."
                    )
                self.weighted += float(weight) * self.prices[plugin]
                if stated is not None and np.array_equal(stated, cluster.prices):
                    self.price_weight += weight


def _observed(plugin: Plugin, origin: Placement) -> list[int] | None:
    """Return what a first pod costs on each node, if that explains all the cost of the input."""
    cluster, empty = origin.cluster, origin.copy()
    groups = [number for number, group in enumerate(cluster.groups) if group.blocks_scale_down]
    if not groups or not all(map(plugin.concerns, groups)):
        return None
    empty.apply({(g, node): n for g in groups for node, n in origin.nodes_of[g].items()}, -1)
    prices = []
    for node in range(len(cluster.nodes)):
        costs, pods = [], [groups[(node + nth) % len(groups)] for nth in range(2)]
        scope = Scope(set(pods), (node,))
        for group in pods:
            costs.append(checked_cost(plugin, empty, scope))
            empty.add(group, node)
        if checked_cost(plugin, empty, scope) != costs[1] or costs[1] < costs[0]:
            return None
        for group in pods:
            empty.add(group, node, -1)
        prices.append(costs[1] - costs[0])
    whole = Scope.whole(cluster)
    used = sum(price for node, price in enumerate(prices) if origin.holders[node])
    explained = checked_cost(plugin, origin, whole) - checked_cost(plugin, empty, whole) == used
    return prices if explained and any(prices) else None
