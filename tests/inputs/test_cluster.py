from datetime import UTC, datetime
from pathlib import Path

import pytest
from kubernetes import client

from kubeplace.models.node import Taint
from kubeplace.models.pod import Owner
from kubeplace.optimizer import load
from kubeplace.optimizer.inputs.kubernetes.kinds import BY_NAME
from tests.inputs.objects import (
    GI,
    REQUIRED,
    container,
    node,
    pod,
    refusal,
    running,
    thing,
    workload,
)

EVERYTHING = Path(__file__).with_name("everything.yaml")


@pytest.fixture(scope="module")
def cluster():
    return load(EVERYTHING)


def test_nodes(cluster):
    first, second, third = cluster.nodes
    assert first.allocatable == {"cpu": 3920, "memory": 16 * GI, "pods": 58}
    assert (first.hourly_cost, first.taints) == (0.192, (Taint("pool", "web", "NoSchedule"),))
    assert (second.allocatable["cpu"], second.hourly_cost, second.ready) == (8000, None, True)
    assert (third.ready, third.unschedulable, third.terminating) == (False, True, True)
    assert third.allocatable["memory"] == 1


def test_pod(cluster):
    (db,) = cluster.pods
    assert (db.owner, db.node, db.ready) == (Owner("StatefulSet", "shop", "db"), "n1", True)
    assert db.started == datetime(2025, 1, 31, 12, tzinfo=UTC)
    assert (dict(db.spec.requests)["cpu"], dict(db.resized)["cpu"]) == (610, 710)
    assert str(db.spec.node_affinity[0]) == "generation Gt (5), metadata.name NotIn (n3)"
    assert db.spec.anti_affinity[0].namespaces == ()
    assert (str(db.spec.spread[0].selector), db.spec.spread[0].honor_taints) == (
        "app=db, release=r1",
        True,
    )


def test_workload(cluster):
    web = cluster.workloads[Owner("Deployment", "shop", "web")]
    assert (web.spot_percent, web.min_on_demand, web.autoscaled) == (50, 1, (1, 2, 5))
    assert web.template.spec.requests == (("cpu", 250), ("memory", 2 * GI))
    assert (web.template.spec.priority, str(web.template.spec.node_selector)) == (100, "zone=a")
    assert [one.deployed for one in cluster.workloads.values()] == [False, True]


def test_storage(cluster):
    storage, driver = cluster.storage, "ebs.csi.aws.com"
    claim, volume = storage.claims["shop", "data-db-0"], storage.volumes["pv-1"]
    assert (claim.volume_name, claim.bind_completed, claim.spec.size_bytes) == ("pv-1", True, GI)
    assert (volume.driver, volume.handle, volume.claim) == (driver, "vol-1", ("shop", "data-db-0"))
    disk = storage.classes["disk"]
    assert (disk.provisioner, disk.is_default, disk.waits_for_consumer) == (driver, True, True)
    assert storage.attach_limits == {"n1": {driver: 25}}
    assert (storage.capacities[0].size_bytes, storage.drivers_with_capacity) == (10 * GI, {driver})
    assert storage.attachments[0].volume_name == "pv-1"


def test_budget_namespaces_and_the_rest(cluster):
    (budget,) = cluster.budgets
    assert (budget.max_unavailable, budget.always_allow_unhealthy) == ("25%", True)
    assert (budget.status.allowed, budget.status.stale) == (1, False)
    assert cluster.namespaces["shop"] == {"team": "sales", "kubernetes.io/metadata.name": "shop"}
    assert (cluster.cluster_id, cluster.notices) == ("the-cluster", ())
    assert "Secret" not in {data["kind"] for data in cluster.objects}


@pytest.mark.parametrize(("version", "matches"), [("policy/v1", True), ("policy/v1beta1", False)])
def test_an_empty_budget_selector_depends_on_the_version(version, matches):
    budget = thing("PodDisruptionBudget", "all", version, spec={"selector": {}})
    assert (load(node(), budget).budgets[0].selector is not None) == matches


def test_a_budget_whose_status_is_behind_is_stale():
    status = {"observedGeneration": 1, "disruptionsAllowed": 1}
    budget = thing("PodDisruptionBudget", "b", metadata={"generation": 2}, status=status)
    assert load(node(), budget).budgets[0].status.stale


@pytest.mark.parametrize("value", ["plenty", "101", "-1", "50%", "1.5", "", True, None])
def test_a_spot_percent_is_an_integer_from_0_to_100(value):
    marked = workload(metadata={"annotations": {"kubeplace/spot-percent": value}})
    assert "web: metadata.annotations.kubeplace/spot-percent" in refusal(load, marked)


@pytest.mark.parametrize("value", ["cheap", "-1", "nan", "inf", "0,5"])
def test_an_hourly_cost_is_a_price(value):
    priced = node(metadata={"annotations": {"kubeplace/hourly-cost": value}})
    assert f'kubeplace/hourly-cost: "{value}" is not a price' in refusal(load, priced)


def test_client_objects_and_snapshots_are_sources():
    metadata = client.V1ObjectMeta(name="web", creation_timestamp=datetime(2025, 1, 1, tzinfo=UTC))
    resources = client.V1ResourceRequirements(requests={"cpu": "2"})
    main = client.V1Container(name="main", resources=resources)
    spec = client.V1PodSpec(node_name="n1", containers=[main])
    pods = client.V1PodList(items=[client.V1Pod(metadata=metadata, spec=spec)])
    first = load(pods, iter(pods.items))
    assert [(one.node, one.spec.requests) for one in first.pods] == [("n1", (("cpu", 2000),))]
    assert load(first) is first
    assert repr(load(first, [node()])) == "Snapshot(1 nodes, 1 pods)"
    assert "not its to_dict()" in refusal(load, {"api_version": "v1", "kind": "Pod"})
    assert "Cannot load a int" in refusal(load, 7)


def test_a_namesake_from_another_group_is_skipped():
    assert len(load(node(), thing("Node", "n1", "longhorn.io/v1beta2")).nodes) == 1


def deployed(**pod_spec):
    return workload(status={"replicas": 1}, replicas=1, pod_spec=pod_spec)


def test_a_manifest_that_changes_a_running_workload_is_refused():
    release = workload(replicas=3)
    assert "a manifest (input) changes it" in refusal(load, deployed(), release)


def test_a_manifest_that_is_already_applied_counts_once():
    release = workload(pod_spec={"containers": [container(cpu="1000m")], "hostNetwork": False})
    cluster = load(release, deployed(dnsPolicy="ClusterFirst"))
    assert [one.deployed for one in cluster.workloads.values()] == [True]
    assert "already run add no pods" in cluster.notices[0]


def test_an_applied_manifest_counts_once_beside_a_snapshot_that_lacks_most_of_its_fields():
    volumes = [{"name": "tls", "secret": {"secretName": "tls"}}, {"name": "tmp", "emptyDir": {}}]
    marks = {"annotations": {"example.com/port": 9090, "example.com/docs": "https://example.com"}}
    release = workload(metadata=marks, pod_spec={"volumes": volumes}, selector={"matchLabels": {}})
    kept = BY_NAME["Deployment"].trimmed(release | {"status": {"replicas": 1}})
    assert "already run add no pods" in load(kept, release).notices[0]

    release["spec"]["template"]["spec"]["containers"] = [container(cpu="2")]
    assert "changes it" in refusal(load, kept, release)
    release["spec"]["template"] = "web"
    assert "changes it" in refusal(load, kept, release)


SELECTS_NAMESPACES = {"topologyKey": "zone", "namespaceSelector": {"matchLabels": {"team": "a"}}}


@pytest.mark.parametrize(
    ("objects", "words"),
    [
        ([pod(name, containers=[container()]) for name in "abcde"], "Pod default/c and 2 more"),
        ([workload(pod_spec={"containers": [container()]})], "without requests"),
        ([thing("CloneSet", "r", "apps.kruise.io/v1", spec={"replicas": 2})], 'CloneSet "r"'),
        ([pod(priorityClassName="gold")], "PriorityClass gold"),
        ([workload(), running("web-5d-x", "ReplicaSet", "web-5d")], "already run add no pods"),
        ([workload(status={"readyReplicas": 2})], "running pods that the input lacks"),
        ([node("n2", status={"allocatable": {"cpu": 1}})], "no allocatable `pods`"),
        ([pod(affinity={"podAffinity": {REQUIRED: [SELECTS_NAMESPACES]}})], "no labels: default"),
    ],
)
def test_one_notice_for_each_kind_of_thing(objects, words):
    (notice,) = load(node(), objects).notices
    assert words in notice


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("openshift-aws", (6, 305, 22)),
        ("aks-1.25", (3, 60, 5)),
        ("gke-1.24", (3, 35, 0)),
        ("opennebula-1.23", (8, 84, 9)),
        ("kurl", (3, 58, 0)),
    ],
)
def test_real_dumps(data, name, size):
    cluster = load(data / "dumps" / name)
    assert (len(cluster.nodes), len(cluster.pods), len(cluster.budgets)) == size


def test_one_cluster_as_json_and_as_yaml_is_one_cluster(data):
    folder = data / "dumps" / "loopback-1.34"
    assert load(folder / "cluster.json").objects == load(folder / "cluster.yaml").objects
    assert repr(load(folder)) == "Snapshot(12 nodes, 50 pods)"
