"""A PodGroup's pods are placed, and evicted, as one."""

from collections import Counter

import pytest

from kubeplace.optimizer import capacity, plan, preempt, verify
from tests import builders as b
from tests.conftest import ROOT
from tests.random_clusters import random_cluster

QUICK = {"iterations": 12, "workers": 1}
both_solvers = pytest.mark.parametrize("solver", ["cpsat", "dfs"])


def gang(name, nodes, cpu=4, minimum=None, **options):
    pods = b.replicas(name, nodes, cpu, labels=b.in_gang(name), **{"owner": "Job"} | options)
    return [b.pod_group(name, minimum or len(nodes)), *pods]


def apps(result, action):
    names = (step.pod for step in result.steps if step.action == action)
    return Counter(name.removeprefix("default/").rpartition("-")[0] for name in names)


@pytest.mark.parametrize(
    ("version", "spec", "marks"),
    [
        ("scheduling.x-k8s.io/v1alpha1", {"minMember": 2}, {"labels": b.in_gang("g")}),
        (
            "scheduling.volcano.sh/v1beta1",
            {"minMember": 2, "minTaskMember": {"worker": 2}},
            {"annotations": {"scheduling.k8s.io/group-name": "g"}},
        ),
        (
            "scheduling.k8s.io/v1beta1",
            {"schedulingPolicy": {"gang": {"minCount": 2}}},
            {"schedulingGroup": {"podGroupName": "g"}},
        ),
    ],
    ids=["scheduler-plugins", "volcano", "kubernetes"],
)
def test_each_api(version, spec, marks):
    objects = [
        b.thing(version, "PodGroup", "g", spec=spec),
        *b.replicas("g", [None] * 2, 4, **marks),
    ]
    short = plan([b.node("a"), *objects], **QUICK)
    assert not short.steps
    assert "its gang needs 2 more pods" in short.unplaced[0].reason
    assert apps(plan([b.node("a"), b.node("b"), *objects], **QUICK), "bind") == {"g": 2}


def test_a_missing_pod_group_pins_its_pending_pods():
    result = plan([b.node("a"), *gang("g", [None], 1)[1:]], **QUICK)
    assert not result.steps
    assert any("PodGroup default/g, which is not in the input" in text for text in result.notices)


def test_capacity_needs_no_pod_group():
    pods = gang("g", [None] * 2, 1)[1:]
    assert not capacity(pods, catalog=ROOT / "examples/catalog.csv", **QUICK).unplaced


def test_verify_refuses_part_of_a_gang():
    objects = [b.node("a"), b.node("b"), *gang("g", [None] * 2)]
    whole = plan(objects, **QUICK)
    (fault,) = verify(objects, whole.model_copy(update={"steps": whole.steps[:1]})).faults
    assert fault.plugin == "GangScheduling"


def test_running_members_stay_unless_marked():
    nodes, options = [b.node("a"), b.node("b")], {"owner": "ReplicaSet"}
    assert not plan([*nodes, *gang("g", "ab", 1, **options)], **QUICK, policy="dense").steps
    options["annotations"] = {"kubeplace/pinned": "false"}
    assert plan([*nodes, *gang("g", "ab", 1, **options)], **QUICK, policy="dense").steps


@both_solvers
@pytest.mark.parametrize(
    ("minimum", "small", "victims"),
    [(3, 2, {"small": 2}), (3, 4, {"g": 3}), (2, 2, {"g": 1})],
    ids=["counts as all", "goes whole", "has one to spare"],
)
def test_a_gang_as_victim(solver, minimum, small, victims):
    objects = [*map(b.node, "abcd"), *gang("g", "abc", minimum=minimum)]
    objects += [*b.replicas("small", "d" * small, 4 / small), b.pod("p", cpu=4, priority=9)]
    assert apps(preempt(objects, "p", solver=solver), "evict") == victims


@both_solvers
@pytest.mark.parametrize(("running", "steps"), [(None, 0), ("b", 2)])
def test_preempt_binds_only_a_pod_that_completes_its_gang(solver, running, steps):
    objects = [b.node("a"), b.node("b"), b.pod("low", "a", 4)]
    result = preempt(objects + gang("g", [None, running], priority=9), "g-0", solver=solver)
    assert (len(result.steps), result.status) == (steps, "optimal")


def test_gangs_in_a_large_cluster():
    """Of 120 nodes, 60 run a gang that is too high, 30 a low one, and 30 single pods."""
    names = [f"n{n}" for n in range(120)]
    objects = [*map(b.node, names), *gang("high", names[:60], priority=50)]
    objects += gang("low", names[60:90]) + [b.pod(f"s{n}-0", n, 4) for n in names[90:]]
    objects += gang("huge", [None] * 61, priority=20) + gang("fits", [None] * 25, priority=10)
    result = plan(objects, **QUICK)
    assert apps(result, "bind") == {"fits": 25}
    assert (apps(result, "evict").total(), apps(result, "evict")["low"]) == (25, 0)
    result = plan(objects + gang("next", [None] * 20, priority=5), **QUICK)
    assert apps(result, "bind") == {"fits": 25, "next": 20}
    assert (apps(result, "evict").total(), apps(result, "evict")["low"]) == (45, 30)


@pytest.mark.parametrize("seed", range(2))
def test_any_mix_of_gangs_gives_a_plan_that_verifies(seed):
    features = {"gangs", "pending", "priorities", "budgets", "spread", "anti-affinity", "pinned"}
    objects = random_cluster(seed, features, nodes=(25, 30), workloads=(60, 70), replicas=(1, 4))
    result = plan(objects, **QUICK)
    assert apps(result, "bind")
    assert verify(objects, result).valid
