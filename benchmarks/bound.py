"""The linear bound, by which every cost is measured."""

import numpy as np
from ortools.linear_solver import pywraplp


def linear_bound(problem):
    return float(cheapest_choice(problem) @ problem.prices)


def cheapest_choice(problem, padding=0):
    """Return the cheapest fractional choice of nodes whose room covers the total request.

    It is taken pool by pool, pending pods count, and nodes with pinned pods are fully chosen.
    """
    pools = {}
    for app, pods in problem.replicas().items():
        pools.setdefault(app.allowed.tobytes(), []).extend(pods)
    if (sum(pods[0].app.allowed.astype(int) for pods in pools.values()) > 1).any():
        raise ValueError("two pools share a node, so their bounds cannot be added")
    return sum(_pool_choice(problem, pods, 1 + padding) for pods in pools.values())


def _pool_choice(problem, pods, factor):
    nodes = np.flatnonzero(pods[0].app.allowed)
    pinned = {pod.node for pod in pods if pod.app.pinned}
    solver = pywraplp.Solver.CreateSolver("GLOP")
    chosen = [solver.NumVar(int(node in pinned), 1, "") for node in nodes]
    for resource, total in enumerate(factor * sum(pod.request for pod in pods)):
        if total:
            shares = (problem.room[nodes, resource] / total).tolist()
            solver.Add(solver.Sum(x * share for x, share in zip(chosen, shares, strict=True)) >= 1)
    prices = problem.prices[nodes].tolist()
    solver.Minimize(solver.Sum(x * price for x, price in zip(chosen, prices, strict=True)))
    if solver.Solve() != solver.OPTIMAL:
        raise ValueError(f"the nodes that {pods[0].key} may use cannot hold their pods")
    choice = np.zeros(len(problem.names))
    choice[nodes] = [x.solution_value() for x in chosen]
    return choice
