"""Pins every count of a subproblem, and compares the fragments' verdict with the twins'."""

from collections import Counter
from collections.abc import Iterable
from random import Random
from typing import NamedTuple

from ortools.sat.python import cp_model

from kubeplace.models.placement import Placement, Scope
from kubeplace.models.wording import listed
from kubeplace.optimizer.combiner.solving import new_solver
from kubeplace.optimizer.combiner.subproblem import Subproblem
from kubeplace.optimizer.problem.node_costs import checked_cost
from kubeplace.optimizer.problem.objective import Evaluator
from kubeplace.plugins.base import Plugin
from kubeplace.plugins.fragment import largest

_STEPS = (1, 1, 2, 3, 6)  # by which a sample differs from the start; few, or it is seldom valid
_DRAWS = 20
_SHOWN_CELLS = 6


class Measures(NamedTuple):
    excess: int
    costs: dict[Plugin, int]


class Agreement:
    """Compares differences from `start`, since a fragment may leave out what cannot change."""

    def __init__(self, problem: Subproblem, start: Placement) -> None:
        self.problem, self.start, self.rules = problem, start, problem.rules
        self.evaluator = Evaluator(self.rules)
        self.base = self._modelled(start)
        self.seen: Counter[str] = Counter()  # the kinds of case that have come up

    def sample(self, rng: Random) -> Placement:
        """Return a placement that differs from the start by a few moves, binds and evictions."""
        problem, end, groups = self.problem, self.start.copy(), self.rules.cluster.groups
        cells = list(problem.start)
        for _ in range(rng.choice(_STEPS) if cells else 0):
            group, target = rng.choice(cells)
            sources = [node for node in end.nodes_of[group] if (group, node) in problem.start]
            may_stay_out = groups[group].pending or group in problem.victims
            if group in end.unassigned and (not sources or rng.random() < 2 / 3):
                end.add(group, target)
            elif sources and may_stay_out and rng.random() < 1 / 3:
                end.apply({(group, node): -1 for node in sources[: rng.randint(1, 3)]})
            elif sources:
                end.add(group, rng.choice(sources), -1)
                end.add(group, target)
        # Which pods may move, and how many be evicted, is the engine's choice and no plugin's rule.
        moved = (end.newcomers(*cell) for cell in cells if not groups[cell[0]].movable)
        most = {g: largest(n) for g, n in problem.victims.items()}
        surplus = (end.unassigned.get(group, 0) > count for group, count in most.items())
        return self.start if any(moved) or any(surplus) else end

    def valid_sample(self, rng: Random) -> Placement:
        """Return a sample that the twins accept. Most are not, so this draws several."""
        samples = (self.sample(rng) for _ in range(_DRAWS))
        valid = (end for end in samples if self.twins_accept(end))
        return next((end for end in valid if any(end.differences(self.start))), self.start)

    def twins_accept(self, end: Placement) -> bool:
        differences = end.differences(self.rules.origin)
        change = {cell: count for cell, count in differences if cell in self.problem.start}
        return self.evaluator.score(end) is not None and self.evaluator.admissible(end, change)

    def fault(self, end: Placement, suspects: Iterable[Plugin], lenient: bool) -> str | None:
        """Say how the two differ. With `lenient` a fragment may allow more than its twin."""
        found, valid = self._modelled(end), self.twins_accept(end)
        self.seen["valid" if valid else "invalid"] += 1
        names = " or ".join(dict.fromkeys(plugin.name for plugin in suspects))
        if self.base is None:
            return f"The fragment of {names} refuses the placement that it starts from."
        after = f"After {self._describe(end)},"
        if not valid:
            if found is None or lenient:
                return None
            return f"{after} the fragment of {names} allows what its twin refuses."
        if found is None:
            return f"{after} the fragment of {names} refuses what its twin allows."
        changed = Scope.of(dict(end.differences(self.start)))
        for scope in (self.rules.whole, changed):
            now, before = self._judged(end, scope), self._judged(self.start, scope)
            twin = "its twin" if scope is self.rules.whole else "its twin, asked only about those,"
            for plugin, cost in found.costs.items():
                ours, theirs = (
                    cost - self.base.costs[plugin],
                    now.costs[plugin] - before.costs[plugin],
                )
                self.seen["cost"] += theirs != 0
                if ours != theirs:
                    return (
                        f"{after} the fragment of {plugin.name} changes the cost by {ours:+}, and "
                        f"{twin} by {theirs:+}."
                    )
            ours, theirs = found.excess - self.base.excess, now.excess - before.excess
            self.seen["excess"] += theirs != 0
            if ours != theirs:
                return (
                    f"{after} the fragment of {names} changes the excess by {ours:+}, and {twin} "
                    f"by {theirs:+}."
                )
        return None

    def _judged(self, placement: Placement, scope: Scope) -> Measures:
        excess = sum(found.excess for _, found in self.rules.violations(placement, scope))
        return Measures(excess, {p: checked_cost(p, placement, scope) for p in self.problem.costs})

    def _modelled(self, placement: Placement) -> Measures | None:
        """Return the least that the model charges for these counts, or None if it refuses them."""
        problem, variables = self.problem, self.problem.fragment.count
        if any(placement.count(*cell) for cell in problem.start if cell not in variables):
            return None
        model = problem.model.clone()
        for cell, variable in variables.items():
            model.add(variable == placement.count(*cell))
        model.minimize(problem.excess + sum(problem.costs.values()))
        solver = new_solver(0)
        if (status := solver.solve(model)) == cp_model.INFEASIBLE:
            return None
        if status != cp_model.OPTIMAL:
            raise RuntimeError(f"a plugin built an invalid model: {model.validate()}")
        costs = {plugin: solver.value(cost) for plugin, cost in problem.costs.items()}
        return Measures(solver.value(problem.excess), costs)

    def _describe(self, end: Placement) -> str:
        cluster = self.rules.cluster
        cells = [
            f"{count:+} of {cluster.groups[group].subject} on {cluster.nodes[node].name}"
            for (group, node), count in end.differences(self.start)
        ]
        return listed(cells, _SHOWN_CELLS) or "no change"
