"""Small clusters get a proof, and brute force agrees with it."""

import os
import random
import subprocess
import sys
from collections import Counter

import pytest

from kubeplace.models.cluster import MICRO
from kubeplace.optimizer import plan
from kubeplace.optimizer.combiner.exact import solve_whole
from kubeplace.optimizer.problem.clock import Clock
from kubeplace.optimizer.waves.incumbent import Incumbent
from tests import builders as b
from tests.conftest import ROOT
from tests.core import brute_force, samples
from tests.core.replaying import end_state, tiers


def against_brute_force(objects, options):
    """Check one cluster, and return what it covered."""
    rules = b.compiled(objects, **options)
    ends = brute_force.end_states(rules)
    best = brute_force.best(rules, ends)
    result = plan(objects, **options, iterations=200)
    end = end_state(rules, result)
    if result.status == "optimal":
        assert tiers(rules, end) == best[0].tiers
    else:
        # Steps cannot get there, or only by detours that cost more than they are worth.
        moves = brute_force.fewest_moves(rules, best)
        assert moves is None or moves > min(goal.moves for goal in best), "a missed optimum"
    alike = [other.price for other in ends if other.unassigned == end.unassigned]
    assert round(result.cost.lower_bound * MICRO) <= min([*alike, round(result.cost.after * MICRO)])
    covered = {result.status, *(step.action for step in result.steps)}
    return covered | {"drain" for step in result.steps if step.from_ in options.get("drain", ())}


def test_brute_force_finds_the_same_optimum_and_nothing_below_the_bound():
    seen = Counter()
    for seed in range(120):
        try:
            seen.update(against_brute_force(*samples.tiny(seed)))
        except AssertionError as error:
            error.add_note(f"seed {seed}")
            raise
    assert min(seen[kind] for kind in ("move", "bind", "evict", "drain")) >= 5


@pytest.mark.parametrize("seed", range(12))
def test_six_nodes_and_twenty_pods_get_a_proof(seed):
    objects, options = samples.largest(seed)
    incumbent = Incumbent(b.compiled(objects, **options))
    solve_whole(incumbent, Clock(10, counted=True), 0, 1)
    assert incumbent.optimum is not None


def printed(seeds, shuffle):
    """Return the optimal plans of these clusters, with the objects in some order."""
    plans = []
    for seed in seeds:
        objects, options = samples.small(seed)
        random.Random(shuffle).shuffle(objects)
        result = plan(objects, **options | {"workers": 2}, iterations=100)
        plans.append(result.model_dump_json() if result.status == "optimal" else "")
    return "\n".join(plans)


def test_the_same_input_gives_the_same_plan_in_any_process_and_order():
    code = f"from {__name__} import printed; print(printed(range(20, 32), 1), end='')"
    environment = os.environ | {"PYTHONHASHSEED": "1"}
    other = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, env=environment)
    assert other.decode() == printed(range(20, 32), 2)
    assert other.count(b'"move"') > 5
