"""Solves a small cluster as one model, to a proof where time allows."""

from itertools import chain
from random import Random

from kubeplace.models.placement import Placement
from kubeplace.models.step import NOWHERE
from kubeplace.optimizer.combiner.agreement import Agreement
from kubeplace.optimizer.combiner.combiner import Combiner
from kubeplace.optimizer.combiner.cuts import are_sound, cut_refused, forbid
from kubeplace.optimizer.combiner.subproblem import Subproblem, open_cells
from kubeplace.optimizer.problem.clock import Clock
from kubeplace.optimizer.problem.rules import Rules
from kubeplace.optimizer.waves.detours import find_detour
from kubeplace.optimizer.waves.incumbent import Incumbent
from kubeplace.optimizer.waves.sequencer import Schedule
from kubeplace.plugins.base import overrides

# An end state that steps cannot reach is cut off: first alone, then with all that place the stuck
# groups alike, and at last with all that make one of the stuck moves.
_NARROW_CUTS, _GROUP_CUTS, _ALL_CUTS = 4, 16, 30
_PARKING_CUTS = 3
_SAMPLES = 16  # of placements on which a fragment is compared with its twin; each takes a solve
_DETOURS_UP_TO = 200  # variables
_ONE_WORKER_UP_TO = 200  # racing workers would pick among equal plans by chance.


def model_size(rules: Rules) -> int:
    """Count the variables of the whole model, or a few more."""
    nodes = len(rules.cluster.nodes)
    groups = rules.cluster.groups
    return sum(nodes if g.movable else len(g.origin) * g.evictable for g in groups)


def solve_whole(incumbent: Incumbent, clock: Clock, seed: int, workers: int) -> bool:
    """Offer the best end states to the incumbent. Returns whether more time is of no use."""
    rules, start = incumbent.rules, incumbent.schedule.reached.copy()
    problem = Subproblem(rules, start, open_cells(rules, start, *rules.whole))
    if len(problem.start) <= _ONE_WORKER_UP_TO:
        workers = 1
    # The model speaks for a cost, or for a rule that is broken already, only through a fragment.
    scored = (*rules.weights, *(plugin for plugin, _ in rules.broken))
    complete = incumbent.trusts_model and all(overrides(plugin, "encode") for plugin in scored)
    sound, cuts, checked = complete, 0, False
    while cuts < _ALL_CUTS:
        change, proven = Combiner(problem, seed, workers, exact=True).solve(clock)
        if change is None:
            return proven and complete
        end = start.copy()
        end.apply(change)
        if complete and not checked:  # before any cut, which would look like a refusal
            checked = True
            if fault := _contradiction(problem, start, end, clock):
                rules.cluster.notices.append(f"{fault} The plan is safe, but may not be the best.")
                sound = complete = incumbent.trusts_model = False
        if refusing := cut_refused(problem, end, dict(end.differences(rules.origin))):
            sound &= are_sound(rules, refusing)
            if not clock.left:
                return False
            continue
        score = incumbent.evaluator.score(end)
        if score is None:
            return False
        if proven and sound and not cuts:
            incumbent.optimum = score
        if incumbent.optimal and cuts and (score.tiers > incumbent.end_score.tiers):
            return True
        schedule = incumbent.offer(end, clock) if cuts else _reach(incumbent, problem, end, clock)
        settled = incumbent.score.tiers <= score.tiers
        if settled or not proven or (incumbent.optimal and cuts >= _PARKING_CUTS):
            return proven and complete
        _cut(problem, end, schedule, cuts)
        cuts += 1
    return complete


def _contradiction(
    problem: Subproblem, start: Placement, end: Placement, clock: Clock
) -> str | None:
    """Compare fragments that are not hinted `exact` with their twins, at a few placements."""
    rules, rng = problem.rules, Random(0)
    suspects = [p for p in rules.plugins if overrides(p, "encode") and not rules.hints[p].exact]
    if not suspects:
        return None
    agreement = Agreement(problem, start)
    samples = (agreement.valid_sample(rng) for _ in range(_SAMPLES) if clock.left)
    for placement in chain([end], samples):
        if fault := agreement.fault(placement, suspects, lenient=True):
            return fault
    return None


def go_further(incumbent: Incumbent, clock: Clock, seed: int) -> None:
    """Add what a second plan would find, for which the first one's pods have been admitted.

    A pod may pass a spread or an affinity when it arrives, though it would not at the very end.
    """
    rules, score = incumbent.rules, None
    while incumbent.score != score and clock.left:
        score, start = incumbent.score, incumbent.schedule.reached.copy()
        if not any(
            rules.links(step.group).reads for wave in incumbent.schedule.waves for step in wave
        ):
            return
        problem = Subproblem(rules, start, open_cells(rules, start, *rules.whole), admitted=True)
        start.apply(Combiner(problem, seed, exact=True).solve(clock).change or {})
        if (
            better := incumbent.evaluator.score(start)
        ) and better.tiers < incumbent.end_score.tiers:
            _reach(incumbent, problem, start, clock)


def _reach(
    incumbent: Incumbent, problem: Subproblem, end: Placement, clock: Clock
) -> Schedule | None:
    schedule = incumbent.offer(end, clock)
    worth_searching = schedule and schedule.stuck and len(problem.start) <= _DETOURS_UP_TO
    if worth_searching and (detour := find_detour(incumbent.rules, end, clock)):
        incumbent.adopt(detour)
    return schedule


def _cut(problem: Subproblem, end: Placement, schedule: Schedule | None, cuts: int) -> None:
    fragment, groups = problem.fragment, problem.rules.cluster.groups
    stuck = schedule.stuck if schedule else []
    parked = (
        [t for wave in schedule.waves for t in wave if t.bound_for != NOWHERE] if schedule else []
    )
    arrivals = [(step.group, step.target) for step in stuck if step.arrives]
    if cuts >= _GROUP_CUTS and arrivals:
        group, node = arrivals[cuts % len(arrivals)]
        most = max(groups[group].origin.get(node, 0), end.count(group, node) - 1)
        fragment.model.add(fragment.count[group, node] <= most)
        return
    blamed = {step.group for step in stuck or parked} if cuts >= _NARROW_CUTS or not stuck else None
    forbid(problem, end, [cell for cell in fragment.count if not blamed or cell[0] in blamed])
