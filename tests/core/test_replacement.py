"""Whether a pod would come back, by eviction or by surge, and where it may be sent."""

import json
from datetime import UTC, datetime

import pytest

from kubeplace.optimizer import explain
from kubeplace.optimizer.inputs.kubernetes.kinds import BY_NAME
from tests import builders as b

ARCH, OS, HASH = "kubernetes.io/arch", "kubernetes.io/os", "pod-template-hash"
DISPOSABLE = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"
MOVES = {"kubeplace/pinned": "false"}


def group_of(objects, name="web-1", **options):
    """Also as a snapshot would hold them, which has to make no difference."""
    objects = [
        b.node("a"),
        b.node("gone", taints=["node.kubernetes.io/unreachable:NoExecute"]),
        *objects,
    ]
    found = []
    for given in (objects, [BY_NAME[one["kind"]].trimmed(one) for one in objects]):
        cluster = b.compiled(given, **options).cluster
        found.append(cluster.groups[cluster.group_number[f"default/{name}"]])
    assert (found[0].hold, found[0].surge_hold) == (found[1].hold, found[1].surge_hold)
    return found[0]


def web(on="a", **options):
    return b.pod("web-1", on, **options)


def controller(kind, count=1, status=(), template=(), parent=None, **spec):
    made = b.workload("web", count, kind, **dict(template))
    made["spec"] |= spec
    if parent:
        made["metadata"]["ownerReferences"] = [{"kind": parent, "name": "top", "controller": True}]
    return made | {"status": {"replicas": count, **dict(status)}}


def mounting(name, *paths, by="main", source=None, **options):
    mounts = [{"name": name, "mountPath": path} for path in paths]
    volumes = [{"name": name, **(source or {"emptyDir": {}})}]
    return web(containers=[b.container(by, volumeMounts=mounts)], volumes=volumes, **options)


def quota(hard, used=None, **spec):
    return b.thing(
        "v1", "ResourceQuota", "q", spec={"hard": hard, **spec}, status=used and {"used": used}
    )


def limit_range(**limits):
    return b.thing("v1", "LimitRange", "r", spec={"limits": [{"type": "Container", **limits}]})


def job(failed=0, **spec):
    return [web(owner="Job", annotations=MOVES), controller("Job", 1, {"failed": failed}, **spec)]


def on_disruption(action):
    return {"rules": [{"action": action, "onPodConditions": [{"type": "DisruptionTarget"}]}]}


def ordered(first, **spec):
    pods = [web(owner="StatefulSet")] + [b.pod("web-0", owner="StatefulSet", **first)] * bool(first)
    return [*pods, controller("StatefulSet", 2, **spec)]


NOW = datetime.now(UTC).isoformat()
JUST_READY = {"conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": NOW}]}
INJECTED = {"sidecar.istio.io/status": json.dumps({"volumes": ["x"], "imagePullSecrets": ["s"]})}
OF_CLASS = {"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}
CRITICAL = b.thing("scheduling.k8s.io/v1", "PriorityClass", "system-node-critical", value=9)
APART = {"affinity": b.affinity("podAntiAffinity", b.term("db"))}
HOLDS = {
    "under /tmp and /var/cache": ([mounting("x", "/tmp/", "/var/cache/nginx")], None),
    "also under /data": ([mounting("x", "/tmp", "/data")], "LocalData"),
    "a path that only begins alike": ([mounting("x", "/runner")], "LocalData"),
    "a path that leads out": ([mounting("x", "/tmp/../data")], "LocalData"),
    "no mount is known": ([mounting("tmp")], "LocalData"),
    "a hostPath under /tmp": ([mounting("x", "/tmp", source={"hostPath": {}})], "LocalData"),
    "a sidecar's": ([mounting("x", "/data", by="linkerd-proxy")], None),
    "sockets": ([mounting("socket-dir", "/csi")], None),
    "no sockets": ([mounting("websocket-data", "/data")], "LocalData"),
    "Istio lists it": ([mounting("x", "/data", annotations=INJECTED)], None),
    "injected": ([mounting("x", "/data"), controller("ReplicaSet", parent="Deployment")], None),
    "disposable": ([mounting("x", "/data", annotations={DISPOSABLE: "y, x"})], None),
    "a full quota": ([web(), quota({"cpu": "1"})], None),
    "a lowered quota": ([web(), quota({"cpu": "999m"})], "Quota"),
    "over in what it does not use": (
        [web(), quota({"requests.a.b/c": 1}, {"requests.a.b/c": 2})],
        None,
    ),
    "too many pods": ([web(), quota({"pods": 1}, {"pods": 2})], "Quota"),
    "a quota wants limits": ([web(), quota({"limits.cpu": "9"})], "Quota"),
    "a default gives them": (
        [web(), quota({"limits.cpu": 9}), limit_range(default={"cpu": 9})],
        None,
    ),
    "a default is too large": (
        [web(), quota({"limits.cpu": 9}), limit_range(max={"cpu": 10})],
        "Quota",
    ),
    "a quota of another scope": ([web(), quota({"pods": 0}, scopes=["BestEffort"])], None),
    "a quota of its class": (
        [
            web(priorityClassName="high"),
            quota({"pods": 0}, scopeSelector={"matchExpressions": [OF_CLASS]}),
        ],
        "Quota",
    ),
    "the template outgrows the quota": (
        [web(), controller("ReplicaSet", template={"cpu": 3}), quota({"cpu": 2})],
        "Quota",
    ),
    "others wait for the quota": ([web(), controller("ReplicaSet", 2), quota({"cpu": 1})], "Quota"),
    "above a LimitRange": ([web(), limit_range(max={"cpu": "500m"})], "Admission"),
    "its class is gone": ([web(priorityClassName="high"), CRITICAL], "Admission"),
    "a retry is left": (job(5), None),
    "no retry is left": (job(6), "Job"),
    "evictions are ignored": (job(backoffLimit=0, podFailurePolicy=on_disruption("Ignore")), None),
    "evictions fail the Job": (job(podFailurePolicy=on_disruption("FailJob")), "Job"),
    "no retry for its index": (job(backoffLimitPerIndex=0), "Job"),
    "a sibling takes the last retry": ([*job(5), b.pod("web-0", "a", owner="Job")], "Job"),
    "behind a Ready pod": (ordered({"on": "a"}), None),
    "behind a missing pod": (ordered({}), "Controller"),
    "behind a pending pod": (ordered({"on": None}), "Controller"),
    "behind a terminating pod": (ordered({"on": "a", "terminating": True}), "Controller"),
    "behind one not yet Available": (
        ordered({"on": "a", "status": JUST_READY}, minReadySeconds=9999),
        "Controller",
    ),
    "the first ordinal": (ordered({}, ordinals={"start": 1}), None),
    "Parallel": (ordered({}, podManagementPolicy="Parallel"), None),
    "scaled to zero": ([web(), controller("ReplicaSet", 0, {"replicas": 1})], "Controller"),
    "a newer template has other rules": (
        [
            web(owner="StatefulSet", labels={"controller-revision-hash": "old"}),
            controller(
                "StatefulSet", 2, {"updateRevision": "new"}, APART, podManagementPolicy="Parallel"
            ),
        ],
        "Rollout",
    ),
    "unreachable": ([web("gone")], None),
    "unreachable with a disk": ([web("gone", claims=["c"]), *b.bound_claim("c")], "Unreachable"),
    "a device from DRA": ([web(status={"extendedResourceClaimStatus": {}})], "Unmodelled"),
    "an operator's": ([web(owner="Cluster")], "Operator"),
}


@pytest.mark.parametrize(("objects", "kind"), HOLDS.values(), ids=HOLDS)
def test_holds(objects, kind):
    group = group_of(objects)
    assert (group.hold and group.hold.kind, group.movable) == (kind, kind is None)


def test_the_releases_of_local_data_are_true():
    held = [mounting("cache-1", "/data")]
    assert f'{DISPOSABLE}: "cache-1"' in group_of(held).hold.release
    for movable in ({"scratchVolumes": ["cache-*"]}, {"localStorage": True}):
        assert group_of(held, config={"movable": movable}).movable


def test_an_operators_budget_is_not_for_the_user_to_loosen():
    hold = group_of([web(owner="Cluster"), b.budget("web", minAvailable=1)]).hold
    assert "operator" in hold.release and "loosen" not in hold.release


def deployed(kind="Deployment", **spec):
    top = b.thing("apps/v1", kind, "top", spec=spec, status={"replicas": 1})
    return [web(labels={HASH: "h"}), controller("ReplicaSet", parent=kind), top]


def service(**selector):
    return b.thing("v1", "Service", "s", spec={"selector": selector})


PEER = {"podSelector": {"matchLabels": {HASH: "h"}}, "namespaceSelector": {}}
POLICY = b.thing(
    "networking.k8s.io/v1", "NetworkPolicy", "p", "x", spec={"ingress": [{"from": [PEER]}]}
)
UNREADY = b.pod("web-2", "a", ready=False)
SURGES = {
    "a Deployment's": ([*deployed(), service(app="web"), quota({"cpu": 2})], None),
    "its ReplicaSet is not in the input": ([web()], None),
    "a bare ReplicaSet's": ([web(), controller("ReplicaSet")], "lacks the label"),
    "a StatefulSet's": ([web(owner="StatefulSet")], "no ReplicaSet"),
    "a Rollout's": (deployed("Rollout"), "Rollout"),
    "Recreate": (deployed(strategy={"type": "Recreate"}), "Recreate"),
    "maxSurge": (deployed(strategy={"rollingUpdate": {"maxSurge": "0%"}}), "maxSurge"),
    "a disk": ([web(claims=["c"]), *b.bound_claim("c")], "ReadWriteOnce claim"),
    "a share": ([web(claims=["c"]), *b.bound_claim("c", ["ReadWriteMany"])], None),
    "a Service on its hash": ([*deployed(), service(**{HASH: "h"})], "Service default/s"),
    "a Service on another hash": ([*deployed(), service(**{HASH: "g"})], None),
    "a policy's peer": ([*deployed(), POLICY], "NetworkPolicy x/p"),
    "a budget on its hash": (
        [*deployed(), b.budget("web", selector=PEER["podSelector"], maxUnavailable=1)],
        "PodDisruptionBudget",
    ),
    "a full quota": ([web(), quota({"cpu": "1999m"})], "quota q"),
    "maxUnavailable 0": ([web(), b.budget("web", maxUnavailable=0)], "budget"),
    "two pods short": ([web(), UNREADY, b.budget("web", minAvailable=2)], "budget"),
}


@pytest.mark.parametrize(("objects", "reason"), SURGES.values(), ids=SURGES)
def test_surge_holds(objects, reason):
    group = group_of(objects)
    assert reason in group.surge_hold.reason if reason else group.surge_hold is None
    assert not group.needs_surge


@pytest.mark.parametrize("least", [1, "100%"])
def test_a_spent_min_available_holds_a_pod_unless_it_may_surge(least):
    def group(surge, **options):
        objects = [b.node("a"), web(**options), b.budget("web", minAvailable=least)]
        (one,) = b.compiled(objects, policy="safe" if surge else "dense").cluster.groups
        return one.needs_surge, one.movable, one.evictable, one.budget

    assert group(False) == (True, False, False, None)
    assert group(True) == (True, True, False, "default/web")
    assert group(True, owner="StatefulSet") == (False, False, False, None)
    assert group(True, volumes=[{"name": "data", "emptyDir": {}}]) == (False, False, False, None)


def annotated(made, **marks):
    made["metadata"]["annotations"] = marks
    return made


PREFERS_ARM = b.affinity(
    "nodeAffinity", {"matchExpressions": [b.expression(ARCH, "In", "arm64")]}, weight=1
)
REALM = b.thing(
    "v1", "Namespace", "default", annotations={"openshift.io/node-selector": f"{OS}=windows"}
)
AVOIDED = {
    "no sign of more": ([web()], "arm win"),
    "a Ready replica on arm64": ([web(), b.pod("web-2", "arm")], "win"),
    "a crashing replica on arm64": ([web(), b.pod("web-2", "arm", ready=False)], "arm win"),
    "annotated": ([web(annotations={"kubeplace/arch": "amd64, aarch64"})], "win"),
    "its workload is": (
        [web(), annotated(controller("ReplicaSet"), **{"kubeplace/arch": "arm64"})],
        "win",
    ),
    "its affinity names it": ([web(affinity=PREFERS_ARM)], "win"),
    "pending": ([web(None)], "win"),
    "pending beside a replica": ([web(None), b.pod("web-2", "a")], "arm win"),
    "spec.os": ([web(None, os={"name": "windows"})], "a arm"),
    "its namespace's selector": (
        [web() | {"metadata": web()["metadata"] | {"resourceVersion": "1"}}, REALM],
        "a arm plain win",
    ),
    "its template's selector": (
        [web(), controller("ReplicaSet", template={"nodeSelector": {OS: "linux"}})],
        "arm plain win",
    ),
    "a virtual node": (
        [web(), b.node("far", labels={"eks.amazonaws.com/compute-type": "fargate"})],
        "arm far win",
    ),
    "an inline volume's driver": (
        [
            web(volumes=[{"name": "v", "csi": {"driver": "csi.spiffe.io"}}]),
            b.attach_limit("plain", 9),
        ],
        "arm plain win",
    ),
}


def avoided(objects, **options):
    platforms = {"a": "linux amd64", "arm": "linux arm64", "win": "windows amd64", "plain": ""}
    nodes = [
        b.node(n, labels=zip((OS, ARCH), p.split(), strict=False)) for n, p in platforms.items()
    ]
    options |= {"workers": 1, "iterations": 1, "policy": "dense"}
    answer = explain([*nodes, *objects], pod="web-1", **options)
    assert not answer.rejected
    return " ".join(answer.avoided)


@pytest.mark.parametrize(("objects", "nodes"), AVOIDED.values(), ids=AVOIDED)
def test_avoided_nodes(objects, nodes):
    assert avoided(objects) == nodes


def test_multi_arch_lifts_only_the_architecture():
    assert avoided([web()], config={"movable": {"multiArch": True}}) == "win"


@pytest.mark.parametrize(("parent", "nodes"), [(None, "arm spare win"), ("Deployment", "arm win")])
def test_a_toleration_that_the_template_lacks_counts_only_if_admission_added_it(parent, nodes):
    objects = [b.node("spare", taints=["x:NoSchedule"]), controller("ReplicaSet", parent=parent)]
    assert avoided([*objects, web(tolerations=[{"key": "x", "operator": "Exists"}])]) == nodes
