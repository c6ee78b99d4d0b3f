"""`verify` accepts valid plans written by hand, and names the step and rule that spoil others."""

import pytest

from kubeplace.optimizer import plan, verify
from tests import builders as b

NODES = [b.node("a1", zone="a"), b.node("a2", zone="a"), b.node("b1", zone="b")]
SPREAD = {"topologySpreadConstraints": [b.spread("web")]}
PINNED = {"annotations": {"kubeplace/pinned": "true"}}


def move(wave, name, source, target):
    return {"wave": wave, "action": "move", "pod": f"default/{name}", "from": source, "to": target}


def bind(wave, name, target):
    return {"wave": wave, "action": "bind", "pod": f"default/{name}", "to": target}


def evict(wave, name, source, pending):
    step = {"wave": wave, "action": "evict", "pod": f"default/{name}", "from": source}
    return step | {"for": f"default/{pending}"}


def faults(objects, steps, emptied=(), nodes=NODES, **options):
    written = {"apiVersion": "kubeplace/v1", "kind": "Plan", "steps": steps}
    result = verify([*nodes, *objects], written | {"emptiedNodes": list(emptied)}, **options)
    assert result.valid == (not result.faults)
    return result.faults


def holding(cpu):
    held = {"cpu": str(cpu)}
    entry = {"name": "main", "resources": {"requests": held}, "allocatedResources": held}
    return {"containerStatuses": [entry]}


FULL = [b.pod("low", "a1", 4), b.pod("high", None, 4, priority=10)]
TAKE = [evict(1, "low", "a1", "high"), bind(2, "high", "a1")]
SWAP = [b.pod("x", "a1", 3), b.pod("y", "a2", 3)]
WEB = b.replicas("web", ["a1", "a1", "a1"])
NOMINATED = b.pod("waiting", None, 3, priority=5, status={"nominatedNodeName": "a1"})
RESIZED = [b.pod("grown", "a1", 1, status=holding(3)), b.pod("new", None, 2)]
CACHE = [
    b.pod("cache"),
    b.pod("app", affinity=b.affinity("podAffinity", b.term("cache"))),
]

VALID = {
    "no steps": (FULL, []),
    "exactly full": ([b.pod("x", "a1", 2), b.pod("y", "a2", 2)], [move(1, "y", "a2", "a1")]),
    "an eviction, then its bind": (FULL, TAKE),
    "a swap by way of a third node": (
        SWAP,
        [move(1, "x", "a1", "b1"), move(2, "y", "a2", "a1"), move(3, "x", "b1", "a2")],
    ),
    "a move gives its budget back": (
        [*WEB, b.budget("web")],
        [move(1, "web-0", "a1", "a2"), move(2, "web-1", "a1", "a2")],
    ),
    "an unready pod spends no budget": (
        [*WEB, b.pod("web-3", "a1", ready=False), b.budget("web", minAvailable=2)],
        [move(1, "web-0", "a1", "a2"), move(1, "web-3", "a1", "a2")],
    ),
    "a broken spread gets better": (
        b.replicas("web", ["a1"] * 4, **SPREAD),
        [move(1, "web-0", "a1", "b1")],
    ),
    "a higher priority takes a nominee's room": (
        [NOMINATED, b.pod("new", None, 2, priority=6)],
        [bind(1, "new", "a1")],
    ),
    "a nominee bound elsewhere frees its room": (
        [NOMINATED, b.pod("new", None, 2)],
        [bind(1, "waiting", "a2"), bind(2, "new", "a1")],
    ),
    "a resized pod shrinks when it moves": (
        RESIZED,
        [move(1, "grown", "a1", "a2"), bind(1, "new", "a2")],
    ),
    "a partner comes first": (CACHE, [bind(1, "cache", "a1"), bind(2, "app", "a1")]),
    "waves from 0, with gaps": (FULL, [evict(0, "low", "a1", "high"), bind(7, "high", "a1")]),
}


@pytest.mark.parametrize(("objects", "steps"), VALID.values(), ids=VALID)
def test_valid(objects, steps):
    assert faults(objects, steps) == []


def never(pod):
    return pod | {"spec": pod["spec"] | {"preemptionPolicy": "Never"}}


# The pods, the steps, and then the first fault's step, rule and words.
INVALID = {
    "overfills a node": (SWAP, [move(1, "y", "a2", "a1")], 1, "NodeResourcesFit", "needs 3 cpu"),
    "breaks a spread": (
        b.replicas("web", ["a1", "b1"], **SPREAD),
        [move(1, "web-1", "b1", "a2")],
        *(1, "PodTopologySpread", "skew 2"),
    ),
    "breaks another pod's spread": (
        [b.pod("web-0", "a1", **SPREAD), b.pod("web-1", "b1")],
        [move(1, "web-1", "b1", "a2")],
        *(None, "PodTopologySpread", "worse off"),
    ),
    "breaks a budget": (
        [*WEB, b.budget("web")],
        [move(1, "web-0", "a1", "a2"), move(1, "web-1", "a1", "a2")],
        *(2, "PodDisruptionBudget", "default/web allows 1"),
    ),
    "an eviction keeps its budget": (
        [*WEB, b.budget("web"), FULL[1]],
        [evict(1, "web-0", "a1", "high"), move(2, "web-1", "a1", "a2"), bind(3, "high", "b1")],
        *(2, "PodDisruptionBudget", "allows 1"),
    ),
    "moves a pinned pod": (
        [b.pod("x", "a1", **PINNED)],
        [move(1, "x", "a1", "a2")],
        *(1, "Pinned", "kubeplace/pinned"),
    ),
    "evicts a pinned pod": (
        [b.pod("low", "a1", 4, **PINNED), FULL[1]],
        TAKE,
        1,
        "Pinned",
        "marked",
    ),
    "binds a gated pod": (
        [b.pod("x", schedulingGates=[{"name": "wait"}])],
        [bind(1, "x", "a1")],
        *(1, "Pinned", "gate"),
    ),
    "an unknown pod": (SWAP, [move(1, "z", "a1", "b1")], 1, "Plan", "unknown pod"),
    "an unknown node": (SWAP, [move(1, "x", "a1", "c1")], 1, "Plan", "unknown node c1"),
    "the wrong source": (SWAP, [move(1, "x", "a2", "b1")], 1, "Plan", "is on a1"),
    "binds a running pod": (SWAP, [bind(1, "x", "b1")], 1, "Plan", "not pending"),
    "binds twice": (FULL, [bind(1, "high", "a2"), bind(2, "high", "b1")], 2, "Plan", "not pending"),
    "moves a victim": (FULL, [*TAKE, move(3, "low", "a1", "a2")], 3, "Plan", "not running"),
    "waves out of order": (
        SWAP,
        [move(2, "x", "a1", "b1"), move(1, "y", "a2", "a1")],
        *(2, "Plan", "listed after"),
    ),
    "one pod twice in a wave": (
        SWAP,
        [move(1, "x", "a1", "b1"), move(1, "x", "b1", "a1")],
        *(2, "Plan", "two steps"),
    ),
    "a victim of equal priority": (
        [b.pod("low", "a1", 4, priority=10), FULL[1]],
        TAKE,
        *(1, "CrossNodePreemption", "10 is not below"),
    ),
    "for a pod that never preempts": (
        [FULL[0], never(FULL[1])],
        TAKE,
        *(1, "CrossNodePreemption", "Never"),
    ),
    "for a pod that is never bound": (FULL, TAKE[:1], 1, "CrossNodePreemption", "no later wave"),
    "for a pod that is bound already": (
        FULL,
        [bind(1, "high", "a2"), evict(2, "low", "a1", "high")],
        *(2, "CrossNodePreemption", "no later wave"),
    ),
    "for a running pod": (SWAP, [evict(1, "x", "a1", "y")], 1, "CrossNodePreemption", "pending"),
    "takes a nominee's room": (
        [NOMINATED, b.pod("new", None, 2, priority=5)],
        [bind(1, "new", "a1")],
        *(1, "NodeResourcesFit", "nominated default/waiting"),
    ),
    "takes the room of a resize": (
        RESIZED,
        [bind(1, "new", "a1")],
        1,
        "NodeResourcesFit",
        "1 free",
    ),
    "returns a resized pod": (
        RESIZED,
        [move(1, "grown", "a1", "a2"), move(2, "grown", "a2", "a1")],
        *(2, "Plan", "resized"),
    ),
    "room that its own wave frees": (
        SWAP,
        [move(1, "x", "a1", "b1"), move(1, "y", "a2", "a1")],
        *(2, "NodeResourcesFit", "another order"),
    ),
    "a spread that only this order keeps": (
        b.replicas("web", [None] * 3, **SPREAD),
        [bind(1, "web-0", "a1"), bind(1, "web-1", "b1"), bind(1, "web-2", "a2")],
        *(1, "PodTopologySpread", "another order"),
    ),
    "a partner of the same wave": (
        CACHE,
        [bind(1, "cache", "a1"), bind(1, "app", "a1")],
        *(2, "InterPodAffinity", "another order"),
    ),
    "a nominee of the same wave": (
        [NOMINATED, b.pod("new", None, 2)],
        [bind(1, "waiting", "a2"), bind(1, "new", "a1")],
        *(2, "NodeResourcesFit", "another order"),
    ),
}


@pytest.mark.parametrize(
    ("objects", "steps", "step", "rule", "words"), INVALID.values(), ids=INVALID
)
def test_invalid(objects, steps, step, rule, words):
    fault = faults(objects, steps)[0]
    assert (fault.step, fault.plugin) == (step, rule)
    assert words in fault.reason


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"max_moves": 0}, "--max-moves is 0"),
        ({"drain": ["b1"]}, "being drained"),
        ({"headroom": 26}, "headroom"),
        ({"emptied": ["a2"]}, "still runs pods"),
        ({"emptied": ["c1"]}, "unknown node"),
    ],
)
def test_options_and_emptied_nodes(options, words):
    steps = [move(1, "x", "a1", "b1")]
    assert faults(SWAP, steps, ["a1"], max_moves=1, drain=["a1"], headroom=25) == []
    (fault,) = faults(SWAP, steps, **options)
    assert words in fault.reason


@pytest.mark.parametrize("options", [{"disable": ["CrossNodePreemption"]}, {"drain": ["a1"]}])
def test_no_eviction_without_the_plugin_or_from_a_drained_node(options):
    assert faults(FULL, [TAKE[0], bind(2, "high", "a2")], **options)[0].step == 1


def test_a_plan_brings_its_own_headroom():
    nodes = [b.node("big", 8, price=2), b.node("small", 4), b.node("third", 4)]
    cluster = [*nodes, b.pod("x", "big", 2), b.pod("y", "small", 1)]
    made = plan(cluster, headroom=25, workers=1)
    assert [(step.pod, step.to) for step in made.steps] == [("default/x", "small")]
    assert verify(cluster, made).valid
    assert "headroom" in verify([*cluster, b.pod("z", "small", 1)], made).faults[0].reason


def test_one_wave_binds_a_replica_on_each_of_many_hosts():
    nodes = [b.node(f"n{number}") for number in range(60)]
    pods = b.replicas("web", [None] * 61, topologySpreadConstraints=[b.spread("web", b.HOSTNAME)])
    steps = [bind(1, f"web-{number}", f"n{number}") for number in range(60)]
    assert faults(pods, steps, nodes=nodes) == []
    assert faults(pods, [*steps, bind(2, "web-60", "n0")], nodes=nodes) == []
    found = faults(pods, [*steps, bind(1, "web-60", "n0")], nodes=nodes)
    assert [(fault.step, fault.plugin) for fault in found] == [(1, "PodTopologySpread")]


@pytest.mark.parametrize(("max_skew", "valid"), [(30, True), (29, False)])
def test_one_wave_binds_many_replicas_in_two_zones(max_skew, valid):
    nodes = [b.node(f"n{number}", zone="ab"[number % 2]) for number in range(20)]
    rule = b.spread("web", max_skew=max_skew)
    pods = b.replicas("web", [None] * 60, topologySpreadConstraints=[rule])
    steps = [bind(1, f"web-{number}", f"n{number % 20}") for number in range(60)]
    assert (faults(pods, steps, nodes=nodes) == []) == valid
