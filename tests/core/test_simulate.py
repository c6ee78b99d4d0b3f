"""The cluster after a plan."""

import pytest

from kubeplace.optimizer import (
    InputError,
    InstanceType,
    Plan,
    capacity,
    explain,
    load,
    plan,
    simulate,
    verify,
)
from kubeplace.optimizer.problem.budgets import read_budgets
from tests import builders as b

CATALOG = {"big": InstanceType("big", {"cpu": 16_000, "memory": 1 << 36, "pods": 99}, 1)}


def places(cluster):
    return {pod.name: pod.node for pod in cluster.pods}


def test_moves_empty_a_node_and_its_daemon_goes():
    daemons = b.replicas("agent", ["cheap", "dear"], owner="DaemonSet")
    web = b.replicas("web", ["cheap", "dear", None])
    cluster = load(b.node("cheap"), b.node("dear", price=2), daemons, web)
    before = places(cluster)
    after = simulate(cluster, plan(cluster, workers=1, policy="dense"))
    assert places(after) == dict.fromkeys(["agent-0", "web-0", "web-1", "web-2"], "cheap")
    assert [node.name for node in after.nodes] == ["cheap"]
    assert places(cluster) == before
    again = plan(after, workers=1)
    assert (again.steps, again.cost.before) == ([], 1)
    assert verify(after, again).valid
    assert explain(after, pod="web-1").feasible_nodes == ["cheap"]
    assert capacity(after, catalog=CATALOG, iterations=1).cost.hourly == 1


@pytest.mark.parametrize(("stated", "expected"), [(None, (0, 1)), (3, (2, 8))])
def test_a_victim_is_gone_and_spends_its_budget(stated, expected):
    low = b.replicas("low", ["n", "n"], 2)
    high = b.pod("high-0", cpu=2, priority=9)
    budgets = [b.budget("low", allowed=stated), b.budget("high", minAvailable=1)]
    cluster = load(b.node("n"), low, high, budgets)
    after = simulate(cluster, plan(cluster, workers=1))
    assert sorted(pod.name[:-2] for pod in after.pods if pod.node) == ["high", "low"]
    assert len(after.pods) == 2
    statuses = {one.name: (s.allowed, s.healthy) for one, s in read_budgets(after).statuses.items()}
    assert statuses == {"low": expected, "high": (0, 1)}


def test_the_pods_of_a_manifest_are_bound_once():
    cluster = load(b.node("n"), b.workload("web", 2))
    after = simulate(cluster, plan(cluster, workers=1))
    assert places(after) == {"web-0": "n", "web-1": "n"}
    assert plan(after, workers=1).steps == []


def test_a_new_volume_holds_its_pod():
    storage = [b.storage_class("fast"), b.claim("data", "fast")]
    cluster = load(b.node("a"), b.node("b", price=2), b.pod("db-0", claims=["data"]), storage)
    after = simulate(cluster, plan(cluster, workers=1).model_copy(update={"emptied_nodes": []}))
    assert explain(after, pod="db-0").feasible_nodes == ["a"]


def test_what_cannot_be_done_is_refused(tmp_path):
    cluster = load(b.node("n"), b.pod("huge", cpu=9))
    bind = {"wave": 1, "action": "bind", "pod": "default/huge", "to": "n"}
    with pytest.raises(InputError, match=r"not valid for this cluster: step 1: n: .*cpu"):
        simulate(cluster, {"steps": [bind]})
    after = simulate(cluster, Plan(steps=[]))
    with pytest.raises(InputError, match="write_cluster"):
        capacity(after, catalog=CATALOG, write_cluster=tmp_path / "fleet.yaml")
