"""A user's plugin holds whichever parts it has, at any size of cluster."""

import runpy
import shutil
from collections import Counter
from zlib import crc32

import pytest

from kubeplace.optimizer import InputError, load, plan, preempt, verify
from kubeplace.plugins import Plugin, SocketQuadPlugin, Violation
from tests import builders as b
from tests.conftest import ROOT
from tests.tools.make_cluster import make_cluster

EXAMPLE = ROOT / "examples/plugin.py"
Bandwidth = runpy.run_path(str(EXAMPLE))["Bandwidth"]
MBPS = "example.com/mbps"


class Audited(Plugin):
    """Only a mask: chatty pods enter no node whose name ends in an odd digit."""

    def mask(self, group):
        if MBPS in self.cluster.pod(group).annotations:
            return [int(node.name[-1]) % 2 == 0 for node in self.cluster.nodes]
        return None


class TwoAtMost(Plugin):
    """Only `violations`."""

    def violations(self, placement, scope):
        for node in scope.nodes:
            counts = placement.groups_on[node].items()
            chatty = sum(n for g, n in counts if MBPS in self.cluster.pod(g).annotations)
            if chatty > 2:
                name, groups = self.cluster.nodes[node].name, list(placement.groups_on[node])
                yield Violation(node, name, "too chatty", chatty - 2, groups, [node])


class Noise:
    """An InterferenceModel. At the default limit of 30, a pod may have one noisy node-mate."""

    multiplier = 10

    def attack(self, attacker, occupant):
        return int(occupant.annotations[MBPS]) / 20


def chatty(name, on=None, **options):
    return b.pod(name, on, annotations={MBPS: "400"}, labels={"category": "any"}, **options)


def tiny():
    """With no plugin, all four pods end on n1."""
    nodes = [b.node(f"n{n}", 8, price=price) for n, price in enumerate([3, 1, 2, 4])]
    return [*nodes, *(chatty(f"{app}-0", f"n{n}") for n, app in enumerate("abcd"))]


@pytest.fixture(scope="module")
def large():
    objects = make_cluster("basic", 200, seed=1)["items"]
    hosts = Counter()
    for pod in (item for item in objects if item["kind"] == "Pod"):
        meta, node = pod["metadata"], pod["spec"]["nodeName"]
        if crc32(meta["labels"]["app"].encode()) % 8 == 0 and hosts[node] < 2:
            hosts[node] += 1
            meta["annotations"] = {MBPS: "400"}
            meta["labels"]["category"] = "any"
    return load(objects)


def chatty_by_node(cluster, result):
    where = {pod.key: pod.node for pod in cluster.pods if MBPS in pod.annotations}
    for step in result.steps:
        if step.pod in where:
            where[step.pod] = step.to
    return Counter(where.values())


LIMITS = {
    "violations": TwoAtMost(),
    "fragment and twin": Bandwidth(),
    "interference model": SocketQuadPlugin(Noise()),
}
limiting = pytest.mark.parametrize("plugin", LIMITS.values(), ids=LIMITS)


def test_a_mask():
    result = plan(tiny(), plugins=[Audited], workers=1)
    assert (result.status, chatty_by_node(load(tiny()), result)) == ("optimal", {"n2": 4})


@limiting
def test_a_limit(plugin):
    result = plan(tiny(), plugins=[plugin], workers=1)
    assert chatty_by_node(load(tiny()), result) == {"n1": 2, "n2": 2}
    assert result.status == ("feasible" if isinstance(plugin, TwoAtMost) else "optimal")


@pytest.mark.parametrize("plugin", [Audited(), *LIMITS.values()], ids=["mask", *LIMITS])
def test_verify_rejects_a_plan_made_without_it(plugin):
    unaware = plan(tiny(), workers=1)
    assert {fault.plugin for fault in verify(tiny(), unaware, plugins=[plugin]).faults} == {
        plugin.name
    }


@limiting
@pytest.mark.parametrize("solver", ["cpsat", "dfs"])
def test_preemption(plugin, solver):
    pods = [chatty("x", "n0", priority=2), chatty("y", "n0", priority=1), b.pod("quiet", "n0")]
    objects = [b.node("n0"), *pods, chatty("p", priority=9)]
    result = preempt(objects, "p", solver=solver, plugins=[plugin])
    assert [step.pod for step in result.steps] == ["default/y", "default/p"]


@pytest.mark.parametrize(("weight", "cost", "nodes"), [(1, 0.08, 2), (0, None, 2), (200, 0, 4)])
def test_its_cost_is_weighed(weight, cost, nodes):
    config = {"plugins": {"Bandwidth": {"weight": weight}}}
    result = plan(tiny(), plugins=[Bandwidth()], config=config, workers=1)
    assert 4 - len(result.emptied_nodes) == nodes
    assert cost == (
        result.objective["Bandwidth"].after if weight else result.objective.get("Bandwidth")
    )


@limiting
def test_it_mends_what_is_broken(plugin):
    objects = [b.node("n0"), b.node("n1"), *(chatty(f"web-{n}", "n0") for n in range(3))]
    result = plan(objects, plugins=[plugin], workers=1, iterations=20)
    assert (len(result.steps), result.violations) == (1, [])


def test_by_entry_point(tmp_path, monkeypatch):
    shutil.copy(EXAMPLE, tmp_path / "bandwidth.py")
    (info := tmp_path / "bandwidth-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: bandwidth\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[kubeplace.plugins]\nBandwidth = bandwidth:Bandwidth\n")
    monkeypatch.syspath_prepend(tmp_path)
    roomy = {"plugins": {"Bandwidth": {"args": {"limit": 1600}}}}
    emptied = [
        len(plan(tiny(), workers=1, **options).emptied_nodes)
        for options in ({}, {"config": roomy}, {"disable": ["Bandwidth"]})
    ]
    assert emptied == [2, 3, 3]
    with pytest.raises(InputError, match="It takes limit, quota"):
        plan(tiny(), config={"plugins": {"Bandwidth": {"args": {"limits": 1}}}})


def test_a_mask_on_200_nodes(large):
    result = plan(large, plugins=[Audited()], iterations=5, workers=1)
    final = {step.pod: step.to for step in result.steps}
    hosts = [final[pod.key] for pod in large.pods if MBPS in pod.annotations and pod.key in final]
    assert len(hosts) > 20
    assert all(int(host[-1]) % 2 == 0 for host in hosts)
    assert result.cost.after < 0.8 * result.cost.before


@limiting
def test_a_limit_on_200_nodes(plugin, large):
    result = plan(large, plugins=[plugin], iterations=5, workers=1)
    assert max(chatty_by_node(large, result).values()) == 2
    assert result.cost.after < 0.9 * result.cost.before


def test_200_nodes_break_the_limit_without_a_plugin(large):
    assert max(chatty_by_node(large, plan(large, iterations=5, workers=1)).values()) > 2
