"""Short ways to put a question to the twins."""

from kubeplace.models.cluster import MICRO
from tests.builders import compiled


def admitting(objects, pod, **options):
    """Return the nodes that admit a pod, which is taken off its own first."""
    key = "{namespace}/{name}".format(**pod["metadata"])
    rules = compiled([*objects, pod], alone={key}, **{"policy": "dense"} | options)
    group, placement = rules.cluster.group_number[key], rules.origin.copy()
    placement.apply({(group, node): 1 for node in placement.nodes_of[group]}, -1)
    nodes = enumerate(rules.cluster.nodes)
    return " ".join(node.name for n, node in nodes if rules.admits(placement, group, n))


def cost_of(name, objects, **options):
    """Return what the input costs an hour under the plugins of this name, before their weight."""
    rules = compiled(objects, **options)
    plugins = [plugin for plugin in rules.weights if plugin.name == name]
    return sum(plugin.cost(rules.origin, rules.whole) for plugin in plugins) / MICRO


def excess_of(objects, **options):
    return [(plugin.name, found.excess) for plugin, found in compiled(objects, **options).broken]


def moves(result):
    return {step.pod.partition("/")[2]: step.to for step in result.steps}
