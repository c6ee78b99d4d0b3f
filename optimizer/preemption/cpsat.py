"""Finds the best victims with the combiner, on the most promising nodes first."""

from collections.abc import Iterable

import numpy as np

from kubeplace.models.placement import Change, Placement, Scope
from kubeplace.optimizer.combiner.combiner import Combiner, Solution
from kubeplace.optimizer.combiner.cuts import are_sound, cut_refused
from kubeplace.optimizer.combiner.subproblem import Subproblem
from kubeplace.optimizer.preemption.victim_bounds import VictimBound, VictimBounds
from kubeplace.optimizer.problem.clock import Clock
from kubeplace.optimizer.problem.objective import Evaluator, VictimScore, victim_score

_FIRST_BATCH, _LARGEST_BATCH = 8, 48


def best_victims(
    evaluator: Evaluator,
    placement: Placement,
    pod: int,
    clock: Clock,
    seed: int,
    nodes: Iterable[int] | None = None,
) -> Solution:
    """Return the change that places one more replica of a pending group, by evictions only.

    Nodes are modelled a batch at a time, and not at all once their bound is no better than the
    best set found. One model over all nodes is too slow to prove anything on a large cluster.
    """
    rules = evaluator.rules
    if rules.gang_shortfall(placement, pod) > 1:
        return Solution(None, True)
    bounds = VictimBounds(rules, placement, pod)
    nodes = np.flatnonzero(rules.mask(pod)).tolist() if nodes is None else nodes
    waiting = sorted(bounds.of(nodes), key=lambda bounded: bounded[:2])
    free = [p.node for p in waiting if not p.bound[1] and rules.admits(placement, pod, p.node)]
    if change := _best_free_node(evaluator, placement, pod, free):
        return Solution(change, True)
    best: Change | None = None
    score: VictimScore | None = None
    proven, size = True, _FIRST_BATCH
    while waiting and clock.left:
        batch, waiting = waiting[:size], waiting[size:]
        problem = _model(bounds, batch, score)
        found = _solve(problem, placement, seed, clock)
        if found.change and evaluator.attempt(placement, found.change):
            placement.apply(found.change, -1)
            best, score = found.change, _score(bounds, found.change)
            waiting = [bounded for bounded in waiting if bounded.bound < score]
        elif found.change:
            proven = False
        proven &= found.proven
        size = min(2 * size, _LARGEST_BATCH)
    return Solution(best, proven and not waiting)


def _solve(problem: Subproblem, placement: Placement, seed: int, clock: Clock) -> Solution:
    """Solve until the twins agree, which they may not if a plugin has no fragment."""
    sound = True
    while clock.left:
        change, proven = Combiner(problem, seed).solve(clock)
        placement.apply(change or {})
        refusing = cut_refused(problem, placement, change or {})
        placement.apply(change or {}, -1)
        if not refusing:
            return Solution(change, proven and sound)
        sound &= are_sound(problem.rules, refusing)
    return Solution(None, False)


def _best_free_node(
    evaluator: Evaluator, placement: Placement, pod: int, nodes: list[int]
) -> Change | None:
    ranked = []
    for node in nodes:
        scope = Scope((pod,), (node,))
        before = evaluator.score(placement, scope, with_unassigned=False)
        placement.add(pod, node)
        after = evaluator.score(placement, scope, with_unassigned=False)
        placement.add(pod, node, -1)
        if before and after:
            ranked.append(([a - b for a, b in zip(after[3:7], before[3:7], strict=True)], node))
    return {(pod, min(ranked)[1]): 1} if ranked else None


def _score(bounds: VictimBounds, change: Change) -> VictimScore:
    victims: dict[int, int] = {}
    for (group, _), replicas in change.items():
        if group != bounds.pod:
            victims[group] = victims.get(group, 0) - replicas
    return victim_score(bounds.rules.cluster, victims)


def _model(
    bounds: VictimBounds, batch: list[VictimBound], to_beat: VictimScore | None
) -> Subproblem:
    groups, pod = bounds.groups, bounds.pod
    highest = to_beat[0] if to_beat else float("inf")
    victims = {c for p in batch for c in bounds.victims(p) if groups[c[0]].priority <= highest}
    victims |= {cell for group, _ in victims for cell in bounds.gang_of(group)}
    cells = [(pod, bounded.node) for bounded in batch] + sorted(victims)
    problem = Subproblem(bounds.rules, bounds.placement, cells, banned=victims)
    fragment, model = problem.fragment, problem.model
    if pod not in fragment.unassigned:
        model.add(False)
        return problem
    model.add(fragment.unassigned[pod] == bounds.placement.unassigned[pod] - 1)
    for node, replicas in fragment.groups[pod].items():  # those placed earlier stay where they are
        model.add(replicas >= problem.start[pod, node])
    if to_beat:
        added = {g: count - problem.evicted.get(g, 0) for g, count in problem.victims.items()}
        count = sum(added.values())
        as_high = fragment.at_least(
            sum(n for g, n in added.items() if groups[g].priority == highest)
        )
        as_many = fragment.at_least(count, to_beat[1])
        model.add(count <= to_beat[1]).only_enforce_if(as_high)
        priorities = sum(groups[group].priority * n for group, n in added.items())
        model.add(priorities < to_beat[2]).only_enforce_if(as_high, as_many)
    return problem
