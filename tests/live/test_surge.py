"""A surge never leaves a lone replica without a Ready pod, whatever becomes of it."""

import json
from threading import Event

import pytest

from kubeplace.optimizer import apply, rebalance
from kubeplace.optimizer.kube.client import Api, ClusterError
from tests.conftest import ROOT
from tests.live.world import (
    LEASE,
    MOVES,
    eventually,
    is_released,
    is_up,
    key,
    move,
    outcomes,
    plan_of,
    surge,
)
from tests.tools.controlplane import READY, STOP_SECONDS

HASH, RELEASED = "pod-template-hash", "kubeplace/released"


def with_a_broken_template(world, app):
    """Return the only pod of the app that will ever be Ready."""
    world.deploy(app, marks={READY: "false"}, wait=False)
    (pod,) = eventually(lambda: world.pods(app))
    world.api.patch(world.pod_path(pod), {"metadata": {"annotations": None}})
    return world.at_strength(app)[0]


def test_a_surge_lands_or_leaves_the_old_pod_serving(world):
    world.nodes("a", cpu="8")
    (web,) = world.deploy("web", min_ready=2)
    world.budget("web", minAvailable=1)
    broken, (refused,) = with_a_broken_template(world, "broken"), world.deploy("refused")
    world.nodes("b", cpu="8")
    watch = world.watch()

    with world.denying("pods", "object.metadata.labels.app == 'refused'", probe=refused):
        plan = plan_of(*(surge(pod, "b") for pod in (web, broken, refused)), policy="safe")
        result = apply(world.client, plan, timeout=8)

    assert (result.status, outcomes(result)) == ("partial", ["done", "skipped", "skipped"])
    assert result.steps[0].seconds >= 2
    assert "did not become Ready within 8 s; the old pod was put back" in result.steps[1].detail
    assert "its replacement was refused" in result.steps[2].detail
    assert world.at_strength("web")[0]["spec"]["nodeName"] == "b"
    for pod in (broken, refused):
        (now,) = world.at_strength(pod["metadata"]["labels"]["app"])
        for field in ("uid", "labels", "ownerReferences"):
            assert now["metadata"][field] == pod["metadata"][field]
    assert watch.outages() == []
    world.assert_nothing_blocked()


def test_an_interrupted_surge_is_undone(world, background):
    world.nodes("a")
    pod, stop = with_a_broken_template(world, "web"), Event()
    world.nodes("b")
    watch = world.watch()

    run = background(apply, world.client, plan_of(surge(pod, "b")), stop=stop)
    eventually(world.released)
    stop.set()

    assert (run.result().status, outcomes(run.result())) == ("stopped", ["interrupted"])
    world.assert_nothing_blocked()
    assert key(world.at_strength("web")[0]) == key(pod)
    assert watch.outages() == []


def test_kill_9_at_each_stage_of_a_surge(world):
    """One run is killed with a surge stuck at each stage."""
    world.nodes("a", cpu="8")
    old = {
        "pending": world.deploy("pending")[0],
        "starting": with_a_broken_template(world, "starting"),
        "ready": world.deploy("ready", min_ready=500)[0],
        "available": world.deploy("available")[0],
        "evicted": world.deploy("evicted", marks={STOP_SECONDS: "600"})[0],
    }
    world.nodes("b", cpu="8")
    spec = {"namePrefix": old["pending"]["metadata"]["generateName"], "hold": True}
    hold = {"apiVersion": "kubeplace.dev/v1alpha1", "kind": "Move", "metadata": {"name": "hold"}}
    moves = world.path(MOVES.removesuffix("/moves"), "moves")
    world.api.request("POST", moves, hold | {"spec": spec})
    watch = world.watch()

    def stages():
        pods = {app: sorted(world.pods(app), key=lambda p: key(p) != key(old[app])) for app in old}
        return {
            app: (is_released(both[0]), both[1]["spec"].get("nodeName"), is_up(both[1]))
            for app, both in pods.items()
            if len(both) == 2
        }

    unevictable = f"request.name == '{old['available']['metadata']['name']}'"
    with world.denying("pods/eviction", unevictable, probe=old["available"]):
        file = world.plan_file(plan_of(*(surge(pod, "b") for pod in old.values())))
        process = world.start("apply", "--plan", file, "--yes")
        awaited = {"pending": (True, None, False), "starting": (True, "b", False)}
        awaited |= dict.fromkeys(("ready", "available"), (True, "b", True))
        eventually(lambda: stages() == awaited | {"evicted": (False, "b", True)})
        process.kill()
        process.wait()
    world.api.delete(f"{moves}/hold")
    world.api.patch(LEASE, {"spec": {"holderIdentity": None}})  # in place of waiting for that

    assert "4 released pods" in apply(world.client, plan_of(), dry_run=True).notices[0]
    assert len(world.released()) == 4
    result = apply(world.client, plan_of())

    assert sum("back" in notice for notice in result.notices) == 4
    assert key(world.at_strength("starting")[0]) == key(old["starting"])
    for app in ("pending", "ready", "available"):
        assert HASH in world.at_strength(app)[0]["metadata"]["labels"]
    assert watch.outages() == []
    world.assert_nothing_blocked()


def test_the_account_can_make_no_other_edit_to_a_pod(world):
    world.nodes("a")
    (pod,) = world.deploy("web", marks={"note": "kept"})
    api, path, digest = Api(world.client), world.pod_path(pod), pod["metadata"]["labels"][HASH]
    (owner,) = pod["metadata"]["ownerReferences"]
    let_go = owner | {"controller": False}

    def edit(label=None, note=digest, owners=(let_go,), labels=None, notes=None, **more):
        metadata = {
            "labels": {HASH: label, **(labels or {})},
            "annotations": {RELEASED: note, **(notes or {})},
            "ownerReferences": list(owners),
        }
        return {"metadata": metadata | more}

    def assert_refused(patches, suffix=""):
        for patch in patches:
            with pytest.raises(ClusterError, match=r"surge\.kubeplace\.dev.*kubeplace may"):
                api.call("PATCH", path + suffix, patch, {"dryRun": "All"})

    image = {"spec": {"containers": [pod["spec"]["containers"][0] | {"image": "other"}]}}
    stranger = let_go | {"uid": "0" * 8 + owner["uid"][8:]}
    extras = [{"labels": {"app": "db"}}, {"labels": {"app": None}}, {"labels": {"new": "x"}}]
    extras += [{"notes": {"note": None}}, {"notes": {"note": "x"}}, {"notes": {"new": "x"}}]
    extras += [{"finalizers": ["example.com/x"]}, {"owners": []}, {"owners": [stranger]}]
    assert_refused([image, edit() | image, edit(note="x"), edit(note=None), edit(label="x")])
    assert_refused([edit(owners=[owner]), *(edit(**extra) for extra in extras)])
    unready = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
    assert_refused([edit(), unready, {"status": {"message": "x"}}], "/status")

    api.call("PATCH", path, edit())
    back = {"label": digest, "note": None, "owners": [owner]}
    assert_refused([edit(note="x"), edit(**back | {"label": "x"}), edit(**back) | image])
    assert_refused(edit(**back | extra) for extra in extras)
    api.call("PATCH", path, edit(**back))


def test_the_last_releases_installation_skips_surges(world, kubectl, install):
    world.nodes("a")
    (lone,), pair = world.deploy("lone"), world.deploy("pair", 2)
    world.nodes("b")
    file = world.plan_file(plan_of(surge(lone, "b"), move(pair[0], "b")))
    kinds = "clusterrolebinding/kubeplace-surge", "validatingadmissionpolicy/surge.kubeplace.dev"
    kubectl("delete", *kinds)
    kubectl("apply", "-f", ROOT / "tests/fixtures/v1/manifests.yaml")
    try:
        eventually(lambda: not world.account_may("patch", "pods"))
        finished = world.run("apply", "--plan", file, "--yes", "-o", "json")
    finally:
        install()

    skipped, moved = json.loads(finished.stdout)["steps"]
    assert (finished.returncode, skipped["outcome"], moved["outcome"]) == (1, "skipped", "done")
    assert "kubeplace manifests | kubectl apply -f -" in skipped["detail"]
    assert world.pods("lone") == [lone]


def test_the_last_ready_pod_is_not_put_back_into_a_retired_replica_set(world, background):
    world.nodes("a")
    pod, stop = with_a_broken_template(world, "web"), Event()
    world.nodes("b")
    watch = world.watch()
    run = background(apply, world.client, plan_of(surge(pod, "b")), stop=stop)
    eventually(lambda: "b" in world.placement().values())
    template = {"metadata": {"annotations": {"version": "2"}}}
    rolled = {"strategy": {"rollingUpdate": {"maxUnavailable": 1}}, "template": template}
    world.api.patch(world.path("/apis/apps/v1", "deployments/web"), {"spec": rolled})
    (owner,) = pod["metadata"]["ownerReferences"]
    retired = world.path("/apis/apps/v1", f"replicasets/{owner['name']}")
    eventually(lambda: world.api.get(retired)["spec"]["replicas"] == 0)
    stop.set()

    assert outcomes(run.result()) == ["interrupted"]
    for result in (run.result(), apply(world.client, plan_of())):
        assert any("no newer pod is Ready" in notice for notice in result.notices)
        assert list(map(key, world.released())) == [key(pod)]

    (new,) = eventually(
        lambda: [p for p in world.pods() if "version" in p["metadata"].get("annotations", {})]
    )
    world.api.patch(world.pod_path(new), {"metadata": {"annotations": {READY: None}}})
    eventually(lambda: is_up(world.api.get(world.pod_path(new))))
    apply(world.client, plan_of())
    assert key(world.at_strength("web")[0]) == key(new)
    assert watch.outages() == []


def test_no_surge_runs_unless_services_can_be_listed(world, install):
    world.nodes("a")
    (pod,) = world.deploy("web")
    world.nodes("b")
    try:
        world.forbid_listing("services")
        result = apply(world.client, plan_of(surge(pod, "b")))
    finally:
        install()

    assert outcomes(result) == ["skipped"]
    assert "could not list Service" in result.steps[0].detail
    assert world.pods() == [pod]


def test_a_surge_that_is_undone_counts_as_a_move(world):
    for app in ("red", "green"):
        world.nodes(app, price="1")
        with_a_broken_template(world, app)
    world.nodes("cheap")

    result = rebalance(world.client, max_moves=1, timeout=1, workers=1)

    assert (outcomes(result.applied), result.replans) == (["skipped"], [])
    assert "put back" in result.applied.steps[0].detail
