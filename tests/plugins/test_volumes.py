"""Where claims let a pod run, and which pods they pin."""

import pytest

from kubeplace.optimizer import plan
from tests import builders as b
from tests.builders import ZONE, bound_claim, claim, expression, in_zones, node, pod, volume
from tests.plugins.asking import admitting, excess_of, moves

BETA = "failure-domain.beta.kubernetes.io/zone"
NODES = [node("a", zone="a"), node("b", zone="b", price=2), node("x", price=3)]
CLASSES = [
    b.storage_class("zonal", zones=["b"]),
    b.storage_class("now", waits=False),
    b.storage_class("local", "kubernetes.io/no-provisioner"),
]
BY_NAME = [{"matchFields": [expression("metadata.name", "In", "a")]}]
UNPINNED = {"kubeplace/pinned": "false"}


def local(name, zone, size="1Gi", **options):
    return volume(name, "local", size=size, terms=in_zones(zone), driver=None, **options)


def hold_of(objects, name):
    cluster = b.compiled([*NODES, *CLASSES, *objects]).cluster
    hold = cluster.groups[cluster.group_number[f"default/{name}"]].hold
    assert not hold or any(hold.reason in notice for notice in cluster.notices)
    return hold and hold.reason


@pytest.mark.parametrize(
    ("storage", "expected"),
    [
        pytest.param([], "", id="missing claim"),
        pytest.param(bound_claim("data")[:1], "", id="missing volume"),
        pytest.param(bound_claim("data"), "a b x", id="bound"),
        pytest.param(bound_claim("data", terms=in_zones("b")), "b", id="node affinity"),
        pytest.param(bound_claim("data", terms=BY_NAME), "a b x", id="matchFields is ignored"),
        pytest.param(bound_claim("data", labels={ZONE: "a"}), "a x", id="zone label"),
        pytest.param(bound_claim("data", labels={ZONE: "c__b"}), "b x", id="two zones"),
        pytest.param(bound_claim("data", labels={BETA: "b"}), "b x", id="beta label"),
        pytest.param([claim("data", "now")], "", id="unbound, Immediate"),
        pytest.param([claim("data", "zonal")], "b", id="allowedTopologies"),
        pytest.param([claim("data", "local")], "", id="no provisioner"),
        pytest.param([claim("data", "local"), local("v", "a")], "a", id="free volume"),
        pytest.param([claim("data", "local", size="2Gi"), local("v", "a")], "", id="too small"),
        pytest.param(
            [claim("data", "local"), local("v", "a", volumeMode="Block")], "", id="other mode"
        ),
        pytest.param(
            [
                claim("data", "local"),
                local("v", "a"),
                local("kept", "b", claimRef={"namespace": "default", "name": "data"}),
            ],
            "b",
            id="a volume that is kept for the claim wins",
        ),
        pytest.param(
            [claim("data", "zonal", annotations={"volume.kubernetes.io/selected-node": "a"})],
            "",
            id="selected node outside the class's zones",
        ),
    ],
)
def test_one_claim(storage, expected):
    assert admitting([*NODES, *CLASSES, *storage], pod("db", claims=["data"])) == expected


def test_two_claims_of_one_pod_need_two_volumes():
    storage = [claim("small", "local"), claim("large", "local", size="2Gi")]
    storage += [local("a1", "a", "2Gi"), local("b1", "b", "2Gi"), local("b2", "b")]
    assert admitting([*NODES, *CLASSES, *storage], pod("db", claims=["large", "small"])) == "b"


def test_a_move_is_judged_by_the_template_of_an_ephemeral_volume():
    present = bound_claim("web-0-scratch", terms=in_zones("a"))
    web = pod("web-0", "a", volumes=[b.ephemeral("scratch", "zonal")], annotations=UNPINNED)
    assert admitting([*NODES, *CLASSES, *present], web) == "b"
    del web["spec"]["nodeName"]
    assert admitting([*NODES, *CLASSES, *present], web) == "a"


@pytest.mark.parametrize(
    ("limit", "wanted", "attached", "fits"),
    [
        pytest.param(2, ["two"], [], True, id="the last slot"),
        pytest.param(1, ["two"], [], False, id="full"),
        pytest.param(0, ["one"], [], True, id="a volume that is there is free"),
        pytest.param(2, ["two", "three"], [], False, id="two at once"),
        pytest.param(2, ["two"], ["three"], False, id="a leftover attachment"),
        pytest.param(2, ["two"], ["one"], True, id="a pod's attachment counts once"),
        pytest.param(None, ["two", "three"], [], True, id="no count"),
    ],
)
def test_attach_limits(limit, wanted, attached, fits):
    objects = [node("n"), b.attach_limit("n", limit), pod("old", "n", claims=["one"])]
    objects += [o for name in ("one", "two", "three") for o in bound_claim(name, ["ReadWriteMany"])]
    objects += [b.attachment("n", f"pv-default-{name}") for name in attached]
    assert bool(admitting(objects, pod("new", claims=wanted))) == fits


def test_each_replica_attaches_its_own_ephemeral_volume():
    pods = b.replicas("web", ["b"] * 3, volumes=[b.ephemeral("scratch", "zonal")])
    assert excess_of([*NODES, *CLASSES, b.attach_limit("b", 1), *pods]) == [("NodeVolumeLimits", 2)]


def test_a_read_write_once_pod_claim_closes_every_node_until_its_user_is_gone():
    objects = [*NODES, *bound_claim("data", ["ReadWriteOncePod"])]
    old = pod("old", "b", claims=["data"])
    assert admitting(objects, old) == "a b x"
    assert admitting([*objects, old], pod("new", claims=["data"])) == ""
    result = plan([*objects, old, pod("new", claims=["data"], priority=1)])
    assert moves(result) == {"old": None, "new": "a"}


@pytest.mark.parametrize(
    ("kind", "field", "read_only", "clash"),
    [
        ("iscsi", "iqn", (True, True), False),
        ("iscsi", "iqn", (True, False), True),
        ("gcePersistentDisk", "pdName", (False, True), True),
        ("awsElasticBlockStore", "volumeID", (True, True), True),
    ],
)
def test_inline_disks(kind, field, read_only, clash):
    old, new = ([{"name": "v", kind: {field: "disk", "readOnly": flag}}] for flag in read_only)
    objects = [*NODES, pod("old", "a", volumes=old)]
    assert admitting(objects, pod("new", volumes=new)) == ("b x" if clash else "a b x")


@pytest.mark.parametrize(
    ("objects", "reason"),
    [
        ([], "a claim that is not in the input"),
        (bound_claim("data")[:1], "a volume that is not in the input"),
        ([claim("data", "unheard-of")], "a storage class that is not in the input"),
        ([claim("data", "zonal"), pod("twin", claims=["data"])], "shares an unbound claim"),
        (
            [
                claim("data", "local"),
                claim("d2", "local"),
                local("v", "a"),
                pod("x", claims=["d2"]),
            ],
            "competes with another pod",
        ),
        ([claim("data", "local"), local("v", "a")], None),
        (bound_claim("data"), None),
    ],
)
def test_what_cannot_be_modelled_pins_its_pod(objects, reason):
    found = hold_of([*objects, pod("db", claims=["data"])], "db")
    assert reason in found if reason else found is None


def test_an_ephemeral_volume_that_is_made_at_once_pins_its_pod():
    web = pod("web-0", "x", volumes=[b.ephemeral("scratch", "now")], annotations=UNPINNED)
    assert "before a node is chosen" in hold_of([web], "web-0")


@pytest.mark.parametrize(
    ("mode", "hosts", "expected"),
    [
        ("ReadWriteOnce", ["x"], {"db-0": "a"}),
        ("ReadWriteOnce", ["x", "x"], {}),
        ("ReadWriteOnce", ["x", None], {"db-1": "x"}),
        ("ReadWriteMany", ["x", "x"], {"db-0": "a", "db-1": "a"}),
    ],
)
def test_pods_that_share_a_read_write_once_claim_are_never_split(mode, hosts, expected):
    pods = b.replicas("db", hosts, claims=["data"])
    assert moves(plan([*NODES, *bound_claim("data", [mode]), *pods], policy="dense")) == expected


def test_pending_sharers_go_to_one_node_or_wait():
    result = plan([*NODES, *bound_claim("data"), *b.replicas("db", [None] * 3, 2, claims=["data"])])
    assert [step.to for step in result.steps] == ["a", "a"]
    assert len(result.unplaced) == 1


def test_limits_that_the_input_lacks_are_said_to_go_unchecked():
    objects = [*NODES, *bound_claim("data"), pod("db", "a", claims=["data"])]
    assert "no CSINode objects" in b.compiled(objects).cluster.notices[0]
    assert b.compiled([*objects, b.attach_limit("a", None)]).cluster.notices == []


def test_a_limit_that_cannot_be_reached_costs_nothing():
    objects = [*NODES, *bound_claim("data"), pod("db", "a", claims=["data"])]
    for limit, asked in ((1, False), (0, True)):
        plugins = b.compiled([*objects, b.attach_limit("b", limit)]).plugins
        assert ("NodeVolumeLimits" in {plugin.name for plugin in plugins}) == asked
