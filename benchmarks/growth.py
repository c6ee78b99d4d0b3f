"""How the time and memory of each stage around the search grow with the cluster."""

import gc
import math
import time
import tracemalloc

from benchmarks.inputs import generated
from benchmarks.judging import compiled, end_state
from benchmarks.peers.draining import drain
from benchmarks.problem import Problem
from benchmarks.runs import as_file
from kubeplace.models.results import Plan
from kubeplace.optimizer import load
from kubeplace.optimizer.explainer.steps import name_steps
from kubeplace.optimizer.problem.clock import Clock
from kubeplace.optimizer.verifier.verifier import verify_plan
from kubeplace.optimizer.waves.sequencer import sequence

STAGES = ("reading", "compiling", "sequencing", "verifying")


def measure(seed, small, large):
    return {"small": _at(small, seed, repeats=3), "large": _at(large, seed, repeats=1)}


def _at(nodes, seed, repeats):
    items = generated("full", nodes, seed)
    problem = Problem(items)
    # Draining moves the same share of the pods at every size; a search with a time limit would not.
    assignment = drain(problem, "by price per pod", "least room left")
    with as_file(items) as path:
        timed = [_stages(path, assignment, _seconds) for _ in range(repeats)]
        peaks, steps = _stages(path, assignment, _peak_bytes)
    seconds = {stage: min(figures[stage] for figures, _ in timed) for stage in STAGES}
    size = {"nodes": nodes, "pods": len(problem.pods), "steps": steps}
    return size | {"seconds": seconds, "bytes": peaks}


def _stages(path, assignment, meter):
    figures = {}

    def run(stage, work):
        # As on the command line, the collector does not scan what earlier stages left.
        gc.collect()
        gc.freeze()
        result, figures[stage] = meter(work)
        gc.unfreeze()
        return result

    cluster = run("reading", lambda: load(path))
    rules = run("compiling", lambda: compiled(cluster))
    end = end_state(rules, assignment)
    steps = run("sequencing", lambda: name_steps(rules, sequence(rules, end, Clock(math.inf))))
    plan = Plan(steps=steps)
    if faults := run("verifying", lambda: verify_plan(rules, plan)).faults:
        raise RuntimeError(f"the sequenced plan fails verification: {faults[0]}")
    return figures, len(steps)


def _seconds(work):
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def _peak_bytes(work):
    """Tracing slows the work down several times, so it gets a pass of its own."""
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
