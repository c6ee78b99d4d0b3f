"""Where the replicas of each group are, with the sums that rules ask for kept up to date."""

import copy
from collections.abc import Collection, Iterable, Iterator, Mapping
from operator import attrgetter
from typing import NamedTuple

from kubeplace.models.cluster import Cluster, Tally

Cell = tuple[int, int]  # (group, node)
Change = Mapping[Cell, int]  # replicas added, or removed if negative
Counts = dict[int, int]  # pods by domain, without zeros


class Scope(NamedTuple):
    """The part of a cluster in which something changes: these groups, on these nodes."""

    groups: Collection[int]
    nodes: Collection[int]

    @classmethod
    def of(cls, cells: Collection[Cell]) -> "Scope":
        return cls({group for group, _ in cells}, {node for _, node in cells})

    @classmethod
    def whole(cls, cluster: Cluster) -> "Scope":
        return cls(range(len(cluster.groups)), range(len(cluster.nodes)))


class Placement:
    """Starts as the input has it. Change it only through `add` and `apply`."""

    def __init__(self, cluster: Cluster, empty: bool = False) -> None:
        self.cluster = cluster
        self.nodes_of: list[dict[int, int]] = [{} for _ in cluster.groups]
        self.groups_on: list[dict[int, int]] = [{} for _ in cluster.nodes]
        self.used = [[0] * len(cluster.resources) for _ in cluster.nodes]
        self.holders = [0] * len(cluster.nodes)  # pods that keep the node from being removed
        # Replicas on no node, by group: still pending, or evicted.
        self.unassigned = {number: len(group.pods) for number, group in enumerate(cluster.groups)}
        self.moves = 0
        self._counts: dict[Tally, dict[int, int]] = {}
        self._watchers: dict[int, list[tuple[list[int], dict[int, int]]]] = {}
        for number, group in enumerate(() if empty else cluster.groups):
            for node, replicas in group.origin.items():
                self.add(number, node, replicas)

    absent = property(attrgetter("unassigned"))  # as plugins of the first release know it

    def add(self, group: int, node: int, replicas: int = 1) -> None:
        """Put replicas on a node, or take them off if negative. No rule is checked."""
        cells = self.nodes_of[group]
        before = cells.get(node, 0)
        if after := before + replicas:
            cells[node] = self.groups_on[node][group] = after
        elif before:
            del cells[node], self.groups_on[node][group]
        if unassigned := self.unassigned.pop(group, 0) - replicas:
            self.unassigned[group] = unassigned
        facts = self.cluster.groups[group]
        used = self.used[node]
        for resource, amount in facts.request_on(node):
            used[resource] += amount * replicas
        if facts.blocks_scale_down:
            self.holders[node] += replicas
        if not facts.pending:
            home = facts.origin.get(node, 0)
            self.moves += (after if after > home else home) - (before if before > home else home)
        for domains, counts in self._watchers.get(group, ()):
            domain = domains[node]
            if domain >= 0 and (count := counts.pop(domain, 0) + replicas):
                counts[domain] = count

    def apply(self, change: Change, sign: int = 1) -> None:
        for (group, node), replicas in change.items():
            self.add(group, node, sign * replicas)

    def count(self, group: int, node: int) -> int:
        return self.nodes_of[group].get(node, 0)

    def counts(self, tally: Tally) -> dict[int, int]:
        """Return the tally's pods by domain, without zeros. It is live: do not change it."""
        counts = self._counts.get(tally)
        if counts is None:
            counts = self._counts[tally] = {}
            domains = tally.topology.domain
            for group in tally.groups:
                self._watchers.setdefault(group, []).append((domains, counts))
                for node, replicas in self.nodes_of[group].items():
                    if domains[node] >= 0:
                        counts[domains[node]] = counts.get(domains[node], 0) + replicas
        return counts

    def assuming(self, counts: dict[Tally, Counts]) -> "Placement":
        """Return a view, only to be read, whose tallies have these counts instead of their own."""
        view = copy.copy(self)
        view._counts, view._watchers = counts, {}
        return view

    def occupied(self, tally: Tally, scope: Scope) -> Iterable[tuple[int, int]]:
        """Return the tally's count in each domain that has any and that the scope reaches."""
        counts, domains = self.counts(tally), tally.topology.domain
        if len(scope.nodes) == len(domains):
            return counts.items()
        reached = {domains[node] for node in scope.nodes}
        return [(domain, counts[domain]) for domain in counts.keys() & reached]

    def cells(self, tally: Tally, domain: int) -> list[Cell]:
        """Return where the tally's pods are, within one domain."""
        domains = tally.topology.domain
        return [(g, n) for g in tally.groups for n in self.nodes_of[g] if domains[n] == domain]

    def newcomers(self, group: int, node: int) -> int:
        """Return how many more replicas are here than in the input."""
        return max(0, self.count(group, node) - self.cluster.groups[group].origin.get(node, 0))

    def in_use(self, node: int) -> bool:
        return self.holders[node] > 0 or node in self.cluster.kept

    def retained(self, nodes: Iterable[int]) -> list[int]:
        """Return the empty nodes that stay for the minimums of these nodes' pools, the cheapest."""
        cluster, retained = self.cluster, []
        for pool in cluster.pools_with_minimum(nodes):
            empty = [node for node in pool.nodes if not self.in_use(node)]
            if (short := pool.minimum - len(pool.nodes) + len(empty)) > 0:
                empty.sort(
                    key=lambda node: (cluster.is_last_resort(node), cluster.prices.item(node))
                )
                retained += empty[:short]
        return retained

    def staying(self, nodes: Collection[int]) -> list[int]:
        """Return those of these nodes that are in use, and all that their pools retain."""
        return [*filter(self.in_use, nodes), *self.retained(nodes)]

    def removable(self) -> list[int]:
        nodes = range(len(self.cluster.nodes))
        return sorted(set(nodes).difference(self.staying(nodes)))

    def price(self) -> int:
        """Sum the prices of the nodes that cannot be removed."""
        return int(self.cluster.prices.sum() - self.cluster.prices[self.removable()].sum())

    def victims(self) -> dict[int, int]:
        groups = self.cluster.groups
        return {
            group: count for group, count in self.unassigned.items() if not groups[group].pending
        }

    def unplaced(self) -> dict[int, int]:
        groups = self.cluster.groups
        return {group: count for group, count in self.unassigned.items() if groups[group].pending}

    def removed(self, groups: Iterable[int]) -> int:
        """Count the pods that were evicted or drained, for which a rule may get worse."""
        removed = 0
        for group in groups:
            facts = self.cluster.groups[group]
            if facts.draining:
                removed += len(facts.pods) - sum(self.count(group, node) for node in facts.origin)
            elif not facts.pending:
                removed += self.unassigned.get(group, 0)
        return removed

    def differences(self, base: "Placement") -> Iterator[tuple[Cell, int]]:
        """Yield the change that turns `base` into this placement."""
        for group, (now, then) in enumerate(zip(self.nodes_of, base.nodes_of, strict=True)):
            if now != then:
                for node in sorted(now.keys() | then.keys()):
                    if replicas := now.get(node, 0) - then.get(node, 0):
                        yield (group, node), replicas

    def copy(self) -> "Placement":
        twin = copy.copy(self)
        twin.nodes_of = [cells.copy() for cells in self.nodes_of]
        twin.groups_on = [cells.copy() for cells in self.groups_on]
        twin.used = [used.copy() for used in self.used]
        twin.holders, twin.unassigned = self.holders.copy(), self.unassigned.copy()
        twin._counts, twin._watchers = {}, {}
        return twin
