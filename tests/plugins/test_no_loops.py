"""Planning again on a plan's result gives no steps, so no pod is evicted over and over."""

import os

from kubeplace.optimizer import load, plan
from kubeplace.optimizer.problem.budgets import read_budgets
from tests.builders import compiled
from tests.differential.rounds import carried_out
from tests.random_clusters import random_cluster

CLUSTERS = int(os.environ.get("KUBEPLACE_TEST_CLUSTERS", "40"))


def both_plans(objects):
    first = plan(objects, workers=1, iterations=100).steps
    # A pod that becomes Ready can reopen its budget, which makes a new question of it.
    spent = {pod.key: hold.reason for pod, hold in read_budgets(load(objects)).refused.items()}
    # So it can for its sibling, which was the last Ready one.
    rules = compiled(objects)
    spent |= {rules.cluster.pod(group).key: hold.reason for group, hold in rules.stays.items()}
    after = carried_out(objects, first)
    return first, plan(after, workers=1, iterations=100, hold=lambda pod: spent.get(pod.key)).steps


def test_a_plans_result_needs_no_plan():
    plans = [both_plans(random_cluster(n, nodes=(3, 5), workloads=(3, 5))) for n in range(CLUSTERS)]
    assert [(seed, second) for seed, (_, second) in enumerate(plans) if second] == []
    assert sum(bool(first) for first, _ in plans) >= CLUSTERS / 2
