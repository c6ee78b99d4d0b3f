"""One timed and verified run of `plan`, through the API or the command line."""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path
from unittest import mock

import psutil

from benchmarks.bound import linear_bound
from benchmarks.inputs import after, assignment_of
from benchmarks.problem import Problem
from kubeplace.optimizer import load, plan, verify
from kubeplace.optimizer.inputs import read_plan
from kubeplace.optimizer.problem.rules import UNIT
from kubeplace.optimizer.search.local_search import LocalSearch

ROOT = Path(__file__).resolve().parents[1]
_SAMPLE_SECONDS = 0.25


@contextlib.contextmanager
def earnings():
    """Yield each method's seconds, saving and gains in earlier tiers, for this process's worker."""
    found, run = defaultdict(Counter), LocalSearch.run

    def watched(self, name, method, before, turn):
        score = run(self, name, method, before, turn)
        found[name]["seconds"] += turn.elapsed
        if before[:4] == score[:4]:
            found[name]["saving"] += (before.cost - score.cost) / UNIT
        else:
            found[name]["earlier_tiers"] += 1
        return score

    with mock.patch.object(LocalSearch, "run", watched):
        yield found


def run_plan(items, seed, limit, *, priced=True, workers=None, policy="dense", **rules):
    """Return the plan and its figures. `rules` are the options that `verify` takes too."""
    cluster, curve = load(items), []
    started = time.perf_counter()

    def record(best):
        curve.append([round(time.perf_counter() - started, 2), best.cost])

    with earnings() as methods:
        options = {"seed": seed, "workers": workers, "policy": policy, "progress": record}
        result = plan(cluster, time_limit=limit, **options, **rules)
    timing = {"limit": limit, "seconds": time.perf_counter() - started, "curve": curve}
    timing["methods"] = {name: dict(earned) for name, earned in methods.items()}
    return result, timing | _figures(items, cluster, result, priced, **rules)


def _figures(items, cluster, result, priced, **rules):
    moves = [step.pod for step in result.steps if step.action == "move"]
    figures = {
        "valid": verify(cluster, result, **rules).valid,
        "nodes": len(cluster.nodes),
        "pods": result.pods,
        "moves": len(moves),
        "waves": len({step.wave for step in result.steps}),
        "moved": len(set(moves)),
        "bound_pods": sum(step.action == "bind" for step in result.steps),
        "unplaced": len(result.unplaced),
        "emptied": len(result.emptied_nodes),
        "over_spot_share": sum(v.plugin == "OndemandSpotBalancer" for v in result.violations),
        "before": result.cost.before,
        "cost": result.cost.after,
        "lower_bound": result.cost.lower_bound,
    }
    if priced:
        problem, left = Problem(items), assignment_of(after(items, result))
        figures["cost"] = problem.cost(dict.fromkeys(assignment_of(items)) | left)
        figures["linear_bound"] = linear_bound(problem)
    return figures


@contextlib.contextmanager
def as_file(items):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "cluster.json"
        path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
        yield path


def run_command(items, seed, limit, *, priced=True):
    """Run `kubeplace plan FILE -o json`, and watch the memory of all its processes."""
    with as_file(items) as path:
        output, watch = path.with_name("plan.json"), path.with_name("stopwatch.json")
        command = [sys.executable, "-m", "benchmarks.stopwatch", watch, "plan", path, "-o", "json"]
        command += ["--time-limit", str(limit), "--seed", str(seed), "--policy", "dense"]
        started, peak = time.perf_counter(), 0
        with output.open("wb") as out, psutil.Popen(command, stdout=out, cwd=ROOT) as process:
            while process.poll() is None:
                peak = max(peak, _proportional_bytes(process))
                with contextlib.suppress(psutil.TimeoutExpired):
                    process.wait(_SAMPLE_SECONDS)
        total = time.perf_counter() - started
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        inside, result = json.loads(watch.read_bytes()), read_plan(output)
        figures = {
            "limit": limit,
            "seconds": inside["seconds"],
            "added_seconds": total - inside["seconds"],
            # The main process's own high-water mark catches a peak between two samples.
            "peak_bytes": max(peak, inside["peak_bytes"]),
            "file_bytes": path.stat().st_size,
        }
    return figures | _figures(items, load(items), result, priced)


def _proportional_bytes(process):
    """Forks share most of their pages, which a sum of resident sizes would count again."""
    total = 0
    with contextlib.suppress(psutil.NoSuchProcess):
        for member in [process, *process.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                total += member.memory_full_info().pss
    return total
