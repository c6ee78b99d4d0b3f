"""Pods that default preemption leaves pending, because their victims are on several nodes."""

import pytest

from kubeplace.models.results import Step
from kubeplace.optimizer import apply
from tests.live.world import HOST, ZONE, apart, eventually, key, move, outcomes, plan_of, spread
from tests.tools.controlplane import STOP_SECONDS

GROUP = {"group": "shared"}


@pytest.fixture(scope="module", autouse=True)
def urgent(kubectl):
    kubectl("create", "priorityclass", "urgent", "--value=1000")


def pending(world, app):
    """Return the app's pod once the scheduler, and so its own preemption, has given up on it."""

    def verdict():
        for pod in world.pods(app):
            for condition in pod["status"].get("conditions", ()):
                if condition.get("reason") == "Unschedulable":
                    return pod, condition["message"]
        return None

    pod, message = eventually(verdict)
    assert "preemption: 0/" in message
    assert "nominatedNodeName" not in pod["status"]
    return pod


def crowd_zone_a(world):
    """One low-priority pod of the group on each of two nodes, and a zone too small for ours."""
    for name in ("a1", "a2"):
        world.nodes(name, zone="a")
        world.deploy(f"low-{name}", labels=GROUP, cpu="3", marks={STOP_SECONDS: "1"})
    world.nodes("b1", zone="b", cpu="1")


@pytest.mark.parametrize("rule", [spread(GROUP), apart(GROUP, ZONE)], ids=["spread", "anti"])
def test_cross_node_preemption(world, tmp_path, rule):
    crowd_zone_a(world)
    world.deploy("rival", cpu="4", wait=False)
    pending(world, "rival")
    world.deploy("vip", labels=GROUP, cpu="2", priorityClassName="urgent", wait=False, **rule)
    vip = pending(world, "vip")

    planned = world.run("preempt", "--pod", key(vip), "-o", "yaml")
    (tmp_path / "plan.yaml").write_text(planned.stdout)
    result = world.run_json("apply", "--plan", str(tmp_path / "plan.yaml"), "--yes")

    *evictions, bind = result["steps"]
    assert sorted(step["from"] for step in evictions) == ["a1", "a2"]
    assert {step["outcome"] for step in result["steps"]} == {"done"}
    assert world.at_strength("vip")[0]["spec"]["nodeName"] == bind["to"]
    world.assert_nothing_blocked()


def evict(pod, waiting, wave=1):
    source = pod["spec"]["nodeName"]
    return Step(wave=wave, action="evict", pod=key(pod), from_=source, for_=key(waiting))


def test_no_victim_is_evicted_if_another_cannot_be(world):
    crowd_zone_a(world)
    rule = apart(GROUP, ZONE)
    world.deploy("vip", labels=GROUP, cpu="2", priorityClassName="urgent", wait=False, **rule)
    vip, before = pending(world, "vip"), world.placement()
    victims = [evict(world.pods(app)[0], vip) for app in ("low-a1", "low-a2")]
    world.budget("low-a2", minAvailable=1)

    plan = plan_of(*victims, Step(wave=2, action="bind", pod=key(vip), to="a1"))
    result = apply(world.client, plan, timeout=1)

    assert outcomes(result) == ["skipped"] * 3
    assert world.placement() == before
    world.assert_nothing_blocked()


def test_a_victims_sibling_can_move_while_its_replacement_is_held(world):
    world.nodes("a1", zone="a")
    (other,) = world.deploy("other", labels=GROUP)
    world.api.patch("/api/v1/nodes/a1", {"spec": {"unschedulable": True}})
    world.nodes("a2", zone="a")
    world.nodes("b1", zone="b", cpu="1")
    pair = world.deploy("low", 2, labels=GROUP, **apart({"app": "low"}, HOST))
    victim, sibling = sorted(pair, key=lambda pod: pod["spec"]["nodeName"])
    world.nodes("b2", zone="b", cpu="1")
    world.deploy("vip", cpu="2", priorityClassName="urgent", wait=False, **apart(GROUP, ZONE))
    vip = pending(world, "vip")
    bind = Step(wave=3, action="bind", pod=key(vip), to="a2")

    plan = plan_of(evict(victim, vip), evict(other, vip), move(sibling, "b2", wave=2), bind)
    result = apply(world.client, plan)

    assert outcomes(result) == ["done"] * 4
    assert world.at_strength("vip")[0]["spec"]["nodeName"] == "a2"
    world.assert_nothing_blocked()


def test_a_pending_pod_waits_for_its_planned_node(world):
    world.nodes("a")
    (first,) = world.deploy("first", cpu="2")
    world.nodes("b")
    (second,) = world.deploy("second", cpu="3")
    world.nodes("c", "d", cpu="3")
    world.deploy("large", cpu="4", wait=False)
    large = pending(world, "large")
    bind = Step(wave=3, action="bind", pod=key(large), to="b")

    # Node a is free from the first wave on, and the scheduler would use it at once.
    result = apply(world.client, plan_of(move(first, "c"), move(second, "d", wave=2), bind))

    assert outcomes(result) == ["done"] * 3
    assert world.at_strength("large")[0]["spec"]["nodeName"] == "b"
