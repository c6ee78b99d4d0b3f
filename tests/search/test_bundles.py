"""Pods that need each other on their node move together."""

import numpy as np
import pytest

from kubeplace.optimizer.problem.clock import Clock
from kubeplace.optimizer.problem.objective import Evaluator
from kubeplace.optimizer.search.local_search import LocalSearch, Memory
from kubeplace.optimizer.search.move_check import MoveCheck
from kubeplace.optimizer.waves.sequencer import sequence
from tests import builders as b


def chain(name, nodes, length=3, **last):
    """Workloads of which each needs the one before on its node. Keywords describe the last."""
    pods = b.replicas(f"{name}0", nodes)
    for link in range(1, length):
        near = b.affinity("podAffinity", b.term(f"{name}{link - 1}"))
        pods += b.replicas(
            f"{name}{link}", nodes, affinity=near, **last if link == length - 1 else {}
        )
    return pods


def nodes_kept(objects, padding):
    """Run only the heuristics' opening, and sequence its result."""
    rules, clock = b.compiled(objects, policy="dense"), Clock(10, counted=True)
    placement, rng = rules.origin.copy(), np.random.default_rng(0)
    search = LocalSearch(Evaluator(rules), MoveCheck(rules, ()), placement, Memory(), rng)
    search.open(padding, clock)
    schedule = sequence(rules, placement, clock)
    assert schedule.stuck == []
    assert not list(rules.violations(schedule.reached, rules.whole))
    return [node.name for n, node in enumerate(rules.cluster.nodes) if schedule.reached.in_use(n)]


@pytest.mark.parametrize("padding", [0.01, None])
def test_nodes_that_hold_whole_chains_are_emptied(padding):
    objects = [b.node(f"n{number}", 13) for number in range(8)]
    objects += [pod for number in range(8) for pod in chain(f"c{number}x", [f"n{number}"])]
    assert len(nodes_kept(objects, padding)) == 2


def test_replicas_that_share_a_node_go_separate_ways_each_with_a_partner():
    objects = [b.node("dear", 8, price=9), b.node("a", 3.5), b.node("b", 3.5)]
    assert nodes_kept(objects + chain("x", ["dear", "dear"]), 0.01) == ["a", "b"]


def test_a_bundle_goes_only_where_all_its_pods_may():
    objects = [b.node("dear", price=9, zone="a"), b.node("a", price=2, zone="a")]
    objects += [b.node("b", zone="b"), *chain("x", ["dear"], nodeSelector={b.ZONE: "a"})]
    assert nodes_kept(objects, 0.01) == ["a"]
