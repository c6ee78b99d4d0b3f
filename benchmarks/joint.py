"""All four plugins in one `plan`, against a chain of plans that adds one at a time."""

from benchmarks.inputs import after, assignment_of, generated, with_priorities_and_categories
from benchmarks.judging import compiled, faults, tiers
from benchmarks.runs import run_plan

# In the order of the tiers that they bear on: victims, then hard limits, then a preference.
PLUGINS = (
    "CrossNodePreemption",
    "OndemandSpotBalancer",
    "SocketQuadPlugin",
    "NodeResourcesAllocatable",
)


def measure(seed, nodes, limit):
    """Both get the same time, and both end states are scored against the input, with all four on.

    Each stage keeps the plugins of those before it, so none undoes their work. The score counts
    only where pods end up: the chain does not pay for moving a pod again in each stage.
    """
    items = with_priorities_and_categories(generated("full", nodes, seed), seed)
    result, figures = run_plan(items, seed, limit, enable=PLUGINS)
    chained, stages = items, []
    for count in range(1, len(PLUGINS) + 1):
        switches = {"enable": PLUGINS[:count], "disable": PLUGINS[count:]}
        stage, ran = run_plan(chained, seed, limit / len(PLUGINS), priced=False, **switches)
        chained = after(chained, stage)
        stages.append(ran)
    rules = compiled(items, enable=PLUGINS)
    chain = {
        "tiers": tiers(rules, assignment_of(chained)),
        "valid": all(ran["valid"] for ran in stages) and not faults(rules, assignment_of(chained)),
        "moves": sum(ran["moves"] for ran in stages),
        "seconds": sum(ran["seconds"] for ran in stages),
    }
    return figures | {"tiers": tiers(rules, assignment_of(after(items, result))), "chain": chain}
