"""Pins every variable of a fragment, and compares its verdict with the twins'."""

from collections import Counter
from itertools import product

from ortools.sat.python import cp_model

from kubeplace.models.placement import Scope
from kubeplace.optimizer.combiner.subproblem import Subproblem
from kubeplace.optimizer.problem.objective import Evaluator


def measures(score):
    return score.excess, score.cost, score.ties


def minus(after, before):
    return tuple(a - b for a, b in zip(after, before, strict=True))


def solve_pinned(problem, placement):
    """Return the least excess, cost and ties with these counts, or None if they are refused."""
    model, variables = problem.model.clone(), problem.fragment.count
    if any(placement.count(*cell) for cell in problem.start if cell not in variables):
        return None
    for cell, variable in variables.items():
        model.add(variable == placement.count(*cell))
    values = (problem.excess, problem.cost, problem.ties)
    model.minimize(sum(values))
    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1
    status = solver.solve(model)
    # Exact statuses, so that UNKNOWN or MODEL_INVALID cannot pass for a refusal.
    assert status in (cp_model.OPTIMAL, cp_model.INFEASIBLE), solver.status_name(status)
    return tuple(map(solver.value, values)) if status == cp_model.OPTIMAL else None


def twins_accept(evaluator, placement, cells):
    change = {cell: n for cell, n in placement.differences(evaluator.rules.origin) if cell in cells}
    return evaluator.score(placement) is not None and evaluator.admissible(placement, change)


def shuffled(rng, problem, start):
    """Return a placement that differs from `start` by a few moves, binds and evictions."""
    end, cluster = start.copy(), start.cluster
    for _ in range(rng.choice([1, 1, 2, 3, 6])):
        group, target = rng.choice(list(problem.start))
        sources = [node for node in end.nodes_of[group] if (group, node) in problem.start]
        pending = cluster.groups[group].pending
        if group in end.unassigned and (not sources or rng.random() < 0.7):
            end.add(group, target)
        elif sources:
            if (pending or group in problem.victims) and rng.random() < 0.3:
                end.apply({(group, node): -1 for node in sources[: rng.randint(1, 3)]})
            else:
                end.add(group, rng.choice(sources), -1)
                end.add(group, target)
    # A pinned pod may be a victim, but stays where it is otherwise.
    moved = (end.newcomers(*cell) for cell in problem.start if not cluster.groups[cell[0]].movable)
    # How many victims a subproblem may take is the search's choice, and no plugin's rule.
    most = {g: n if isinstance(n, int) else n.domain.max() for g, n in problem.victims.items()}
    surplus = (end.unassigned.get(group, 0) > count for group, count in most.items())
    return start if any(moved) or any(surplus) else end


def compare(rules, rng, trials, exact=True):
    """Without `exact` the fragment may be the more lenient. Returns what kinds of case came up."""
    evaluator, start, seen = Evaluator(rules), rules.origin, Counter()
    groups = [n for n, group in enumerate(rules.cluster.groups) if group.movable or group.evictable]
    nodes = rules.whole.nodes
    whole = set(product(groups, nodes))
    for _ in range(2):  # the whole cluster, and then a part, from a valid state of the first round
        cells = list(product(groups, nodes))
        if not cells:
            break
        problem, scope, origin = Subproblem(rules, start, cells), Scope.of(cells), start
        base = solve_pinned(problem, origin)
        assert base is not None, "the fragment refuses the placement that it starts from"
        for _ in range(trials):
            end = shuffled(rng, problem, origin)
            story = dict(end.differences(rules.origin)), dict(origin.differences(rules.origin))
            found, valid = solve_pinned(problem, end), twins_accept(evaluator, end, problem.start)
            assert (found is not None) == valid or (found and not exact), story
            seen["valid" if valid else "invalid"] += 1
            if not valid:
                continue
            change = minus(measures(evaluator.score(end)), measures(evaluator.score(origin)))
            assert minus(found, base) == change, story
            for part in (scope, Scope.of(dict(end.differences(origin)))):
                after, before = (measures(evaluator.score(state, part)) for state in (end, origin))
                assert minus(after, before) == change, story
            assert all(plugin.cost(end, rules.whole) >= 0 for plugin in rules.weights)
            seen["excess"] += change[0] != 0
            seen["cost"] += any(change[1:])
            if twins_accept(evaluator, end, whole):
                start = end
        groups = [group for group in groups if rng.random() < 0.7]
        nodes = [node for node in nodes if rng.random() < 0.75]
    return seen
