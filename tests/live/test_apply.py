"""Plans that hold, plans that have gone stale, and runs that must not start."""

import pytest

from kubeplace.models.results import Step
from kubeplace.optimizer import InputError, apply
from kubeplace.optimizer.executor import fence
from kubeplace.optimizer.executor.live_cluster import Match
from kubeplace.optimizer.kube.cancellation import Cancellation, Stopped
from kubeplace.optimizer.kube.client import Api
from kubeplace.optimizer.kube.kubeconfig import connect
from tests.live.world import (
    HOST,
    MOVES,
    ZONE,
    apart,
    eventually,
    is_up,
    key,
    move,
    outcomes,
    plan_of,
    pod_spec,
)
from tests.tools.controlplane import READY, STOP_SECONDS, object_path

BINDING = "validatingadmissionpolicybinding/fence.kubeplace.dev"


def test_pods_land_where_the_scheduler_would_not_put_them(world):
    world.nodes("source")
    web = world.deploy("web", 2, cpu="500m")
    (db,) = world.deploy("db", kind="StatefulSet", cpu="500m")
    world.nodes("full")
    world.create("v1", "Pod", "ballast", spec=pod_spec("2", nodeName="full"))
    world.nodes("roomy", "unused", cpu="64")
    steps = [move(pod, "full", reason="empties source") for pod in (*web, db)]

    result = apply(world.client, plan_of(*steps, emptied_nodes=["source", "unused"]), cordon=True)

    assert (result.status, outcomes(result)) == ("complete", ["done"] * 3)
    assert set(world.placement().values()) == {"full"}
    now = world.at_strength("web", 2) + world.at_strength("db")
    assert {step.replacement for step in result.steps} == set(map(key, now))
    assert (result.emptied_nodes, result.cordoned_nodes) == (["source", "unused"],) * 2
    assert len(world.api.get("/api/v1/nodes")["items"]) == 4
    assert world.cordoned() == ["source", "unused"]
    events = [e for e in world.items("/api/v1", "events") if e["reason"] == "Moved"]
    assert {e["involvedObject"]["uid"] for e in events} == {p["metadata"]["uid"] for p in now}
    assert all("from source to full: empties source" in e["message"] for e in events)
    world.assert_nothing_blocked()

    before = world.placement()
    again = apply(world.client, plan_of(*steps))
    assert (again.status, outcomes(again)) == ("partial", ["skipped"] * 3)
    assert world.placement() == before


def test_a_pod_that_moves_twice_keeps_its_name_in_the_plan(world):
    world.nodes("a")
    (first,) = world.deploy("first", cpu="3")
    world.nodes("b")
    (second,) = world.deploy("second", cpu="3")
    world.nodes("parking")
    swap = plan_of(
        move(first, "parking"),
        move(second, "a", wave=2),
        move(first, "b", wave=3, source="parking"),
    )

    result = apply(world.client, swap)

    assert outcomes(result) == ["done"] * 3
    (landed,) = world.at_strength("first")
    assert (landed["spec"]["nodeName"], key(landed)) == ("b", result.steps[2].replacement)
    assert world.at_strength("second")[0]["spec"]["nodeName"] == "a"


def test_a_stale_step_is_skipped_with_what_depends_on_it(world):
    world.nodes("a")
    (blocked,), (free,) = world.deploy("blocked", cpu="3"), world.deploy("free", cpu="1")
    world.nodes("b")
    (follower,) = world.deploy("follower", cpu="3")
    world.nodes("c")
    plan = plan_of(move(blocked, "c"), move(free, "c"), move(follower, "a", wave=2))
    assert outcomes(apply(world.client, plan, dry_run=True)) == ["wouldRun"] * 3
    world.create("v1", "Pod", "intruder", spec=pod_spec("2", nodeName="c"))

    assert outcomes(apply(world.client, plan, dry_run=True)) == ["skipped", "wouldRun", "skipped"]
    result = apply(world.client, plan)

    assert (result.status, outcomes(result)) == ("partial", ["skipped", "done", "skipped"])
    assert all("NodeResourcesFit" in result.steps[index].detail for index in (0, 2))
    assert {blocked["metadata"]["uid"], follower["metadata"]["uid"]} <= world.placement().keys()


def test_only_the_step_that_would_spoil_the_end_state_is_skipped(world):
    world.nodes("a")
    pods = [world.deploy(app)[0] for app in ("before", "cache", "after")]
    term = {"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": "cache"}}}
    world.deploy(
        "client",
        affinity={"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}},
    )
    world.nodes("b")

    result = apply(world.client, plan_of(*(move(pod, "b") for pod in pods)), dry_run=True)

    assert outcomes(result) == ["wouldRun", "skipped", "wouldRun"]
    assert "client" in result.steps[1].detail


@pytest.mark.parametrize("change", ["target filled", "pod pinned", "budget spent"])
def test_a_change_in_the_middle_of_a_wave_is_seen_before_the_next_eviction(world, change):
    world.nodes("a")
    (one,), (other,) = world.deploy("one"), world.deploy("other")
    world.nodes("b", "c")

    def interfere(step):
        if step.outcome == "done" and change == "target filled":
            world.create("v1", "Pod", "intruder", spec=pod_spec("4", nodeName="c"))
        elif step.outcome == "done" and change == "budget spent":
            world.budget("other", minAvailable=1)
        elif step.outcome == "done":
            pinned = {"metadata": {"annotations": {"kubeplace/pinned": "true"}}}
            world.api.patch(object_path({"apiVersion": "v1", "kind": "Pod", **other}), pinned)

    plan = plan_of(move(one, "b"), move(other, "c"))
    result = apply(world.client, plan, parallel=1, timeout=3, progress=interfere)

    assert outcomes(result) == ["done", "skipped"]
    assert world.placement()[other["metadata"]["uid"]] == "a"


def test_a_step_waits_until_the_old_pod_has_left_its_room(world):
    world.nodes("a")
    (slow,) = world.deploy("slow", cpu="3", marks={STOP_SECONDS: "4"})
    world.nodes("b")
    (follower,) = world.deploy("follower", cpu="3")
    world.nodes("c")

    result = apply(world.client, plan_of(move(slow, "c"), move(follower, "a", wave=2)))

    assert outcomes(result) == ["done", "done"]


def test_a_pending_sibling_does_not_take_the_replacements_place(world):
    world.nodes("a", zone="only")
    world.deploy("web", 2, wait=False, **apart({"app": "web"}, ZONE))
    (running,) = eventually(lambda: list(filter(is_up, world.pods())))
    world.nodes("b", zone="only")

    result = apply(world.client, plan_of(move(running, "b")))

    assert outcomes(result) == ["done"]
    (up,) = filter(is_up, world.pods())
    assert (key(up), up["spec"]["nodeName"]) == (result.steps[0].replacement, "b")
    world.assert_nothing_blocked()


def test_a_pod_that_was_not_ready_does_not_stop_the_run(world):
    world.nodes("a")
    world.deploy("broken", marks={READY: "false"}, wait=False)
    (pod,) = eventually(lambda: [p for p in world.pods() if p["status"]["phase"] == "Running"])
    world.nodes("b")

    result = apply(world.client, plan_of(move(pod, "b")))

    assert (result.status, result.steps[0].node) == ("complete", "b")


def test_a_dead_runs_moves_do_not_block_the_next(world):
    world.nodes("a")
    (pod,) = world.deploy("db", kind="StatefulSet")
    world.nodes("b")
    leftover = {
        "apiVersion": "kubeplace.dev/v1alpha1",
        "kind": "Move",
        "metadata": {"name": "old", "labels": {"app.kubernetes.io/managed-by": "kubeplace"}},
        "spec": {"podName": "db-0", "hold": True},
    }
    world.api.request("POST", world.path(MOVES.removesuffix("/moves"), "moves"), leftover)

    assert outcomes(apply(world.client, plan_of(move(pod, "b")))) == ["done"]
    world.assert_nothing_blocked()


def test_the_command_shows_the_plan_and_asks(world):
    world.nodes("a")
    (pod,) = world.deploy("web")
    world.nodes("b")
    file, before = world.plan_file(plan_of(move(pod, "b"))), world.placement()

    declined = world.run("apply", "--plan", file, stdin="n\n")
    assert declined.returncode == 1
    assert key(pod) in declined.stderr
    assert "Apply 1 step to context test (https://127.0.0.1:" in declined.stderr
    unattended = world.run("apply", "--plan", file)
    assert (unattended.returncode, "--yes" in unattended.stderr) == (2, True)
    dry = world.run_json("apply", "--plan", file, "--dry-run")
    assert (dry["kind"], dry["dryRun"], dry["steps"][0]["from"]) == ("ApplyResult", True, "a")
    assert world.placement() == before
    world.assert_nothing_blocked()

    accepted = world.run("apply", "--plan", file, stdin="y\n")
    assert accepted.returncode == 0
    assert accepted.stdout.startswith("Complete: 1 step, 1 done.")
    assert f"INFO move {key(pod)} from a to b: done" in accepted.stderr


def test_plans_that_cannot_be_for_this_cluster_are_refused(world):
    world.nodes("a")
    (pod,) = world.deploy("web")
    world.nodes("b")
    before = world.placement()
    template = Step(wave=1, action="bind", pod=f"{world.namespace}/new-0", to="b")
    for plan, message in [
        (plan_of(move(pod, "b"), cluster_id="1234"), "another cluster.*1234"),
        (plan_of(move(pod, "y", source="x")), "another cluster.*none of its nodes"),
        (plan_of(move(pod, "b"), template), "new-0.*only as a manifest"),
    ]:
        with pytest.raises(InputError, match=message):
            apply(world.client, plan)
    assert world.placement() == before


def test_a_missing_permission_is_named_before_any_eviction(world, kubectl):
    world.nodes("a")
    (pod,) = world.deploy("web")
    world.nodes("b")
    account = f"--serviceaccount={world.namespace}:default"
    kubectl("create", "clusterrolebinding", "reader", "--clusterrole=kubeplace-read", account)
    reader = connect(world.plane.kubeconfig_for(world.namespace, "default"), None).client
    plan = plan_of(move(pod, "b"))

    with pytest.raises(InputError, match=f"patch pods/status in namespace {world.namespace}"):
        apply(reader, plan)
    dry = apply(reader, plan, dry_run=True)
    assert (dry.status, outcomes(dry)) == ("stopped", ["wouldRun"])
    assert "create pods/eviction" in dry.reason


def test_without_the_fence_nothing_is_evicted_unless_best_effort(world, kubectl, install):
    world.nodes("a")
    (pod,) = world.deploy("web")
    world.nodes("b")
    plan, before = plan_of(move(pod, "b")), world.placement()
    kubectl("delete", BINDING)
    try:
        with pytest.raises(InputError, match=r"kubeplace manifests \| kubectl apply -f -"):
            apply(world.client, plan)
        assert world.placement() == before
        result = apply(world.client, plan, best_effort=True)
    finally:
        install()
    (new,) = world.at_strength("web")
    (step,) = result.steps
    assert new["metadata"]["uid"] not in before
    assert step.node == new["spec"]["nodeName"]
    assert step.outcome == ("done" if step.node == "b" else "astray")
    assert result.status != "stopped"


def test_a_policy_that_is_not_enforced_is_noticed_in_time(world, kubectl, install, monkeypatch):
    world.nodes("a")
    (pod,) = world.deploy("web")
    world.nodes("b")
    before = world.placement()
    monkeypatch.setattr(fence, "_PROBE_SECONDS", 0.5)

    def lapsed():
        probe = fence.Fence(Api(world.client), Cancellation(None), installed=True)
        try:
            probe.allow(Match(world.namespace, "podName", "none"), None)
        except Stopped:
            return True
        finally:
            probe.close()
        return False

    kubectl("patch", BINDING, "--type=merge", '--patch={"spec": {"validationActions": ["Audit"]}}')
    try:
        eventually(lapsed)
        result = apply(world.client, plan_of(move(pod, "b")))
    finally:
        install()
    assert (result.status, outcomes(result)) == ("stopped", ["notStarted"])
    assert "not in force" in result.reason
    assert world.placement() == before
    world.assert_nothing_blocked()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"parallel": 0}, "--parallel 0"),
        ({"parallel": 51}, "from 1 to 50"),
        ({"timeout": float("nan")}, "--timeout nan"),
        ({}, "ApiClient, not NoneType"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        apply(None, plan_of(), **options)
