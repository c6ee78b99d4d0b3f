"""Places pods on one given fleet: quickly by asking the twins, or with the whole search."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import Generator

from kubeplace.models.node import ZONE
from kubeplace.models.placement import Placement, Scope
from kubeplace.models.pod import Pod, Resources
from kubeplace.models.selectors import Requirement, Selector
from kubeplace.models.topology import Mask
from kubeplace.optimizer.capacity_planning.demand_rows import Floats
from kubeplace.optimizer.capacity_planning.offer_fit import Amounts, fitting, free_room
from kubeplace.optimizer.node_selection.offers import CAPACITY_TYPE, Fleet
from kubeplace.optimizer.problem.clock import Clock
from kubeplace.optimizer.problem.rules import Rules
from kubeplace.optimizer.search.driver import search
from kubeplace.optimizer.waves.incumbent import Incumbent
from kubeplace.optimizer.waves.sequencer import Schedule

Hosts = Mapping[str, str]  # the node of each pod, both by name
# How many pods a node is meant for, by their requests and, for one group alone, its first pod.
Quota = Counter[tuple[Resources, str | None]]
_SPOT = Selector((Requirement(CAPACITY_TYPE, "In", ("spot",)),))
_POD_SECONDS = 1e-4


@dataclass(frozen=True, eq=False)
class Packing:
    fleet: Fleet
    pods: Sequence[Pod]
    lost: Collection[str]
    rules: Rules
    schedule: Schedule
    proven: bool = False  # no placement leaves out fewer pods

    @property
    def end(self) -> Placement:
        return self.schedule.reached

    @cached_property
    def hosts(self) -> dict[str, str]:
        return hosts_of(self.end)

    @property
    def missing(self) -> int:
        return sum(self.end.unplaced().values())


def hosts_of(placement: Placement) -> dict[str, str]:
    cluster = placement.cluster
    hosts: dict[str, str] = {}
    for group, cells in zip(cluster.groups, placement.nodes_of, strict=True):
        if group.pending:
            names = (cluster.nodes[n].name for n in sorted(cells) for _ in range(cells[n]))
            hosts |= {pod.key: name for pod, name in zip(group.pods, names, strict=False)}
    return hosts


def seeded(rules: Rules, hosts: Hosts) -> Placement:
    """Put the pods where they were before, if that node is still there. No rule is checked."""
    cluster, placement = rules.cluster, rules.origin.copy()
    for pod, name in hosts.items():
        group, node = cluster.group_number.get(pod), cluster.node_number.get(name)
        if group is not None and node is not None and cluster.groups[group].pending:
            placement.add(group, node)
    return placement


def pack_quickly(rules: Rules, hosts: Hosts, rng: Generator, clock: Clock) -> Schedule:
    """Start from `hosts`, or from nothing if steps cannot lead there."""
    for start in (hosts, {}) if hosts else ({},):
        end, incumbent = seeded(rules, start), Incumbent(rules)
        fill(rules, end, rng)
        clock.spend(_POD_SECONDS * len(rules.cluster.snapshot.pods))
        incumbent.offer(end, clock)
        if incumbent.schedule.reached.unassigned == end.unassigned:
            break
    return incumbent.schedule


def by_quota(rules: Rules, hosts: Hosts, quotas: Mapping[str, Quota], rng: Generator) -> Hosts:
    """Give each node the pods that it is meant for, as far as the twins agree."""
    cluster, placement = rules.cluster, seeded(rules, hosts)
    if not placement.unassigned:
        return hosts
    left: dict[object, Amounts] = defaultdict(lambda: np.zeros(len(cluster.nodes), dtype=np.int64))
    for name, quota in quotas.items():
        for key, count in quota.items():
            left[key][cluster.node_number[name]] = count
    filler = _Filler(rules, placement, placement.unassigned, None)
    groups = filler.hardest_first(placement.unassigned, rng)
    # Pods with rules choose first, since others of their size can take any place that is left.
    groups.sort(key=lambda group: rules.refusers(group) == [rules.fit])
    for own in (True, False):
        for group in groups:
            pod = cluster.pod(group)
            filler.place(group, left[pod.spec.requests, pod.key if own else None])
    return hosts_of(placement)


def pack_thoroughly(rules: Rules, clock: Clock) -> tuple[Schedule, bool]:
    """Also return whether the placement is proven to be the best."""
    incumbent = search(rules, clock)
    return incumbent.schedule, incumbent.optimal


def fill(
    rules: Rules,
    placement: Placement,
    rng: Generator,
    groups: Collection[int] | None = None,
    barred: int | None = None,
) -> None:
    """Place absent pods, the hardest first, where the free room is shaped like the request."""
    unassigned = {
        g: placement.unassigned[g] for g in (placement.unassigned if groups is None else groups)
    }
    if unassigned:
        filler = _Filler(rules, placement, unassigned, barred)
        waiting = filler.hardest_first(unassigned, rng)
        # A pod may have to wait for one that it wants to be near.
        while [group for group in waiting if filler.place(group)]:
            waiting = [g for g in waiting if g in placement.unassigned and rules.links(g).reads]


class _Filler:
    def __init__(
        self, rules: Rules, placement: Placement, unassigned: Mapping[int, int], barred: int | None
    ) -> None:
        cluster = self.cluster = rules.cluster
        self.rules, self.placement, self.barred = rules, placement, barred
        self.free = free_room(rules, placement)
        supply = np.maximum(1, np.maximum(0, self.free).sum(0, dtype=np.float64))
        groups, replicas = zip(*unassigned.items(), strict=True)
        tightness = np.array(replicas, dtype=np.float64) @ cluster.requests[list(groups)] / supply
        # A resource that is in ample supply hardly counts.
        self.scale = (tightness / tightness.max()) ** 2 / supply
        self.spot = cluster.index.matching(_SPOT)
        self.kind = 2 * cluster.index.topology(ZONE).array + self.spot

    def _open(self, group: int) -> Mask:
        nodes = fitting(self.rules, self.free, group)
        if self.barred is not None:
            nodes[self.barred] = False
        return nodes

    def hardest_first(self, unassigned: Mapping[int, int], rng: Generator) -> list[int]:
        rules, cluster = self.rules, self.cluster
        room = np.maximum(0, self.free) @ self.scale
        terms = (term for group in unassigned for term in cluster.pod(group).spec.affinity)
        partners = {group for term in set(terms) for group in cluster.matching_term(term)}
        hardness = {}
        for group, replicas in unassigned.items():
            if cluster.groups[group].movable or not cluster.groups[group].pending:
                nodes, ruled = self._open(group), rules.refusers(group) != [rules.fit]
                share = max(1e-9, room[nodes].sum() / max(1e-18, room.sum()))
                size = cluster.requests[group] @ self.scale / share * rng.uniform(0.85, 1.15)
                together = group in partners or bool(cluster.pod(group).spec.affinity)
                hardness[group] = (
                    together,
                    ruled and 4 * replicas > nodes.sum(),
                    size * (1 + 2 * ruled),
                )
        return sorted(hardness, key=hardness.__getitem__, reverse=True)

    def place(self, group: int, quota: Amounts | None = None) -> bool:
        """Place as many replicas as will go, within a quota by node. Returns whether any did."""
        request, before = self.cluster.requests[group], self.placement.unassigned.get(group, 0)
        direction = request * self.scale
        direction /= np.linalg.norm(direction)
        wanted = request > 0
        # Only pods with a spot target can fill the spot nodes that are bought.
        owner = self.cluster.groups[group].workload
        workload = self.cluster.snapshot.workloads.get(owner) if owner else None
        bonus = self.spot & bool(workload and (workload.spot_percent or workload.min_on_demand))
        room = np.maximum(0, self.free) * self.scale
        scores = room @ direction / (np.linalg.norm(room, axis=1) + 1e-18) + bonus
        scores[~self._open(group)] = -np.inf
        if quota is not None:
            scores = np.where(quota > 0, scores + quota, -np.inf)
        while (
            group in self.placement.unassigned and (node := self._enter(group, scores)) is not None
        ):
            free = self.free[node]
            free -= request
            room = np.maximum(0, free) * self.scale
            cosine = room @ direction / (np.sqrt(room @ room) + 1e-18)
            scores[node] = cosine + bonus[node] if (free >= request)[wanted].all() else -np.inf
            if quota is not None:
                quota[node] -= 1
                scores[node] += quota[node] if quota[node] else -np.inf
        return self.placement.unassigned.get(group, 0) < before

    def _enter(self, group: int, scores: Floats) -> int | None:
        rules, placement = self.rules, self.placement
        checkers = [
            p
            for p in rules.refusers(group)
            if p in rules.checkers and not rules.refusal_suffices(p, group)
        ]
        # Unless a rule links the pod to others, a node that refuses it once always will.
        scores = scores.copy() if rules.links(group).reads else scores
        for _ in range(len(scores)):
            if scores[node := int(scores.argmax())] == -np.inf:
                break
            if rules.admits(placement, group, node):
                placement.add(group, node)
                scope = Scope((group,), (node,))
                found = ((p, v) for p in checkers for v in p.violations(placement, scope))
                if not any(rules.is_worse(plugin, violation) for plugin, violation in found):
                    return node
                placement.add(group, node, -1)
            scores[node] = -np.inf
            if rules.links(group).reads:  # such rules tend to refuse whole zones
                scores[self.kind == self.kind[node]] -= 0.05
        return None
