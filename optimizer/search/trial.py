"""Prices a few moves by all the costs, before any rule is asked about them."""

from operator import add, le, sub

from kubeplace.models.placement import Scope
from kubeplace.optimizer.problem.rules import UNIT
from kubeplace.optimizer.search.pod_arrays import PodArrays

_SHIFT_SECONDS, _MOVE_SECONDS = 9e-6, 6e-5  # for each pod or cost, and to ask the rules


class Trial:
    """Most trials are dropped for their cost, so this works on plain lists, which are quicker.

    `shift` changes the placement but not the arrays, and `finish` brings the two together again.
    """

    def __init__(self, arrays: PodArrays) -> None:
        self.arrays, self.placement, rules = arrays, arrays.placement, arrays.rules
        self.group: list[int] = arrays.group.tolist()
        self.node: list[int] = arrays.node.tolist()
        self.home: list[int] = arrays.home.tolist()
        self.size: list[list[float]] = arrays.size.T.tolist()
        self.free: list[list[float]] = arrays.free.T.tolist()
        masks: list[list[bool]] = arrays.allowed.tolist()
        self.allowed = [masks[mask] for mask in arrays.mask.tolist()]
        self.costers = {
            group: arrays.move_check.concerned(group).costers
            for group in set(self.group[: arrays.items])
        }
        self.prices = list(rules.node_costs.prices)
        self.weights = {plugin: weight / UNIT for plugin, weight in rules.weights.items()}
        self.sources: dict[int, int] = {}  # of the items that have been shifted
        self.added = 0.0  # to the cost, an hour
        self.seconds = 0.0  # about what the work has taken, for a counted clock

    def fits(self, item: int, node: int) -> bool:
        return self.allowed[item][node] and all(map(le, self.size[item], self.free[node]))

    def all_fit(self, items: list[int], size: list[float], node: int) -> bool:
        return all(map(le, size, self.free[node])) and all(self.allowed[i][node] for i in items)

    def size_of(self, items: list[int]) -> list[float]:
        return list(map(sum, zip(*(self.size[item] for item in items), strict=True)))

    def fits_instead(self, item: int, other: int) -> bool:
        node = self.node[other]
        room = map(add, self.free[node], self.size[other])
        return self.allowed[item][node] and all(map(le, self.size[item], room))

    def is_overfull(self, node: int) -> bool:
        return min(self.free[node]) < 0

    def shift(self, *moves: tuple[int, int]) -> float:
        """Send items to nodes, whether they fit or not. Return what that adds to the cost."""
        placement, holders = self.placement, self.placement.holders
        groups, plugins = set(), []
        nodes: set[int] = set()
        for item, target in moves:
            source, group = self.node[item], self.group[item]
            groups.add(group)
            nodes.update((source, target))
            plugins += self.costers[group]
            if holders[source] <= len(moves) or not holders[target]:
                plugins += self.prices
        scope, asked = Scope(groups, nodes), dict.fromkeys(plugins)
        added = -self.arrays.move_cost * placement.moves
        for plugin in asked:
            added -= self.weights[plugin] * plugin.cost(placement, scope)
        for item, target in moves:
            self.sources.setdefault(item, self.node[item])
            self._put(item, target)
        for plugin in asked:
            added += self.weights[plugin] * plugin.cost(placement, scope)
        added += self.arrays.move_cost * placement.moves
        self.added += added
        self.seconds += _SHIFT_SECONDS * (len(moves) + len(asked))
        return added

    def take_back(self, items: list[int], added: float) -> None:
        """Undo the last shift, which was these items' first and added so much."""
        for item in items:
            self._put(item, self.sources.pop(item))
        self.added -= added

    def finish(self, keep: bool) -> bool:
        """Drop the shifts or, with `keep`, make them moves if the rules agree."""
        moves = [(i, self.node[i]) for i, source in self.sources.items() if self.node[i] != source]
        for item, _ in moves:
            self._put(item, self.sources[item])
        self.sources, self.added = {}, 0.0
        self.seconds += keep * _MOVE_SECONDS * len(moves)
        if not (keep and moves and self.arrays.move(moves)):
            return False
        for item, target in moves:
            self._record(item, target)
        return True

    def _put(self, item: int, target: int) -> None:
        self.placement.add(self.group[item], self.node[item], -1)
        self.placement.add(self.group[item], target)
        self._record(item, target)

    def _record(self, item: int, target: int) -> None:
        source, size, free = self.node[item], self.size[item], self.free
        free[source] = list(map(add, free[source], size))
        free[target] = list(map(sub, free[target], size))
        self.node[item] = target
