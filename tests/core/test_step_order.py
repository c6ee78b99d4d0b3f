"""What earlier steps mean for later ones: ordinals, a Job's retries, and chains of moves."""

import pytest

from kubeplace.optimizer import plan, verify
from tests import builders as b

JOBS = {"movable": {"ownerKinds": ["Job"]}}


def step(wave, pod, source, target, **more):
    action = "move" if source and target else "bind" if target else "evict"
    ends = {"from": source, "to": target}
    return {"wave": wave, "action": action, "pod": f"default/{pod}", **ends, **more}


def only_on(node):
    return {"nodeSelector": {b.HOSTNAME: node}}


def database(**spec):
    controller = b.workload("db", 3, cpu=2)
    controller["spec"] |= spec
    nodes = [b.node(name, 2) for name in "abcd"]
    pods = [b.pod(f"db-{n}", node, 2, owner="StatefulSet") for n, node in enumerate("abc")]
    return [controller, *nodes, *pods]


@pytest.mark.parametrize(
    ("victim", "wave", "management", "valid"),
    [
        (0, 1, "OrderedReady", True),
        (0, 2, "OrderedReady", False),
        (0, 3, "OrderedReady", False),
        (2, 3, "OrderedReady", True),
        (0, 3, "Parallel", True),
    ],
)
def test_no_move_behind_an_evicted_ordinal(victim, wave, management, valid):
    objects = [*database(podManagementPolicy=management), b.pod("vip-0", cpu=2, priority=9)]
    steps = [
        step(wave, "db-1", "b", "d"),
        step(2, f"db-{victim}", "abc"[victim], None, **{"for": "default/vip-0"}),
        step(4, "vip-0", None, "abc"[victim]),
    ]
    faults = verify(objects, {"steps": sorted(steps, key=lambda one: one["wave"])}).faults
    assert [fault.plugin for fault in faults] == ([] if valid else ["Replacement"])


def chain():
    """vip needs db-0's node, and vop that of db-1, which can take the place of low."""
    objects = [one for one in database() if one["metadata"]["name"] != "db-0"]
    objects += [b.pod("db-0", "a", 2, owner="StatefulSet", **only_on("a"))]
    urgent = [
        b.pod(p, cpu=2, priority=9, **only_on(n)) for p, n in [("vip-0", "a"), ("vop-0", "b")]
    ]
    return [*objects, b.pod("low-0", "d", 2, priority=-1), *urgent]


@pytest.mark.parametrize("policy", ["safe", "dense"])
def test_a_plan_moves_the_higher_ordinal_first_and_names_whom_each_victim_serves(policy):
    result = plan(chain(), workers=1, iterations=10, policy=policy)
    steps = {one.pod.partition("/")[2]: one for one in result.steps}
    assert steps["db-1"].wave < steps["db-0"].wave
    assert (steps["db-0"].for_, steps["low-0"].for_) == ("default/vip-0", "default/vop-0")
    assert not result.unplaced


def job(name, **spec):
    spec["template"] = {"spec": b.pod(f"{name}-0")["spec"]}
    return b.thing("batch/v1", "Job", name, "default", spec=spec, status={"active": 1})


@pytest.mark.parametrize("field", ["backoffLimit", "backoffLimitPerIndex"])
@pytest.mark.parametrize(("retries", "faulty"), [(1, [2]), (2, [])])
def test_each_move_spends_a_retry(field, retries, faulty):
    objects = [*map(b.node, "abc"), job("j", **{field: retries}), b.pod("j-0", "a", owner="Job")]
    steps = [step(1, "j-0", "a", "b"), step(2, "j-0", "b", "c")]
    faults = verify(objects, {"steps": steps, "settings": {"config": JOBS}}).faults
    assert [fault.step for fault in faults] == faulty


@pytest.mark.parametrize(("limited", "unplaced"), [("j", 0), ("k", 0), ("jk", 1)])
def test_a_pod_with_one_retry_is_not_parked(limited, unplaced):
    """For both pending pods to fit, j and k have to trade nodes, one of them by way of c."""
    nodes = [b.node("a", 4), b.node("b", 3), b.node("c", 3)]
    objects = [*nodes, b.pod("j-0", "a", 3, owner="Job"), b.pod("k-0", "b", 2, owner="Job")]
    objects += [job(name, backoffLimit=1) for name in limited]
    objects += [b.pod("new-0", cpu=2, **only_on("a")), b.pod("late-0", cpu=3, **only_on("c"))]
    result = plan(objects, workers=1, iterations=10, policy="dense", config=JOBS)
    moved = [one.pod for one in result.steps if one.action == "move"]
    assert all(moved.count(f"default/{name}-0") <= 1 for name in limited)
    assert len(result.unplaced) == unplaced
