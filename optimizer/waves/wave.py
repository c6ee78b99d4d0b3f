"""One wave: steps that are safe together, in any order."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping

from kubeplace.models.cluster import Group
from kubeplace.models.placement import Placement
from kubeplace.models.pod import Owner
from kubeplace.models.step import NOWHERE, Action, CompiledStep
from kubeplace.optimizer.waves.count_ranges import Counting, CountRanges


class Wave:
    """While it is open, `state` has its arrivals but not its departures.

    That is the worst order for most rules. Those that count pods are asked at the counts' extremes.
    """

    def __init__(
        self,
        counting: Counting,
        state: Placement,
        allowances: Mapping[str, int],
        at_once: Mapping[Owner | None, int],
    ) -> None:
        rules = counting.rules
        self.rules, self.state, self._counting = rules, state, counting
        self._ranges = CountRanges(counting, state)
        self.steps: dict[CompiledStep, None] = {}  # an ordered set
        self._allowances, self._at_once = allowances, at_once
        self._budgets: Counter[str] = Counter()
        self._workloads: Counter[Owner | None] = Counter()
        self._reads: set[Hashable] = set()
        self._writes: set[Hashable] = set()
        self._closed: set[int] = set()
        self._written: set[Hashable] = set()  # all links, for steps to a node with nominees
        self._read_beside_nominees: set[Hashable] = set()
        self._evicted = state.victims()
        # By workload: the groups with a victim so far, and those that move in this wave.
        self._victims: dict[Owner | None, set[Group]] = defaultdict(set)
        self._moving: dict[Owner | None, set[Group]] = defaultdict(set)
        for group in (rules.cluster.groups[number] for number in self._evicted):
            self._victims[group.workload].add(group)
        self._down: dict[tuple[int, ...], list[Action]] = {}  # by the groups that serve together

    def has_place_for(self, step: CompiledStep) -> bool:
        """Check what does not depend on the step's nodes."""
        group = self.rules.cluster.groups[step.group]
        budget = group.budget if step.disrupts else None
        if budget and self._budgets[budget] >= self._allowances[budget]:
            return False
        if step.moves and self._workloads[group.workload] >= self._at_once[group.workload]:
            return False
        if group.ordinals and self._strands(step, group):
            return False
        reads, writes = self._counting.other_links(step.group)
        unlinked = self._writes.isdisjoint(reads) and self._reads.isdisjoint(writes)
        if self._read_beside_nominees:
            unlinked &= self._read_beside_nominees.isdisjoint(self.rules.links(step.group).writes)
        return unlinked and not self._interrupts(step)

    def _strands(self, step: CompiledStep, group: Group) -> bool:
        """Whether a moved pod's replacement might wait for a victim, which does not come back."""
        if step.action is Action.EVICT:
            return any(moving.may_wait_for(group) for moving in self._moving[group.workload])
        return step.moves and any(map(group.may_wait_for, self._victims[group.workload]))

    def _interrupts(self, step: CompiledStep) -> bool:
        """Whether a move of this wave would leave none of some serving pods running."""
        if not step.disrupts or not (serving := self.rules.serving.get(step.group)):
            return False
        down = [*self._down.get(serving, ()), step.action]
        if Action.MOVE not in down or (len(down) == 1 and self.rules.may_interrupt(step)):
            return False
        evicted = sum(self._evicted.get(group, 0) for group in serving)
        return evicted + len(down) >= self.rules.cluster.size(serving)

    def admits(self, step: CompiledStep) -> bool:
        if step.target in self._closed:
            return False
        # As many of a Job's pods may move as it has retries, so none is left for a second move.
        if step.bound_for != NOWHERE and self.rules.cluster.groups[step.group].has_retry_limit:
            return False
        # The ranges know nothing of nominees, so beside them no other step may change a count.
        nominees = step.target in self.rules.cluster.nominated
        linked = nominees and not self._written.isdisjoint(self.rules.links(step.group).reads)
        return not linked and self._passes(step)

    def _passes(self, step: CompiledStep) -> bool:
        rules = self.rules
        if step.target in rules.cluster.nominated or not (affected := self._ranges.affected(step)):
            return rules.admits_step(self.state, step)
        others = [plugin for plugin in rules.refusers(step.group) if plugin not in affected]
        return not rules.step_refusals(self.state, step, others) and all(
            self._ranges.admits(step, plugin) for plugin in affected
        )

    def take(self, step: CompiledStep) -> None:
        cluster = self.rules.cluster
        group = cluster.groups[step.group]
        self.steps[step] = None
        if step.disrupts and (serving := self.rules.serving.get(step.group)):
            self._down.setdefault(serving, []).append(step.action)
        if step.leaves:
            (self._moving if step.moves else self._victims)[group.workload].add(group)
            self._workloads[group.workload] += 1
            self._budgets[group.budget or ""] += step.disrupts
        elif (nominated := group.pods[0].nominated_node) in cluster.node_number:
            # Its room there is reserved until this step has run, which may be last.
            self._closed.add(cluster.node_number[nominated])
        self._begin(step, 1)
        if cluster.nominated:
            self._written.update(self.rules.links(step.group).writes)
            if step.target in cluster.nominated:
                self._read_beside_nominees.update(self.rules.links(step.group).reads)
        reads, writes = self._counting.other_links(step.group)
        self._reads.update(reads)
        self._writes.update(writes)

    def _begin(self, step: CompiledStep, sign: int) -> None:
        self._ranges.add(step, sign)
        if step.arrives:
            self.state.add(step.group, step.target, sign)

    def close(self) -> list[CompiledStep]:
        """Carry the departures out, and return the steps that were done."""
        done = []
        # A later step can bar an earlier one. Leaving a step out only narrows the ranges.
        for step in self.steps:
            if step.arrives and len(self.steps) > 1:
                self._begin(step, -1)
                if not self._passes(step):
                    continue
                self._begin(step, 1)
            done.append(step)
        for step in done:
            if step.leaves:
                self.state.add(step.group, step.source, -1)
        return done
