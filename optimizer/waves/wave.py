"""One wave: steps that are safe together, in any order."""

from collections import Counter
from collections.abc import Hashable, Mapping

from kubeplace.models.placement import Placement
from kubeplace.models.pod import Owner
from kubeplace.optimizer.problem.rules import Rules
from kubeplace.optimizer.waves.steps import NOWHERE, Task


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
        self.tasks: list[Task] = []
        self._allowances, self._at_once = allowances, at_once
        self._budgets: Counter[str] = Counter()
        self._workloads: Counter[Owner | None] = Counter()
        self._reads: set[Hashable] = set()
        self._writes: set[Hashable] = set()
        self._closed: set[int] = set()

    def has_place_for(self, task: Task) -> bool:
        """Check what does not depend on the task's nodes."""
        group = self.rules.cluster.groups[task.group]
        if task.source != NOWHERE:
            if group.budget and self._budgets[group.budget] >= self._allowances[group.budget]:
                return False
            moving = task.target != NOWHERE
            if moving and self._workloads[group.workload] >= self._at_once[group.workload]:
                return False
        reads, writes = self.rules.links(task.group)
        return self._writes.isdisjoint(reads) and self._reads.isdisjoint(writes)

    def admits(self, task: Task) -> bool:
        if task.target == NOWHERE:
            return True
        if task.target in self._closed:
            return False
        # Resources, the only rule of most pods, do not care what leaves another node.
        if task.source == NOWHERE or self.rules.refusers(task.group) == [self.rules.fit]:
            return self.rules.admits(self.state, task.group, task.target)
        self.state.add(task.group, task.source, -1)
        admitted = self.rules.admits(self.state, task.group, task.target)
        self.state.add(task.group, task.source)
        return admitted

    def take(self, task: Task) -> None:
        cluster = self.rules.cluster
        group = cluster.groups[task.group]
        self.tasks.append(task)
        if task.source != NOWHERE:
            self._workloads[group.workload] += 1
            self._budgets[group.budget or ""] += 1
        elif (nominated := group.pods[0].nominated_node) in cluster.node_number:
            # Its room there is reserved until this step has run, which may be last.
            self._closed.add(cluster.node_number[nominated])
        if task.target != NOWHERE:
            self.state.add(task.group, task.target)
        reads, writes = self.rules.links(task.group)
        self._reads.update(reads)
        self._writes.update(writes)

    def close(self) -> list[Task]:
        """Carry the departures out, and return the tasks that were done."""
        self._closed.clear()
        done = []
        # A later arrival can bar an earlier one, under a rule that is not mutual.
        for task in self.tasks:
            if task.target != NOWHERE and len(self.tasks) > 1:
                self.state.add(task.group, task.target, -1)
                if not self.admits(task):
                    continue
                self.state.add(task.group, task.target)
            done.append(task)
        for task in done:
            if task.source != NOWHERE:
                self.state.add(task.group, task.source, -1)
        return done
