"""The steps that an end state needs, in no order yet."""

from collections import defaultdict
from dataclasses import dataclass
from random import Random

from kubeplace.models.placement import Placement
from kubeplace.optimizer.problem.rules import Rules

NOWHERE = -1


@dataclass(slots=True, eq=False)
class Task:
    """One replica's step. A bind has no source, and an eviction no target."""

    group: int
    source: int
    target: int
    beneficiary: int = NOWHERE  # the pending group that an eviction makes room for
    bound_for: int = NOWHERE  # where a pod that is only parked on `target` goes next


def list_tasks(rules: Rules, end: Placement, rng: Random | None = None) -> list[Task] | None:
    """Return None if some victim makes room for no pending pod. `rng` varies who goes where."""
    cluster = rules.cluster
    sources: dict[int, list[int]] = defaultdict(list)
    targets: dict[int, list[int]] = defaultdict(list)
    for (group, node), replicas in end.differences(rules.origin):
        (targets if replicas > 0 else sources)[group] += [node] * abs(replicas)
    receiving = {node for nodes in targets.values() for node in nodes}
    bound = [group for group in targets if cluster.groups[group].pending]
    kinds = [(node.zone, node.is_spot) for node in cluster.nodes]
    tasks = [Task(group, NOWHERE, node) for group in bound for node in targets[group]]
    for group, nodes in sources.items():
        nodes.sort(key=lambda node: rng.random() if rng else node not in receiving)
        evicted = end.unassigned.get(group, 0)
        for node in nodes[:evicted]:
            beneficiary = _beneficiary(rules, end, bound, group, node)
            if beneficiary is None:
                return None
            tasks.append(Task(group, node, NOWHERE, beneficiary))
        tasks += _pair(group, nodes[evicted:], targets[group], kinds)
    return tasks


def _pair(
    group: int, sources: list[int], targets: list[int], kinds: list[tuple[str | None, bool]]
) -> list[Task]:
    """Pair within a zone and capacity type where possible: such moves upset no spread or share."""
    tasks = []
    for likeness in (2, 1, 0):
        waiting = defaultdict(list)
        for node in targets:
            waiting[kinds[node][:likeness]].append(node)
        unpaired = []
        for node in sources:
            if alike := waiting[kinds[node][:likeness]]:
                tasks.append(Task(group, node, alike.pop()))
            else:
                unpaired.append(node)
        if not unpaired:
            break
        sources, targets = unpaired, [node for nodes in waiting.values() for node in nodes]
    return tasks


def _beneficiary(
    rules: Rules, end: Placement, bound: list[int], victim: int, node: int
) -> int | None:
    """Prefer a pod that the victim itself would keep out; else it makes way for a move."""
    eligible = [group for group in bound if rules.may_evict(victim, group)]
    eligible.sort(key=lambda g: (node not in end.nodes_of[g], -rules.cluster.groups[g].priority))
    end.add(victim, node)
    barred = (
        group
        for group in eligible
        if not all(rules.admits_last(end, group, host) for host in list(end.nodes_of[group]))
    )
    beneficiary = next(barred, eligible[0] if eligible else None)
    end.add(victim, node, -1)
    return beneficiary
