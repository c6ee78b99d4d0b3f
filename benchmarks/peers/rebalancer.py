"""Meta's Rebalancer, run by the interpreter that REBALANCER_PYTHON names."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.bound import cheapest_choice
from benchmarks.inputs import Missing

# Its local search cannot change the mix of nodes, so most configurations are handed one: the
# linear bound's choice, with this much padding. They are to free the other nodes.
CONFIGURATIONS = {
    "MinimizeContainers": None,
    "ToFree, 3% padding": 0.03,
    "ToFree, 5% padding": 0.05,
    "ToFree, 10% padding": 0.1,
}


def rebalance(problem, configuration, seconds, seed):
    """Return the assignment, and the seconds of Rebalancer's own `solve`."""
    if not (python := os.environ.get("REBALANCER_PYTHON")):
        raise Missing("REBALANCER_PYTHON names no interpreter that has `rebalancer` installed")
    job = _job(problem) | {"seconds": seconds, "seed": seed, "free": None}
    if (padding := CONFIGURATIONS[configuration]) is not None:
        unused = np.flatnonzero(cheapest_choice(problem, padding) < 1e-6)
        job["free"] = [problem.names[node] for node in unused]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "result.json"
        # -I keeps this file from hiding the package of the same name.
        command = [python, "-I", Path(__file__).with_name("rebalancer_model.py"), path]
        ran = subprocess.run(command, input=json.dumps(job), text=True, capture_output=True)
        if ran.returncode:
            raise RuntimeError(f"Rebalancer failed:\n{ran.stderr[-2000:]}")
        result = json.loads(path.read_bytes())
    return result["assignment"], result["seconds"]


def _job(problem):
    def by_node(values):
        return dict(zip(problem.names, values.tolist(), strict=True))

    def by_pod(values):
        return dict(zip((pod.key for pod in problem.pods), values.tolist(), strict=True))

    pods_on = {name: [] for name in problem.names}
    for pod in problem.pods:
        pods_on[problem.names[pod.node]].append(pod.key)
    replicas = {app: [pod.key for pod in pods] for app, pods in problem.replicas().items()}
    requests = np.array([pod.request for pod in problem.pods])
    units = np.gcd.reduce(np.vstack([requests, problem.room]))
    requests, room = requests / units, problem.room / units
    return {
        "pods_on": pods_on,
        "prices": by_node(problem.prices),
        "zones": by_node(problem.zone.astype(str)),
        "room": dict(zip(problem.resources, map(by_node, room.T), strict=True)),
        "requests": dict(zip(problem.resources, map(by_pod, requests.T), strict=True)),
        "sizes": by_pod(1000 * (requests / room.mean(0)).sum(1)),
        "one_per_node": {app.name: keys for app, keys in replicas.items() if app.one_per_node},
        "spread": {app.name: keys for app, keys in replicas.items() if app.spread},
    }
