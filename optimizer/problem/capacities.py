"""Finds out from a plugin's twin whether its limit is a sum on each node, as a resource is."""

import random

import numpy as np

from kubeplace.models.placement import Change, Placement, Scope
from kubeplace.plugins.base import Plugin
from kubeplace.plugins.hints import Capacity

_MOST_REPLICAS = 4096  # a node that takes so many has no limit that could matter
_MOST_LOAD = 2**50  # so that sums stay exact in the search's floats
_CHECKS, _CHECKED_NODES = 24, 3  # several nodes at once, to tell a zone's limit from a node's


def observed_capacity(plugin: Plugin, origin: Placement) -> Capacity | None:
    """Return demands and rooms that explain the excess of the input and of some random loads.

    On a node that is over its limit, one more pod adds its demand to the excess.
    """
    cluster, empty = origin.cluster, Placement(origin.cluster, empty=True)
    groups = [group for group in range(len(cluster.groups)) if plugin.concerns(group)]
    if not groups or not cluster.nodes:
        return None

    def excess(pods: Change) -> int:
        empty.apply(pods)
        total = sum(found.excess for found in plugin.violations(empty, Scope.of(pods)))
        empty.apply(pods, -1)
        return total

    def overfill(group: int, node: int, replicas: int = 1) -> tuple[int, int]:
        """Double the replicas until they are too many, and return them with their excess."""
        while not (over := excess({(group, node): replicas})) and replicas < _MOST_REPLICAS:
            replicas *= 2
        return replicas, over

    rng = random.Random(0)
    for ballast in rng.sample(groups, min(len(groups), _CHECKS)):
        replicas, over = overfill(ballast, 0)
        if over:
            break
    else:
        return None
    demand, room = [0] * len(cluster.groups), []
    for group in groups:
        pods = {(group, 0): 1} | {(ballast, 0): replicas + (group == ballast)}
        demand[group] = excess(pods) - over
    if min(demand) < 0 or not demand[ballast]:
        return None
    for node in range(len(cluster.nodes)):
        enough, over = overfill(ballast, node, replicas)
        room.append(enough * demand[ballast] - over)
    if min(room) < 0 or max(*room, *demand) > _MOST_LOAD:
        return None
    for _ in range(_CHECKS):
        pods, expected = {}, 0
        for node in rng.sample(range(len(room)), min(len(room), _CHECKED_NODES)):
            load, wanted = 0, room[node] * rng.uniform(0.5, 1.5)
            for group in rng.choices(groups, k=_CHECKS):
                if load <= wanted:
                    pods[group, node] = pods.get((group, node), 0) + 1
                    load += demand[group]
            expected += max(0, load - room[node])
        if excess(pods) != expected:
            return None
    loads = (sum(demand[g] * n for g, n in counts.items()) for counts in origin.groups_on)
    expected = sum(max(0, load - most) for load, most in zip(loads, room, strict=True))
    if sum(found.excess for found in plugin.violations(origin, Scope.whole(cluster))) != expected:
        return None
    return Capacity(np.array(demand, dtype=np.int64), np.array(room, dtype=np.int64))
