"""Every hold of each pod and node. A plan needs only the first, but advice needs them all."""

import copy
from dataclasses import replace

from kubeplace.models.config import PoolSize
from kubeplace.models.results import Hold
from kubeplace.optimizer.problem.kept_nodes import node_holds
from kubeplace.optimizer.problem.mobility import MobilityRules
from kubeplace.optimizer.problem.pools import node_pools
from kubeplace.optimizer.problem.rules import Rules
from kubeplace.optimizer.problem.scope import OTHER_NODE


def holds_of_groups(rules: Rules) -> dict[int, list[Hold]]:
    """For each group that stays, all that would have to be lifted for it to move."""
    cluster = rules.cluster
    holds = {number: [group.hold] for number, group in enumerate(cluster.groups) if group.hold}
    held = [g for g in holds if cluster.groups[g].blocks_scale_down and cluster.groups[g].origin]
    released = copy.copy(cluster)
    released.groups = list(cluster.groups)
    if held:
        mobility = MobilityRules(cluster.snapshot, rules.plugins, rules.options)
    for number in held:
        group = cluster.groups[number]
        # A group's pods can differ in what their first hold hides, as a Job's do in their retries.
        for pod in dict.fromkeys((group.pods[0], group.pods[-1])):
            node = cluster.nodes[cluster.node_number[pod.node or ""]]
            found, surge_hold = mobility.every_hold(pod, node)
            holds[number] += [hold for hold in found if hold not in holds[number]]
        released.groups[number] = replace(group, hold=None, movable=True, surge_hold=surge_hold)
    # A plugin names only the pods that nothing else holds, so it is asked again without the rest.
    for plugin, hints in rules.hints.items():
        if hints.stays or hints.serving:
            again = copy.copy(plugin)
            again.cluster = released
            again.prepare()
            for number, hold in again.hints().stays.items():
                holds.setdefault(number, []).append(hold)
    return holds


def holds_of_nodes(rules: Rules) -> dict[int, list[Hold]]:
    """For each node that stays even when empty, every reason but its pool's minimum."""
    cluster = rules.cluster
    if not cluster.kept:
        return {}
    holds = node_holds(cluster.snapshot, cluster.index, [])
    for node in cluster.out_of_scope:
        holds.setdefault(node, []).append(OTHER_NODE)
    return holds


def least_minimums(rules: Rules) -> dict[str, int]:
    """By pool, the minimum that no setting lowers, as the one node of an AKS system pool."""
    cluster = rules.cluster
    sizes = {pool.name: PoolSize(min=0) for pool in cluster.pools if pool.minimum}
    pools = node_pools(cluster.snapshot, sizes, []) if sizes else cluster.pools
    return {pool.name: pool.minimum for pool in pools}
