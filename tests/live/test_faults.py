"""Each fault ends in a clear report, with every workload back at full strength."""

import json
import signal

import pytest

from kubeplace.optimizer import apply
from tests.live.world import LEASE, eventually, key, move, outcomes, plan_of, pod_spec
from tests.tools.controlplane import READY, STOP_SECONDS

UNATTENDED = ("--yes", "--parallel=1", "-o", "json")


@pytest.fixture
def slow_move(world):
    """A plan whose first step leaves time to interfere: db-0 returns only once it has stopped."""
    world.nodes("a")
    (db,) = world.deploy("db", kind="StatefulSet", cpu="2", marks={STOP_SECONDS: "2"})
    (web,) = world.deploy("web")
    world.nodes("b", "c")
    return plan_of(move(db, "b"), move(web, "c", wave=2))


def test_the_target_is_filled_by_someone_else(world, slow_move, background):
    run = background(apply, world.client, slow_move, timeout=3, parallel=1)
    world.await_eviction("db")
    world.create("v1", "Pod", "intruder", spec=pod_spec("3", nodeName="b"))
    result = run.result()

    assert (result.status, outcomes(result)) == ("stopped", ["astray", "notStarted"])
    assert "would not put it on b" in result.reason
    assert world.at_strength("db")[0]["spec"]["nodeName"] == result.steps[0].node
    assert key(world.at_strength("web")[0]) == slow_move.steps[1].pod
    world.assert_nothing_blocked()


def test_the_target_is_deleted_in_mid_move(world, slow_move, background):
    run = background(apply, world.client, slow_move, parallel=1)
    world.await_eviction("db")
    world.api.delete("/api/v1/nodes/b")
    result = run.result()

    assert (result.status, outcomes(result)) == ("stopped", ["astray", "notStarted"])
    assert "node b was deleted" in result.reason
    world.at_strength("db")
    world.assert_nothing_blocked()


@pytest.mark.parametrize(
    ("deleted", "detail"),
    [("pod", "the pod no longer exists"), ("node", "node c no longer exists")],
)
def test_a_later_steps_pod_or_node_is_deleted(world, slow_move, background, deleted, detail):
    run = background(apply, world.client, slow_move, parallel=1)
    world.await_eviction("db")
    pod = world.path("/api/v1", f"pods/{slow_move.steps[1].pod.partition('/')[2]}")
    world.api.delete(pod if deleted == "pod" else "/api/v1/nodes/c")
    result = run.result()

    assert (result.status, outcomes(result)) == ("partial", ["done", "skipped"])
    assert detail in result.steps[1].detail
    world.at_strength("db")
    world.at_strength("web")
    world.assert_nothing_blocked()


def test_a_budget_that_stays_spent(world):
    world.nodes("a")
    web, (other,) = world.deploy("web", 2), world.deploy("other")
    world.budget("web", minAvailable=2)
    world.nodes("b")
    plan = plan_of(move(web[0], "b"), move(other, "b"), move(web[1], "b", wave=2))

    result = apply(world.client, plan, timeout=2)

    assert (result.status, outcomes(result)) == ("partial", ["skipped", "done", "skipped"])
    assert "budget" in result.steps[0].detail.lower()
    assert list(map(key, world.at_strength("web", 2))) == list(map(key, web))
    world.assert_nothing_blocked()


def test_a_budget_that_recovers_is_waited_for(world):
    world.nodes("a")
    web, (other,) = world.deploy("web", 2), world.deploy("other")
    world.budget("web", minAvailable=2)
    world.nodes("b")
    budget = world.path("/apis/policy/v1", "poddisruptionbudgets/web")

    result = apply(
        world.client,
        plan_of(move(web[0], "b"), move(other, "b")),
        progress=lambda _: world.api.patch(budget, {"spec": {"minAvailable": 1}}),
    )

    assert outcomes(result) == ["done", "done"]


def test_a_replacement_that_never_becomes_ready(world):
    world.nodes("a")
    web = world.deploy("web", 2)
    world.nodes("b")
    world.edit_template("web", {"annotations": {READY: "false"}})

    result = apply(world.client, plan_of(move(web[0], "b"), move(web[1], "b")), timeout=4)

    assert (result.status, outcomes(result)) == ("stopped", ["unready", "notStarted"])
    stuck = result.steps[0].replacement
    assert f"{stuck} did not become Ready within 4 s" in result.reason
    assert set(map(key, world.pods("web"))) == {stuck, key(web[1])}
    world.assert_nothing_blocked()
    pod = world.path("/api/v1", f"pods/{stuck.partition('/')[2]}")
    world.api.patch(pod, {"metadata": {"annotations": None}})
    world.at_strength("web", 2)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_lifts_the_fence_at_once(world, slow_move, number):
    process = world.start("apply", "--plan", world.plan_file(slow_move), *UNATTENDED)
    world.await_eviction("db")
    process.send_signal(number)
    result = json.loads(process.communicate()[0])

    assert (process.returncode, result["status"], result["reason"]) == (1, "stopped", "interrupted")
    assert [step["outcome"] for step in result["steps"]] == ["interrupted", "notStarted"]
    world.assert_nothing_blocked()
    world.at_strength("db")


def test_a_second_run_keeps_out_and_a_run_that_loses_the_lease_ends(world, background):
    world.nodes("a")
    (web,) = world.deploy("web")
    (db,) = world.deploy("db", kind="StatefulSet", marks={STOP_SECONDS: "60"})
    world.nodes("b")
    first = background(apply, world.client, plan_of(move(db, "b")))
    world.await_eviction("db")

    second = apply(world.client, plan_of(move(web, "b")))

    assert (second.status, outcomes(second)) == ("stopped", ["notStarted"])
    assert "holds the Lease" in second.reason
    assert len(world.moves()) == 1
    timer = world.path("/apis/batch/v1", "jobs/kubeplace-timer")
    eventually(lambda: world.api.get(timer)["metadata"]["generation"] > 1)  # it is being renewed
    world.api.patch(LEASE, {"spec": {"holderIdentity": "another"}})
    assert "taken the Lease over" in first.result().reason
    assert world.api.get(LEASE)["spec"]["holderIdentity"] == "another"
    world.api.patch(LEASE, {"spec": {"holderIdentity": None}})
    world.assert_nothing_blocked()


def test_kill_9_in_mid_move(world, slow_move):
    arguments = ["--plan", world.plan_file(slow_move), *UNATTENDED]
    process = world.start("apply", *arguments)
    world.await_eviction("db")
    process.kill()
    # With its one allowed node shut, only the end of the fence lets the replacement run.
    world.api.patch("/api/v1/nodes/b", {"spec": {"unschedulable": True}})
    assert len(world.moves()) == 1

    eventually(lambda: not world.moves(), seconds=90)
    (db,) = world.at_strength("db")
    again = world.run("apply", *arguments)

    result = json.loads(again.stdout)
    assert (again.returncode, result["status"]) == (1, "partial")
    assert [step["outcome"] for step in result["steps"]] == ["skipped", "done"]
    assert world.at_strength("db")[0]["metadata"]["uid"] == db["metadata"]["uid"]
    assert world.at_strength("web")[0]["spec"]["nodeName"] == "c"
    world.assert_nothing_blocked()
