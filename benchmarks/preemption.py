"""How fast `preempt` proves its victims the best on 1,000 nodes, and where DFS gives up.

python -m benchmarks.preemption [--nodes 1000] [--seed 0]
"""

import argparse
import json
import random
import time

from kubeplace.optimizer import InputError, load, preempt
from tests.tools.make_cluster import ZONE, make_cluster, metadata, pod_object, pod_spec

RACK = "example.com/rack"
NODES_PER_RACK = 10
PRIORITIES = (-10, 0, 0, 10, 100, 100, 500, 1000, 5000)
POD, POD_PRIORITY = "default/urgent", 2000
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
MARKED = {"matchLabels": {"tier": "marked"}}
# The rule of the pending pod, its topology, and how many pods of each domain it matches.
SCENARIOS = {
    "zone anti-affinity": ("anti-affinity", ZONE, (6, 12)),
    "rack anti-affinity": ("anti-affinity", RACK, (3, 8)),
    "zone spread": ("spread", ZONE, (8, 14)),
    "rack spread": ("spread", RACK, (4, 9)),
}


def crowded_cluster(nodes, seed):
    """Return the objects of a nearly full cluster whose workloads have varied priorities."""
    rng = random.Random(seed)
    items = make_cluster("full", nodes, seed, load=0.97)["items"]
    priorities = {}
    for number, node in enumerate(item for item in items if item["kind"] == "Node"):
        zone = node["metadata"]["labels"][ZONE]
        node["metadata"]["labels"][RACK] = f"{zone}-{number // (3 * NODES_PER_RACK)}"
    for pod in (item for item in items if item["kind"] == "Pod"):
        app = pod["metadata"]["labels"]["app"]
        pod["spec"] = pod["spec"] | {"priority": priorities.setdefault(app, rng.choice(PRIORITIES))}
    return items


def with_pending_pod(items, rule, key, matched, seed):
    """Add a large pod whose rule makes it need victims on several nodes, wherever it goes."""
    rng = random.Random(seed)
    nodes = {item["metadata"]["name"]: item for item in items if item["kind"] == "Node"}
    domains = {}
    for index, item in enumerate(items):
        if item["kind"] == "Pod" and item["metadata"]["namespace"] == "default":
            node = nodes.get(item["spec"].get("nodeName"))
            if node and item["spec"]["priority"] < POD_PRIORITY:
                domains.setdefault(node["metadata"]["labels"][key], []).append(index)
    items = list(items)
    for indices in domains.values():
        for index in rng.sample(indices, min(len(indices), rng.randint(*matched))):
            meta = items[index]["metadata"]
            labels = meta["labels"] | MARKED["matchLabels"]
            items[index] = items[index] | {"metadata": meta | {"labels": labels}}
    meta = metadata("urgent", "urgent") | {"labels": MARKED["matchLabels"]}
    spec = pod_spec(7000, 12288) | {"priority": POD_PRIORITY}
    term = {"topologyKey": key, "labelSelector": MARKED}
    if rule == "spread":
        # With too few domains the smallest count is taken as 0, so every domain is too full.
        limits = {"maxSkew": 2, "minDomains": len(domains) + 1}
        spec["topologySpreadConstraints"] = [term | limits | {"whenUnsatisfiable": "DoNotSchedule"}]
    else:
        spec["affinity"] = {"podAntiAffinity": {REQUIRED: [term]}}
    return [*items, pod_object(meta, spec, None)]


def _timed(cluster, solver):
    start, cpu_start = time.perf_counter(), time.process_time()
    result = preempt(cluster, POD, solver=solver, time_limit=60)
    victims = [step for step in result.steps if step.action == "evict"]
    return {
        "seconds": round(time.perf_counter() - start, 2),
        "cpu_seconds": round(time.process_time() - cpu_start, 2),
        "status": result.status,
        "placed": not result.unplaced,
        "victims": len(victims),
        "victim_nodes": len({step.from_ for step in victims}),
    }


def _pool(size):
    """Two nodes of one zone that hold `size` pods, all of which the pending pod avoids."""
    items = [item for item in make_cluster("basic", 4)["items"] if item["kind"] == "Node"][::3]
    for index in range(size):
        meta = metadata(f"victim-{index}", "victim") | {"labels": MARKED["matchLabels"]}
        items.append(pod_object(meta, pod_spec(10, 16), 3 * (index % 2)))
    terms = [{"topologyKey": ZONE, "labelSelector": MARKED}]
    spec = pod_spec(10, 16) | {"priority": 1, "affinity": {"podAntiAffinity": {REQUIRED: terms}}}
    return load([*items, pod_object(metadata("urgent", "urgent"), spec, None)])


def dfs_limit():
    """Return the smallest pool at which DFS gives up, and both solvers' times just below it."""
    last = {}
    for size in range(14, 64):
        cluster = _pool(size)
        try:
            dfs = _timed(cluster, "dfs")
        except InputError:
            return {"gives_up_at": size, **last}
        last = {"dfs_seconds": dfs["seconds"], "cpsat_seconds": _timed(cluster, "cpsat")["seconds"]}
    raise AssertionError("DFS cannot have tried 2**63 sets")


def measure(seed, nodes=1000, dfs=True):
    """Return the figures. A scenario's seconds run from the loaded cluster to the verified plan."""
    items = crowded_cluster(nodes, seed)
    scenarios = {}
    for name, scenario in SCENARIOS.items():
        cluster = load(with_pending_pod(items, *scenario, seed))
        scenarios[name] = _timed(cluster, "cpsat")
    return {
        "nodes": nodes,
        "pods": len(cluster.pods),
        "scenarios": scenarios,
        "slowest_seconds": max(figures["seconds"] for figures in scenarios.values()),
        "all_optimal": all(figures["status"] == "optimal" for figures in scenarios.values()),
        "dfs": dfs_limit() if dfs else None,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    print(json.dumps(measure(args.seed, args.nodes), indent=2))
