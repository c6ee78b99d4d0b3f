"""Price the fleet of `capacity` beside the linear bound and two rules of thumb.

    python -m benchmarks.capacity CATALOG [--nodes 200] [--seed 0] [--time-limit 60]

The pods are those of `make_cluster.py basic NODES`, the types `[cmr][5-7]*`, and the zones a, b
and c. The bound and the last two rows use none of kubeplace's rules or search. Exits with 1 if a
pod is unplaced or the fleet costs more than 1.03 times the bound.
"""

import argparse
import sys
import time
from collections import Counter
from fnmatch import fnmatchcase

import numpy as np
from ortools.linear_solver import pywraplp

from kubeplace.optimizer import capacity, load
from kubeplace.optimizer.inputs import read_catalog
from tests.tools.make_cluster import make_cluster

TYPES, ZONES, TARGET = "[cmr][5-7]*", ("a", "b", "c"), 1.03
RESOURCES = ("cpu", "memory", "pods")


def apps_of(cluster):
    """Return (request, replicas, one to a node, spread over zones) for each workload."""
    specs = {pod.owner: pod.spec for pod in cluster.pods}
    return [
        (
            np.array([dict(spec.requests, pods=1).get(name, 0) for name in RESOURCES]),
            replicas,
            bool(spec.anti_affinity),
            bool(spec.spread),
        )
        for owner, replicas in Counter(pod.owner for pod in cluster.pods).items()
        if (spec := specs[owner])
    ]


def linear_bound(total, rooms, prices):
    """The cheapest fractional choice of nodes whose room covers the total of each resource."""
    solver = pywraplp.Solver.CreateSolver("GLOP")
    counts = [solver.NumVar(0, solver.infinity(), "") for _ in prices]
    for shares in (rooms / total).T.tolist():
        solver.Add(sum(share * count for share, count in zip(shares, counts, strict=True)) >= 1)
    solver.Minimize(
        sum(price * count for price, count in zip(prices.tolist(), counts, strict=True))
    )
    assert solver.Solve() == solver.OPTIMAL
    return solver.Objective().Value()


def first_fit_decreasing(apps, total, rooms, prices):
    """Return the price and the number of nodes, or None if some pod fits no type.

    A pod that fits no open node opens one of the type that would hold all the pods most cheaply.
    At the end each node shrinks to the cheapest type that holds its own.
    """
    ranked = np.argsort(prices * (total / rooms).max(1), kind="stable")
    most = sum(replicas for _, replicas, _, _ in apps)
    free, used = np.zeros((2, most, len(RESOURCES)), dtype=np.int64)
    zone, nodes = np.zeros(most, dtype=np.int64), 0
    for request, replicas, apart, spread in sorted(apps, key=lambda app: -(app[0] / total).sum()):
        holding = ranked[(rooms[ranked] >= request).all(1)]
        if not len(holding):
            return None
        taken, by_zone = np.zeros(most, dtype=bool), np.zeros(len(ZONES), dtype=np.int64)
        for _ in range(replicas):
            zones = by_zone == by_zone.min() if spread else np.ones(len(ZONES), dtype=bool)
            fits = (free[:nodes] >= request).all(1) & zones[zone[:nodes]] & ~taken[:nodes]
            node = int(fits.argmax()) if fits.any() else nodes
            if node == nodes:
                sizes = np.bincount(zone[:nodes], minlength=len(ZONES))
                free[node], zone[node] = rooms[holding[0]], np.where(zones, sizes, most).argmin()
                nodes += 1
            free[node] -= request
            used[node] += request
            taken[node] = apart
            by_zone[zone[node]] += 1
    return sum(prices[(rooms >= load).all(1)].min() for load in used[:nodes]), nodes


def best_single_type(apps, total, rooms, prices):
    """Pack each type by first-fit decreasing, until the rest cost more even if perfectly full."""
    floors, best = prices * np.ceil((total / rooms).max(1)), (np.inf, 0, 0)
    for kind in np.argsort(floors, kind="stable"):
        if floors[kind] >= best[0]:
            break
        if packed := first_fit_decreasing(apps, total, rooms[[kind]], prices[[kind]]):
            best = min(best, (*packed, kind))
    return best


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("catalog")
    parser.add_argument("--nodes", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--time-limit", type=float, default=60)
    arguments = parser.parse_args()
    cluster = load(make_cluster("basic", arguments.nodes, arguments.seed))
    catalog = read_catalog(arguments.catalog)
    rows = [r for r in catalog.values() if r.arch == "amd64" and fnmatchcase(r.name, TYPES)]
    rooms = np.array([[row.allocatable[name] for name in RESOURCES] for row in rows])
    prices, apps = np.array([row.price for row in rows]), apps_of(cluster)
    total = sum(request * replicas for request, replicas, _, _ in apps)

    started = time.monotonic()
    fleet = capacity(
        cluster, catalog=catalog, types=TYPES, zones=ZONES, time_limit=arguments.time_limit
    )
    seconds = time.monotonic() - started
    uniform = capacity(
        cluster,
        catalog=catalog,
        types=TYPES,
        zones=ZONES,
        max_types=1,
        time_limit=arguments.time_limit / 4,
    )
    bound = linear_bound(total, rooms, prices)
    *single, kind = best_single_type(apps, total, rooms, prices)
    print(f"{len(cluster.pods):,} pods, {len(rows)} types, linear bound {bound:.3f} an hour")
    for name, (price, nodes) in {
        f"kubeplace capacity, {seconds:.0f} s": (fleet.cost.hourly, len(fleet.nodes)),
        f"--max-types 1, {uniform.nodes[0].instance_type}": (
            uniform.cost.hourly,
            len(uniform.nodes),
        ),
        f"best single type, {rows[kind].name}": single,
        "first-fit decreasing": first_fit_decreasing(apps, total, rooms, prices),
    }.items():
        print(f"{name:36} {price:9.3f} {price / bound:7.4f} x bound {nodes:5} nodes")
    return int(not (fleet.ok and uniform.ok) or fleet.cost.hourly > TARGET * bound)


if __name__ == "__main__":
    sys.exit(main())
