"""For each node: which victims could matter there, and how good a set of them could be at best."""

from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import NamedTuple

from kubeplace.models.cluster import Tally
from kubeplace.models.placement import Cell, Placement
from kubeplace.optimizer.problem.objective import VictimScore
from kubeplace.optimizer.problem.rules import Rules
from kubeplace.plugins.hints import Blockers

_NO_VICTIM = -float("inf")


class VictimBound(NamedTuple):
    bound: VictimScore
    node: int
    blockers: list[Blockers]


class VictimBounds:
    def __init__(self, rules: Rules, placement: Placement, pod: int) -> None:
        self.rules, self.placement, self.pod = rules, placement, pod
        self.groups = rules.cluster.groups
        self._domains: dict[Tally, dict[int, list[Cell]]] = {}
        self._priorities: dict[tuple[Tally, int], list[int]] = {}

    def of(self, nodes: Iterable[int]) -> Iterator[VictimBound]:
        """Leave out the nodes where no set of victims can help."""
        for node in nodes:
            blockers = list(self._blockers(node))
            if (bound := self._bound(node, blockers)) is not None:
                yield VictimBound(bound, node, blockers)

    def victims(self, bounded: VictimBound) -> Iterator[Cell]:
        yield from ((group, bounded.node) for group in self._local(bounded.node))
        for tally, _ in bounded.blockers:
            yield from self._cells(tally, bounded.node)

    def gang_of(self, victim: int) -> list[Cell]:
        """Return where the pods are that may have to go with a victim."""
        gang, nodes_of = self.rules.gangs.get(victim), self.placement.nodes_of
        members = (g for g in (gang.groups if gang else ()) if self.rules.may_evict(g, self.pod))
        return [(group, node) for group in members for node in nodes_of[group]]

    def _local(self, node: int) -> list[int]:
        return [g for g in self.placement.groups_on[node] if self.rules.may_evict(g, self.pod)]

    def _blockers(self, node: int) -> Iterator[Blockers]:
        rules, cluster = self.rules, self.rules.cluster
        refusing = [plugin for plugin, _ in rules.refusals(self.placement, self.pod, node)]
        for plugin in rules.refusers(self.pod):
            if plugin is not rules.fit and (plugin in refusing or any(plugin.links(self.pod))):
                if blockers := rules.hints[plugin].blockers:
                    named = blockers(self.placement, self.pod, node)
                else:
                    concerned = filter(plugin.concerns, range(len(self.groups)))
                    named = [Blockers(cluster.tally(concerned, cluster.index.whole), 0)]
                # Nobody has to go for a rule that admits the pod as things are.
                yield from (Blockers(t, must_go * (plugin in refusing)) for t, must_go in named)

    def _cells(self, tally: Tally, node: int) -> list[Cell]:
        if tally not in self._domains:
            domains = self._domains[tally] = {}
            for group in sorted(tally.groups):
                if self.rules.may_evict(group, self.pod):
                    for host in self.placement.nodes_of[group]:
                        domains.setdefault(tally.topology.domain[host], []).append((group, host))
        return self._domains[tally].get(tally.topology.domain[node], [])

    def _ranked(self, cells: Iterable[Cell]) -> list[int]:
        count = self.placement.count
        return sorted(self.groups[g].priority for g, n in cells for _ in range(count(g, n)))

    def _bound(self, node: int, blockers: list[Blockers]) -> VictimScore | None:
        highest = _NO_VICTIM
        needs = []
        for tally, must_go in blockers:
            if must_go:
                key = (tally, tally.topology.domain[node])
                if key not in self._priorities:
                    self._priorities[key] = self._ranked(self._cells(tally, node))
                if len(ranked := self._priorities[key]) < must_go:
                    return None
                highest = max(highest, ranked[must_go - 1])
                needs.append((tally, ranked[:must_go]))
        local = self._local(node)
        for limit in sorted({highest, *(self.groups[group].priority for group in local)}):
            allowed = [group for group in local if self.groups[group].priority <= limit]
            if limit >= highest and (count := self._to_fit(node, allowed)) is not None:
                here = self._ranked((group, node) for group in allowed)[:count]
                best = (count, sum(here))
                for tally, ranked in needs:
                    # Those that this node cannot supply come on top of the ones that free room.
                    inside = sum(
                        self.placement.count(g, node) for g in allowed if g in tally.groups
                    )
                    outside = ranked[: max(0, len(ranked) - inside)]
                    both = (count + len(outside), sum(here) + sum(outside))
                    best = max(best, (len(ranked), sum(ranked)), both)
                return (limit, *best)
        return None

    def _to_fit(self, node: int, victims: list[int]) -> int | None:
        """Count the victims that the resource in shortest supply takes."""
        rules, least = self.rules, 0
        request = dict.fromkeys(rules.cluster.with_headroom, 0) | dict(
            self.groups[self.pod].request
        )
        for resource, amount in request.items() if rules.fit else ():
            lack = self.placement.used[node][resource] + amount - rules.room[node][resource]
            if lack > 0:
                sizes = [
                    dict(self.groups[group].request_on(node)).get(resource, 0)
                    for group in victims
                    for _ in range(self.placement.count(group, node))
                ]
                if sum(sizes) < lack:
                    return None
                freed = accumulate(sorted(sizes, reverse=True))
                least = max(least, 1 + sum(total < lack for total in freed))
        return least
