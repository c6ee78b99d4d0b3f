"""The verifier judges a wave as trying all its orders would."""

import random
from collections import Counter
from itertools import permutations

import pytest

from kubeplace.models.results import Plan, Step
from kubeplace.optimizer.verifier.verifier import verify_plan
from kubeplace.plugins import Links, Plugin
from tests import builders as b
from tests.core.replaying import change, refused
from tests.core.test_verify import bind, faults
from tests.random_clusters import FEATURES, random_cluster
from tests.search.test_shared_waves import crowd, zoned

LINKED = {"pending", "nominated", "priorities", "broken", "spread", "affinity", "spot"}


def random_wave(rules, rng, size):
    """Return moves and binds that pass in the order given."""
    cluster, state, steps = rules.cluster, rules.origin.copy(), []
    pods = [pod for group in cluster.groups if group.movable for pod in group.pods]
    for pod in rng.sample(pods, len(pods)):
        for node in rng.sample(cluster.nodes, len(cluster.nodes)):
            action = "move" if pod.node else "bind"
            step = Step(wave=1, action=action, pod=pod.key, from_=pod.node, to=node.name)
            if node.name != pod.node and len(steps) < size and not refused(rules, state, [step]):
                state.apply(change(rules, step))
                steps.append(step)
                break
    return steps


def verdicts(seed):
    """Yield, for a few waves, whether all orders pass and whether the verifier says so."""
    rng = random.Random(seed)
    features = FEATURES - {"budgets"} if seed % 3 == 0 else LINKED
    objects = random_cluster(seed, features, workloads=(2, 3), replicas=(2, 5), density=0.4)
    rules = b.compiled(objects, enable=["SocketQuadPlugin"], policy="dense")
    for size in (2, 2, 3, 3, 4):
        steps = random_wave(rules, rng, size)
        safe = not any(refused(rules, rules.origin, order) for order in permutations(steps))
        found = verify_plan(rules, Plan(steps=steps)).faults
        yield safe, not any(fault.step for fault in found)


def test_a_wave_is_accepted_exactly_if_every_order_passes():
    seen = Counter()
    for seed in range(100):
        for safe, accepted in verdicts(seed):
            assert safe == accepted, seed
            seen[safe] += 1
    assert min(seen[True], seen[False]) > 60


def test_moves_within_and_between_zones_are_judged_as_all_their_orders():
    seen = Counter()
    for seed in range(50):
        rules = b.compiled(crowd(seed)[0], policy="dense")
        steps = random_wave(rules, random.Random(seed), 4)
        safe = not any(refused(rules, rules.origin, order) for order in permutations(steps))
        found = verify_plan(rules, Plan(steps=steps)).faults
        assert safe == (not any(fault.step for fault in found)), seed
        seen[safe] += 1
    assert min(seen[True], seen[False]) > 8


@pytest.mark.parametrize("crossing", [False, True])
def test_moves_between_zones_spoil_a_large_wave_within_them(crossing):
    hosts = [f"{zone}0" for zone in "abc"] * 50 + ["a0"]
    pods = b.replicas("x", hosts, topologySpreadConstraints=[b.spread("x")])
    targets = {index: f"{host[0]}1" for index, host in enumerate(hosts[:30])}
    if crossing:  # they pass in this order only
        targets |= {30: "b1", 31: "c1"}
    steps = [
        Step(wave=1, action="move", pod=f"default/x-{index}", from_=hosts[index], to=target)
        for index, target in targets.items()
    ]
    found = verify_plan(b.compiled([*zoned(2), *pods], policy="dense"), Plan(steps=steps)).faults
    assert {fault.plugin for fault in found} == ({"PodTopologySpread"} if crossing else set())


class Level(Plugin):
    """Keeps each node within a few pods of the emptiest, and does not say what it counts."""

    def __init__(self, most):
        self.most = most

    def links(self, group):
        return Links(["all"], ["all"])

    def refusal(self, placement, group, node):
        return (
            "too far ahead"
            if placement.holders[node] - min(placement.holders) >= self.most
            else None
        )


def level_faults(hosts, each, most):
    nodes = [b.node(f"n{number}", 100) for number in range(hosts)]
    steps = [bind(1, f"web-{index}", f"n{index % hosts}") for index in range(hosts * each)]
    return faults(b.replicas("web", [None] * len(steps)), steps, nodes=nodes, plugins=[Level(most)])


@pytest.mark.parametrize(("most", "rules"), [(20, set()), (19, {"Level"})])
def test_equal_steps_are_counted_under_any_rule(most, rules):
    assert {fault.plugin for fault in level_faults(2, 20, most)} == rules


def test_too_many_orders_are_refused_and_not_passed_unchecked():
    assert "Split the wave" in level_faults(20, 1, 1)[0].reason
