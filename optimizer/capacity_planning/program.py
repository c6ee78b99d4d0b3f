"""The cheapest numbers of each offer that meet some rows: as a linear and an integer program."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
from ortools.linear_solver import pywraplp

from kubeplace.optimizer.capacity_planning.demand_rows import Floats, Row
from kubeplace.optimizer.node_selection.offers import Offer
from kubeplace.optimizer.problem.clock import Clock

_SHORTLIST = 24  # types, beyond those of the linear optimum
_SPARE_ENTRIES = 2500  # rows times offers; the rows beyond are left to the placement
_MANY_NODES, _SPARES = 30, 3
_SLACK = 1e-7  # of a bound, for the solvers' tolerances
_BRANCHES_A_SECOND = 1000
_LONGEST_SECONDS = 3  # SCIP cannot be asked to stop


class Relaxation(NamedTuple):
    counts: Floats
    reduced_costs: Floats
    bound: float


class Choice(NamedTuple):
    offers: list[Offer] | None
    bound: float  # no choice that was open costs less; infinite if there is none


class Program:
    """A row's supply lists first the nodes that are there anyway, and then the offers."""

    def __init__(
        self,
        offers: Sequence[Offer],
        rows: Iterable[Row],
        max_types: int | None = None,
        bought: Collection[str] = (),
        spare: Iterable[Row] = (),
    ) -> None:
        """`bought` types count towards the cap. `spare` rows hold without any one node too."""
        self.offers, self.max_types, self.bought = offers, max_types, bought
        self.prices = np.array([offer.price for offer in offers], dtype=np.float64)
        self._number = {offer: number for number, offer in enumerate(offers)}
        self._spare = self._distinct(spare)
        lessened = [self._less_one(row) for row in self._spare if row.unless_alone is None]
        self._rows = [r for r in self._distinct([*rows, *lessened]) if self._short(r) > 0]
        self._cuts: list[tuple[Counter[int], bool]] = []

    def _offered(self, row: Row) -> Floats:
        return row.supply[len(row.supply) - len(self.offers) :]

    def _short(self, row: Row, padding: float = 0) -> float:
        there = row.supply[: len(row.supply) - len(self.offers)].sum()
        return float(row.need * (1 + padding * row.divisible) - there)

    def _less_one(self, row: Row) -> Row:
        """What must be lost is at least the smallest node's supply."""
        return row._replace(need=row.need + min(row.need, row.supply[row.supply > 0].min()))

    def _distinct(self, rows: Iterable[Row]) -> list[Row]:
        """A row that nothing on offer adds to is left to the placement, which names the pods."""
        found: dict[bytes, Row] = {}
        for row in rows:
            key = row.supply.tobytes() + bytes(row.unless_alone is None)
            if row.need > (found[key].need if key in found else 0) and self._offered(row).any():
                found[key] = row
        return list(found.values())

    def covers(self, offers: Iterable[Offer]) -> bool:
        offers = list(offers)
        if not self.within_cap(offers) or not self._number.keys() >= set(offers):
            return False
        counts = np.bincount([self._number[o] for o in offers], minlength=len(self.offers))
        if any(self._offered(row) @ counts < self._short(row) for row in self._rows):
            return False
        for row in self._spare:
            every = np.concatenate([np.ones(len(row.supply) - len(counts)), counts])
            left = row.supply @ every - row.supply[every > 0].max(initial=0)
            if left < row.need and (row.unless_alone is None or row.unless_alone @ every > 1):
                return False
        return True

    def within_cap(self, offers: Iterable[Offer]) -> bool:
        return len({offer.type.name for offer in offers}) <= (self.max_types or math.inf)

    def add(self, row: Row) -> None:
        self._rows += self._distinct([row])
        self.__dict__.pop("relaxation", None)

    def exclude(self, offers: Iterable[Offer], and_fewer: bool) -> None:
        """Keep `cheapest` from this choice and, with `and_fewer`, from every part of it."""
        self._cuts.append((Counter(self._number[offer] for offer in offers), and_fewer))

    @cached_property
    def relaxation(self) -> Relaxation:
        solver = pywraplp.Solver.CreateSolver("GLOP")
        counts = {n: solver.NumVar(0, solver.infinity(), "") for n in range(len(self.offers))}
        self._state(solver, counts, 0)
        if not self._rows or solver.Solve() != solver.OPTIMAL:
            return Relaxation(np.zeros(len(self.offers)), self.prices, 0)
        return Relaxation(
            np.array([count.solution_value() for count in counts.values()]),
            np.array([count.reduced_cost() for count in counts.values()]),
            solver.Objective().Value() * (1 - _SLACK),
        )

    def good(self, padding: float, clock: Clock, noise: Floats | None = None) -> list[Offer] | None:
        """Choose among the likeliest types, with a share of cpu and memory to spare.

        `noise` scales each offer's price. Returns None if no choice within the cap was found.
        """
        if not self._rows:
            return []
        relaxed = self.relaxation
        markup = np.ones(len(self.offers)) if noise is None else noise
        # On a large fleet the spare rows are slow to solve. What they cost grows with the nodes'
        # size, so a markup stands in for them, and the spares are added once pods are placed.
        spared = bool(self._spare) and relaxed.counts.sum() > _MANY_NODES
        if spared:
            markup = markup * (1 + _SPARES * self.prices / max(1, relaxed.bound))
        # Dear by little for its price, or, as the last node may be, by little at all.
        ratios = relaxed.reduced_costs / (self.prices + 1) + markup
        types = {self.offers[n].type.name for n in relaxed.counts.nonzero()[0].tolist()} | {
            *self.bought
        }
        for waste in ratios, relaxed.reduced_costs:
            names = dict.fromkeys(
                self.offers[n].type.name for n in waste.argsort(kind="stable").tolist()
            )
            types.update(list(names)[: _SHORTLIST // 2])
        shortlist = [n for n, offer in enumerate(self.offers) if offer.type.name in types]
        found = self._solve(shortlist, padding, clock, 0.001, markup, spare=not spared).offers
        if found is None and self.max_types:
            return self._solve(range(len(self.offers)), padding, Clock(1, True), 0.01).offers
        rounded = np.ceil(relaxed.counts * (1 + padding) - 1e-9).astype(np.int64)
        return found or [
            o for o, count in zip(self.offers, rounded, strict=True) for _ in range(count)
        ]

    def cheapest(self, below: int, most: int, clock: Clock) -> Choice:
        """Find the cheapest choice under a price that is not excluded, with `most` of an offer."""
        relaxed = self.relaxation
        hopeful = (relaxed.bound + relaxed.reduced_costs * (1 - _SLACK) < below) & (
            self.prices < below
        )
        return self._solve(hopeful.nonzero()[0].tolist(), 0, clock, 0, None, (below, most))

    def _state(self, solver: Any, counts: dict[int, Any], padding: float) -> None:
        for row in self._rows:
            short = self._short(row, padding)
            constraint = solver.Constraint(1, solver.infinity())
            # No whole node can supply more than all that is needed.
            shares = np.minimum(1, self._offered(row) / short).tolist()
            for number, count in counts.items():
                if shares[number]:
                    constraint.SetCoefficient(count, shares[number])
        for number, count in counts.items():
            solver.Objective().SetCoefficient(count, self.prices[number])

    def _solve(
        self,
        numbers: Iterable[int],
        padding: float,
        clock: Clock,
        gap: float,
        noise: Floats | None = None,
        exact: tuple[int, int] | None = None,
        spare: bool = True,
    ) -> Choice:
        solver = pywraplp.Solver.CreateSolver("SCIP")
        if exact:
            ceilings = np.minimum(exact[1], exact[0] // np.maximum(1, self.prices))
        else:
            ceilings = self._enough(padding)
        counts = {number: solver.IntVar(0, ceilings[number], "") for number in numbers}
        self._state(solver, counts, padding)
        if spare and self._spare:
            self._state_spare(solver, counts, padding)
        self._state_cap(solver, counts)
        if exact:
            self._state_cuts(solver, counts)
            budget = solver.Constraint(0, exact[0] - 1)
            for number, count in counts.items():
                budget.SetCoefficient(count, self.prices[number])
        if noise is not None:
            for number, count in counts.items():
                solver.Objective().SetCoefficient(count, self.prices[number] * noise[number])
        seconds = min(_LONGEST_SECONDS, max(0.05, clock.left))
        settings = "misc/catchctrlc = FALSE\nseparating/maxroundsroot = 3\nseparating/maxrounds = 0"
        if clock.counted:
            settings += f"\nlimits/totalnodes = {math.ceil(seconds * _BRANCHES_A_SECOND)}"
        else:
            solver.SetTimeLimit(math.ceil(1000 * seconds))
        solver.SetSolverSpecificParametersAsString(settings)
        parameters = pywraplp.MPSolverParameters()
        parameters.SetDoubleParam(parameters.RELATIVE_MIP_GAP, gap)
        status = solver.Solve(parameters)
        if status not in (solver.OPTIMAL, solver.FEASIBLE):
            clock.spend(0.02 if status == solver.INFEASIBLE else seconds)
            return Choice(None, math.inf if status == solver.INFEASIBLE else 0)
        clock.spend(0.02 + solver.nodes() / _BRANCHES_A_SECOND)
        chosen = [
            self.offers[n] for n, c in counts.items() for _ in range(round(c.solution_value()))
        ]
        if status == solver.OPTIMAL and not gap:
            return Choice(chosen, sum(offer.price for offer in chosen))
        return Choice(chosen, solver.Objective().BestBound() * (1 - _SLACK))

    def _enough(self, padding: float) -> Floats:
        """Return how many of each offer would meet, alone, every row that it adds to."""
        enough = np.zeros(len(self.offers))
        for row in self._rows:
            supply = self._offered(row)
            alone = np.ceil(self._short(row, padding) / np.where(supply > 0, supply, np.inf))
            enough = np.maximum(enough, alone)
        return np.minimum(enough + 2, 10**6)

    def _state_spare(self, solver: Any, counts: dict[int, Any], padding: float) -> None:
        present = {number: solver.BoolVar("") for number in counts}
        for number, count in counts.items():
            solver.Add(count <= count.ub() * present[number])

        @cache
        def alone(mask: bytes) -> Any:
            """Return a variable that can be 1 only if at most one of these nodes is there."""
            there, offered = np.split(np.frombuffer(mask, bool), [len(mask) - len(self.offers)])
            nodes = [count for number, count in counts.items() if offered[number]]
            most, holds = int(there.sum()) + sum(count.ub() for count in nodes), solver.BoolVar("")
            solver.Add(solver.Sum(nodes) + int(there.sum()) + most * holds <= most + 1)
            return holds

        rows = sorted(self._spare, key=lambda row: not row.divisible)
        for row in rows[: max(8, _SPARE_ENTRIES // max(1, len(counts)))]:
            need = row.need * (1 + padding * row.divisible)
            shares = np.minimum(1, row.supply / need)
            there, offered = np.split(shares, [len(shares) - len(self.offers)])
            largest = solver.NumVar(there.max(initial=0), 1, "")
            constraint = solver.Constraint(1 - there.sum(), solver.infinity())
            constraint.SetCoefficient(largest, -1)
            if row.unless_alone is not None:
                constraint.SetCoefficient(alone(row.unless_alone.tobytes()), 1)
            for number, count in counts.items():
                if offered[number]:
                    constraint.SetCoefficient(count, offered[number])
                    at_least = solver.Constraint(0, solver.infinity())
                    at_least.SetCoefficient(largest, 1)
                    at_least.SetCoefficient(present[number], -offered[number])

    def _state_cap(self, solver: Any, counts: dict[int, Any]) -> None:
        if self.max_types is None:
            return
        used: dict[str, Any] = {}
        for number, count in counts.items():
            if (name := self.offers[number].type.name) not in self.bought:
                if name not in used:
                    used[name] = solver.BoolVar("")
                solver.Add(count <= count.ub() * used[name])
        solver.Add(solver.Sum(used.values()) <= self.max_types - len(self.bought))

    def _state_cuts(self, solver: Any, counts: dict[int, Any]) -> None:
        reaches: dict[tuple[int, int], Any] = {}

        def at_least(number: int, least: int) -> Any:
            if (number, least) not in reaches:
                count, holds = counts[number], solver.BoolVar("")
                solver.Add(count >= least * holds)
                solver.Add(count <= least - 1 + count.ub() * holds)
                reaches[number, least] = holds
            return reaches[number, least]

        for choice, and_fewer in self._cuts:
            if not and_fewer and not choice.keys() <= counts.keys():
                continue
            differs = solver.Constraint(1 if and_fewer else 1 - len(choice), solver.infinity())
            for number, count in counts.items():
                if number not in choice:
                    differs.SetCoefficient(count, 1)
                    continue
                differs.SetCoefficient(at_least(number, choice[number] + 1), 1)
                if not and_fewer:
                    differs.SetCoefficient(at_least(number, choice[number]), -1)
