"""States a `basic` cluster to Meta's Rebalancer: a job as JSON on stdin, the result to a file.

It runs in an interpreter of its own, as Rebalancer needs Python 3.12, and imports nothing of ours.
"""

import json
import sys
import time
from pathlib import Path

from rebalancer import ProblemSolver

# Release 1.0.4 takes its enums only as the integers of ProblemSpecs.thrift.
ABSOLUTE = 1
AT_MOST, AT_LEAST = 1, 2
MINIMIZE_OCCUPIED_CONTAINERS = 2

# A move type is tried only when those before it find nothing, so the cheap ones come first.
SAMPLED = {
    "stratifiedSampleSize": {"defaultSampleSize": 12},
    "destinationsToExplore": {"moveToScopeItems": {"defaultScopeItems": {"scopeName": "zone"}}},
}
MOVES = [
    {"singleRandomStratifiedMoveTypeSpec": SAMPLED},
    {"singleGreedyMoveTypeSpec": {}},
    {"swapMoveTypeSpec": {"greedyOnSrc": True, "greedyOnDst": True}},
]


def limit_counts(solver, scope, bound, limits, partition):
    spec = {
        "name": f"{partition}-{bound}",
        "scope": scope,
        "partitionName": partition,
        "bound": bound,
        "limit": {"type": ABSOLUTE, "groupLimits": limits},
    }
    solver.add_constraint({"groupCountSpec": spec})


def add_rules(solver, job):
    for resource in job["room"]:
        spec = {"name": resource, "scope": "node", "dimension": resource}
        solver.add_constraint({"capacitySpec": spec})
    if apart := job["one_per_node"]:
        solver.add_partition("apart", apart)
        limit_counts(solver, "node", AT_MOST, dict.fromkeys(apart, 1), "apart")
    if spread := job["spread"]:
        # A skew of at most 1 is the even share in each zone, rounded one way or the other.
        zones = len(set(job["zones"].values()))
        solver.add_partition("spread", spread)
        least = {app: len(pods) // zones for app, pods in spread.items()}
        most = {app: -(-len(pods) // zones) for app, pods in spread.items()}
        limit_counts(solver, "zone", AT_LEAST, least, "spread")
        limit_counts(solver, "zone", AT_MOST, most, "spread")


def minimize_containers(solver, job):
    """Its goal for consolidation. Return the settings of the search that suit it."""
    # One move changes this goal by less than the default tolerance.
    solver.set_precision({"absolute": 1e-14, "relative": 1e-15})
    for resource in ("cpu", "memory"):
        # The goal draws pods to low costs. Price over room squared did better than the price.
        room = job["room"][resource]
        mean = sum(room.values()) / len(room)
        costs = {node: price * (mean / room[node]) ** 2 for node, price in job["prices"].items()}
        spec = {"name": f"{resource} cost", "scope": "node", "dimension": resource}
        solver.add_goal({"minimizeContainersSpec": spec | {"containerCosts": costs}})
    return {"moveTypeList": MOVES[:2]}


def free_containers(solver, job):
    """Its goal for emptying given nodes. Return the settings of the search that suit it."""
    solver.add_object_dimension("size", job["sizes"])
    spec = {"name": "free", "containers": job["free"], "dimension": "size"}
    solver.add_goal({"toFreeSpec": spec | {"formula": MINIMIZE_OCCUPIED_CONTAINERS}})
    return {"moveTypeList": MOVES, "objectOrderingDimension": "size"}


def solve(job):
    solver = ProblemSolver(service_name="kubeplace", service_scope="benchmarks")
    solver.disable_scuba_logging().set_log_level("ERR")
    solver.set_object_name("pod").set_container_name("node").set_assignment(job["pods_on"])
    for resource, room in job["room"].items():
        solver.add_object_dimension(resource, job["requests"][resource])
        solver.add_container_dimension(resource, room)
    solver.add_scope("zone", job["zones"])
    add_rules(solver, job)
    search = (minimize_containers if job["free"] is None else free_containers)(solver, job)
    search |= {"solveTime": job["seconds"], "randomSeed": job["seed"]}
    solver.add_solver({"localSearchSolverSpec": search})
    started = time.perf_counter()
    assignment = solver.solve()["assignment"]
    return {"assignment": assignment, "seconds": time.perf_counter() - started}


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps(solve(json.load(sys.stdin))))
