"""Runs CP-SAT against a clock."""

from concurrent.futures import ThreadPoolExecutor, wait

from ortools.sat.python import cp_model
from ortools.sat.python.cp_model import CpModel, CpSolver, CpSolverStatus

from kubeplace.optimizer.problem.clock import Clock

FOUND = (cp_model.OPTIMAL, cp_model.FEASIBLE)
_SECONDS_PER_UNIT = 2.5  # CP-SAT's deterministic time runs slower than a real core's
_BRIEF_SECONDS = 0.5


def new_solver(seed: int, workers: int = 1) -> CpSolver:
    solver = CpSolver()
    solver.parameters.num_workers = workers
    solver.parameters.random_seed = seed % 2**31
    solver.parameters.catch_sigint_signal = False  # Ctrl-C is the caller's to handle
    solver.parameters.absolute_gap_limit = 0
    return solver


def run(solver: CpSolver, model: CpModel, clock: Clock) -> CpSolverStatus:
    seconds = clock.left
    if clock.counted:
        solver.parameters.max_deterministic_time = seconds / _SECONDS_PER_UNIT
        solver.parameters.interleave_search = solver.parameters.num_workers > 1
    else:
        solver.parameters.max_time_in_seconds = seconds
    if seconds <= _BRIEF_SECONDS:
        status = solver.solve(model)
    else:
        # Python runs signal handlers only in the main thread, and not while it is in the solver.
        with ThreadPoolExecutor(1) as pool:
            solving = pool.submit(solver.solve, model)
            try:
                while not clock.stopped() and not wait([solving], timeout=0.1).done:
                    pass
            finally:
                while not solving.done():
                    solver.stop_search()
                    wait([solving], timeout=0.01)
        status = solving.result()
    if status == cp_model.MODEL_INVALID:
        raise RuntimeError(f"a plugin built an invalid model: {model.validate()}")
    clock.spend(0.002 + solver.deterministic_time * _SECONDS_PER_UNIT)
    return status
