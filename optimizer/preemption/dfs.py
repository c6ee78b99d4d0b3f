"""The baseline: tries every set of victims, depth first, and asks only the twins."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from kubeplace.models.errors import InputError
from kubeplace.models.placement import Cell, Scope
from kubeplace.optimizer.problem.clock import Clock
from kubeplace.optimizer.problem.objective import Evaluator, victim_score
from kubeplace.optimizer.problem.rules import Rules

MOST_SETS = 2**19
_MOST_VICTIMS = 200  # keeps the recursion within Python's limit


class Candidate(NamedTuple):
    """The pod can run on this node once these pods are gone, and needs every one of them gone."""

    node: str
    victims: frozenset[str]


class _Victim(NamedTuple):
    name: str
    group: int
    node: int


class DepthFirstSearch:
    def __init__(self, rules: Rules, pod: int, clock: Clock) -> None:
        self.rules, self.pod, self.clock = rules, pod, clock
        self.state = rules.origin.copy()
        self.tried = 0
        cluster = rules.cluster
        self.pool = [
            _Victim(victim.key, group, cluster.node_number[victim.node])
            for group in range(len(cluster.groups))
            if rules.may_evict(group, pod)
            for victim in cluster.groups[group].pods
            if victim.node
        ]

    def candidates(self) -> Iterator[Candidate]:
        """Yield every minimal choice, node by node."""
        rules = self.rules
        if rules.gang_shortfall(self.state, self.pod) > 1:
            return
        # Resources are all that a pod on another node cannot matter for.
        shared = [plugin for plugin in rules.refusers(self.pod) if plugin is not rules.fit]
        related = {v for v in self.pool if any(plugin.concerns(v.group) for plugin in shared)}
        for node, facts in enumerate(rules.cluster.nodes):
            if rules.mask(self.pod)[node]:
                pool = [victim for victim in self.pool if victim.node == node or victim in related]
                gangs = {rules.gangs[v.group] for v in pool if v.group in rules.gangs}
                pool += [
                    v for v in self.pool if rules.gangs.get(v.group) in gangs and v not in pool
                ]
                minimal: list[frozenset[str]] = []
                for victims in sorted(self._search(node, pool, 0, []), key=len):
                    if not any(smaller < victims for smaller in minimal):
                        minimal.append(victims)
                yield from (Candidate(facts.name, victims) for victims in minimal)

    def best(self, evaluator: Evaluator) -> dict[Cell, int] | None:
        """Return the change for the best victims; the later tiers choose among equals."""
        changes = [self._change(candidate) for candidate in self.candidates()]
        ranks = [victim_score(self.rules.cluster, self._victims(change)) for change in changes]
        least = min(ranks, default=None)
        scored: list[tuple[tuple[object, ...], int, dict[Cell, int]]] = []
        for change in (
            change for change, rank in zip(changes, ranks, strict=True) if rank == least
        ):
            self.state.apply(change)
            scored.append((evaluator.score(self.state) or (), len(scored), change))
            self.state.apply(change, -1)
        return min(scored)[2] if scored else None

    def _victims(self, change: dict[Cell, int]) -> Counter[int]:
        return Counter(group for (group, _), count in change.items() for _ in range(-count))

    def _change(self, candidate: Candidate) -> dict[Cell, int]:
        gone = Counter((v.group, v.node) for v in self.pool if v.name in candidate.victims)
        arrival = (self.pod, self.rules.cluster.node_number[candidate.node])
        return {cell: -count for cell, count in gone.items()} | {arrival: 1}

    def _search(
        self, node: int, pool: list[_Victim], start: int, gone: list[_Victim]
    ) -> Iterator[frozenset[str]]:
        self.tried += 1
        if self.tried > MOST_SETS or len(gone) > _MOST_VICTIMS or not self.clock.left:
            raise InputError(
                f"--solver dfs gave up after {self.tried - 1:,} sets of victims: "
                f"{len(pool)} pods could matter for {self.rules.cluster.nodes[node].name} alone, "
                "which is too large a pool to finish. Use --solver cpsat."
            )
        if self._fits(node, gone):
            yield frozenset(victim.name for victim in gone)
            return  # no larger set is minimal
        for index in range(start, len(pool)):
            victim = pool[index]
            if self._within_budget(victim, gone):
                self.state.add(victim.group, victim.node, -1)
                yield from self._search(node, pool, index + 1, [*gone, victim])
                self.state.add(victim.group, victim.node)

    def _within_budget(self, victim: _Victim, gone: list[_Victim]) -> bool:
        cluster = self.rules.cluster
        budget = cluster.groups[victim.group].budget
        spent = sum(cluster.groups[other.group].budget == budget for other in gone)
        return budget is None or spent < cluster.allowances[budget]

    def _fits(self, node: int, gone: list[_Victim]) -> bool:
        rules, state = self.rules, self.state
        if not rules.admits(state, self.pod, node):
            return False
        state.add(self.pod, node)
        scope = Scope.of([(self.pod, node), *((victim.group, victim.node) for victim in gone)])
        harmless = not any(rules.is_worse(*found) for found in rules.violations(state, scope))
        state.add(self.pod, node, -1)
        return harmless
