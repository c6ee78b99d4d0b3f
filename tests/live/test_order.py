"""However the steps that run side by side end, the order that results is valid. No cluster runs."""

from random import Random

import pytest

from kubeplace.models.step import NOWHERE, CompiledStep
from kubeplace.optimizer import load, plan
from kubeplace.optimizer.api import rules_of
from kubeplace.optimizer.executor.order import NodeOrder
from kubeplace.optimizer.executor.step_queue import StepQueue
from kubeplace.optimizer.problem.call import Call
from kubeplace.optimizer.verifier.verifier import verify_plan
from tests.tools.make_cluster import make_cluster


def run_queue(rules, planned, rng, parallel=8):
    """Return the steps in the order in which they start, and in that in which they end."""
    cluster, named = rules.cluster, {}
    for step in planned.steps:
        ends = (cluster.node_number.get(name, NOWHERE) for name in (step.from_, step.to))
        named[CompiledStep.between(cluster.group_number[step.pod], *ends, bool(step.surge))] = step
    emptied = {cluster.node_number[name] for name in planned.emptied_nodes}
    order = NodeOrder(rules, {step: named[step].pod for step in named}, emptied, (), False)
    queue = StepQueue(rules, order, named, [], 2, emptied)
    started, ended, running = [], [], []
    while len(ended) < len(named):
        while len(running) < parallel and (steps := queue.start()):
            started += steps
            running += steps
        ended.append(running.pop(rng.randrange(len(running))))
        queue.finish(ended[-1])
        queue._moved.clear()  # as the next round would
    return [named[step] for step in started], [named[step] for step in ended]


@pytest.mark.parametrize(("seed", "policy"), [(1, "dense"), (2, "safe"), (3, "dense")])
def test_the_new_order_verifies(seed, policy):
    cluster = load(make_cluster("full", 30, seed))
    planned = plan(cluster, policy=policy, iterations=8, workers=1, disable="CrossNodePreemption")
    rules = rules_of(planned, Call.start("verify", {}), cluster)

    for trial in range(3):
        for steps in run_queue(rules, planned, Random(trial)):
            serial = [step.model_copy(update={"wave": wave}) for wave, step in enumerate(steps)]
            assert verify_plan(rules, planned.model_copy(update={"steps": serial})).faults == []
            assert steps != planned.steps
