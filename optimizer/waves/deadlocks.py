"""Foresees deadlocks: pods can trade full nodes only if one of them can wait somewhere else."""

from collections import defaultdict

import numpy as np

from kubeplace.models.placement import Change, Placement
from kubeplace.models.topology import Mask
from kubeplace.optimizer.problem.rules import Rules
from kubeplace.optimizer.waves.parking import roomiest

_PLACES, _SAMPLE = 3, 64


def groups_without_spare_node(rules: Rules) -> Mask:
    """By group: its pods run, and the input has next to no node with room for one of them."""
    cluster = rules.cluster
    has_no_spare_node = np.zeros(len(cluster.groups), dtype=bool)
    free = cluster.room - rules.origin_used
    by_mask: dict[int, list[int]] = defaultdict(list)
    for number, group in enumerate(cluster.groups):
        if group.movable and not group.pending and rules.fit:
            by_mask[id(rules.mask(number))].append(number)
    for groups in by_mask.values():
        roomy = roomiest(rules, groups[0], _SAMPLE)
        requests = cluster.requests[groups][:, None, :]
        places = ((requests <= free[roomy]) | (requests == 0)).all(2).sum(1)
        has_no_spare_node[groups] = places < min(_PLACES, len(roomy) // 8 + 1)
    return has_no_spare_node


def deadlocks(rules: Rules, placement: Placement, change: Change, has_no_spare_node: Mask) -> bool:
    """Whether the change has pods that cannot be parked and that block one another."""
    cluster = rules.cluster
    free = {node: cluster.room[node] - placement.used[node] for _, node in change}
    sources: dict[int, list[int]] = defaultdict(list)
    targets = []
    for (group, node), replicas in change.items():
        if not has_no_spare_node[group]:
            free[node] -= min(0, replicas) * cluster.requests[group]
        elif replicas < 0:
            sources[group] += [node] * -replicas
        else:
            targets += [(group, node)] * replicas
    for group, nodes in sources.items():  # those that no target awaits are evicted
        while len(nodes) > sum(group == other for other, _ in targets):
            free[nodes.pop()] += cluster.requests[group]
    while targets:
        for group, node in targets:
            request = cluster.requests[group]
            if ((request <= free[node]) | (request == 0)).all():
                break
        else:
            return True
        targets.remove((group, node))
        free[node] -= request
        if sources[group]:
            free[sources[group].pop()] += request
    return False
