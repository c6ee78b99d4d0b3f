"""Column generation over whole node loads, for pods that are large next to the cheap types.

Sums of requests cannot see that two such pods leave a gap which no third fits. Loads can.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from ortools.linear_solver import pywraplp
from ortools.sat.python import cp_model

from kubeplace.optimizer.combiner.solving import FOUND, new_solver, run
from kubeplace.optimizer.node_selection.covering import Floats, Ints
from kubeplace.optimizer.problem.clock import Clock

_FRUITLESS_ROUNDS = 3  # of greedy loads that find none; each is noisier than the last
_NOISE, _NOISE_GROWTH = 0.05, 0.1
_TAIL_ROUNDS, _TAIL_GAIN = 8, 0.001  # the last rounds of column generation gain next to nothing
_NEW_LOADS, _LEAST_GAIN = 25, 1e-4  # a round; more would slow the linear program for little
_DIVING_ROUNDS = 4  # few, since a dive solves many programs that differ little
_EXACT_ROUNDS, _VALUES_SHARE = 3, 0.5  # of valuing the items, and their share of the time left
_TRIES, _REDONE = 12, (4, 20)  # dives for a cheaper set, and how many loads each chooses anew
_PRICE_POWER = 0.3  # at most; it varies how much a dive prefers to round up cheap nodes
_LOADS_A_PICK, _HURRIED_LOADS_A_PICK = 30, 6  # a dive rounds up one in so many loads at once
_KNAPSACK_SECONDS, _KNAPSACK_GAP = 0.05, 0.002  # a closer bound is not worth its time
_SOLVE_SECONDS, _LOAD_SECONDS, _CELL_SECONDS = 0.002, 2e-5, 8e-7  # for a counted clock


class Load(NamedTuple):
    bin: int
    counts: tuple[int, ...]  # by item


class Patterns:
    """An item is a kind of pod, and a bin a kind of node. `most` is [bin, item]."""

    def __init__(self, sizes: Ints, demand: Ints, rooms: Ints, prices: Floats, most: Ints) -> None:
        wanted = sizes.any(0)
        self.sizes, self.rooms = sizes[:, wanted], rooms[:, wanted]
        self.demand, self.prices, self.most = demand, np.maximum(prices, 1), most
        self.loads: dict[Load, None] = {}
        self.values = np.zeros(len(demand), dtype=np.int64)
        self.best: list[Load] = []
        self.price = math.inf
        for item, places in enumerate(np.minimum(most, demand).T):
            counts = np.zeros(len(demand), dtype=np.int64)
            cheapest = int((places / self.prices).argmax())
            counts[item] = places[cheapest]
            self.loads[Load(cheapest, tuple(counts.tolist()))] = None

    def worth(self, rng: Generator, clock: Clock) -> tuple[Floats, float]:
        """Value each item. Return the most value that each bin can hold, and that of the demand."""
        best = (np.zeros(len(self.prices)), 0.0)
        for _ in range(_EXACT_ROUNDS):
            duals = self._relax(self.demand, math.inf, rng, clock.part(_VALUES_SHARE))[1]
            values = np.floor(duals).astype(np.int64)
            known, self.values = len(self.loads), values
            held = np.array([self._most_value(b, values, clock) for b in range(len(self.prices))])
            best = max(best, (held, float(values @ self.demand)), key=self._bound)
            if len(self.loads) == known or not clock.left:
                break
        return best

    def _bound(self, worth: tuple[Floats, float]) -> float:
        return worth[1] / max(1e-9, float((worth[0] / self.prices).max()))

    def cheaper(self, rng: Generator, clock: Clock) -> list[Load]:
        """Return loads for all the demand that cost less than any before, or else none."""
        for _ in range(_TRIES):
            # The most wasteful of the best loads so far are chosen anew, with a few others.
            wastes = [self.prices[x.bin] - self.values @ x.counts for x in self.best]
            ranks = np.argsort(np.argsort(wastes)) * rng.random(len(wastes)) ** 2
            kept = np.argsort(ranks)[: max(0, len(ranks) - int(rng.integers(*_REDONE)))]
            found = self._dive([self.best[number] for number in kept.tolist()], rng, clock)
            price = sum(self.prices[load.bin] for load in found)
            if found and price <= self.price:
                self.best, before, self.price = found, self.price, price
                if price < before:
                    return found
            if not clock.left:
                break
        return []

    def _dive(self, taken: list[Load], rng: Generator, clock: Clock) -> list[Load]:
        """Take the loads that the linear program is surest of, and solve again for the rest."""
        demand = self.demand - sum(np.array(load.counts) for load in taken)
        while demand.any():
            shares = self._relax(demand, _DIVING_ROUNDS, rng, clock)[0]
            if not shares or clock.stopped():
                return []
            whole = [load for load, share in shares.items() for _ in range(int(share + 1e-6))]
            # Rounding a share up risks the price of the rest of its node.
            risks = {
                x: (1 - share) / share * self.prices[x.bin] ** rng.uniform(0, _PRICE_POWER)
                for x, share in shares.items()
            }
            surest = sorted(shares, key=risks.__getitem__)
            picks = 1 + len(shares) // (_LOADS_A_PICK if clock.left else _HURRIED_LOADS_A_PICK)
            for load in whole or surest[:picks]:
                if (counts := np.minimum(load.counts, demand)).any():
                    demand -= counts
                    taken.append(Load(load.bin, tuple(counts.tolist())))
        return taken

    def _relax(
        self, demand: Ints, rounds: float, rng: Generator, clock: Clock
    ) -> tuple[dict[Load, float], Floats]:
        """Return how often each load is used, and what each item is worth in money."""
        solver = pywraplp.Solver.CreateSolver("GLOP")
        solver.SetSolverSpecificParametersAsString("use_preprocessing: false")  # to start warm
        rows = [solver.Constraint(count, solver.infinity()) for count in demand.tolist()]
        shares: dict[Load, Any] = {}

        def add(loads: Sequence[Load]) -> None:
            clipped = np.minimum([load.counts for load in loads], demand)
            for load, counts in zip(loads, clipped.tolist(), strict=True):
                if any(counts) and (key := Load(load.bin, tuple(counts))) not in shares:
                    share = shares[key] = solver.NumVar(0, solver.infinity(), "")
                    solver.Objective().SetCoefficient(share, self.prices[load.bin])
                    for row, count in zip(rows, counts, strict=True):
                        if count:
                            row.SetCoefficient(share, count)

        # Loads that are mostly of pods which are taken already would only slow the program down.
        known = list(self.loads)
        counts = np.array([load.counts for load in known])
        useful = (2 * np.minimum(counts, demand).sum(1) > counts.sum(1)) | (
            (counts > 0).sum(1) == 1
        )
        add([load for load, wanted in zip(known, useful, strict=True) if wanted])
        clock.spend(_SOLVE_SECONDS + _LOAD_SECONDS * len(self.loads))
        fruitless, totals = 0, []
        while solver.Solve() == solver.OPTIMAL:
            values = np.maximum(0, [row.dual_value() for row in rows])
            clock.spend(_SOLVE_SECONDS + _CELL_SECONDS * len(self.prices) * int((demand > 0).sum()))
            rounds -= 1
            totals.append(solver.Objective().Value())
            if len(totals) > _TAIL_ROUNDS and totals[-1] > totals[-_TAIL_ROUNDS] * (1 - _TAIL_GAIN):
                rounds = -1
            if rounds < 0 or fruitless >= _FRUITLESS_ROUNDS or not clock.left:
                used = {load: share.solution_value() for load, share in shares.items()}
                return {load: share for load, share in used.items() if share > 1e-6}, values
            found = self._greedy(values, demand, rng, _NOISE + _NOISE_GROWTH * fruitless)
            fruitless = 0 if found else fruitless + 1
            if found:
                self.loads |= dict.fromkeys(found)
                add(found)
        return {}, np.zeros(len(demand))

    def _greedy(self, values: Floats, demand: Ints, rng: Generator, noise: float) -> list[Load]:
        """Fill every bin at once, each time with what gives most for the room that is left."""
        items = ((demand > 0) & (values > 0)).nonzero()[0]
        allowed, all_sizes = np.minimum(self.most, demand)[:, items], self.sizes[items]
        counts, free = np.zeros_like(allowed), self.rooms.copy()
        merits = values[items] * rng.uniform(1 - noise, 1 + noise, allowed.shape)
        bins = np.arange(len(free) if len(items) else 0)
        while len(bins):
            room, fits = free[bins], counts[bins] < allowed[bins]
            for resource in range(room.shape[1]):
                fits &= all_sizes[:, resource] <= room[:, resource, None]
            density = merits[bins] * fits / ((1 / (room + 1e-9)) @ all_sizes.T)
            bins, chosen = bins[fits.any(1)], density.argmax(1)[fits.any(1)]
            sizes = all_sizes[chosen]
            places = np.where(sizes > 0, free[bins] // np.maximum(1, sizes), 2**62).min(1)
            # A quarter of what fits, so that the mix can still turn towards the room that remains.
            taken = np.minimum((places + 3) // 4, allowed[bins, chosen] - counts[bins, chosen])
            counts[bins, chosen] += taken
            free[bins] -= sizes * taken[:, None]
        loads = np.zeros_like(self.most)
        loads[:, items] = counts
        gains = loads @ values / self.prices
        best = np.argsort(-gains, kind="stable")[:_NEW_LOADS].tolist()
        return [Load(b, tuple(loads[b].tolist())) for b in best if gains[b] > 1 + _LEAST_GAIN]

    def _most_value(self, number: int, values: Ints, clock: Clock) -> float:
        """Return a bound on the value in one bin. A load worth more than its price is kept."""
        most = np.minimum(self.most[number], self.demand) * (values > 0)
        items, room = most.nonzero()[0], self.rooms[number]
        bound = float(most @ values)
        for sizes, limit in zip(self.sizes[items].T, room.tolist(), strict=True):
            # With one resource alone, and parts of items, the densest are the best.
            order = np.argsort(sizes / values[items], kind="stable")
            weights = (sizes * most[items].astype(np.float64))[order]
            parts = np.clip((limit - weights.cumsum() + weights) / np.maximum(weights, 1e-9), 0, 1)
            bound = min(
                bound, float(np.where(weights, parts, 1) @ (values * most)[items][order]) + 1
            )
        if bound <= self.prices[number] or not clock.left:
            return bound
        model = cp_model.CpModel()
        counts = [model.new_int_var(0, count, "") for count in most[items].tolist()]
        for sizes, limit in zip(self.sizes[items].T.tolist(), room.tolist(), strict=True):
            model.add(cp_model.LinearExpr.weighted_sum(counts, sizes) <= limit)
        model.maximize(cp_model.LinearExpr.weighted_sum(counts, values[items].tolist()))
        solver = new_solver(0)
        solver.parameters.cp_model_presolve = False
        solver.parameters.relative_gap_limit = _KNAPSACK_GAP
        if run(solver, model, clock.part(1, _KNAPSACK_SECONDS)) not in FOUND:
            return bound
        if solver.objective_value > self.prices[number] * (1 + _TAIL_GAIN):
            found = np.zeros(len(values), dtype=np.int64)
            found[items] = [solver.value(count) for count in counts]
            self.loads[Load(number, tuple(found.tolist()))] = None
        return min(bound, solver.best_objective_bound)
