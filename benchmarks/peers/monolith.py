"""One CP-SAT model of a whole `basic` cluster, started from the placement that it has."""

import os
from collections import Counter

import numpy as np
from ortools.sat.python.cp_model import FEASIBLE, OPTIMAL, UNKNOWN, CpModel, CpSolver, LinearExpr

_PRICE_UNIT = 10_000


def solve_whole(problem, seconds, seed=0):
    """Minimize the price alone. Moves are free, and building the model is not counted."""
    model, replicas = CpModel(), problem.replicas()
    nodes = range(len(problem.names))
    used = [model.new_bool_var("") for _ in nodes]
    occupied = {pod.node for pod in problem.pods}
    for node in nodes:
        model.add_hint(used[node], node in occupied)
    counts = {app: _counts(model, problem, pods) for app, pods in replicas.items()}
    requests = np.array([pods[0].request for pods in replicas.values()])
    for resource in range(len(problem.resources)):
        unit = np.gcd.reduce([*requests[:, resource], *problem.room[:, resource]])
        sizes = (requests[:, resource] // unit).tolist()
        for node, room in enumerate((problem.room[:, resource] // unit).tolist()):
            load = LinearExpr.weighted_sum([count[node] for count in counts.values()], sizes)
            model.add(load <= room * used[node])
    prices = [round(price * _PRICE_UNIT) for price in problem.prices]
    model.minimize(LinearExpr.weighted_sum(used, prices))

    solver = CpSolver()
    solver.parameters.max_time_in_seconds = seconds
    solver.parameters.num_workers = len(os.sched_getaffinity(0))
    solver.parameters.random_seed = seed
    # At this size the two would take all of the time, and leave none for the search.
    solver.parameters.cp_model_probing_level = solver.parameters.symmetry_level = 0
    status = solver.solve(model)
    if status == UNKNOWN:
        return problem.assignment({pod: pod.node for pod in problem.pods})
    if status not in (FEASIBLE, OPTIMAL):
        raise RuntimeError(f"the whole model is {solver.status_name(status)}")
    node_of = {}
    for app, pods in replicas.items():
        places = [node for node in nodes for _ in range(solver.value(counts[app][node]))]
        node_of |= zip(pods, places, strict=True)
    return problem.assignment(node_of)


def _counts(model, problem, pods):
    """One variable a node counts an app's replicas, which spares the solver their symmetry."""
    app, now = pods[0].app, Counter(pod.node for pod in pods)
    most = app.allowed * (1 if app.one_per_node else len(pods))
    counts = [model.new_int_var(0, limit, "") for limit in most.tolist()]
    for node, count in enumerate(counts):
        model.add_hint(count, now[node])
    model.add(LinearExpr.sum(counts) == len(pods))
    for zone in range(problem.zones) if app.spread else ():
        inside = LinearExpr.sum([counts[node] for node in np.flatnonzero(problem.zone == zone)])
        model.add_linear_constraint(
            inside, len(pods) // problem.zones, -(-len(pods) // problem.zones)
        )
    return counts
