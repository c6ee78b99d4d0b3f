"""The cheapest nodes whose supplies cover some needs: as a linear and as an integer program."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from ortools.linear_solver import pywraplp
from ortools.sat.python.cp_model import CpModel, LinearExpr

from kubeplace.optimizer.combiner.solving import FOUND, new_solver, run
from kubeplace.optimizer.problem.clock import Clock

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
_STEPS = 10**7  # into which the integer program divides each need


class Relaxation(NamedTuple):
    chosen: Floats  # from 0 to 1, by node
    reduced_costs: Floats  # what each node costs beyond the worth of its supplies
    bound: float


def relax(supply: Floats, need: Floats, costs: Floats) -> Relaxation:
    """`supply` is [row, node]. A need beyond all supply is cut down to it."""
    need = np.minimum(need, supply.sum(1))
    supply = supply[need > 0] / need[need > 0, None]
    if not supply.size:
        return Relaxation(np.zeros(len(costs)), costs, 0)
    scale = max(costs.max(), 1e-9)
    solver = pywraplp.Solver.CreateSolver("GLOP")
    rows = [solver.Constraint(len(costs) * (1 - 1e-9), solver.infinity()) for _ in supply]
    # Nodes of one shape share a column, which keeps the program sparse.
    shapes, shape_of = np.unique(supply.T, axis=0, return_inverse=True)
    sums = []
    for shape in shapes * len(costs):
        total = solver.NumVar(0, solver.infinity(), "")
        for row in np.flatnonzero(shape).tolist():
            rows[row].SetCoefficient(total, shape[row])
        sums.append(solver.Constraint(0, 0))
        sums[-1].SetCoefficient(total, -1)
    chosen = [solver.NumVar(0, 1, "") for _ in costs]
    for share, shape, cost in zip(chosen, shape_of.tolist(), costs.tolist(), strict=True):
        sums[shape].SetCoefficient(share, 1)
        solver.Objective().SetCoefficient(share, cost / scale)
    if solver.Solve() != solver.OPTIMAL:
        return Relaxation(np.ones(len(costs)), -costs, 0)
    # Any prices that are not negative give a valid bound, whatever the solver's tolerances.
    prices = np.array([max(0, row.dual_value()) for row in rows]) * scale * len(costs)
    reduced = costs - prices @ supply
    bound = prices.sum() + np.minimum(0, reduced).sum()
    return Relaxation(np.array([share.solution_value() for share in chosen]), reduced, bound)


def choose(
    supply: Floats, need: Floats, costs: Floats, clock: Clock
) -> tuple[NDArray[np.bool_] | None, float]:
    """Return whole nodes, if any were found in time, and a bound. `costs` are whole numbers."""
    need = np.minimum(need, supply.sum(1))
    # Supplies round up, which keeps the bound valid.
    steps = np.ceil(np.minimum(1, supply[need > 0] / need[need > 0, None]) * _STEPS)
    columns = np.vstack([steps, costs]).T.astype(np.int64)
    kinds, kind_of, sizes = np.unique(columns, axis=0, return_inverse=True, return_counts=True)
    model = CpModel()
    counts = [model.new_int_var(0, size, "") for size in sizes.tolist()]
    *rows, prices = kinds.T.tolist()
    for row in rows:
        model.add(LinearExpr.weighted_sum(counts, row) >= min(_STEPS, int(np.dot(row, sizes))))
    model.minimize(LinearExpr.weighted_sum(counts, prices))
    solver = new_solver(0)
    solver.parameters.linearization_level = 2
    solver.parameters.cp_model_presolve = False
    if run(solver, model, clock) not in FOUND:
        return None, 0
    chosen = np.zeros(len(costs), dtype=bool)
    for kind, count in enumerate(counts):
        chosen[np.flatnonzero(kind_of == kind)[: solver.value(count)]] = True
    return chosen, solver.best_objective_bound
