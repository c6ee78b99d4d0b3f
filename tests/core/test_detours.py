"""The step search that backs the sequencer up on small clusters."""

import pytest

from kubeplace.optimizer import plan
from kubeplace.optimizer.explainer.plan import describe_plan
from kubeplace.optimizer.problem.clock import Clock
from kubeplace.optimizer.waves.detours import find_detour
from tests import builders as b
from tests.core import samples
from tests.core.replaying import end_state


def prefers(host):
    return b.affinity(
        "nodeAffinity", {"matchExpressions": [b.expression(b.HOSTNAME, "In", host)]}, weight=100
    )


@pytest.mark.parametrize(("max_moves", "status"), [(5, "optimal"), (4, "feasible")])
def test_a_bystander_steps_aside_for_a_swap(max_moves, status):
    keep = {"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"}
    nodes = [b.node(name, cpu, annotations=keep) for name, cpu in (("m", 4), ("n", 4), ("o", 3))]
    pods = [
        b.pod("x", "m", 3, affinity=prefers("n")),
        b.pod("y", "n", 3, affinity=prefers("m")),
        b.pod("bystander", "o", affinity=prefers("o")),
    ]
    result = plan([*nodes, *pods], max_moves=max_moves, workers=1, iterations=40)
    assert result.status == status
    assert len(result.steps) <= max_moves


def test_its_routes_pass_the_verifier():
    steps = 0
    for seed in range(25):
        objects, options = samples.tiny(seed, crowded=True)
        rules = b.compiled(objects, **options)
        end = end_state(rules, plan(objects, iterations=20, **options))
        described = describe_plan(rules, find_detour(rules, end, Clock(60)), optimal=False)
        assert end_state(rules, described).nodes_of == end.nodes_of
        steps += len(described.steps)
    assert steps > 25
