"""Both solvers of `preempt`, and the candidates that the DFS baseline lists."""

from collections import Counter

import pytest

from benchmarks import preemption as benchmark
from kubeplace.optimizer import InputError, find_candidates, load, plan, preempt
from kubeplace.optimizer.preemption import cpsat, dfs
from kubeplace.optimizer.problem.clock import Clock
from kubeplace.optimizer.problem.objective import Evaluator
from tests import builders as b
from tests.core import samples
from tests.core.replaying import rank

FOO = {
    "labelSelector": {"matchExpressions": [b.expression("foo", "Exists")]},
    "topologyKey": "zone",
}
SHUNS_FOO = {"affinity": b.affinity("podAntiAffinity", FOO)}
SPREADS_FOO = {
    "topologySpreadConstraints": [FOO | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}]
}
both_solvers = pytest.mark.parametrize("solver", ["cpsat", "dfs"])


def node(name, zone="zone1", **options):
    return b.node(name, labels={"zone": zone}, **options)


def foo(name, on=None, cpu=1, **options):
    return b.pod(name, on, cpu, labels={"foo": ""}, **options)


def candidates(*objects):
    found = find_candidates(list(objects), "p")
    return sorted((c.node, sorted(v.removeprefix("default/") for v in c.victims)) for c in found)


def outcome(solver, *objects, **options):
    """Return the node and the victims; with no way to place the pod, None."""
    result = preempt(list(objects), "p", solver=solver, **options)
    assert result.status == "optimal"
    if not result.steps:
        assert [entry.pod for entry in result.unplaced] == ["default/p"]
        return None
    *evictions, bind = result.steps
    assert {(step.action, step.for_) for step in evictions} <= {("evict", "default/p")}
    return bind.to, sorted(step.pod.removeprefix("default/") for step in evictions)


@pytest.mark.parametrize("rule", [SPREADS_FOO, SHUNS_FOO], ids=["spread", "anti-affinity"])
def test_the_upstream_cases(rule):
    nodes = [node("node-a"), node("node-b"), node("node-x", "zone2", pods=1)]
    pods = [foo("pod-a", "node-a"), foo("pod-b", "node-b"), b.pod("pod-x", "node-x", priority=100)]
    assert candidates(*nodes, *pods, foo("p", priority=100, **rule)) == [
        ("node-a", ["pod-a", "pod-b"]),
        ("node-b", ["pod-a", "pod-b"]),
    ]


P = b.pod("p", priority=100, **SHUNS_FOO)
# One for each way in which the upstream plugin misses candidates, or lists wrong ones.
CASES = {
    "two victims on one node": (
        [node("n", cpu=2), b.pod("x", "n"), b.pod("y", "n"), b.pod("p", None, 2, priority=1)],
        [("n", ["x", "y"])],
    ),
    "a node that hosts no victim": (
        [
            node("full", cpu=2),
            node("empty"),
            foo("x", "full", None),
            P,
            b.pod("high", "full", 2, priority=200),
        ],
        [("empty", ["x"])],
    ),
    "a blocker on an incurable node": (
        [node("tainted", taints=["gpu:NoSchedule"]), node("n"), foo("x", "tainted"), P],
        [("n", ["x"])],
    ),
    "sets of four from a pool of six": (
        [node("n", cpu=6), *b.replicas("x", ["n"] * 6), b.pod("p", None, 4, priority=1)],
        sorted(
            ("n", [f"x-{index}" for index in range(6) if index not in (i, j)])
            for i in range(6)
            for j in range(i)
        ),
    ),
    "no superset": (
        [
            node("n", cpu=4),
            b.pod("a", "n"),
            b.pod("b", "n"),
            b.pod("c", "n", 2),
            b.pod("p", None, 2, priority=1),
        ],
        [("n", ["a", "b"]), ("n", ["c"])],
    ),
    "within the budget": (
        [
            node("n", cpu=4),
            *b.replicas("x", ["n"] * 2),
            b.pod("c", "n", 2),
            b.budget("x"),
            b.pod("p", None, 2, priority=1),
        ],
        [("n", ["c"])],
    ),
}


@pytest.mark.parametrize(("objects", "expected"), CASES.values(), ids=CASES)
def test_candidates(objects, expected):
    assert candidates(*objects) == expected


@both_solvers
@pytest.mark.parametrize(
    ("first", "second"),
    [
        pytest.param([1, 1, 1], [5], id="the highest priority first"),
        pytest.param([5, 5], [1, 5, 1], id="then the count"),
        pytest.param([-9, -9], [-9, -9, -9], id="also below zero"),
        pytest.param([5, 1, 4], [3, 5, 3], id="then the sum"),
    ],
)
@pytest.mark.parametrize("better", ["m", "n"])
def test_ranking(solver, first, second, better):
    worse = {"m": "n", "n": "m"}[better]
    pods = [
        b.pod(f"{host}{index}", host, priority=priority)
        for host, priorities in ((better, first), (worse, second))
        for index, priority in enumerate(priorities)
    ]
    found = outcome(solver, node("m"), node("n"), *pods, b.pod("p", None, 4, priority=9))
    assert found == (better, [f"{better}{index}" for index in range(len(first))])


@both_solvers
def test_no_victim_without_need_or_right(solver):
    full = [node("n", cpu=1), b.pod("x", "n")]
    assert outcome(solver, *full, b.pod("p", priority=1)) == ("n", ["x"])
    assert outcome(solver, *full, node("free"), b.pod("p", priority=1)) == ("free", [])
    assert outcome(solver, *full, b.pod("p")) is None
    assert outcome(solver, *full, b.pod("p", priority=1, preemptionPolicy="Never")) is None
    assert outcome(solver, *full, b.pod("p", priority=1), disable=["CrossNodePreemption"]) is None


@both_solvers
def test_a_nominated_pod_keeps_its_port(solver):
    ports = [b.host_port(80)]
    waiting = b.pod("waiting", None, 0, priority=9, ports=ports, status={"nominatedNodeName": "m"})
    pods = [b.pod("low", "m", 4), b.pod("mid", "n", 4, priority=3), waiting]
    found = outcome(solver, node("m"), node("n"), *pods, b.pod("p", priority=5, ports=ports))
    assert found == ("n", ["mid"])


def contest(seed):
    """Return each solver's rank of victims, None for no place, and on how many nodes they run."""
    objects, pod, options = samples.preemption(seed)
    cluster = load(objects)
    priorities = {pod.key: pod.spec.priority for pod in cluster.pods}
    ranks = []
    for solver in ("cpsat", "dfs"):
        result = preempt(cluster, pod, solver=solver, **options)
        assert result.status == "optimal", (seed, solver)
        victims = [step for step in result.steps if step.action == "evict"]
        ranks.append(rank([priorities[step.pod] for step in victims]) if result.steps else None)
    return *ranks, len({step.from_ for step in victims})


@pytest.mark.parametrize(("batch", "seeds"), [(8, range(80)), (1, range(80, 160))])
def test_both_solvers_find_equally_good_victims(batch, seeds, monkeypatch):
    # With one node at a time, the bounds decide as they do on a large cluster.
    monkeypatch.setattr(cpsat, "_FIRST_BATCH", batch)
    monkeypatch.setattr(cpsat, "_LARGEST_BATCH", batch)
    nodes_with_victims = Counter()
    for seed in seeds:
        by_model, by_search, nodes = contest(seed)
        assert by_model == by_search, seed
        nodes_with_victims[min(nodes, 2)] += 1
    assert min(nodes_with_victims[count] for count in range(3)) >= 5


@pytest.mark.parametrize("scenario", benchmark.SCENARIOS.values(), ids=benchmark.SCENARIOS)
def test_victims_on_several_nodes_of_a_larger_cluster(scenario):
    objects = benchmark.with_pending_pod(benchmark.crowded_cluster(90, 0), *scenario, 0)
    result = preempt(objects, benchmark.POD)
    assert result.status == "optimal"
    assert len({step.from_ for step in result.steps if step.action == "evict"}) > 1


def test_dfs_refuses_a_pool_too_large(monkeypatch):
    monkeypatch.setattr(dfs, "MOST_SETS", 1000)
    objects = [node("n", cpu=12), *b.replicas("x", ["n"] * 12), b.pod("p", None, 12, priority=1)]
    with pytest.raises(InputError, match=r"12 pods could matter.*--solver cpsat"):
        preempt(objects, "p", solver="dfs")
    assert len(outcome("cpsat", *objects)[1]) == 12


def test_victims_are_found_for_one_more_replica_at_a_time():
    pods = [b.pod("low", "m", 4), b.pod("mid", "n", 4, priority=3)]
    waiting = b.replicas("p", [None] * 3, 4, priority=9)
    rules = b.compiled([node("m"), node("n"), *pods, *waiting])
    group, state = rules.cluster.group_number, rules.origin.copy()
    for host, victim in enumerate(["default/low", "default/mid"]):
        found = cpsat.best_victims(Evaluator(rules), state, group["default/p-0"], Clock(60), 0)
        assert found == ({(group["default/p-0"], host): 1, (group[victim], host): -1}, True)
        state.apply(found.change)


def taken(*objects, **options):
    result = plan(list(objects), workers=1, **options)
    assert result.status == "optimal"
    return sorted((step.action, step.pod.removeprefix("default/")) for step in result.steps)


def test_plan_moves_before_it_evicts():
    pods = [b.pod("x", "big", 2), b.pod("p", None, 4, priority=1)]
    assert taken(node("big"), node("small", cpu=2), *pods) == [("bind", "p"), ("move", "x")]


def test_no_victim_for_a_pod_that_outranks_it_only_by_proxy():
    # Evicting mid "for high" would only serve to let low have the free node.
    pods = [b.pod("mid", "n", 4, priority=5), b.pod("high", None, 4, priority=9)]
    assert taken(node("n"), node("free"), *pods, b.pod("low", None, 4)) == [("bind", "high")]


@pytest.mark.parametrize("priority", [1, 5, 9])
def test_room_left_over_serves_a_pod_that_never_preempts(priority):
    non_preempting = b.pod("meek", None, 2, priority=priority, preemptionPolicy="Never")
    steps = taken(node("n"), b.pod("x", "n", 4), b.pod("p", None, 2, priority=5), non_preempting)
    assert steps == [("bind", "meek"), ("bind", "p"), ("evict", "x")]


def test_room_left_over_serves_a_drain_but_no_victim_is_taken_for_one():
    objects = [node("n"), node("old", price=0), b.pod("x", "n", 4, owner=None), b.pod("y", "old")]
    assert taken(*objects, drain=["old"]) == []
    steps = taken(*objects, b.pod("p", priority=1), drain=["old"])
    assert steps == [("bind", "p"), ("evict", "x"), ("move", "y")]
