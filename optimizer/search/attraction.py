"""Finds out from a plugin's twin which groups cost less when they share a node."""

import random
from collections import defaultdict

from kubeplace.models.placement import Placement, Scope
from kubeplace.optimizer.problem.clock import Clock
from kubeplace.optimizer.problem.rules import UNIT, Rules
from kubeplace.plugins.base import Plugin

Attraction = dict[int, dict[int, float]]  # by group: what a pod saves beside one of another's

_CROWD, _SAMPLE = 32, 8  # a cost that most pods raise in a crowd is not searched for savings
_MOST_SETS = 24  # that are followed for one group, lest the time be quadratic
_QUESTION_SECONDS = 1.5e-5  # for a counted clock


def attractions(rules: Rules, plugins: list[Plugin], clock: Clock) -> Attraction:
    """Return what was found within the time."""
    found: Attraction = defaultdict(dict)
    for plugin in plugins:
        for (group, other), saving in _Probe(rules, plugin, clock).pairs().items():
            saving_an_hour = rules.weights[plugin] * saving / UNIT
            found[group][other] = found[group].get(other, 0) + saving_an_hour
    return dict(found)


class _Probe:
    """Puts sets of groups on one node of an empty cluster, and halves those that attract a pod."""

    def __init__(self, rules: Rules, plugin: Plugin, clock: Clock) -> None:
        self.plugin, self.clock = plugin, clock
        self.groups = [g for g in rules.whole.groups if plugin.concerns(g)]
        self.empty, self.rng = Placement(rules.cluster, empty=True), random.Random(0)
        self.alone: dict[int, int] = {}

    def pairs(self) -> dict[tuple[int, int], int]:
        groups, rng = self.groups, self.rng
        self.alone = {group: self._added(group) for group in groups if self.clock.left}
        if len(groups) > _CROWD and self.clock.left:
            savings = self._savings(rng.sample(groups, _CROWD), rng.sample(groups, _SAMPLE))
            if sum(saving < 0 for saving in savings.values()) > _SAMPLE / 2:
                return {}
        pairs, followed = {}, dict.fromkeys(groups, 0)
        sets = [(groups, groups)]
        while sets and self.clock.left:
            present, asked = sets.pop()
            savings = self._savings(present, [g for g in asked if followed[g] < _MOST_SETS])
            drawn = [group for group, saving in savings.items() if saving > 0]
            if len(present) == 1:
                for group in drawn:
                    pairs[group, present[0]] = savings[group]
                    followed[group] += 1
            elif drawn:
                half = len(present) // 2
                sets += [(present[:half], drawn), (present[half:], drawn)]
        return pairs

    def _savings(self, present: list[int], asked: list[int]) -> dict[int, int]:
        """By asked group, how much less its first pod costs beside those present than alone."""
        cells, savings = {(group, 0): 1 for group in present}, {}
        self.empty.apply(cells)
        for group in asked:
            if self.clock.left:
                own = cells.get((group, 0), 0)
                self.empty.add(group, 0, -own)
                savings[group] = self.alone[group] - self._added(group)
                self.empty.add(group, 0, own)
        self.empty.apply(cells, -1)
        return savings

    def _added(self, group: int) -> int:
        scope = Scope((group,), (0,))
        before = self.plugin.cost(self.empty, scope)
        self.empty.add(group, 0)
        after = self.plugin.cost(self.empty, scope)
        self.empty.add(group, 0, -1)
        self.clock.spend(_QUESTION_SECONDS)
        return after - before
