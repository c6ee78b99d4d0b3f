"""The scheduler's filters on nodes and pods, row by row."""

import pytest

from kubeplace.optimizer import plan
from tests import builders as b
from tests.builders import HOSTNAME, ZONE, affinity, expression, host_port, node, pod, spread, term
from tests.plugins.asking import admitting, excess_of, moves

ZONED = [node("a1", zone="a"), node("a2", zone="a"), node("b1", zone="b"), node("x")]
ALL = "a1 a2 b1 x"
NOMINATED = {"nominatedNodeName": "n"}


@pytest.mark.parametrize(
    ("occupant", "incoming", "fits"),
    [
        pytest.param({"on": "n", "cpu": 3}, {"cpu": 1}, True, id="exactly full"),
        pytest.param({"on": "n", "cpu": 3}, {"cpu": "1001m"}, False, id="a millicore short"),
        pytest.param({"on": "n", "cpu": 5}, {"cpu": None, "memory": 1}, True, id="not requested"),
        pytest.param({"on": "n", "cpu": 5}, {"cpu": "1m"}, False, id="overcommitted"),
        pytest.param({"on": "n"}, {"requests": {"a.io/gpu": 1}}, False, id="unlisted resource"),
        pytest.param({"on": "n", "cpu": 4, "terminating": True}, {}, False, id="terminating"),
        pytest.param({"on": "n", "cpu": 4, "status": {"phase": "Failed"}}, {}, True, id="finished"),
        pytest.param({"cpu": 4, "status": NOMINATED}, {}, False, id="nominated, equal priority"),
        pytest.param({"cpu": 4, "status": NOMINATED}, {"priority": 1}, True, id="nominated, lower"),
    ],
)
def test_resources(occupant, incoming, fits):
    assert bool(admitting([node("n"), pod("old", **occupant)], pod("new", **incoming))) == fits


@pytest.mark.parametrize(
    ("toleration", "expected"),
    [
        ({"key": "other"}, "soft"),
        ({"key": "team"}, "soft"),
        ({"key": "team", "value": "a"}, "execute schedule soft"),
        ({"key": "team", "operator": "Exists", "effect": "NoSchedule"}, "schedule soft"),
        ({"operator": "Exists"}, "cordoned execute schedule soft"),
    ],
)
def test_taints_and_cordons(toleration, expected):
    effects = {"schedule": "NoSchedule", "execute": "NoExecute", "soft": "PreferNoSchedule"}
    nodes = [node(name, taints=[f"team=a:{effect}"]) for name, effect in effects.items()]
    nodes.append(node("cordoned", cordoned=True))
    incoming = pod("new", tolerations=[toleration])
    assert admitting(nodes, incoming, disable=["NodeLifecycle"]) == expected


def test_no_pod_goes_to_a_node_that_is_unready_or_leaving():
    nodes = [node("fine"), node("unready", ready=False), node("cordoned", cordoned=True)]
    nodes.append(node("leaving", taints=["karpenter.sh/disrupted:NoSchedule"]))
    assert admitting(nodes, pod("new", tolerations=[{"operator": "Exists"}])) == "fine"


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ([{"matchExpressions": [expression("size", "NotIn", "4")]}], "none ten word"),
        ([{"matchExpressions": [expression("size", "Gt", "4")]}], "ten"),
        ([{"matchExpressions": [expression("size", "Lt", "10")]}], "four"),
        ([{}, {"matchFields": [expression("metadata.name", "In", "word")]}], "word"),
    ],
)
def test_node_affinity(terms, expected):
    sizes = {"four": "4", "ten": "10", "word": "large", "none": None}
    nodes = [node(name, labels=b.present(size=size)) for name, size in sizes.items()]
    assert admitting(nodes, pod("new", affinity=affinity("nodeAffinity", *terms))) == expected


@pytest.mark.parametrize(
    ("old", "new", "clash"),
    [
        (host_port(80), host_port(80), True),
        (host_port(80), host_port(81), False),
        (host_port(80), host_port(80, "UDP"), False),
        (host_port(80), host_port(80, address="192.0.2.1"), True),
        (host_port(80, address="192.0.2.1"), host_port(80), True),
        (host_port(80, address="192.0.2.1"), host_port(80, address="192.0.2.1"), True),
        (host_port(80, address="192.0.2.1"), host_port(80, address="192.0.2.2"), False),
        (host_port(80, address="::"), host_port(80, address="192.0.2.1"), False),
    ],
)
def test_host_ports(old, new, clash):
    objects = [node("n"), pod("old", "n", ports=[old])]
    assert admitting(objects, pod("new", ports=[new])) == ("" if clash else "n")


def test_a_port_clash_in_the_input_is_mended_even_at_the_price_of_a_node():
    objects = [node("n1"), node("n2"), *b.replicas("web", ["n1", "n1"], ports=[host_port(80)])]
    assert excess_of(objects) == [("NodePorts", 2)]
    assert list(moves(plan(objects)).values()) == ["n2"]


@pytest.mark.parametrize(
    ("kind", "terms", "expected"),
    [
        pytest.param("podAntiAffinity", [term("db")], "a2 b1 x", id="apart by host"),
        pytest.param("podAntiAffinity", [term("db", ZONE)], "b1 x", id="a missing key passes"),
        pytest.param("podAntiAffinity", [{"topologyKey": ZONE}], ALL, id="no selector, no foe"),
        pytest.param("podAntiAffinity", [term("db", namespaces=["o"])], ALL, id="other namespace"),
        pytest.param("podAffinity", [term("db", ZONE)], "a1 a2", id="together by zone"),
        pytest.param("podAffinity", [term("db"), term("log")], "", id="one pod matches all terms"),
        pytest.param("podAffinity", [term("new", ZONE)], "a1 a2 b1", id="the first pod"),
        pytest.param("podAffinity", [term("none", ZONE)], "", id="no partner"),
    ],
)
def test_inter_pod_terms(kind, terms, expected):
    objects = [*ZONED, pod("db", "a1"), pod("log", "a1")]
    assert admitting(objects, pod("new", affinity=affinity(kind, *terms))) == expected


def test_a_residents_anti_affinity_binds_a_pod_that_has_none():
    resident = pod("db", "a1", affinity=affinity("podAntiAffinity", term("new", ZONE)))
    assert admitting([*ZONED, resident], pod("new")) == "b1 x"


def test_a_terminating_pod_denies_the_first_pod_exception():
    together = affinity("podAffinity", term("web", ZONE))
    old = pod("web-0", "b1", terminating=True)
    assert admitting([*ZONED, old], pod("web-1", affinity=together)) == "b1"


@pytest.mark.parametrize(
    ("kind", "expected"), [("podAffinity", ""), ("podAntiAffinity", "a1 a2 x")]
)
def test_a_selector_that_some_versions_misread_has_to_hold_under_both_readings(kind, expected):
    not_o = {"matchExpressions": [expression("kubernetes.io/metadata.name", "NotIn", "o")]}
    incoming = pod("web-1", affinity=affinity(kind, term("web", ZONE, namespaceSelector=not_o)))
    assert admitting([*ZONED, pod("web-0", "b1", namespace="o")], incoming) == expected


@pytest.mark.parametrize(
    ("hosts", "spec", "constraint", "expected"),
    [
        pytest.param(["a1"], {}, {}, "b1", id="the emptier zone"),
        pytest.param(["a1"], {}, {"maxSkew": 2}, "a1 a2 b1", id="within maxSkew"),
        pytest.param(["a1", "b1"], {}, {}, "a1 a2 b1", id="even"),
        pytest.param(["a1", "b1"], {}, {"minDomains": 3}, "", id="too few domains"),
        pytest.param(["a1", "a1", "a2", "a2"], {}, {}, "b1", id="skewed already"),
        pytest.param(["a1"], {}, {"labelSelector": {}}, "a1 a2 b1", id="empty selector"),
        pytest.param(["a1"], {"nodeSelector": {ZONE: "a"}}, {}, "a1 a2", id="selector honoured"),
        pytest.param(
            ["a1"],
            {"nodeSelector": {ZONE: "a"}},
            {"nodeAffinityPolicy": "Ignore"},
            "",
            id="ignored",
        ),
    ],
)
def test_topology_spread(hosts, spec, constraint, expected):
    incoming = pod("web-9", topologySpreadConstraints=[spread("web") | constraint], **spec)
    assert admitting([*ZONED, *b.replicas("web", hosts)], incoming) == expected


def test_an_empty_cordoned_node_is_still_a_spread_domain():
    objects = [node("n1"), node("n2"), node("n3", cordoned=True), *b.replicas("web", ["n1", "n2"])]
    incoming = pod("web-2", topologySpreadConstraints=[spread("web", HOSTNAME)])
    assert admitting(objects, incoming) == ""
    assert admitting(objects[:2] + objects[3:], incoming) == "n1 n2"
