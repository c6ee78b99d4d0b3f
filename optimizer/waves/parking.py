"""Where pods can wait, and which of them should, when moves block one another."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from kubeplace.models.step import CompiledStep
from kubeplace.optimizer.problem.rules import Rules


def roomiest(rules: Rules, group: int, count: int) -> list[int]:
    """Return the nodes open to the group that have the most cpu and memory free in the input."""
    room = rules.cluster.room[:, :2]
    free = (room - rules.origin_used[:, :2]) / np.maximum(1, room.mean(0))
    nodes = np.flatnonzero(rules.mask(group))
    best: list[int] = nodes[np.argsort(-free[nodes].min(1), kind="stable")[:count]].tolist()
    return best


def rings(rules: Rules, moves: Iterable[CompiledStep]) -> Iterator[list[CompiledStep]]:
    """Yield the moves off each ring of nodes that wait for one another's pods to leave."""
    groups = rules.cluster.groups
    leaving: dict[int, list[CompiledStep]] = defaultdict(list)
    # The largest pod frees the most; the smaller ones are there in case it finds no place.
    for step in sorted(moves, key=lambda step: groups[step.group].request, reverse=True):
        leaving[step.source].append(step)
    seen: set[int] = set()
    for node in leaving:
        path = []
        while node in leaving and node not in seen:
            seen.add(node)
            path.append(node)
            node = leaving[node][0].target
        if node in path:
            ring = [leaving[member] for member in path[path.index(node) :]]
            yield [steps[0] for steps in ring] + [step for steps in ring for step in steps[1:]]
