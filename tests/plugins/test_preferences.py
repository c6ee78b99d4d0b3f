"""What soft rules cost, and where that puts them between a move and a node."""

import pytest

from kubeplace.optimizer import plan
from tests import builders as b
from tests.builders import HOSTNAME, ZONE, affinity, in_zones, node, pod, replicas, spread, term
from tests.plugins.asking import cost_of, moves

ZONED = [node(name, 40, zone=name) for name in "abc"] + [node("x", 40)]
APART = {"affinity": affinity("podAntiAffinity", term("web"), weight=1)}


def prefers(**weights):
    terms = [{"weight": w, "preference": in_zones(*zones)[0]} for zones, w in weights.items()]
    return {"nodeAffinity": {b.PREFERRED: terms}}


@pytest.mark.parametrize(
    ("weights", "costs"),
    [
        pytest.param({"a": 1}, [0, 0.00208, 0.00208], id="the least weight"),
        pytest.param({"a": 100}, [0, 0.01, 0.01], id="the greatest"),
        pytest.param({"a": 50, "b": 25}, [0, 0.004, 0.008], id="ranked"),
        pytest.param({"ab": 25, "bc": 25}, [0.004, 0, 0.004], id="weights add up"),
        pytest.param({"z": 100}, [0, 0, 0], id="no node could meet it"),
    ],
)
def test_preferred_node_affinity(weights, costs):
    pods = [pod("web", host, affinity=prefers(**weights)) for host in "abc"]
    assert [cost_of("NodeAffinity", [*ZONED, one]) for one in pods] == costs


@pytest.mark.parametrize(("tolerated", "cost"), [("none", 0.01), ("slow", 0.005), ("", 0)])
def test_prefer_no_schedule(tolerated, cost):
    nodes = [node("n1", taints=["slow:PreferNoSchedule", "old:PreferNoSchedule"]), node("n2")]
    web = pod("web", "n1", tolerations=[{"key": tolerated, "operator": "Exists"}])
    assert cost_of("TaintToleration", [*nodes, web]) == cost


@pytest.mark.parametrize(
    ("kind", "app", "hosts", "paying"),
    [
        ("podAntiAffinity", "web", "abc", 0),
        ("podAntiAffinity", "web", "aab", 1),
        ("podAntiAffinity", "web", "aaa", 2),
        ("podAntiAffinity", "web", "aabbcc", 0),  # as even as three zones allow
        ("podAntiAffinity", "web", "aaaabc", 2),
        ("podAntiAffinity", "web", "aabc", 0.5),
        ("podAntiAffinity", "web", "aabb", 1),
        ("podAntiAffinity", "web", "xxx", 0),  # in no zone
        ("podAntiAffinity", "db", "aab", 2),
        ("podAffinity", "db", "aabx", 2),
        ("podAffinity", "web", "aab", 1),
        ("podAffinity", "web", "a", 0),
        ("podAffinity", "absent", "ab", 0),
    ],
)
def test_preferred_inter_pod_terms(kind, app, hosts, paying):
    web = replicas("web", hosts, affinity=affinity(kind, term(app, ZONE), weight=100))
    objects = [*ZONED, *web, *replicas("db", "aaa")]
    assert cost_of("InterPodAffinity", objects) == pytest.approx(0.01 * paying)


@pytest.mark.parametrize(
    ("hosts", "max_skew", "paying"),
    [
        ("abc", 1, 0),
        ("aabc", 1, 0),
        ("aab", 1, 1),
        ("aab", 2, 0),
        ("aaaaaa", 1, 5),
        ("abx", 1, 1),
        ("a" * 8 + "bc" * 11, 3, 0),
        ("a" * 8 + "bc" * 11, 2, 1),
    ],
)
def test_schedule_anyway(hosts, max_skew, paying):
    web = replicas("web", hosts, topologySpreadConstraints=[spread("web", ZONE, max_skew, False)])
    assert cost_of("PodTopologySpread", [*ZONED, *web]) == pytest.approx(0.005 * paying)


def test_emptying_one_of_many_nodes_is_charged_for_its_own_pods_alone():
    names = [f"n{number}" for number in range(20)]
    soft = [spread("web", HOSTNAME, hard=False)]
    web = replicas("web", names[1:] * 2 + names[1:3], topologySpreadConstraints=soft)
    assert cost_of("PodTopologySpread", [*map(node, names), *web]) == 0.01


SOFT_RULES = {
    "NodeAffinity": {"affinity": prefers(b=1)},
    "InterPodAffinity": APART,
    "PodTopologySpread": {"topologySpreadConstraints": [spread("web", ZONE, hard=False)]},
    "TaintToleration": {},
}


def two_nodes(name, price):
    taints = ["slow:PreferNoSchedule"] * (name == "TaintToleration")
    nodes = [node("a", zone="a", taints=taints), node("b", zone="b", price=price)]
    return [*nodes, pod("bare", "a", owner=None)]


@pytest.mark.parametrize("name", SOFT_RULES)
def test_a_soft_rule_outweighs_a_move_unless_its_weight_is_0(name):
    objects = [*two_nodes(name, 0), *replicas("web", "aa", **SOFT_RULES[name])]
    assert set(moves(plan(objects)).values()) == {"b"}
    assert plan(objects, config={"plugins": {name: {"weight": 0}}}).steps == []


@pytest.mark.parametrize("name", SOFT_RULES)
def test_a_node_outweighs_a_soft_rule(name):
    objects = [*two_nodes(name, 0.02), *replicas("web", "ab", **SOFT_RULES[name])]
    result = plan(objects, policy="dense")
    assert result.emptied_nodes == ["b"]
    assert result.objective[name].after > result.objective[name].before


def test_weight_0_keeps_the_filter():
    objects = [*two_nodes("", 1), pod("web", "b", nodeSelector={ZONE: "b"})]
    assert plan(objects, config={"plugins": {"NodeAffinity": {"weight": 0}}}).steps == []
