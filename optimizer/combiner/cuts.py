"""Cuts end states off a model: those that a twin refuses, and those that steps cannot reach."""

from collections.abc import Collection, Iterable

from ortools.sat.python.cp_model import IntVar

from kubeplace.models.placement import Cell, Placement, Scope
from kubeplace.optimizer.combiner.subproblem import Subproblem
from kubeplace.optimizer.problem.rules import Rules
from kubeplace.plugins.base import Plugin


def cut_refused(problem: Subproblem, end: Placement, changed: Collection[Cell]) -> set[Plugin]:
    """Return the plugins whose twins refuse a solution, having kept each refusal from recurring.

    Only what bears on the `changed` cells is judged. A fragment may allow more than its twin: a
    user's plugin need have none, and not every one knows nominated pods.
    """
    rules, refusing = problem.rules, set()
    for group, node in changed:
        if end.newcomers(group, node):
            end.add(group, node, -1)
            for plugin, _ in rules.refusals(end, group, node)[:1]:
                refusing.add(plugin)
                _cut_arrival(problem, end, plugin, (group, node))
            end.add(group, node)
    for plugin, violation in () if refusing else list(rules.violations(end, Scope.of(changed))):
        if rules.is_worse(plugin, violation):
            refusing.add(plugin)
            groups, nodes = violation.groups, violation.nodes
            cells = [cell for cell in problem.fragment.count if plugin.concerns(cell[0])]
            named = [c for c in cells if c[0] in groups and (not nodes or c[1] in nodes)]
            forbid(problem, end, named if set(named) & set(changed) else cells)
    return refusing


def are_sound(rules: Rules, refusing: Iterable[Plugin]) -> bool:
    """Whether the cuts keep a proof valid. They rely on `concerns` and `links` being complete."""
    return all(rules.hints[plugin].exact for plugin in refusing)


def forbid(problem: Subproblem, end: Placement, cells: Iterable[Cell]) -> None:
    """From now on, one of these cells has to differ from `end`."""
    differences = []
    for cell in cells:
        differs = problem.model.new_bool_var("")
        problem.model.add(problem.fragment.count[cell] != end.count(*cell)).only_enforce_if(differs)
        differences.append(differs)
    problem.model.add_bool_or(differences)


def _cut_arrival(problem: Subproblem, before: Placement, plugin: Plugin, arrival: Cell) -> None:
    """`before` is the solution without the replica that is refused."""
    rules, fragment, (group, node) = problem.rules, problem.fragment, arrival
    nominees = {*rules.cluster.nominated.get(node, ())} - {group}
    cells = [cell for cell in fragment.count if plugin.concerns(cell[0]) or cell[0] in nominees]
    if plugin.links(group).reads:
        before.add(group, node)
        forbid(problem, before, cells)
        before.add(group, node, -1)
        return
    # More pods never lift this refusal, so the fewest that cause it are what has to change.
    lifted: dict[Cell, int] = {}
    for cell in cells:
        least = rules.cluster.groups[group].origin.get(node, 0) if cell == arrival else 0
        while before.count(*cell) > least and cell[0] not in nominees:
            before.add(*cell, -1)
            if not rules.refusals(before, group, node, [plugin]):
                before.add(*cell)
                break
            lifted[cell] = lifted.get(cell, 0) + 1
    ways_out: list[IntVar] = []
    for cell in cells:
        if count := before.count(*cell) + (cell == arrival):
            ways_out.append(fragment.at_least(-fragment.count[cell], 1 - count))
    for nominee in sorted(nominees & before.unassigned.keys() & fragment.unassigned.keys()):
        ways_out.append(fragment.at_least(-fragment.unassigned[nominee], 0))
    problem.model.add_bool_or(ways_out)
    before.apply(lifted)
