"""A user's plugin can do all that a built-in can, and is told when it is wrong."""

import ast
import inspect
import random
import sys
from types import ModuleType

import numpy as np
import pytest

from kubeplace import plugins
from kubeplace.optimizer import InputError, load, plan
from kubeplace.optimizer.combiner.plugin_check import compare
from kubeplace.plugins import DomainLimit, DomainLimitPlugin, Hints, Plugin, check_plugin
from kubeplace.plugins.registry import BUILT_IN
from tests import builders as b
from tests.cli.running import CLUSTER
from tests.core.test_own_plugins import Bandwidth, tiny
from tests.random_clusters import random_cluster
from tests.tools.make_cluster import make_cluster
from tests.tools.rent import Rent


@pytest.fixture(scope="module")
def large():
    return load(make_cluster("full", 40, seed=1))


def copy_of(name, monkeypatch):
    """Run a built-in's source as a user's module, which imports only from `kubeplace.plugins`."""
    built_in = next(plugin for plugin in BUILT_IN if plugin.__name__ == name)
    tree = ast.parse(inspect.getsource(inspect.getmodule(built_in)))
    for statement in ast.walk(tree):
        if isinstance(statement, ast.ImportFrom) and statement.module.startswith("kubeplace"):
            for name_ in (alias.name for alias in statement.names):
                assert name_ in plugins.__all__
                assert getattr(plugins, name_) is getattr(sys.modules[statement.module], name_)
            statement.module = "kubeplace.plugins"
    module = ModuleType("users_copy")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    exec(compile(tree, "users_copy.py", "exec"), vars(module))
    return getattr(module, name)


@pytest.mark.parametrize("name", ["NodeCost", "NodeResourcesFit", "OndemandSpotBalancer"])
def test_a_copy_of_a_built_in_gives_the_same_plans(name, large, monkeypatch):
    copy = copy_of(name, monkeypatch)
    for cluster, iterations in ((CLUSTER, 200), (large, 3)):
        built_in = plan(cluster, iterations=iterations, workers=1)
        assert built_in.steps
        assert plan(cluster, plugins=[copy], iterations=iterations, workers=1) == built_in


def test_a_price_of_nodes_is_seen_without_a_hint(large):
    options = {"iterations": 3, "workers": 1}
    own = plan(large, plugins=[Rent], disable=["NodeCost"], **options)
    assert own.cost.after <= 1.02 * plan(large, **options).cost.after < 0.8 * own.cost.before


class Toll(Plugin):
    """Each pod pays for being on n1. The fragment may say otherwise."""

    def __init__(self, twin=900_000, fragment=900_000, node="n1"):
        self.twin, self.fragment, self.node = twin, fragment, node

    def cost(self, placement, scope):
        return self.twin * sum(placement.holders[node] for node in scope.nodes if node == 1)

    def encode(self, fragment):
        for (_, node), count in fragment.count.items():
            if self.cluster.nodes[node].name == self.node:
                fragment.charge(self.fragment * count)


class TooStrict(Plugin):
    def encode(self, fragment):
        for counts in fragment.nodes.values():
            fragment.model.add(sum(counts.values()) <= 1)


class Forgetful(Bandwidth):
    def encode(self, fragment):
        for node, variables in fragment.nodes.items():
            load = self.load(fragment.fixed.groups_on[node]) + self.load(variables)
            fragment.charge(200 * fragment.above_zero(load - self.args.quota))


CONTRADICTIONS = {
    "charges too little": (Toll(fragment=0), "Toll changes the cost"),
    "charges too much": (Toll(twin=0), "Toll changes the cost"),
    "charges elsewhere": (Toll(node="n2"), "Toll changes the cost"),
    "allows too little": (TooStrict(), "TooStrict refuses what its twin allows"),
}


@pytest.mark.parametrize(("plugin", "message"), CONTRADICTIONS.values(), ids=CONTRADICTIONS)
def test_a_fragment_that_contradicts_its_twin_is_named_and_proves_nothing(plugin, message):
    with pytest.raises(AssertionError, match=message):
        check_plugin(plugin, tiny())
    result = plan(tiny(), plugins=[plugin], iterations=20, workers=1)
    assert any(message in notice for notice in result.notices)
    # The twins alone can still prove a plan that pays only for the cheapest node.
    assert result.status == "feasible" or result.cost.after == result.cost.lower_bound


@pytest.mark.parametrize("plugin", [Toll(), Bandwidth, Rent])
def test_plugins_that_agree_pass_and_keep_their_proof(plugin):
    check_plugin(plugin, tiny())
    result = plan(tiny(), plugins=[plugin], workers=1)
    assert (result.status, result.notices) == ("optimal", [])


def test_check_plugin_finds_a_missing_limit_and_refuses_to_check_nothing():
    with pytest.raises(AssertionError, match="Forgetful allows what its twin refuses"):
        check_plugin(Forgetful, tiny())
    with pytest.raises(InputError, match="nothing was compared"):
        check_plugin(Bandwidth, CLUSTER)


@pytest.mark.parametrize(
    ("plugin", "message"),
    [
        (Toll(twin=0.5), "Toll returned the cost 0.5"),
        (Toll(twin=-3), "Toll returned the cost -3"),
        (Toll(fragment=0.5), "plugin Toll has a number that is not whole"),
    ],
)
def test_a_bad_cost_names_its_plugin(plugin, message):
    with pytest.raises(InputError, match=message):
        plan(tiny(), plugins=[plugin], workers=1)


def test_a_numpy_integer_is_a_good_cost():
    result = plan(tiny(), plugins=[Toll(twin=np.int64(900_000))], workers=1)
    assert (result.status, result.emptied_nodes) == ("optimal", ["n0", "n1", "n3"])


class OnePerZone(DomainLimitPlugin):
    def limits(self):
        for workload, groups in self.cluster.workloads.items():
            yield DomainLimit(str(workload), groups, b.ZONE, most=1)


def test_a_domain_limit_is_kept_and_mended():
    nodes = [b.node(f"{zone}{n}", zone=zone, price=1) for zone in "ab" for n in (1, 2)]
    result = plan([*nodes, *b.replicas("web", ["a1", "a2"])], plugins=[OnePerZone], workers=1)
    assert [step.to[0] for step in result.steps] == ["b"]
    assert (result.status, result.cost.after, result.violations) == ("optimal", 2, [])


@pytest.mark.parametrize("yields", [False, True])
def test_the_twin_and_fragment_of_a_domain_limit_agree(yields, monkeypatch):
    monkeypatch.setattr(OnePerZone, "yields", yields)
    excesses = 0
    for seed in range(12):
        objects = random_cluster(seed, {"pending", "broken"}, nodes=(2, 5), replicas=(1, 4))
        rules = b.compiled(objects, plugins=[OnePerZone], drain=["n0"] * (seed % 2))
        excesses += compare(rules, rules.plugins, random.Random(seed), 2, 8, False)["excess"]
    assert excesses


class TolledLimit(OnePerZone):
    cost = Toll.cost
    twin = 900_000


def test_inherited_hints_do_not_vouch_for_what_a_subclass_adds():
    pods = b.replicas("web", ["n1", "n2"])
    nodes = [b.node(f"n{n}", zone=f"z{n}", price=1 + (n != 1) / 10) for n in range(3)]
    result = plan([*nodes, *pods], plugins=[TolledLimit], workers=1, iterations=20)
    assert result.status == "feasible"
    assert any("TolledLimit changes the cost" in notice for notice in result.notices)


class Veto(Plugin):
    def refusal(self, placement, group, node):
        return "never" if self.cluster.pod(group).namespace == "media" else None

    def hints(self):
        return Hints(may_evict=lambda victim, pod: False)


def test_a_plugin_that_rules_on_victims_is_heard_and_still_refuses():
    steps = plan(CLUSTER, plugins=[Veto], workers=1).steps
    assert steps
    assert not [step for step in steps if step.action == "evict" or step.pod.startswith("media/")]
