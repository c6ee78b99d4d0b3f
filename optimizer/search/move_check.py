"""Asks the twins about a move or a swap, leaving resources to the board."""

from collections.abc import Container, Hashable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from kubeplace.models.placement import Cell, Placement, Scope
from kubeplace.optimizer.problem.rules import UNIT, Rules
from kubeplace.optimizer.waves.deadlocks import groups_without_spare_node
from kubeplace.optimizer.waves.steps import NOWHERE
from kubeplace.plugins.base import Plugin
from kubeplace.plugins.costs.node_cost import NodeCost

_MOST_KINDS = 16


class Shift(NamedTuple):
    group: int
    source: int
    target: int


class _Watch(NamedTuple):
    refusers: list[Plugin]
    checkers: list[Plugin]  # whose refusals alone would not keep their violations from growing
    costers: list[Plugin]


class MoveCheck:
    def __init__(self, rules: Rules, banned: Container[Cell]) -> None:
        self.rules, self.banned = rules, banned
        self.soft = [p for p in rules.weights if not p.breaks_ties and not isinstance(p, NodeCost)]
        # What the input breaks may be mended, and must then not creep back.
        self._broken = {(p, group) for p, violation in rules.broken for group in violation.groups}
        self.watch = cache(self._watch)
        self.has_no_spare_node = groups_without_spare_node(rules)
        # Spread and spot rules treat the nodes of one zone and capacity type alike: one kind.
        kinds: dict[object, int] = {}
        numbers = [kinds.setdefault((n.zone, n.is_spot), len(kinds)) for n in rules.cluster.nodes]
        self.kind = np.array([*numbers, len(kinds)]) % _MOST_KINDS
        # [group, from kind, to kind]: such a rule has lately refused this. It only saves tries.
        self.discouraged = np.zeros((len(rules.cluster.groups), *[self.kind.max() + 1] * 2), bool)

    def _watch(self, group: int) -> _Watch:
        rules = self.rules
        refusers = [plugin for plugin in rules.refusers(group) if plugin is not rules.fit]
        checkers = [
            plugin
            for plugin in refusers
            if plugin in rules.checkers
            and (plugin.entangles(group) or (plugin, group) in self._broken)
        ]
        return _Watch(
            refusers, checkers, [plugin for plugin in self.soft if plugin.concerns(group)]
        )

    def apply(self, placement: Placement, shifts: Sequence[Shift], worth: float) -> float | None:
        """Make the shifts and return what they add to the soft costs, an hour.

        Returns None, with nothing changed, if a rule objects or that is not below `worth`.
        """
        checkers: list[Plugin] = []
        costers: list[Plugin] = []
        for group, _, target in shifts:
            if (group, target) in self.banned:
                return None
            watch = self.watch(group)
            checkers += [plugin for plugin in watch.checkers if plugin not in checkers]
            costers += [plugin for plugin in watch.costers if plugin not in costers]
        if not costers and worth <= 0:
            return None
        scope = None
        if checkers or costers:
            nodes = {node for shift in shifts for node in shift[1:]} - {NOWHERE}
            scope = Scope({shift.group for shift in shifts}, nodes)
            excesses, cost = self._measure(placement, scope, checkers, costers)
        if not self._arrive(placement, shifts):
            return None
        added = 0.0
        limit = self.rules.options.max_moves
        allowed = limit is None or placement.moves <= limit
        if scope and allowed:
            after, new_cost = self._measure(placement, scope, checkers, costers)
            added = (new_cost - cost) / UNIT
            worse = [key[0] for key, excess in after.items() if excess > excesses.get(key, 0)]
            for shift in shifts if worse else ():
                self._discourage(worse[0], shift)
            allowed = added < worth and not worse
        if allowed:
            return added
        self.revert(placement, shifts)
        return None

    def revert(
        self, placement: Placement, shifts: Sequence[Shift], arrived: int | None = None
    ) -> None:
        for group, _, target in shifts[:arrived]:
            if target != NOWHERE:
                placement.add(group, target, -1)
        for group, source, _ in shifts:
            if source != NOWHERE:
                placement.add(group, source)

    def _arrive(self, placement: Placement, shifts: Sequence[Shift]) -> bool:
        for group, source, _ in shifts:
            if source != NOWHERE:
                placement.add(group, source, -1)
        for done, (group, _, target) in enumerate(shifts):
            if target != NOWHERE:
                for plugin in self.watch(group).refusers:
                    if plugin.refusal(placement, group, target):
                        self._discourage(plugin, shifts[done])
                        self.revert(placement, shifts, done)
                        return False
                placement.add(group, target)
        return True

    def _discourage(self, plugin: Plugin, shift: Shift) -> None:
        source, target = self.kind.item(shift.source), self.kind.item(shift.target)
        if source != target and plugin.concerns(shift.group) and plugin.links(shift.group).reads:
            self.discouraged[shift.group, source, target] = True

    def _measure(
        self, placement: Placement, scope: Scope, checkers: list[Plugin], costers: list[Plugin]
    ) -> tuple[dict[tuple[Plugin, Hashable], int], int]:
        excesses = {(p, v.key): v.excess for p in checkers for v in p.violations(placement, scope)}
        return excesses, sum(self.rules.weights[p] * p.cost(placement, scope) for p in costers)
