"""One wave: steps that are safe together, in any order."""

from collections import Counter
from collections.abc import Hashable, Mapping

from kubeplace.models.placement import Placement
from kubeplace.models.pod import Owner
from kubeplace.models.step import Action, CompiledStep
from kubeplace.optimizer.problem.rules import Rules


class Wave:
    """While it is open, `state` has its arrivals but not its departures: the worst order."""

    def __init__(
        self,
        rules: Rules,
        state: Placement,
        allowances: Mapping[str, int],
        at_once: Mapping[Owner | None, int],
    ) -> None:
        self.rules, self.state = rules, state
        self.steps: list[CompiledStep] = []
        self._allowances, self._at_once = allowances, at_once
        self._budgets: Counter[str] = Counter()
        self._workloads: Counter[Owner | None] = Counter()
        self._reads: set[Hashable] = set()
        self._writes: set[Hashable] = set()
        self._closed: set[int] = set()
        self._evicted = state.victims() if rules.serving else {}
        self._down: dict[tuple[int, ...], list[Action]] = {}  # by the groups that serve together

    def has_place_for(self, step: CompiledStep) -> bool:
        """Check what does not depend on the step's nodes."""
        group = self.rules.cluster.groups[step.group]
        budget = group.budget if step.disrupts else None
        if budget and self._budgets[budget] >= self._allowances[budget]:
            return False
        if step.moves and self._workloads[group.workload] >= self._at_once[group.workload]:
            return False
        reads, writes = self.rules.links(step.group)
        unlinked = self._writes.isdisjoint(reads) and self._reads.isdisjoint(writes)
        return unlinked and not self._interrupts(step)

    def _interrupts(self, step: CompiledStep) -> bool:
        """Whether a move of this wave would leave none of some serving pods running."""
        if not step.disrupts or not (serving := self.rules.serving.get(step.group)):
            return False
        down = [*self._down.get(serving, ()), step.action]
        if Action.MOVE not in down or (len(down) == 1 and self.rules.may_interrupt(step.group)):
            return False
        evicted = sum(self._evicted.get(group, 0) for group in serving)
        return evicted + len(down) >= self.rules.cluster.size(serving)

    def admits(self, step: CompiledStep) -> bool:
        return step.target not in self._closed and self.rules.admits_step(self.state, step)

    def take(self, step: CompiledStep) -> None:
        cluster = self.rules.cluster
        group = cluster.groups[step.group]
        self.steps.append(step)
        if step.disrupts and (serving := self.rules.serving.get(step.group)):
            self._down.setdefault(serving, []).append(step.action)
        if step.leaves:
            self._workloads[group.workload] += 1
            self._budgets[group.budget or ""] += step.disrupts
        elif (nominated := group.pods[0].nominated_node) in cluster.node_number:
            # Its room there is reserved until this step has run, which may be last.
            self._closed.add(cluster.node_number[nominated])
        if step.arrives:
            self.state.add(step.group, step.target)
        reads, writes = self.rules.links(step.group)
        self._reads.update(reads)
        self._writes.update(writes)

    def close(self) -> list[CompiledStep]:
        """Carry the departures out, and return the steps that were done."""
        self._closed.clear()
        done = []
        # A later arrival can bar an earlier one, under a rule that is not mutual.
        for step in self.steps:
            if step.arrives and len(self.steps) > 1:
                self.state.add(step.group, step.target, -1)
                if not self.admits(step):
                    continue
                self.state.add(step.group, step.target)
            done.append(step)
        for step in done:
            if step.leaves:
                self.state.add(step.group, step.source, -1)
        return done
