"""Nodes are finished one after another, and our cordons are ours to undo."""

from threading import Event

import pytest

from kubeplace.optimizer import InputError, apply, manifests, rebalance, uncordon
from tests.live.world import eventually, move, outcomes, plan_of, pod_spec, surge
from tests.tools.controlplane import START_SECONDS

MARK = "kubeplace/cordoned"


def on_a_new_node(world, node, *apps):
    """Return a pod of each app, all on that node, which is left cordoned for the next call."""
    world.nodes(node)
    pods = [world.deploy(app, cpu="500m")[0] for app in apps]
    world.set_unschedulable(node, True)
    return pods


def test_nodes_are_drained_in_turn_and_a_lost_one_is_reopened(world):
    a, b = on_a_new_node(world, "a", "a1", "a2"), on_a_new_node(world, "b", "b1", "b2", "b3")
    for node in "ab":
        world.set_unschedulable(node, None)
    world.nodes("target")
    waves = [[b[0], a[0]], [b[1]], [b[2], a[1]]]
    steps = [move(pod, "target", wave=n) for n, wave in enumerate(waves) for pod in wave]
    seen = []

    def observe(step):
        seen.append((step.from_, step.outcome, world.cordoned()))
        if len(seen) == 3:
            world.create("v1", "Pod", "intruder", spec=pod_spec(nodeName="b"))

    plan = plan_of(*steps, emptied_nodes=["a", "b"])
    result = apply(world.client, plan, parallel=1, cordon=True, progress=observe)

    both = ["a", "b"]
    assert seen == [("a", "done", ["a"])] * 2 + [("b", "done", both)] + [("b", "skipped", both)] * 2
    assert result.steps[2].detail == "b can no longer be emptied"
    assert result.emptied_nodes == result.cordoned_nodes == world.cordoned() == ["a"]
    events = world.api.get("/api/v1/namespaces/default/events")["items"]
    uid = world.api.get("/api/v1/nodes/b")["metadata"]["uid"]
    reasons = {event["reason"] for event in events if event["involvedObject"].get("uid") == uid}
    assert reasons == {"Cordoned", "Uncordoned"}


def test_a_step_waits_only_for_what_it_needs_and_siblings_move_together(world):
    world.nodes("a", cpu="16")
    (slow,), many = world.deploy("slow"), world.deploy("many", 6, cpu="100m")
    world.budget("many", maxUnavailable=2)
    world.nodes("b", "c", "d")
    for app in ("slow", "many"):
        world.edit_template(app, {"annotations": {START_SECONDS: "600"}})
    steps = [move(pod, to, wave=2) for pod, to in zip(many, "bcd", strict=False)]
    watch = world.watch()
    process = world.start(
        "apply", "--plan", world.plan_file(plan_of(move(slow, "b"), *steps)), "-y"
    )

    def landed():
        return sorted(node for node in world.placement().values() if node not in ("a", None))

    def start_all():
        for pod in world.pods():
            if pod["status"]["phase"] == "Pending":
                world.start_now(pod)
        return process.poll() is not None

    eventually(lambda: landed() == ["b", "b", "c"])
    eventually(start_all)

    assert landed() == ["b", "b", "c", "d"]
    assert process.returncode == 0
    assert watch.fewest["many"] == 4


def test_only_our_cordons_are_lifted(world):
    names = ["fresh", "old", "redone", "used"]
    world.nodes(*names, "theirs")
    world.set_unschedulable("theirs", True)
    result = apply(world.client, plan_of(emptied_nodes=[*names, "theirs"]), cordon=True)
    assert result.cordoned_nodes == names
    world.api.patch("/api/v1/nodes/old", {"metadata": {"annotations": {MARK: "2020-01-01T00:00Z"}}})
    world.create("v1", "Pod", "left-behind", spec=pod_spec(nodeName="used"))
    for value in (None, True):
        world.set_unschedulable("redone", value)

    result = apply(world.client, plan_of(emptied_nodes=["old"]), cordon=True)

    assert (result.uncordoned_nodes, result.cordoned_nodes) == (["old", "used"], [])
    assert uncordon(world.client, dry_run=True).uncordoned_nodes == ["fresh"]
    with pytest.raises(InputError, match="no node frsh"):
        uncordon(world.client, ["fresh", "frsh"])
    assert world.cordoned() == ["fresh", "redone", "theirs"]
    assert world.run_json("uncordon")["uncordonedNodes"] == ["fresh"]
    assert world.cordoned() == ["redone", "theirs"]


def test_the_cron_jobs_own_pod_holds_no_node(world):
    world.nodes("dear", price="1")
    template = manifests(image="i")[-1]["spec"]["jobTemplate"]["spec"]["template"]
    assert template["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"] == "true"
    world.create("v1", "Pod", "own", metadata=template["metadata"], spec=pod_spec(nodeName="dear"))

    result = rebalance(world.client, cordon=True, workers=1)

    assert outcomes(result.applied) == []
    assert result.plan.emptied_nodes == world.cordoned() == ["dear"]


def test_a_half_drained_node_is_reopened_though_the_cluster_cannot_be_read(world, install):
    pods, stop, seen = on_a_new_node(world, "a", "a1", "a2"), Event(), []
    world.set_unschedulable("a", None)
    world.nodes("b")

    def interfere(_):
        seen.extend(world.cordoned())
        world.forbid_listing("persistentvolumes")
        stop.set()

    plan = plan_of(*(surge(pod, "b") for pod in pods), emptied_nodes=["a"])
    try:
        result = apply(world.client, plan, parallel=1, cordon=True, progress=interfere, stop=stop)
    finally:
        install()

    assert (seen, outcomes(result)) == (["a"], ["done", "notStarted"])
    assert result.cordoned_nodes == world.cordoned() == []
