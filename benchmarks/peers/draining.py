"""Node-by-node draining, as autoscalers consolidate: a node goes if all its pods fit elsewhere."""

from collections import defaultdict
from math import inf
from typing import NamedTuple

import numpy as np

# Which node is tried first: the one for which this is lowest.
ORDERS = {
    "emptiest first": lambda node: node.fullness,
    "by price per pod": lambda node: -node.price / node.pods,
    "by price per request": lambda node: -node.price / (node.size * node.fullness),
    "by price per capacity": lambda node: (-node.price / node.size, node.fullness),
}
# Which node a pod goes to, likewise. Both arguments are shares of each node, by resource.
FITS = {
    "least room left": lambda free, request: (free - request).sum(0),
    "room of the same shape": lambda free, request: (
        -(free * request).sum(0) / np.sqrt((free**2).sum(0) * (request**2).sum(0) + 1e-18)
    ),
}


class _Node(NamedTuple):
    price: float
    pods: int
    size: float
    fullness: float


def drain(problem, order, fit, max_moves=inf):
    """Place the pending pods, then try the nodes in turn until a whole pass empties none.

    Only the end state counts, so a pod that is passed on from node to node is one move.
    """
    state = _State(problem, FITS[fit])
    for pod in state.largest_first(pod for pod in problem.pods if pod.node is None):
        if not state.place(pod, state.in_use):
            state.place(pod, ~state.in_use)
    emptied = True
    while emptied:
        emptied = False
        for node in sorted(np.flatnonzero(state.in_use), key=lambda n: state.rank(n, order)):
            moves = sum(pod.node == node for pod in state.on[node])
            if moves <= max_moves and state.empty(node):
                max_moves -= moves
                emptied = True
    return problem.assignment(state.node_of)


class _State:
    def __init__(self, problem, fit):
        self.problem, self.fit = problem, fit
        self.free = problem.room.T.copy()  # by resource first, which makes the comparisons quick
        self.per_unit = 1 / np.maximum(problem.room.T, 1)
        self.unit = problem.room.mean(0)
        # Pod slots have to fit, but are too plentiful to say how good a fit is.
        self.sized = [r for r, name in enumerate(problem.resources) if name != "pods"]
        self.in_use = np.zeros(len(problem.names), dtype=bool)
        self.on, self.nodes_of = defaultdict(list), defaultdict(list)
        self.apps, self.followers = {p.app.name: p.app for p in problem.pods}, defaultdict(list)
        for app in self.apps.values():
            if app.near:
                self.followers[app.near[0]].append(app)
        self.node_of = dict.fromkeys(problem.pods)
        for pod in problem.pods:
            if pod.node is not None:
                self._put(pod, pod.node)
        self.on_spot_at_first = {
            app: problem.spot[nodes].sum() for app, nodes in self.nodes_of.items()
        }

    def _put(self, pod, node):
        self.free[:, node] -= pod.request
        self.on[node].append(pod)
        self.nodes_of[pod.app].append(node)
        self.node_of[pod], self.in_use[node] = node, True

    def _take(self, pod):
        node, self.node_of[pod] = self.node_of[pod], None
        self.free[:, node] += pod.request
        self.on[node].remove(pod)
        self.nodes_of[pod.app].remove(node)

    def rank(self, node, order):
        size, free = self.size(self.problem.room[node]), self.size(self.free[:, node])
        price, pods = self.problem.prices[node], len(self.on[node])
        return ORDERS[order](_Node(price, pods, size, 1 - free / size))

    def size(self, amounts):
        return (amounts / self.unit)[self.sized].sum()

    def largest_first(self, pods):
        return sorted(pods, key=lambda pod: -self.size(pod.request))

    def place(self, pod, among):
        """Put the pod on the best fit that the rules allow. Return False if there is none."""
        problem, app, others = self.problem, pod.app, self.nodes_of[pod.app]
        fits = among & app.allowed & (self.free >= pod.request[:, None]).all(0)
        if app.one_per_node:
            fits[others] = False
        if app.spread:
            counts = np.bincount(problem.zone[others], minlength=problem.zones)
            fits &= (counts == counts.min())[problem.zone]
        if pod.zonal:
            fits &= problem.zone == problem.zone[pod.node]
        if app.near:
            fits &= self._near(app)
        if app.spot_target is not None:
            most = max(app.spot_target, self.on_spot_at_first.get(app, 0))
            if problem.spot[others].sum() >= most:
                fits &= ~problem.spot
        if not len(nodes := np.flatnonzero(fits)):
            return False
        free, per_unit = (rows.take(nodes, 1)[self.sized] for rows in (self.free, self.per_unit))
        best = self.fit(free * per_unit, pod.request[self.sized, None] * per_unit).argmin()
        self._put(pod, int(nodes[best]))
        return True

    def _near(self, app):
        """Return the nodes on which the app's required affinity is met."""
        name, on_its_node = app.near
        hosts, zone = self.nodes_of[self.apps[name]], self.problem.zone
        return np.isin(np.arange(len(zone)), hosts) if on_its_node else np.isin(zone, zone[hosts])

    def _strands_a_partner(self, pods):
        followers = {app for pod in pods for app in self.followers[pod.app.name]}
        return not all(self._near(app)[self.nodes_of[app]].all() for app in followers)

    def _depth(self, app):
        return 1 + self._depth(self.apps[app.near[0]]) if app.near else 0

    def empty(self, node):
        """Move all of the node's pods, or none."""
        pods = sorted(self.largest_first(self.on[node]), key=lambda pod: self._depth(pod.app))
        if any(pod.app.pinned for pod in pods):
            return False
        self.in_use[node] = False
        for done, pod in enumerate(pods):
            self._take(pod)
            placed = self.place(pod, self.in_use)
            if not placed or (pod is pods[-1] and self._strands_a_partner(pods)):
                for moved in pods[: done + placed]:
                    self._take(moved)
                for moved in pods[: done + 1]:
                    self._put(moved, node)
                return False
        return True
