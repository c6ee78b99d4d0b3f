"""Takes one pod from each of many nodes, and deals them out again at the least cost."""

import numpy as np
from numpy.random import Generator
from ortools.graph.python.linear_sum_assignment import SimpleLinearSumAssignment

from kubeplace.models.placement import Scope
from kubeplace.models.step import NOWHERE
from kubeplace.optimizer.node_selection.covering import Floats, Ints
from kubeplace.optimizer.problem.clock import Clock
from kubeplace.optimizer.problem.rules import UNIT
from kubeplace.optimizer.search.pod_arrays import PodArrays

_MOST_NODES, _MOST_QUESTIONS = 200, 3000  # in one deal; a question is a group on a node
_BLANK_ODDS = 0.1  # that a node gives no pod, so that it may end with one more
_STEPS = 1e9  # the largest cost, in the whole numbers that the solver needs
_DEAL_SECONDS, _QUESTION_SECONDS = 3e-3, 1.2e-5  # for a counted clock


def reassign(arrays: PodArrays, rng: Generator, clock: Clock) -> None:
    """Finds the long cycles of moves that no swap would.

    The assignment is exact for costs that arise node by node. For others it is a guess, so each
    of its cycles is kept only if it lowers the true cost.
    """
    while clock.left:
        items = _draw(arrays, rng)
        clock.spend(_DEAL_SECONDS)
        if len(items) < 2 or (costs := _costs(arrays, items, clock)) is None:
            return
        nodes, targets = arrays.node[items].tolist(), _assignment(costs)
        while targets:
            row, moves = next(iter(targets)), []
            while row in targets:
                if (column := targets.pop(row)) != row and items[row] < arrays.items:
                    moves.append((items.item(row), nodes[column]))
                row = column
            if moves and arrays.move(moves):
                arrays.commit()


def _draw(arrays: PodArrays, rng: Generator) -> Ints:
    """Return an item or the blank of each of some nodes."""
    check, facts = arrays.move_check, arrays.cluster.groups
    items: list[int] = []
    groups = set()
    nodes = rng.permutation(arrays.nodes)[:_MOST_NODES].tolist()
    for node, blank, which in zip(nodes, *rng.random((2, len(nodes))).tolist(), strict=True):
        usable = [
            item
            for item in arrays.on[node]
            if check.concerned(group := arrays.group.item(item)).costers
            and not (check.has_no_spare_node[group] or facts[group].resident)
        ]
        if usable and blank > _BLANK_ODDS:
            items.append(usable[int(which * len(usable))])
            groups.add(arrays.group.item(items[-1]))
        elif arrays.on[node] or not arrays.prices[node] or blank < _BLANK_ODDS:
            items.append(arrays.items + node)
        if len(groups) * len(items) > _MOST_QUESTIONS:
            break
    return np.array(items, dtype=np.int64)


def _costs(arrays: PodArrays, items: Ints, clock: Clock) -> Floats | None:
    """[item, item]: what the first costs in the place of the second. None if time runs out."""
    placement, weights = arrays.placement, arrays.rules.weights
    nodes, groups, real = arrays.node[items], arrays.group[items], items < arrays.items
    room = arrays.free[:, nodes] + arrays.size[:, items]
    possible = (arrays.size[:, items, None] <= room[:, None, :]).all(0)
    possible &= arrays.allowed[arrays.mask[items][:, None], nodes] & real[:, None]
    np.fill_diagonal(possible, real)
    costs = np.where(real[:, None], np.inf, np.zeros(possible.shape))
    taken = dict.fromkeys(zip(groups[real].tolist(), nodes[real].tolist(), strict=True), -1)
    placement.apply(taken)
    for group in np.unique(groups[real]).tolist():
        rows, concerned = real & (groups == group), arrays.move_check.concerned(group)
        columns = np.flatnonzero(possible[rows].any(0) if clock.left else ()).tolist()
        by_node = np.full(len(items), np.inf)
        for column in columns:
            node, scope = nodes.item(column), Scope((group,), (nodes.item(column),))
            if rows[column] or not any(
                plugin.refusal(placement, group, node) for plugin in concerned.refusers
            ):
                added = 0.0 if placement.in_use(node) else arrays.prices.item(node) * UNIT
                for sign in (1, -1):
                    for plugin in concerned.costers:
                        added -= sign * weights[plugin] * plugin.cost(placement, scope)
                    placement.add(group, node, sign)
                by_node[column] = added / UNIT
        costs[rows] = np.where(possible[rows], by_node, np.inf)
        clock.spend(_QUESTION_SECONDS * len(columns))
    placement.apply(taken, -1)
    homes = arrays.home[items][:, None]
    costs += arrays.move_cost * ((homes != nodes) & (homes != NOWHERE) & real[:, None])
    return costs if np.isfinite(costs.diagonal()).all() else None


def _assignment(costs: Floats) -> dict[int, int]:
    """By row, its column in a cheapest assignment. Among equals a row keeps its own."""
    rows, columns = np.nonzero(np.isfinite(costs))
    finite = costs[rows, columns]
    whole = np.rint(finite / max(1e-9, np.abs(finite).max()) * _STEPS) + (rows != columns)
    solver = SimpleLinearSumAssignment()
    solver.add_arcs_with_cost(
        rows.astype(np.int32), columns.astype(np.int32), whole.astype(np.int64)
    )
    if solver.solve() != solver.OPTIMAL:
        return {}
    return {row: solver.right_mate(row) for row in range(len(costs))}
