"""One subproblem as a CP-SAT model, and the pieces that plugins build their rules from."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from operator import attrgetter

import numpy as np
from ortools.sat.python.cp_model import CpModel, FlatIntExpr, IntVar, LinearExpr

from kubeplace.models.cluster import Tally
from kubeplace.models.errors import InputError
from kubeplace.models.placement import Cell, Placement

Expr = LinearExpr | int


def largest(value: Expr) -> int:
    """Return the most that a value can be. A looser bound would overflow in a weighted cost."""
    if isinstance(value, int):
        return value
    flat = FlatIntExpr(value)
    return flat.offset + sum(
        coefficient * (variable.domain.max() if coefficient > 0 else variable.domain.min())
        for variable, coefficient in zip(flat.vars, flat.coeffs, strict=True)
    )


class Fragment:
    """Some cells (group, node) are open: a variable counts their replicas. All else is `fixed`."""

    def __init__(
        self,
        fixed: Placement,
        ceilings: Mapping[Cell, int],
        unassigned: Mapping[int, tuple[int, int]],
        admitted: Mapping[Cell, int],
    ) -> None:
        """`fixed` lacks the open replicas; `unassigned` bounds how many may end on no node."""
        self.model = CpModel()
        self.fixed = fixed
        self.cluster = fixed.cluster
        self.ceilings = ceilings
        self._admitted = admitted  # replicas that count as having arrived already
        self.count: dict[Cell, IntVar] = {}
        self.groups: dict[int, dict[int, IntVar]] = {}  # the same variables, by group and node
        self.nodes: dict[int, dict[int, IntVar]] = {}  # and by node and group
        for (group, node), ceiling in ceilings.items():
            count = self.count[group, node] = self.model.new_int_var(0, ceiling, "")
            self.groups.setdefault(group, {})[node] = count
            self.nodes.setdefault(node, {})[group] = count
        self.unassigned: dict[int, Expr] = {}  # replicas of an open group that end on no node
        for group, counts in self.groups.items():
            least, most = unassigned.get(group, (0, 0))
            self.unassigned[group] = (
                self.model.new_int_var(least, most, "") if most > least else most
            )
            placed = LinearExpr.sum(list(counts.values()))
            self.model.add(placed + self.unassigned[group] == fixed.unassigned.get(group, 0))
        self._in_use: dict[int, Expr] = {}
        self.excesses: list[Expr] = []
        self.begin("", {})

    absent = property(attrgetter("unassigned"))  # as plugins of the first release know it

    def begin(self, plugin: str, baseline: Mapping[Hashable, int]) -> None:
        """Start a plugin's turn. The combiner calls this, and collects `costs` afterwards."""
        self._plugin, self.baseline = plugin, baseline
        self.costs: list[Expr] = []

    def _whole(self, value: Expr) -> Expr:
        if isinstance(value, LinearExpr) and value.is_integer():
            return value
        if isinstance(value, int | np.integer):
            return int(value)
        raise InputError(
            f"The fragment of the plugin {self._plugin} has a number that is not whole, in "
            f"{str(value)[:80]}. Scale and round it: costs are whole millionths an hour."
        )

    def total(self, groups: Collection[int], node: int) -> Expr:
        """Count these groups' replicas on a node, open and fixed."""
        fixed = sum(count for g, count in self.fixed.groups_on[node].items() if g in groups)
        counts = [count for g, count in self.nodes.get(node, {}).items() if g in groups]
        return LinearExpr.sum(counts) + fixed if counts else fixed

    def cells(self, tally: Tally) -> dict[int, list[Cell]]:
        """Return the tally's open cells, by domain."""
        cells: dict[int, list[Cell]] = {}
        domains = tally.topology.domain
        for group in sorted(self.groups.keys() & tally.groups):
            for node in self.groups[group]:
                if domains[node] >= 0:
                    cells.setdefault(domains[node], []).append((group, node))
        return cells

    def tally(self, tally: Tally) -> dict[int, Expr]:
        """Count the tally's pods in each domain that may have any; an int where none is open."""
        counts: dict[int, Expr] = dict(sorted(self.fixed.counts(tally).items()))
        for domain, cells in self.cells(tally).items():
            counts[domain] = LinearExpr.sum([self.count[c] for c in cells]) + counts.get(domain, 0)
        return counts

    def in_use(self, node: int) -> Expr:
        """Return a value that must be 1 if the node cannot be removed, and may else be 0."""
        if node not in self._in_use:
            in_use = self._in_use[node] = (
                1 if self.fixed.in_use(node) else self.model.new_bool_var("")
            )
            for group, count in self.nodes[node].items():
                if self.cluster.groups[group].blocks_scale_down and not isinstance(in_use, int):
                    self.model.add(count <= self.ceilings[group, node] * in_use)
        return self._in_use[node]

    def staying(self) -> dict[int, Expr]:
        """By node, a value to minimize that is 1 if it stays, as `Placement.staying` has it."""
        cluster, staying = self.cluster, {node: self.in_use(node) for node in self.nodes}
        for pool in cluster.pools_with_minimum(self.nodes):
            undecided = [node for node in pool.nodes if not self.fixed.in_use(node)]
            if (short := min(0, pool.minimum - len(pool.nodes)) + len(undecided)) > 0:
                counted: list[Expr] = []
                for node in undecided:
                    if cluster.is_last_resort(node):  # it counts only while it really runs pods
                        groups = self.nodes.get(node, {})
                        holders = [g for g in groups if cluster.groups[g].blocks_scale_down]
                        counted.append(self.at_least(self.total(holders, node)))
                    else:
                        counted.append(staying.setdefault(node, self.model.new_bool_var("")))
                self.model.add(LinearExpr.sum(counted) >= short)
        return staying

    def arrival(self, cells: Iterable[Cell]) -> IntVar:
        """Return a literal that must be true if any of the cells has more replicas than it had."""
        arrives = self.model.new_bool_var("")
        for group, node in cells:
            origin = self.cluster.groups[group].origin
            home = max(origin.get(node, 0), self._admitted.get((group, node), 0))
            if self.ceilings[group, node] > home:
                self.model.add(self.count[group, node] <= home).only_enforce_if(~arrives)
        return arrives

    def at_least(self, value: Expr, least: int = 1) -> IntVar:
        """Return a literal that is true exactly if `value` reaches `least`."""
        holds = self.model.new_bool_var("")
        self.model.add(value >= least).only_enforce_if(holds)
        self.model.add(value < least).only_enforce_if(~holds)
        return holds

    def above_zero(self, value: Expr, *conditions: IntVar, most: int | None = None) -> IntVar:
        """Return a variable to minimize: not negative, and at least `value` if conditions hold."""
        value = self._whole(value)
        excess = self.model.new_int_var(0, max(0, largest(value)) if most is None else most, "")
        self.model.add(excess >= value).only_enforce_if(conditions)
        return excess

    def removed(self, groups: Iterable[int]) -> Expr:
        """Count the pods that are evicted or drained, as `Placement.removed` does."""
        removed: Expr = 0
        for group in sorted(groups):
            facts = self.cluster.groups[group]
            if facts.draining:
                removed += len(facts.pods) - sum(self.total((group,), n) for n in facts.origin)
            elif not facts.pending:
                removed += self.waiting(group)
        return removed

    def waiting(self, group: int) -> Expr:
        """Count the group's replicas that end on no node."""
        return self.unassigned.get(group, self.fixed.unassigned.get(group, 0))

    def strict(self, key: Hashable, leeway: Expr = 0) -> bool:
        """Whether the limit of this key holds in the input and has to go on holding."""
        return key not in self.baseline and isinstance(leeway, int) and not leeway

    def limit(
        self, key: Hashable, value: Expr, most: int, *conditions: IntVar, leeway: Expr = 0
    ) -> None:
        """Keep `value` at `most`, or no further above it than the input's violation of this key."""
        if self.strict(key, leeway):
            self.model.add(value <= most).only_enforce_if(conditions)
            return
        excess = self.above_zero(value - most, *conditions)
        self.model.add(excess <= self.baseline.get(key, 0) + leeway)
        self.excesses.append(excess)

    def charge(self, cost: Expr) -> None:
        """Add a cost, in MICRO units and before the plugin's weight."""
        self.costs.append(self._whole(cost))
