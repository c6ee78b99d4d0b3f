"""Clusters of the shapes that strain the search, and production clusters, each with a yardstick."""

from benchmarks import inputs
from benchmarks.runs import run_plan
from tests.tools import make_production, make_shapes
from tests.tools.harms import harms

SECOND_PLAN_SECONDS = 10


def shaped(shape, nodes, seed):
    return make_shapes.make(shape, nodes, seed)["items"]


def options_for(shape):
    """Return the plugins without which the shape would be a plain one."""
    return {"enable": ["SocketQuadPlugin"]} if shape == "interference" else {}


def twice(items, seed, limit, **options):
    """Plan, and say what share of the whole objective a second plan takes off the first one's."""
    first, figures = run_plan(items, seed, limit, **options)
    left = inputs.after(items, first)
    second, _ = run_plan(left, seed + 1, min(limit, SECOND_PLAN_SECONDS), priced=False, **options)
    reached = sum(term.after for name, term in first.objective.items() if name != "Moves")
    gain = reached - sum(term.after for term in second.objective.values())
    return figures | {"objective": reached, "second_gain": max(0, gain) / reached}


def production(seed, scale, limit):
    """With no option but the catalog."""
    items, catalog = (
        make_production.build(seed, scale),
        inputs.data("catalogs", "aws-us-east-1.csv"),
    )
    result, figures = run_plan(items, seed, limit, priced=False, policy="safe", catalog=catalog)
    return figures | {"seed": seed, "harms": harms(items, result.model_dump())}
