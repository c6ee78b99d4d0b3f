"""A price that no plan can undercut while it keeps and places the same pods."""

import math

import numpy as np

from kubeplace.models.placement import Placement
from kubeplace.optimizer.node_selection.covering import Covering
from kubeplace.optimizer.node_selection.demand_rows import DemandRows, minimum_rows
from kubeplace.optimizer.problem.clock import Clock
from kubeplace.optimizer.problem.rules import Rules
from kubeplace.plugins.hints import Share

_WHOLE_NODES_UP_TO = 600  # beyond, one node is too small a share of the price to matter
_WHOLE_NODES_SECONDS = 0.1  # counted, so that the bound is the same in every run


def lower_bound(rules: Rules, end: Placement) -> int:
    """Price the nodes that pinned pods hold, and the cheapest others that cover the requests."""
    cluster = rules.cluster
    # A node that starts above its room may stay so.
    capacity = np.maximum(cluster.room, rules.origin_used)
    held = np.zeros(len(cluster.nodes), dtype=bool)
    held[list(cluster.kept)] = True
    entries, requests = [], cluster.requests.copy()
    for number, group in enumerate(cluster.groups):
        cells = end.nodes_of[number]
        if rules.hold(number):
            for node, replicas in cells.items():
                held[node] |= group.blocks_scale_down
                for resource, amount in group.request_on(node):
                    capacity[node, resource] -= amount * replicas
        elif cells and group.blocks_scale_down:
            if group.resident:  # it has one size if it stays and another if it moves
                resident = [dict(group.resident).get(r, 0) for r in range(len(cluster.resources))]
                requests[number] = np.minimum(requests[number], resident)
            nodes = rules.mask(number)
            # A pod may also stay on a node that it could not enter.
            if astray := [node for node in group.origin if not nodes[node]]:
                nodes = nodes.copy()
                nodes[astray] = True
            if len(cells) == 1 and np.count_nonzero(nodes) == 1:
                held[next(iter(cells))] = True
            entries.append(Share(number, nodes, sum(cells.values())))
    overfull = (rules.origin_used > cluster.allocatable).any()
    fixed = int(cluster.prices[held].sum())
    rows = minimum_rows(cluster)
    if rules.fit and entries:
        demand = DemandRows(cluster, capacity * 1.0, entries, (), not overfull, requests)
        rows += demand.resource_rows()
    if not rows or held.all():
        return fixed
    covering = Covering(rows, cluster.prices.astype(float), held * 1.0, np.ones(len(held)))
    bound = covering.relaxation.bound
    if np.count_nonzero(~held) <= _WHOLE_NODES_UP_TO:
        clock = Clock(_WHOLE_NODES_SECONDS, counted=True)
        bound = max(bound, covering.solve(covering.least, covering.most, clock).bound)
    # Every sum of prices is a multiple of their greatest common divisor.
    step = max(1, int(np.gcd.reduce(cluster.prices[~held])))
    return fixed + step * math.ceil(bound * (1 - 1e-9) / step)
