"""`explain`, for a pod and for a node."""

import pytest

from kubeplace.models.results import Plan
from kubeplace.optimizer import InputError, explain, load, verify
from kubeplace.plugins import Plugin
from tests import builders as b
from tests.builders import ZONE, node, pod, replicas
from tests.random_clusters import random_cluster

PINNED = {"kubeplace/pinned": "true"}


def reasons(verdicts):
    return {name: [(r.plugin, r.reason) for r in found] for name, found in verdicts.items()}


def brief(steps):
    return [(step.wave, step.action, step.pod.partition("/")[2], step.to) for step in steps]


def test_every_reason_is_given_with_its_amounts():
    objects = [node("n1", taints=["gpu:NoSchedule"]), node("n2", zone="a")]
    objects += [pod("old", "n1", "2500m"), pod("db", cpu=2, nodeSelector={ZONE: "a"})]
    result = explain(objects, pod="default/db")
    assert (result.feasible_nodes, result.remedy, result.hold) == (["n2"], None, None)
    assert reasons(result.rejected) == {
        "n1": [
            ("TaintToleration", "does not tolerate gpu:NoSchedule"),
            ("NodeAffinity", f"needs the node label {ZONE}=a"),
            ("NodeResourcesFit", "needs 2 cpu, 1.5 free"),
        ]
    }


def test_a_running_pod_is_taken_off_its_node():
    objects = [node("n1"), node("n2"), pod("db", "n1", 4), pod("web", "n2")]
    assert explain(objects, pod="db").feasible_nodes == ["n1"]


def test_a_running_pod_is_sized_from_its_own_spec():
    objects = [node("n1", 2), b.workload("db", 1, cpu=3), pod("db-0", "n1", owner="StatefulSet")]
    result = explain(objects, pod="db-0")
    assert result.feasible_nodes == ["n1"]
    assert "asks for more" in result.notices[-1]


@pytest.mark.parametrize(
    ("state", "reason"),
    [
        ({"on": "n1", "terminating": True}, "is terminating"),
        ({"on": "n1", "status": {"phase": "Succeeded"}}, "has finished"),
        ({"on": "gone"}, "is on gone, which is not in the input"),
        ({"on": "n1", "annotations": PINNED}, "is marked kubeplace/pinned"),
        ({"schedulingGates": [{"name": "wait"}]}, "has a scheduling gate"),
    ],
)
def test_a_pod_that_is_left_alone_still_gets_the_schedulers_answer(state, reason):
    result = explain([node("n1"), node("n2", 1), pod("db", cpu=4, **state)], pod="db")
    assert (result.feasible_nodes, result.hold.reason, result.remedy) == (["n1"], reason, None)


def test_what_only_kubeplace_would_not_do_is_kept_apart():
    objects = [node("n1"), node("n2"), node("n3", ready=False), *b.bound_claim("data")]
    result = explain([*objects, *replicas("db", ["n1", None], claims=["data"])], pod="db-1")
    assert (result.feasible_nodes, result.rejected) == (["n1", "n2", "n3"], {})
    shared = ("SharedClaims", "the ReadWriteOnce claim default/data is in use on n1")
    unready = ("NodeLifecycle", "the node is not Ready")
    assert reasons(result.avoided) == {"n2": [shared], "n3": [unready, shared]}


class NotFirst(Plugin):
    def refusal(self, placement, group, node):
        return "is the first node" if node == 0 else None


def test_the_spot_rule_and_a_users_plugin_reject():
    objects = [node("n1"), node("n2", spot=True), b.workload("web", 1, spot_percent=0)]
    result = explain(objects, pod="web-0", plugins=[NotFirst], iterations=5)
    plugins = {name: [r.plugin for r in found] for name, found in result.rejected.items()}
    assert plugins == {"n1": ["NotFirst"], "n2": ["OndemandSpotBalancer"]}


def crowded(*more):
    """n1 has 3 cpu free and n2 has 2. n3 and n4 could be merged, and hold a port clash."""
    nodes = [node("n1"), node("n2"), node("n3", 3), node("n4", 3)]
    clash = replicas("proxy", ["n3", "n3"], "100m", ports=[b.host_port(80)], priority=9)
    return [*nodes, *clash, pod("lone", "n4", priority=9), pod("waiting", cpu=1), *more]


def test_the_remedy_is_the_fewest_moves_and_nothing_besides():
    objects = crowded(
        pod("small", "n1"), *replicas("web", ["n2"] * 2), pod("db", cpu=4, priority=5)
    )
    remedy = explain(objects, pod="db").remedy
    assert [step[:3] for step in brief(remedy)] == [(1, "move", "small"), (2, "bind", "db")]
    assert verify(objects, Plan(steps=remedy)).valid


def test_the_remedy_has_victims_only_if_moves_cannot_help():
    jobs = [pod("job-0", "n1", owner="Job"), pod("job-1", "n2", owner="Job", priority=1)]
    remedy = explain(crowded(*jobs, pod("db", cpu=4, priority=5)), pod="db").remedy
    assert brief(remedy) == [(1, "evict", "job-0", None), (2, "bind", "db", "n1")]


def test_no_remedy_is_said_to_be_none():
    result = explain(crowded(pod("db", cpu=5)), pod="db")
    assert result.remedy is None
    assert result.notices[-1] == "No allowed moves or evictions that place default/db exist."


def test_a_node_is_held_pod_by_pod():
    keep = {"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"}
    objects = [node("n1", 9, price=0.5, annotations=keep), node("n2", 2), pod("other", "n2")]
    objects += [pod("agent", "n1", owner="DaemonSet"), pod("bare", "n1", owner=None)]
    objects += [pod("db", "n1"), b.budget("db", allowed=0), pod("big", "n1", 3), pod("web", "n1")]
    result = explain(objects, node="n1")
    assert (result.removable, result.hourly_cost) == (False, 0.5)
    assert brief(result.steps) == [(1, "move", "web", "n2")]
    expected = [
        (None, "scale-down-disabled", "remove cluster-autoscaler"),
        ("default/bare", "no controller", "Deployment"),
        ("default/big", "needs 3 cpu", "add a node"),
        ("default/db", "budget default/db", "loosen"),
    ]
    for hold, (name, reason, release) in zip(result.holds, expected, strict=True):
        assert hold.pod == name and reason in hold.reason and release in hold.release


def test_a_removable_node_gets_its_own_moves_and_no_others():
    result = explain(crowded(pod("web", "n1"), pod("api", "n2")), node="n1")
    assert (result.removable, result.holds) == (True, [])
    assert [step.pod for step in result.steps] == ["default/web"]


def test_moves_shun_an_empty_node_and_say_so_if_they_cannot():
    objects = [node("n1"), node("empty"), node("n3"), pod("web", "n1", 2)]
    shunned = explain([*objects, pod("db", "n3", 2)], node="n1")
    assert (brief(shunned.steps), shunned.notices) == ([(1, "move", "web", "n3")], [])
    needed = explain([*objects, pod("db", "n3", 3)], node="n1")
    assert needed.notices == ["These moves need empty, which could otherwise be removed."]


@pytest.mark.parametrize("seed", range(15))
def test_all_steps_that_explain_gives_pass_verify(seed):
    cluster = load(random_cluster(seed, nodes=(2, 4), workloads=(5, 7)))
    result = explain(cluster, node="n0", iterations=10)
    assert verify(cluster, Plan(steps=result.steps, drain=["n0"])).valid
    assert result.removable == (not result.holds)
    for waiting in [one for one in cluster.pods if not one.node][:3]:
        if remedy := explain(cluster, pod=waiting.key, iterations=10).remedy:
            assert [step.pod for step in remedy if step.action == "bind"] == [waiting.key]
            assert verify(cluster, Plan(steps=remedy)).valid


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ({}, "either --pod"),
        ({"pod": "db", "node": "node-1"}, "either --pod"),
        ({"pod": "default/dbb"}, 'Did you mean "default/db"?'),
        ({"node": "node1"}, '--node: the input has no node "node1". Did you mean "node-1"?'),
    ],
)
def test_a_bad_question_is_refused(question, message):
    with pytest.raises(InputError) as caught:
        explain([node("node-1"), pod("db")], **question)
    assert message in str(caught.value)
