"""Solves a small cluster as one model, to a proof where time allows."""

from collections.abc import Collection

from kubeplace.models.placement import Cell, Placement
from kubeplace.optimizer.clock import Clock
from kubeplace.optimizer.rules import Rules
from kubeplace.optimizer.search.combiner import Combiner
from kubeplace.optimizer.search.incumbent import Incumbent
from kubeplace.optimizer.search.subproblem import Subproblem, open_cells
from kubeplace.optimizer.sequencing.sequencer import Route
from kubeplace.optimizer.sequencing.tasks import NOWHERE
from kubeplace.plugins.base import overrides

# An end state that steps cannot reach is cut off: first alone, then with all that place the stuck
# groups alike, and at last with all that make one of the stuck moves.
_NARROW_CUTS, _GROUP_CUTS, _ALL_CUTS = 4, 16, 30
_PARKING_CUTS = 3


def model_size(rules: Rules) -> int:
    """Count the variables of the whole model, or a few more."""
    nodes = len(rules.cluster.nodes)
    groups = rules.cluster.groups
    return sum(nodes if g.loose else len(g.origin) * g.evictable for g in groups)


def solve_whole(incumbent: Incumbent, clock: Clock, seed: int, workers: int) -> bool:
    """Offer the best end states to the incumbent. Returns whether more time is of no use."""
    rules, start = incumbent.rules, incumbent.route.reached.copy()
    problem = Subproblem(rules, start, open_cells(rules, start, *rules.whole))
    # The model speaks for a plugin only if the plugin has a fragment.
    complete = all(overrides(p, "encode") for p in (*rules.checkers, *rules.weights))
    for cuts in range(_ALL_CUTS):
        change, proven = Combiner(problem, seed, workers, exact=True).solve(clock)
        if change is None:
            return proven
        end = start.copy()
        end.apply(change)
        score = incumbent.judge.score(end)
        if score is None:
            return False
        if proven and complete and not cuts:
            incumbent.optimum = score
        if incumbent.optimal and cuts and (score.tiers > incumbent.end_score.tiers):
            return True
        route = incumbent.offer(end, clock)
        settled = incumbent.score.tiers <= score.tiers
        if settled or not proven or (incumbent.optimal and cuts >= _PARKING_CUTS):
            return proven and complete
        _cut(problem, end, route, cuts)
    return True


def _cut(problem: Subproblem, end: Placement, route: Route | None, cuts: int) -> None:
    fragment, groups = problem.fragment, problem.rules.cluster.groups
    stuck = route.stuck if route else []
    parked = [t for wave in route.waves for t in wave if t.bound_for != NOWHERE] if route else []
    arrivals = [(task.group, task.target) for task in stuck if task.target != NOWHERE]
    if cuts >= _GROUP_CUTS and arrivals:
        group, node = arrivals[cuts % len(arrivals)]
        most = max(groups[group].origin.get(node, 0), end.count(group, node) - 1)
        fragment.model.add(fragment.count[group, node] <= most)
        return
    blamed = {task.group for task in stuck or parked} if cuts >= _NARROW_CUTS or not stuck else None
    _forbid(problem, end, [cell for cell in fragment.count if not blamed or cell[0] in blamed])


def _forbid(problem: Subproblem, end: Placement, cells: Collection[Cell]) -> None:
    differences = []
    for cell in cells:
        differs = problem.model.new_bool_var("")
        problem.model.add(problem.fragment.count[cell] != end.count(*cell)).only_enforce_if(differs)
        differences.append(differs)
    problem.model.add_bool_or(differences)
