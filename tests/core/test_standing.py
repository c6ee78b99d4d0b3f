"""Which pods may be moved, which may be victims, and which nodes may go."""

from datetime import UTC, datetime, timedelta

import pytest

from kubeplace.optimizer import InputError, plan, preempt
from tests import builders as b

AUTOSCALER, DESCHEDULER = "cluster-autoscaler.kubernetes.io/", "descheduler.alpha.kubernetes.io/"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
UNTOUCHED, VICTIM_ONLY, FREE = (False, False), (False, True), (True, True)
SCRATCH = {"volumes": [{"name": "tmp", "emptyDir": {}}]}
HOST_PATH = {"volumes": [{"name": "logs", "hostPath": {"path": "/var/log"}}]}


def marked(key, value="true"):
    return {"annotations": {key: value}}


def started(minutes_ago):
    return {
        "status": {"startTime": (datetime.now(UTC) - timedelta(minutes=minutes_ago)).isoformat()}
    }


def standing(pods, marks=(), **options):
    """Return whether `plan` moves web-0 off a dear node, and whether `preempt` takes it."""
    others = [b.node("rest", 64, price=0, taints=["rest:NoSchedule"])]
    options["policy"] = "dense"  # under `safe`, a guard decides about a lone pod too
    dear = b.node("dear", 1, price=9, annotations=marks)
    moves = plan([dear, b.node("cheap"), *others, *pods], workers=1, **options).steps
    urgent = b.pod("urgent", priority=9)
    evictions = preempt([dear, *others, *pods, urgent], "urgent", **options).steps
    moved = any(step.pod == "default/web-0" for step in moves)
    return moved, any(step.action == "evict" for step in evictions)


PODS = {
    "of a ReplicaSet": ({}, FREE),
    "of a ReplicationController": ({"owner": "ReplicationController"}, FREE),
    "of a StatefulSet": ({"owner": "StatefulSet"}, FREE),
    "of a DaemonSet": ({"owner": "DaemonSet"}, UNTOUCHED),
    "mirror": ({"owner": None} | marked("kubernetes.io/config.mirror", "x"), UNTOUCHED),
    "finished": ({"status": {"phase": "Succeeded"}}, UNTOUCHED),
    "terminating": ({"terminating": True}, UNTOUCHED),
    "with DRA claims": ({"resourceClaims": [{"name": "gpu", "resourceClaimName": "g"}]}, UNTOUCHED),
    "pinned": (marked("kubeplace/pinned"), UNTOUCHED),
    "pinned in other words": (marked("kubeplace/pinned", "yes"), UNTOUCHED),
    "pinned by label": ({"labels": {"kubeplace/pinned": "true"}}, UNTOUCHED),
    "not safe to evict": (marked(AUTOSCALER + "safe-to-evict", "false"), UNTOUCHED),
    "prefer no eviction": (marked(DESCHEDULER + "prefer-no-eviction", ""), UNTOUCHED),
    "do not evict": (marked("karpenter.sh/do-not-evict"), UNTOUCHED),
    "do not disrupt": (marked(DO_NOT_DISRUPT), UNTOUCHED),
    "do disrupt": (marked(DO_NOT_DISRUPT, "false"), FREE),
    "do not disrupt yet": (marked(DO_NOT_DISRUPT, "1h30m") | started(60), UNTOUCHED),
    "do not disrupt, expired": (marked(DO_NOT_DISRUPT, "1h30m") | started(91), FREE),
    "do not disrupt for ages": (marked(DO_NOT_DISRUPT, "999999999h" * 40) | started(1), UNTOUCHED),
    "bare": ({"owner": None}, VICTIM_ONLY),
    "of a Job": ({"owner": "Job"}, VICTIM_ONLY),
    "of an unknown kind": ({"owner": "CloneSet"}, VICTIM_ONLY),
    "of another scheduler": ({"schedulerName": "volcano"}, VICTIM_ONLY),
    "with a hostPath": (HOST_PATH, VICTIM_ONLY),
    "with an emptyDir": (SCRATCH, VICTIM_ONLY),
    "with an ephemeral volume": ({"volumes": [b.ephemeral("tmp", "fast")]}, VICTIM_ONLY),
    "with a tmpfs": ({"volumes": [{"name": "tmp", "emptyDir": {"medium": "Memory"}}]}, FREE),
    "with a volume that may be lost": (
        SCRATCH | marked(AUTOSCALER + "safe-to-evict-local-volumes", "cache, tmp"),
        FREE,
    ),
    "an unpinned Job's": ({"owner": "Job"} | marked("kubeplace/pinned", "false"), FREE),
    "safe to evict": (SCRATCH | marked(AUTOSCALER + "safe-to-evict"), FREE),
    "evictable by the descheduler": (HOST_PATH | marked(DESCHEDULER + "evict", ""), FREE),
    "unpinned, but bare": ({"owner": None} | marked("kubeplace/pinned", "false"), VICTIM_ONLY),
    "unpinned, but a daemon": (
        {"owner": "DaemonSet"} | marked("kubeplace/pinned", "false"),
        UNTOUCHED,
    ),
    "marked both ways": (
        {"annotations": {"kubeplace/pinned": "false", DO_NOT_DISRUPT: "true"}},
        UNTOUCHED,
    ),
}


@pytest.mark.parametrize(("options", "expected"), PODS.values(), ids=PODS)
def test_pod(options, expected):
    assert standing([b.storage_class("fast"), b.pod("web-0", "dear", **options)]) == expected


@pytest.mark.parametrize(
    ("options", "config", "expected"),
    [
        ({"owner": "Job"}, {"movable": {"ownerKinds": ["Job"]}}, FREE),
        ({"owner": "Job"} | SCRATCH, {"movable": {"ownerKinds": ["Job"]}}, VICTIM_ONLY),
        (SCRATCH, {"movable": {"localStorage": True}}, FREE),
        ({"owner": None} | SCRATCH, {"movable": {"localStorage": True}}, VICTIM_ONLY),
        ({"schedulerName": "mine"}, {"schedulerNames": ["default-scheduler", "mine"]}, FREE),
    ],
)
def test_configuration(options, config, expected):
    assert standing([b.pod("web-0", "dear", **options)], config=config) == expected


def test_a_node_marked_do_not_disrupt_protects_its_pods():
    assert standing([b.pod("web-0", "dear")], {DO_NOT_DISRUPT: "true"}) == UNTOUCHED


def test_a_template_that_names_a_node_would_bring_the_pod_back():
    pods = [b.workload("web", 1, on="dear"), b.pod("web-0", "dear", owner="StatefulSet")]
    assert standing(pods) == VICTIM_ONLY


def web(ready, count=3, **options):
    """The first replica is the one that is asked about."""
    first = b.pod("web-0", "dear", ready=ready, **options)
    return [first, *(b.pod(f"web-{n}", "rest", **options) for n in range(1, count))]


def stale(budget):
    return budget | {"metadata": budget["metadata"] | {"generation": 2}}


ALWAYS = {"unhealthyPodEvictionPolicy": "AlwaysAllow"}
TWO = [b.budget("web", allowed=5), b.budget("web", name="again", allowed=5)]
EVICTIONS = {
    "allowed": ([*web(True), b.budget("web", allowed=1)], FREE),
    "spent": ([*web(True), b.budget("web", allowed=0)], UNTOUCHED),
    "stale": ([*web(True), stale(b.budget("web", allowed=1))], UNTOUCHED),
    "two budgets": ([*web(True), *TWO], UNTOUCHED),
    "two budgets, unready": ([*web(False), *TWO], UNTOUCHED),
    "two budgets, not started": ([*web(False, status={"phase": "Pending"}), *TWO], FREE),
    "another namespace's": ([*web(True), b.budget("web", namespace="x", allowed=0)], FREE),
    "an empty selector": ([*web(True), b.budget("web", selector={}, minAvailable=3)], UNTOUCHED),
    "no selector": ([*web(True), b.budget("web", selector=None, minAvailable=3)], FREE),
    "unready, enough healthy": ([*web(False), b.budget("web", minAvailable=2)], FREE),
    "unready, too few healthy": ([*web(False), b.budget("web", minAvailable=3)], UNTOUCHED),
    "unready, always allowed": ([*web(False), b.budget("web", minAvailable=3, **ALWAYS)], FREE),
    "ready, always allowed": ([*web(True), b.budget("web", minAvailable=3, **ALWAYS)], UNTOUCHED),
    "unready, none desired": ([*web(False, 1), b.budget("web", maxUnavailable=1)], UNTOUCHED),
}


@pytest.mark.parametrize(("objects", "expected"), EVICTIONS.values(), ids=EVICTIONS)
def test_what_the_eviction_api_would_refuse(objects, expected):
    assert standing(objects) == expected


def owned(replica_set):
    deployment = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "d", "controller": True}
    return replica_set | {"metadata": replica_set["metadata"] | {"ownerReferences": [deployment]}}


SET_OF_5 = b.workload("web", 5, "ReplicaSet")
WITHOUT_STATUS = {
    "1 of 2 bare pods": (web(True, 2, owner=None), {"minAvailable": 1}, 1),
    "1 of 2 Job pods": (web(True, 2, owner="Job"), {"minAvailable": 1}, 1),
    "50% of 7": (web(True, 7), {"minAvailable": "50%"}, 3),
    "1% of 1": (web(True, 1), {"maxUnavailable": "1%"}, 1),
    "neither field": (web(True), ALWAYS, 0),
    "bare pods have no scale": (web(True, owner=None), {"maxUnavailable": 2}, 0),
    "nor have Jobs": (web(True, owner="Job"), {"minAvailable": "10%"}, 0),
    "one is unready": (web(False, 4), {"maxUnavailable": 2}, 1),
    "one is pending": ([*web(True), b.pod("web-9")], {"maxUnavailable": 2}, 1),
    "one is terminating": (
        [*web(True), b.pod("web-9", "rest", terminating=True)],
        {"minAvailable": 2},
        1,
    ),
    "two are missing": ([*web(True), SET_OF_5], {"maxUnavailable": 3}, 1),
    "and so is the Deployment": ([*web(True), owned(SET_OF_5)], {"maxUnavailable": 3}, 1),
    "the Deployment counts": (
        [*web(True), owned(SET_OF_5), b.workload("d", 4, "Deployment")],
        {"maxUnavailable": 3},
        2,
    ),
}


@pytest.mark.parametrize(("pods", "spec", "allowed"), WITHOUT_STATUS.values(), ids=WITHOUT_STATUS)
def test_a_budget_without_a_status(pods, spec, allowed):
    rules = b.compiled([b.node("dear"), b.node("rest"), *pods, b.budget("web", **spec)])
    assert rules.cluster.allowances == {"default/web": allowed}


@pytest.mark.parametrize(
    ("options", "pod", "emptied"),
    [
        ({}, {"owner": "DaemonSet"}, True),
        ({}, {"terminating": True}, True),
        ({}, {"status": {"phase": "Failed"}}, True),
        ({}, {}, False),
        ({"labels": {"node-role.kubernetes.io/control-plane": ""}}, {"owner": "DaemonSet"}, False),
        (marked(AUTOSCALER + "scale-down-disabled"), {"owner": "DaemonSet"}, False),
        (marked(DO_NOT_DISRUPT), {"owner": "DaemonSet"}, False),
        (marked("karpenter.sh/do-not-consolidate"), {"owner": "DaemonSet"}, False),
    ],
)
def test_emptied_nodes(options, pod, emptied):
    result = plan([b.node("n", price=2, **options), b.pod("web", "n", **pod)], workers=1)
    assert result.emptied_nodes == ["n"] * emptied
    assert (result.cost.before, result.cost.after) == (2, 0 if emptied else 2)


def unpriced(**options):
    node = b.node("n", 4, "16Gi", **options)
    del node["metadata"]["annotations"]
    return node


LARGE = {"labels": {"node.kubernetes.io/instance-type": "large"}}
PRICES = {
    "the annotation comes first": (b.node("n", price=0.7, **LARGE), 0.7, False),
    "a free node": (b.node("n", price=0, **LARGE), 0, False),
    "then the catalog": (unpriced(**LARGE), 0.3, False),
    "its spot price": (unpriced(spot=True, **LARGE), 0.1, False),
    "an estimate": (unpriced(), 0.1984, True),
    "an estimate for spot": (unpriced(spot=True), 0.0794, True),
    "an estimate with GPUs": (unpriced(resources={"nvidia.com/gpu": 2}), 2.1984, True),
}


@pytest.mark.parametrize(("node", "price", "estimated"), PRICES.values(), ids=PRICES)
def test_price(node, price, estimated, tmp_path):
    catalog = tmp_path / "catalog.csv"
    catalog.write_text("name,price,spotPrice,cpu,memory,pods\nlarge,0.3,0.1,4,16Gi,30\n")
    result = plan([node, b.pod("web", "n")], catalog=catalog, workers=1)
    assert result.cost.before == result.cost.lower_bound == price
    assert any("estimate" in notice for notice in result.notices) == estimated


@pytest.mark.parametrize(("room", "moves"), [(3, 1), (2, 0)])
def test_a_replacement_is_as_large_as_its_template(room, moves):
    shrunk = [b.workload("web", 1, cpu=3), b.pod("web-0", "dear", 1, owner="StatefulSet")]
    nodes = [b.node("dear", price=9), b.node("cheap", room)]
    result = plan([*nodes, *shrunk], workers=1, policy="dense")
    assert len(result.steps) == moves


@pytest.mark.parametrize(("priority", "target"), [(0, "dear"), (6, "cheap")])
def test_room_is_kept_for_a_nominated_pod(priority, target):
    gated = {"schedulingGates": [{"name": "wait"}], "status": {"nominatedNodeName": "cheap"}}
    pods = [b.pod("waiting", None, 4, priority=5, **gated), b.pod("new", priority=priority)]
    result = plan([b.node("dear", price=9), b.node("cheap"), *pods], workers=1)
    assert [(step.pod, step.to) for step in result.steps] == [("default/new", target)]


def test_a_misspelt_node_to_drain():
    with pytest.raises(InputError, match=r'no node "node-l"\. Did you mean "node-1"'):
        plan([b.node("node-1")], drain=["node-l"])
