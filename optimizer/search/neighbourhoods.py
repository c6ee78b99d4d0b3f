"""Small parts of a large cluster that are worth a CP-SAT model of their own."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from kubeplace.models.cluster import CPU, MEMORY
from kubeplace.models.placement import Placement
from kubeplace.models.topology import Mask
from kubeplace.optimizer.node_selection.covering import Floats
from kubeplace.optimizer.problem.rules import Rules
from kubeplace.plugins.base import Violation

# How many groups and nodes each neighbourhood starts from: few, so that CP-SAT can prove its model.
_RIVALS, _BOUND_GROUPS, _VIOLATING_GROUPS, _MOST_HOLDERS = 3, 6, 8, 40
_VIOLATING_NODES, _WAYS_OUT = 4, 3
_DEAR_NODE_DRAWS = 8  # in the hope that one of them can be emptied
_LEAST_LACK = 0.02  # of a node; keeps the odds of a node that just fits finite
_FULL_ODDS, _UNUSED_ODDS = 1e-6, 1e-8  # such nodes are drawn only when the others run out


class Focus(NamedTuple):
    """The groups and nodes that a neighbourhood is about; `widen` adds some around them."""

    groups: list[int]
    nodes: list[int]


class PlacementView:
    """A rough view of a placement to draw neighbourhoods from. It need not be up to date."""

    def __init__(self, rules: Rules, placement: Placement, rng: Generator) -> None:
        self.rules, self.placement, self.rng = rules, placement, rng
        cluster = self.cluster = rules.cluster
        self.typical = np.maximum(1, cluster.room.mean(0))
        self.free: Floats = np.maximum(0, cluster.room - np.array(placement.used)) / self.typical
        self.in_use: Mask = np.array([placement.in_use(n) for n in range(len(cluster.nodes))])

    @cached_property
    def violations(self) -> list[Violation]:
        return [found for _, found in self.rules.violations(self.placement, self.rules.whole)]

    def pick(self, items: list[int], count: int) -> list[int]:
        return [items[index] for index in self.rng.permutation(len(items))[:count].tolist()]

    def draw(self, odds: NDArray[np.floating], count: int) -> list[int]:
        """Draw distinct nodes, in proportion to their odds."""
        keys = odds / self.rng.exponential(size=len(odds))
        return [
            node for node in np.argsort(-keys, kind="stable")[:count].tolist() if odds[node] > 0
        ]

    def nearly_fitting(self, group: int, count: int) -> list[int]:
        request = self.cluster.requests[group]
        lack: Floats = np.maximum(0, request / self.typical - self.free).sum(1)
        possible = self.rules.mask(group) & (request <= self.cluster.room).all(1)
        return self.draw(possible / (lack + _LEAST_LACK) ** 2, count)

    def widen(self, focus: Focus, nodes: int, groups: int) -> Focus:
        """Add nodes with room that the pods there may enter, and groups that run on any of them."""
        placement, facts = self.placement, self.cluster.groups
        residents = [
            g for node in focus.nodes for g in placement.groups_on[node] if facts[g].movable
        ]
        allowed = self.rules.mask(self.pick(residents, 1)[0]) if residents else self.in_use
        chosen = dict.fromkeys(focus.nodes)
        for turn in range(2 * nodes):
            if len(chosen) < max(nodes, len(focus.nodes) + 1):
                spare = self.free[:, turn % 2] if turn % 3 < 2 else self.free.mean(1)
                odds = np.where(
                    allowed, np.where(self.in_use, spare**2 + _FULL_ODDS, _UNUSED_ODDS), 0.0
                )
                chosen |= dict.fromkeys(self.draw(odds, 1))
        others = [
            group
            for node in chosen
            for group in placement.groups_on[node]
            if facts[group].movable or facts[group].evictable
        ]
        opened = dict.fromkeys(focus.groups) | dict.fromkeys(self.pick(others, len(others)))
        return Focus(list(opened)[: max(groups, len(focus.groups))], list(chosen))


def around_unassigned(view: PlacementView) -> Focus | None:
    """A pod that waits or was evicted, and nodes where it could run."""
    groups, unassigned = view.cluster.groups, view.placement.unassigned
    waiting = [group for group in unassigned if groups[group].movable or groups[group].evictable]
    if not waiting:
        return None
    group = max(view.pick(waiting, 2), key=lambda g: (groups[g].pending, groups[g].priority))
    homes = [
        n for n, count in groups[group].origin.items() if view.placement.count(group, n) < count
    ]
    nodes = view.pick(homes, 1) + (view.nearly_fitting(group, 2) if groups[group].movable else [])
    bound = [g for node in nodes for g in view.placement.groups_on[node] if groups[g].pending]
    return Focus([group, *view.pick(waiting, _RIVALS), *view.pick(bound, _BOUND_GROUPS)], nodes)


def around_violation(view: PlacementView) -> Focus | None:
    """A broken rule or a node to drain, and nodes that its pods could go to."""
    placement, cluster = view.placement, view.cluster
    troubles = [(found.groups, found.nodes) for found in view.violations]
    troubles += [
        (placement.groups_on[n], (n,)) for n in sorted(cluster.drain) if placement.holders[n]
    ]
    if not troubles:
        return None
    groups, nodes = troubles[view.rng.integers(len(troubles))]
    movable = view.pick([g for g in sorted(groups) if cluster.groups[g].movable], _VIOLATING_GROUPS)
    hosts = sorted(nodes or {node for group in movable for node in placement.nodes_of[group]})
    if not movable:
        return Focus([], [])
    hosts = view.pick(hosts, _VIOLATING_NODES)
    return Focus(movable, hosts + view.nearly_fitting(movable[0], _WAYS_OUT))


def around_price(view: PlacementView) -> Focus | None:
    """A node that is dear for what it runs, and an unused one that could replace it."""
    cluster, placement = view.cluster, view.placement
    unused = view.free / np.maximum(1e-9, cluster.room / view.typical)
    waste = cluster.prices * unused[:, [CPU, MEMORY]].min(1)
    for node in view.draw(view.in_use * (waste + 1) ** 2, _DEAR_NODE_DRAWS):
        holders = [g for g in placement.groups_on[node] if cluster.groups[g].blocks_scale_down]
        if node not in cluster.kept and not any(map(view.rules.hold, holders)):
            cheaper = ~view.in_use & (cluster.prices < cluster.prices[node])
            return Focus(holders[:_MOST_HOLDERS], [node, *view.draw(cheaper * 1.0, 1)])
    return None


def around_moves(view: PlacementView) -> Focus | None:
    """A node, and those that its pods came from or went to."""
    placement, groups = view.placement, view.cluster.groups
    for node in view.draw(view.in_use * 1.0, 1):
        related = [
            other
            for group in placement.groups_on[node]
            for other in (*groups[group].origin, *placement.nodes_of[group])
            if view.in_use[other]
            and groups[group].origin.get(other) != placement.count(group, other)
        ]
        return Focus([], [node, *view.pick(related, 2)])
    return None


Neighbourhood = Callable[[PlacementView], Focus | None]
