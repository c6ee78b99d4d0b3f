"""Dumps that leave out some pods, or the pods' controllers."""

import pytest

from kubeplace.optimizer import load, plan
from tests import builders as b


@pytest.mark.parametrize("others", [{}, {"node-role.kubernetes.io/etcd": ""}])
def test_a_node_whose_pods_the_input_lacks_receives_none(others):
    mounted = b.node("b", labels=others)
    mounted["status"]["volumesInUse"] = ["kubernetes.io/csi/driver^handle"]
    result = plan([b.node("a"), mounted, b.pod("web-0", "a"), b.pod("new-0", cpu=4)], workers=1)
    assert (result.steps, result.emptied_nodes) == ([], [])
    assert "the input lacks" in result.unplaced[0].reason


def revision(name, on, label="pod-template-hash", **options):
    return b.pod(f"web-{name}-0", on, labels={"app": "web", label: name}, **options)


@pytest.mark.parametrize(
    ("objects", "expected"),
    [
        ([revision("aaa", "a")], ("Deployment", "web")),
        ([revision("aaa", "a", "rollouts-pod-template-hash")], ("Rollout", "web")),
        ([b.pod("web-aaa-0", "a", labels={"pod-template-hash": "b"})], ("ReplicaSet", "web-aaa")),
        ([revision("aaa", "a"), b.workload("web-aaa", 1, "ReplicaSet")], ("ReplicaSet", "web-aaa")),
    ],
)
def test_the_hash_leads_to_the_workload(objects, expected):
    snapshot = load([b.node("a"), *objects])
    workload = snapshot.workload_of(snapshot.pods[0])
    assert (workload.kind, workload.name) == expected


@pytest.mark.parametrize(("ready", "moves"), [(True, 1), (False, 0)])
def test_a_last_replica_stays_while_another_revision_is_not_ready(ready, moves):
    held = b.pod("held-0", "b", annotations={"kubeplace/pinned": "true"})
    pods = [revision("aaa", "a"), revision("bbb", "c", ready=ready), held]
    nodes = [b.node("a"), b.node("b"), b.node("c", 1, price=0)]
    result = plan([*nodes, *pods], workers=1)
    assert sum(step.from_ == "a" for step in result.steps) == moves
