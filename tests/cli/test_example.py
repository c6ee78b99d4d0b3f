"""The shipped example does what its comments say."""

import json

import pytest

from tests.cli.running import EXAMPLE, kubeplace

PLUGINS = [
    "CrossNodePreemption",
    "NodeResourcesAllocatable",
    "OndemandSpotBalancer",
    "SocketQuadPlugin",
]


def planned(*options):
    return json.loads(kubeplace("plan", *EXAMPLE, "-o", "json", *options).stdout)


def changes(plan):
    """Count pods by workload, as replicas are interchangeable."""
    return sorted(
        (step["pod"].rpartition("-")[0], step.get("from", ""), step.get("to", ""))
        for step in plan["steps"]
    )


@pytest.fixture(scope="module")
def plan():
    return planned()


def test_it_saves_money_and_leaves_nothing_undone(plan):
    assert plan["status"] == "optimal"
    assert plan["cost"]["after"] < 0.75 * plan["cost"]["before"]
    assert (plan["unplaced"], plan["violations"], plan["notices"]) == ([], [], [])


@pytest.mark.parametrize("plugin", PLUGINS)
def test_each_plugin_matters(plan, plugin):
    policy = ("--policy", "dense") if plugin == "SocketQuadPlugin" else ()
    plan = planned(*policy) if policy else plan
    without = planned("--disable", plugin, *policy)
    assert without["status"] == "optimal"
    assert changes(without) != changes(plan)
    # Two equally good plans may differ too, so the plugin must also have gained something.
    if plugin == "CrossNodePreemption":
        assert [entry["pod"] for entry in without["unplaced"]] == ["shop/db-1"]
    else:
        assert plan["objective"][plugin]["after"] < plan["objective"][plugin]["before"]
