"""Many pending pods on full nodes, and the victims that placing more pods does not justify."""

from collections import Counter

import pytest

from benchmarks.peers import preempting
from benchmarks.problem import Problem
from kubeplace.optimizer import plan
from kubeplace.optimizer.problem.objective import Evaluator
from tests import builders as b
from tests.tools.make_cluster import make_cluster


def tempting(copies):
    """The pod of 100 can only have the node of the pod of 0, which the pod of 1100 takes first."""
    objects = []
    for n in range(copies):
        objects += [b.node(f"a{n}", labels={"disk": "ssd"}), b.pod(f"p0-{n}", f"a{n}", 4)]
        objects += [b.node(f"b{n}"), b.pod(f"p1000-{n}", f"b{n}", 4, priority=1000, owner="Job")]
    objects += b.replicas("p1100", [None] * copies, 4, priority=1100)
    ssd = {"nodeSelector": {"disk": "ssd"}}
    return objects + b.replicas("p100", [None] * copies, 4, priority=100, **ssd)


@pytest.mark.parametrize("copies", [1, 8, 200])
def test_no_higher_victim_is_taken_to_leave_a_lower_one_for_another_pod(copies):
    result = plan(tempting(copies), iterations=40, workers=1)
    steps = Counter((step.action, step.pod.rpartition("-")[0]) for step in result.steps)
    assert steps == {("evict", "default/p0"): copies, ("bind", "default/p1100"): copies}


def test_the_evaluator_refuses_that_trade_and_takes_it_back():
    rules = b.compiled(tempting(1))
    group = {
        name: rules.cluster.group_number[f"default/p{name}-0"] for name in (0, 100, 1000, 1100)
    }
    evaluator, placement = Evaluator(rules), rules.origin.copy()
    assert evaluator.attempt(placement, {(group[0], 0): -1, (group[1100], 0): 1})
    trade = {(group[1100], 0): -1, (group[100], 0): 1, (group[1000], 1): -1, (group[1100], 1): 1}
    assert not evaluator.attempt(placement, trade)
    placement.apply(trade)
    assert evaluator.attempt(placement, {cell: -count for cell, count in trade.items()})


def test_the_first_answer_beats_preempting_greedily():
    items = make_cluster("basic", 30, seed=1)["items"]
    gone = {item["metadata"]["name"] for item in items if item["kind"] == "Node"}
    gone = set(sorted(gone)[::2])
    items = [item for item in items if item["metadata"]["name"] not in gone]
    for pod in (item for item in items if item["kind"] == "Pod"):
        pod["spec"]["priority"] = 100 * (sum(pod["metadata"]["labels"]["app"].encode()) % 7)
        if pod["spec"].get("nodeName") in gone:
            del pod["spec"]["nodeName"]
            pod["status"] = {"phase": "Pending"}
    problem = Problem(items)
    pending, victims = preempting.outcome(problem, preempting.preempt(problem))
    ends = problem.assignment({pod: pod.node for pod in problem.pods})
    ends |= {
        step.pod: step.to for step in plan(items, iterations=30, workers=1, policy="dense").steps
    }
    our_pending, our_victims = preempting.outcome(problem, ends)
    assert our_pending <= pending
    assert max(our_victims, default=0) <= max(victims)
    assert len(our_victims) < len(victims)
