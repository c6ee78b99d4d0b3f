"""Searches single steps for a way to an end state that the sequencer could not reach."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Mapping

from kubeplace.models.placement import Cell, Placement
from kubeplace.optimizer.problem.clock import Clock
from kubeplace.optimizer.problem.rules import Rules
from kubeplace.optimizer.waves.sequencer import Schedule
from kubeplace.optimizer.waves.steps import NOWHERE, Task, list_tasks

_MOST_STATES = 300  # whose steps are tried, the nearest to the end state first
_SECONDS_PER_STEP = 5e-5


def find_detour(rules: Rules, end: Placement, clock: Clock) -> Schedule | None:
    """Any pod may move any number of times, even one that ends where it began. One step a wave."""
    tasks = list_tasks(rules, end)
    if tasks is None:
        return None
    beneficiaries = {task.group: task.beneficiary for task in tasks if task.target == NOWHERE}
    state, limit = rules.origin.copy(), rules.options.max_moves
    gap = dict(end.differences(state))
    queue: list[tuple[int, int, int, list[Task], dict[Cell, int]]] = [(0, 0, 0, [], gap)]
    seen = {frozenset(gap.items())}
    for _ in range(_MOST_STATES):
        if not queue or not clock.left:
            break
        _, moves, _, path, gap = heapq.heappop(queue)
        if not gap:
            return (
                Schedule([[task] for task in path], end.copy(), [], moves) if _park(path) else None
            )
        for task in path:
            state.apply(_change(task))
        for task in _steps(rules, state, end, beneficiaries):
            clock.spend(_SECONDS_PER_STEP)
            left = gap | {cell: gap.get(cell, 0) - n for cell, n in _change(task).items()}
            left = {cell: replicas for cell, replicas in left.items() if replicas}
            spent = moves + (NOWHERE not in (task.source, task.target))
            if (key := frozenset(left.items())) not in seen and (limit is None or spent <= limit):
                seen.add(key)
                distance = sum(map(abs, left.values()))
                heapq.heappush(queue, (distance, spent, len(seen), [*path, task], left))
        for task in reversed(path):
            state.apply(_change(task), -1)
    return None


def _change(task: Task) -> dict[Cell, int]:
    ends = ((task.source, -1), (task.target, 1))
    return {(task.group, node): replicas for node, replicas in ends if node != NOWHERE}


def _steps(
    rules: Rules, state: Placement, end: Placement, beneficiaries: Mapping[int, int]
) -> Iterator[Task]:
    groups, evicted = rules.cluster.groups, state.victims()
    doomed = [group for group in beneficiaries if evicted.get(group, 0) < end.unassigned[group]]
    for number, group in enumerate(groups):
        if group.pending:
            # Its victims go first, so that each eviction precedes its bind.
            if all(beneficiaries[victim] != number for victim in doomed):
                for node, count in sorted(end.nodes_of[number].items()):
                    if state.count(number, node) < count and rules.admits(state, number, node):
                        yield Task(number, NOWHERE, node)
            continue
        spent = sum(count for g, count in evicted.items() if groups[g].budget == group.budget)
        if group.budget and spent >= rules.cluster.allowances[group.budget]:
            continue
        for source in sorted(state.nodes_of[number]):
            if number in doomed:
                yield Task(number, source, NOWHERE, beneficiaries[number])
            state.add(number, source, -1)
            barred = {source, *(group.origin if group.resident else ())}
            nodes = (node for node in rules.whole.nodes if group.movable and node not in barred)
            targets = [node for node in nodes if rules.admits(state, number, node)]
            state.add(number, source)
            yield from (Task(number, source, target) for target in targets)


def _park(path: list[Task]) -> bool:
    """Mark the moves whose pod goes on later. Returns False if a pod moves only to be evicted."""
    arrivals: dict[Cell, list[Task]] = defaultdict(list)
    for task in path:
        if waiting := arrivals[task.group, task.source]:
            if task.target == NOWHERE:
                return False
            waiting.pop().bound_for = task.target
        if NOWHERE not in (task.source, task.target):
            arrivals[task.group, task.target].append(task)
    return True
