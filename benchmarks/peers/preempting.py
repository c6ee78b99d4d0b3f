"""Preemption as kube-scheduler does it: pod by pod, with victims from one node, and no moves."""

from collections import Counter, defaultdict

import numpy as np


def preempt(problem):
    """Serve the pending pods from the highest priority down. A victim ends on no node."""
    state = _State(problem)
    for pod in sorted((p for p in problem.pods if p.node is None), key=lambda p: -p.priority):
        if not state.bind(pod):
            state.make_room(pod)
    return problem.assignment(state.node_of)


def outcome(problem, assignment):
    """Return the pods left pending by priority, the highest first, and the victims' priorities.

    The tuples of two assignments compare as the objective does: lower is better.
    """
    left = [pod for pod in problem.pods if assignment[pod.key] is None]
    pending = Counter(pod.priority for pod in left if pod.node is None)
    levels = sorted({pod.priority for pod in problem.pods if pod.node is None}, reverse=True)
    victims = sorted(pod.priority for pod in left if pod.node is not None)
    return tuple(pending[level] for level in levels), victims


class _State:
    def __init__(self, problem):
        self.problem, self.free = problem, problem.room.copy()
        self.sized = [r for r, name in enumerate(problem.resources) if name != "pods"]
        self.on, self.nodes_of = defaultdict(list), defaultdict(list)
        self.node_of = dict.fromkeys(problem.pods)
        for pod in problem.pods:
            if pod.node is not None:
                self._put(pod, pod.node)

    def _put(self, pod, node):
        self.free[node] -= pod.request
        self.on[node].append(pod)
        self.nodes_of[pod.app].append(node)
        self.node_of[pod] = node

    def _take(self, pod):
        node, self.node_of[pod] = self.node_of[pod], None
        self.free[node] += pod.request
        self.on[node].remove(pod)
        self.nodes_of[pod.app].remove(node)

    def _allowed(self, pod):
        """Replicas share a priority, so no victim changes what these rules say."""
        problem, others = self.problem, self.nodes_of[pod.app]
        allowed = pod.app.allowed.copy()
        if pod.app.one_per_node:
            allowed[others] = False
        if pod.app.spread:
            counts = np.bincount(problem.zone[others], minlength=problem.zones)
            allowed &= (counts == counts.min())[problem.zone]
        return allowed

    def bind(self, pod):
        """Put the pod on the least allocated node that takes it. Return False if there is none."""
        nodes = np.flatnonzero(self._allowed(pod) & (self.free >= pod.request).all(1))
        if len(nodes):
            left = (self.free[nodes] - pod.request) / np.maximum(1, self.problem.room[nodes])
            self._put(pod, int(nodes[left[:, self.sized].sum(1).argmax()]))
        return bool(len(nodes))

    def make_room(self, pod):
        """Take the node with the lowest highest victim, then the lowest sum, then the fewest.

        kube-scheduler adds 2**31 to each priority in the sum, so their number counts first.
        """
        choices = []
        for node in np.flatnonzero(self._allowed(pod)).tolist():
            if victims := self._victims(pod, node):
                priorities = [victim.priority for victim in victims]
                choices.append((max(priorities), len(victims), sum(priorities), node, victims))
        if choices:
            *_, node, victims = min(choices)
            for victim in victims:
                self._take(victim)
            self._put(pod, node)

    def _victims(self, pod, node):
        """Take off all lower pods, then spare each that still fits, the highest first."""
        lower = [p for p in self.on[node] if p.priority < pod.priority and not p.app.pinned]
        free = self.free[node] - pod.request + sum(other.request for other in lower)
        if (free < 0).any():
            return None
        victims = []
        for other in sorted(lower, key=lambda other: -other.priority):
            if (other.request <= free).all():
                free -= other.request
            else:
                victims.append(other)
        return victims
