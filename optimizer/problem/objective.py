"""The tiered objective, as the twins see it."""

from collections.abc import Mapping
from typing import NamedTuple

from kubeplace.models.cluster import Cluster
from kubeplace.models.placement import Change, Placement, Scope
from kubeplace.optimizer.problem.node_costs import checked_cost
from kubeplace.optimizer.problem.rules import Rules

VictimScore = tuple[float, int, int]  # highest priority, count, sum of priorities
_NO_VICTIMS: VictimScore = (-float("inf"), 0, 0)


def victim_score(cluster: Cluster, victims: Mapping[int, int]) -> VictimScore:
    """Rank a set of victims, given as replicas by group. Lower is better."""
    priorities = [(cluster.groups[group].priority, count) for group, count in victims.items()]
    return (
        max((priority for priority, _ in priorities), default=-float("inf")),
        sum(victims.values()),
        sum(priority * count for priority, count in priorities),
    )


class Score(NamedTuple):
    """Lower is better, field by field, unless placing more pods has cost victims as high."""

    draining: int
    unplaced: tuple[int, ...]  # by priority, the highest first
    victims: VictimScore
    excess: int
    cost: int
    moves: int  # this and the next only break ties
    ties: int
    # By priority as in `unplaced`, the victims that pods of that priority have no right to.
    out_of_reach: tuple[VictimScore, ...] = ()

    def __lt__(self, other: tuple[object, ...]) -> bool:
        assert isinstance(other, Score)
        if self.draining == other.draining and self.unplaced != other.unplaced:
            more, fewer = (self, other) if self.unplaced < other.unplaced else (other, self)
            return (more is self) != more._overreaches(fewer)
        return self[:7] < other[:7]

    def __gt__(self, other: tuple[object, ...]) -> bool:
        return other < self

    def _overreaches(self, other: "Score") -> bool:
        """Whether the pods that only this one places are paid for with their equals or betters."""
        level = next(n for n, count in enumerate(self.unplaced) if count != other.unplaced[n])
        return self.victims > other.victims and self.out_of_reach[level] > other.out_of_reach[level]

    @property
    def tiers(self) -> tuple[int, tuple[int, ...], VictimScore, int, int]:
        return self[:5]


class Evaluator:
    """Scores placements, and decides whether a proposed change is valid and better."""

    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        groups = rules.cluster.groups
        waiting = {n: g.priority for n, g in enumerate(groups) if g.pending and g.movable}
        self._levels = sorted(set(waiting.values()), reverse=True)
        level = {priority: number for number, priority in enumerate(self._levels)}
        self._level_of = {group: level[priority] for group, priority in waiting.items()}
        self._victim_priority = [None if group.pending else group.priority for group in groups]
        self._evictable_on: list[list[int]] = [[] for _ in rules.cluster.nodes]  # in the input
        for number, group in enumerate(groups):
            for node in group.origin if group.evictable else ():
                self._evictable_on[node].append(number)

    def score(
        self, placement: Placement, scope: Scope | None = None, with_unassigned: bool = True
    ) -> Score | None:
        """Return None if a rule is worse than in the input.

        Scores of one scope compare as those of the whole cluster would, if nothing else differs.
        """
        rules, cluster = self.rules, self.rules.cluster
        scope = scope or rules.whole
        limit = rules.options.max_moves
        if limit is not None and placement.moves > limit:
            return None
        excess = 0
        for plugin, violation in rules.violations(placement, scope):
            if rules.is_worse(plugin, violation):
                return None
            excess += violation.excess
        costs = [rules.move_cost * placement.moves, 0]
        for plugin, weight in rules.weights.items():
            costs[plugin.breaks_ties] += weight * checked_cost(plugin, placement, scope)
        unplaced, victims, out_of_reach = self._unassigned(
            placement.unassigned if with_unassigned else {}
        )
        draining = sum(placement.holders[node] for node in cluster.drain)
        return Score(
            draining, unplaced, victims, excess, costs[0], placement.moves, costs[1], out_of_reach
        )

    def _unassigned(
        self, unassigned: Mapping[int, int]
    ) -> tuple[tuple[int, ...], VictimScore, tuple[VictimScore, ...]]:
        """Return `unplaced`, `victims` and `out_of_reach`."""
        levels, priorities = self._level_of, self._victim_priority
        unplaced, counts = [0] * len(self._levels), dict[int, int]()
        for group, count in unassigned.items():
            if group in levels:
                unplaced[levels[group]] += count
            elif (priority := priorities[group]) is not None:
                counts[priority] = counts.get(priority, 0) + count
        left, scores, score = sorted(counts), [], _NO_VICTIMS
        for level in (*self._levels, _NO_VICTIMS[0]):
            while left and left[-1] >= level:
                count = counts[highest := left.pop()]
                score = (max(score[0], highest), score[1] + count, score[2] + highest * count)
            scores.append(score)
        return tuple(unplaced), score, tuple(scores[:-1])

    def attempt(self, placement: Placement, change: Change, admit: bool = True) -> bool:
        """Apply the change if it is valid and better. `admit=False` trusts its arrivals."""
        if any(placement.count(*cell) + replicas < 0 for cell, replicas in change.items()):
            return False
        net: dict[int, int] = {}
        for (group, _), replicas in change.items():
            net[group] = net.get(group, 0) + replicas
        if any(added > placement.unassigned.get(group, 0) for group, added in net.items()):
            return False
        scope, with_unassigned = Scope.of(change), any(net.values())
        before = self.score(placement, scope, with_unassigned)
        placement.apply(change)
        after = self.score(placement, scope, with_unassigned)
        better = after is not None and (before is None or after < before)
        valid = better and (not admit or self.admissible(placement, change))
        if valid and not self._misuses_a_victim(placement, scope):
            return True
        placement.apply(change, -1)
        return False

    def admissible(self, placement: Placement, change: Change) -> bool:
        """Whether, with the change applied, each pod that it adds could have arrived last."""
        for (group, node), replicas in change.items():
            if replicas > 0 and not self.rules.admits_last(placement, group, node):
                # A pod that is back home needs no admission, but may now bar a newcomer.
                for other in list(placement.groups_on[node]):
                    if placement.newcomers(other, node) and (
                        other == group or not self.rules.admits_last(placement, other, node)
                    ):
                        return False
        return True

    def _misuses_a_victim(self, placement: Placement, scope: Scope) -> bool:
        """Whether a victim stays evicted only for pods that have no right to evict it.

        The tiers alone would allow that: a drain or a weaker pending pod comes before victims.
        """
        rules, groups = self.rules, self.rules.cluster.groups
        for node in scope.nodes if placement.unassigned else ():
            for victim in placement.unassigned.keys() & self._evictable_on[node]:
                if placement.count(victim, node) >= groups[victim].origin[node]:
                    continue
                if (gang := rules.gangs.get(victim)) and not any(
                    placement.nodes_of[member] for member in gang.groups
                ):
                    continue  # it is evicted with its gang, wherever that was in the way
                squatters = {
                    (group, node): placement.newcomers(group, node)
                    for group in placement.groups_on[node]
                    if groups[group].draining
                    or (groups[group].pending and not rules.may_evict(victim, group))
                }
                if any(squatters.values()) and not self._could_return(placement, victim, node):
                    placement.apply(squatters, -1)
                    misused = self._could_return(placement, victim, node)
                    placement.apply(squatters)
                    if misused:
                        return True
        return False

    def _could_return(self, placement: Placement, victim: int, node: int) -> bool:
        return not any(p.refusal(placement, victim, node) for p in self.rules.refusers(victim))
