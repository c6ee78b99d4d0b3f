"""Which nodes count towards a pool's minimum, and which of them stay for it."""

import pytest
import yaml

from kubeplace.optimizer import plan, verify
from tests import builders as b

POOL = {"kubeplace/pool": "p"}
PINNED = {"kubeplace/pinned": "true"}


def planned(objects, minimum=None, **options):
    config = {"nodePools": {"p": b.present(min=minimum)}}
    return plan(objects, workers=1, iterations=10, config=config, **options)


@pytest.mark.parametrize(("minimum", "emptied"), [(1, ["b", "c"]), (2, ["c"]), (3, ["c"])])
def test_a_terminating_node_does_not_count(minimum, emptied):
    leaving = b.node("c", labels=POOL, price=0.5)
    leaving["metadata"]["deletionTimestamp"] = b.TIME
    result = planned(
        [b.node("a", labels=POOL), b.node("b", labels=POOL, price=2), leaving], minimum
    )
    assert result.emptied_nodes == emptied
    assert result.pools[0].nodes.before == 3


@pytest.mark.parametrize(("minimum", "emptied"), [(1, ["b", "c"]), (2, ["c"]), (3, [])])
def test_ready_nodes_stay_before_a_cheaper_one_that_is_not(minimum, emptied):
    nodes = [b.node("a", labels=POOL), b.node("b", labels=POOL, price=2)]
    nodes.append(b.node("c", labels=POOL, price=0.5, ready=False))
    result = planned([*nodes, b.pod("web-0", "b")], minimum)
    assert (result.emptied_nodes, result.status) == (emptied, "optimal")


def test_verify_needs_no_catalog_to_accept_the_drained_node_that_stays(tmp_path):
    catalog = tmp_path / "catalog.csv"
    catalog.write_text("name,cpu,memory,price\na,4,16Gi,3\nb,4,16Gi,1\n")
    nodes = [b.node(n, labels={**POOL, "node.kubernetes.io/instance-type": n}) for n in "ab"]
    for node in nodes:
        del node["metadata"]["annotations"]
    result = planned(nodes, 1, drain=["a", "b"], catalog=catalog)
    assert result.emptied_nodes == ["a"]
    assert verify(nodes, result).valid
    assert not verify(nodes, result.model_copy(update={"emptied_nodes": ["a", "b"]})).valid


def test_each_zone_of_a_gke_pool_keeps_its_minimum():
    groups = [
        {"name": f"zones/{z}/instanceGroups/gke-{z}-grp", "health": {"minSize": 1, "maxSize": 3}}
        for z in "xy"
    ]
    data = {"status": yaml.safe_dump({"nodeGroups": groups})}
    objects = [b.thing("v1", "ConfigMap", "cluster-autoscaler-status", "kube-system", data=data)]
    for name, price in {"x-1": 1, "x-2": 1, "y-1": 3, "y-2": 2}.items():
        labels = {"cloud.google.com/gke-nodepool": "p"}
        objects.append(b.node(f"gke-{name}", price=price, zone=name[0], labels=labels))
    objects += [b.pod(f"held-{n}", f"gke-x-{n}", annotations=PINNED) for n in (1, 2)]
    result = planned(objects)
    assert (result.emptied_nodes, result.cost.lower_bound) == (["gke-y-1"], 4)
    assert [(pool.name, pool.minimum) for pool in result.pools] == [("p", 2)]
    zone = ["gke-y-1", "gke-y-2"]
    assert not verify(objects, result.model_copy(update={"emptied_nodes": zone})).valid
    assert planned(objects, 2).emptied_nodes == zone
