"""Opens some cells of a placement, and has every plugin write its rule over them."""

from collections import Counter
from collections.abc import Collection, Container, Iterable, Iterator

from ortools.sat.python.cp_model import LinearExpr

from kubeplace.models.placement import Cell, Placement
from kubeplace.optimizer.problem.rules import Rules
from kubeplace.plugins.base import Plugin
from kubeplace.plugins.fragment import Expr, Fragment


def open_cells(
    rules: Rules, placement: Placement, groups: Iterable[int], nodes: Collection[int]
) -> Iterator[Cell]:
    """Yield the cells among these groups and nodes whose count could change."""
    for group in groups:
        facts = rules.cluster.groups[group]
        if facts.movable or facts.evictable:
            mask = rules.mask(group) if facts.movable else None
            for node in nodes:
                if node in facts.origin or (mask is not None and mask[node]):
                    yield group, node


class Subproblem:
    """One model with all the plugins' fragments, and an expression for each tier."""

    def __init__(
        self,
        rules: Rules,
        placement: Placement,
        cells: Iterable[Cell],
        banned: Container[Cell] = (),
        admitted: bool = False,
    ) -> None:
        """With `admitted`, the pods that the placement has moved need not pass filters again."""
        self.rules, self.admitted = rules, admitted
        self.start = {cell: placement.count(*cell) for cell in cells}
        self.evicted = placement.victims()
        lifted = {cell: count for cell, count in self.start.items() if count}
        placement.apply(lifted, -1)
        try:
            self.fragment = self._open(placement, banned)
            self.model = self.fragment.model
            self._encode()
        finally:
            placement.apply(lifted)

    def _open(self, fixed: Placement, banned: Container[Cell]) -> Fragment:
        rules, groups = self.rules, self.rules.cluster.groups
        ceilings = {}
        for (group, node), count in self.start.items():
            facts, replicas = groups[group], fixed.unassigned.get(group, 0)
            ceiling = max(count, min(replicas, facts.origin.get(node, 0)))
            may_leave = facts.pending or rules.options.max_moves != 0
            if (
                facts.movable
                and may_leave
                and rules.mask(group)[node]
                and (group, node) not in banned
            ):
                if rules.fit:
                    room, used = rules.room[node], fixed.used[node]
                    replicas = min(replicas, *((room[r] - used[r]) // a for r, a in facts.request))
                ceiling = max(ceiling, replicas)
            if ceiling:
                ceilings[group, node] = ceiling
        opened = dict.fromkeys(group for group, _ in ceilings)
        preemptors = [g for g in opened if groups[g].pending and groups[g].preempts]
        strongest = max(preemptors, key=lambda group: groups[group].priority, default=None)
        unassigned = {
            group: (0, fixed.unassigned.get(group, 0))
            if groups[group].pending
            or (strongest is not None and rules.may_evict(group, strongest))
            else (0, self.evicted.get(group, 0))
            for group in opened
        }
        return Fragment(fixed, ceilings, unassigned, self.start if self.admitted else {})

    def _encode(self) -> None:
        rules, fragment, cluster = self.rules, self.fragment, self.rules.cluster
        moves = self._encode_moves()
        self.costs: dict[Plugin, Expr] = {}  # before their weights
        costs: list[list[Expr]] = [[rules.move_cost * moves], []]
        for plugin in rules.plugins:
            if any(map(plugin.concerns, fragment.groups)):
                fragment.begin(plugin.name, rules.baseline[plugin])
                plugin.encode(fragment)
                if plugin in rules.weights:
                    self.costs[plugin] = LinearExpr.sum(fragment.costs) if fragment.costs else 0
                    costs[plugin.breaks_ties].append(rules.weights[plugin] * self.costs[plugin])
        self.moves = moves
        self.cost, self.ties = (sum(terms) for terms in costs)
        self.excess = sum(fragment.excesses)
        self.draining = sum(
            count
            for (group, node), count in fragment.count.items()
            if node in cluster.drain and cluster.groups[group].blocks_scale_down
        )
        self.victims = {
            group: count
            for group, count in fragment.unassigned.items()
            if not cluster.groups[group].pending and (not isinstance(count, int) or count)
        }
        self.victim_tiers = self._encode_victim_score() if self.victims else ()

    def _encode_victim_score(self) -> tuple[Expr, ...]:
        """Return two values to minimize in turn, which rank victims as `victim_score` does."""
        fragment, model, victims = self.fragment, self.model, self.victims
        groups = fragment.cluster.groups
        elsewhere = [
            groups[g].priority for g in fragment.fixed.victims() if g not in fragment.groups
        ]
        weight = 1 + fragment.cluster.size(victims)
        highest: list[Expr] = []  # one literal a priority: some victim has this one, or a higher
        for priority in sorted({groups[group].priority for group in victims}, reverse=True):
            if elsewhere and priority <= max(elsewhere):
                break
            reached = model.new_bool_var("")
            for group, count in victims.items():
                if groups[group].priority == priority:
                    model.add(count <= len(groups[group].pods) * reached)
            if highest:
                model.add(reached >= highest[-1])
            highest.append(reached)
        counts = list(victims.values())
        priorities = LinearExpr.weighted_sum(counts, [groups[g].priority for g in victims])
        return weight * LinearExpr.sum(highest) + LinearExpr.sum(counts), priorities

    def _encode_moves(self) -> Expr:
        fragment, groups = self.fragment, self.rules.cluster.groups
        arrivals: list[Expr] = []
        for (group, node), count in fragment.count.items():
            home, ceiling = groups[group].origin.get(node, 0), fragment.ceilings[group, node]
            if not groups[group].pending and ceiling > home:
                arrivals.append(fragment.above_zero(count - home, most=ceiling) if home else count)
        moves = LinearExpr.sum(arrivals) if arrivals else 0
        if self.rules.options.max_moves is not None:
            self.model.add(moves + fragment.fixed.moves <= self.rules.options.max_moves)
        return moves

    def evicted_by_priority(self) -> Counter[int]:
        """Count the open groups' victims at the start."""
        counts: Counter[int] = Counter()
        for group in self.victims:
            counts[self.rules.cluster.groups[group].priority] += self.evicted.get(group, 0)
        return counts
