"""Says which step may start next, beside those that are under way.

A step need not wait for an earlier one if it passes in the worst case: that one's pod has
arrived, but has not yet left. Steps under a common rule, such as a spread, keep their order.
"""

from collections import Counter
from collections.abc import Collection, Mapping

from kubeplace.models.results import Step
from kubeplace.models.step import Action, CompiledStep
from kubeplace.optimizer.executor.order import NodeOrder
from kubeplace.optimizer.problem.rules import Rules
from kubeplace.optimizer.waves.sequencer import SHARE_AT_ONCE


class StepQueue:
    """Holds the verified steps of one round."""

    def __init__(
        self,
        rules: Rules,
        order: NodeOrder,
        named: Mapping[CompiledStep, Step],
        running: Collection[CompiledStep],
        most_batches: int,
        emptied: Collection[int],
    ) -> None:
        """`rules` has the `running` moves as done. At most `most_batches` are partly started."""
        self._emptied = emptied  # nodes whose steps are of use only if all are done
        self._paused: set[int] = set()
        self._first: dict[int, CompiledStep] = {}  # by node
        self._rules, self._order, self._named = rules, order, named
        self._most_batches = most_batches
        self._running = list(running)
        self._batches: list[list[CompiledStep]] = []
        self._put_off: set[CompiledStep] = set()
        self._moved: set[str] = set()  # pods whose successors only the next round will know
        self._state = rules.origin.copy()
        for step in running:
            self._state.add(step.group, step.source)
        groups = rules.cluster.groups
        self._with_quota = {quota.namespace for quota in rules.cluster.snapshot.quotas}
        self._in_wave = Counter(
            (groups[step.group].workload, named[step].wave) for step in named if step.moves
        )

    def pause(self, node: int) -> None:
        """Evict no more from the node, if it is to be emptied, as one of its steps has to wait."""
        if node in self._emptied:
            self._paused.add(node)

    def put_first(self, step: CompiledStep) -> None:
        """Let the other steps that empty its node wait for this one, which may fail again."""
        if step.source in self._emptied:
            self._first.setdefault(step.source, step)

    def queued(self) -> list[CompiledStep]:
        """Return the steps that were brought forward but have not started, in their order."""
        return [step for batch in self._batches for step in batch]

    def start(self) -> list[CompiledStep]:
        """Return a step that may start now, or one pod's victims, or nothing."""
        while (step := self._startable()) is None:
            active = sum(not all(map(self._is_held, batch)) for batch in self._batches)
            if active >= self._most_batches or not (batch := self._order.take(self._paused)):
                return []
            self._batches.append(batch)
        steps = [step]
        if step.action is Action.EVICT:
            own = self._named[step]
            steps = [
                other
                for other in self.queued()
                if (self._named[other].wave, self._named[other].for_) == (own.wave, own.for_)
            ]
        remaining = ([one for one in batch if one not in steps] for batch in self._batches)
        self._batches = list(filter(None, remaining))
        self._running += steps
        self._arrive(step, 1)
        return steps

    def finish(self, step: CompiledStep) -> None:
        """Note that the step was done."""
        self._running.remove(step)
        self._moved.add(self._named[step].pod)
        if step.leaves:
            self._state.add(step.group, step.source, -1)
        if self._first.get(step.source) is step:
            del self._first[step.source]

    def put_off(self, step: CompiledStep) -> None:
        """Note that the step was not done. What depends on it cannot start in this round."""
        self._running.remove(step)
        self._arrive(step, -1)
        self._put_off.add(step)
        self.pause(step.source)
        self._batches.insert(0, [step])

    def _is_held(self, step: CompiledStep) -> bool:
        return (
            step in self._put_off
            or step.source in self._paused
            or self._first.get(step.source, step) is not step
        )

    def _startable(self) -> CompiledStep | None:
        passed: list[CompiledStep] = []
        found = None
        # A step that was put first has been started before, so it needs none of the others.
        for step in sorted(
            self.queued(), key=lambda step: self._first.get(step.source) is not step
        ):
            if self._may_start(step, [*self._running, *passed]):
                found = step
                break
            passed.append(step)
            self._arrive(step, 1)
        for step in passed:
            self._arrive(step, -1)
        return found

    def _arrive(self, step: CompiledStep, replicas: int) -> None:
        if step.arrives:
            self._state.add(step.group, step.target, replicas)

    def _may_start(self, step: CompiledStep, earlier: list[CompiledStep]) -> bool:
        named, rules = self._named[step], self._rules
        if self._is_held(step) or named.pod in self._moved:
            return False
        if not earlier:
            return True  # the verifier has passed it in just this state
        if any(one.action is Action.EVICT for one in (step, *earlier)):
            # Evictions cannot be undone, so they run beside nothing but those of their own wave.
            return all(
                one.action is Action.EVICT and self._named[one].wave == named.wave
                for one in (step, *earlier)
            )
        reads, writes = map(set, rules.links(step.group))
        for other in earlier:
            links = rules.links(other.group)
            linked = not (reads.isdisjoint(links.writes) and writes.isdisjoint(links.reads))
            if linked or self._named[other].pod == named.pod:
                return False
        return self._is_within_limits(step) and rules.admits_step(self._state, step)

    def _is_within_limits(self, step: CompiledStep) -> bool:
        """Whether its budget, its quota and its workload can spare one more pod."""
        if not step.moves:
            return True
        cluster = self._rules.cluster
        group = cluster.groups[step.group]
        running = [(one, cluster.groups[one.group]) for one in self._running if one.moves]
        namespace = group.pods[0].namespace
        if namespace in self._with_quota:
            # A quota is known to have room for one more pod, and each evicted one needs its own.
            near = [one for one, its in running if its.pods[0].namespace == namespace]
            if near and any(one.action is Action.SURGE for one in (step, *near)):
                return False
        replicas = cluster.size(cluster.workloads.get(group.workload, ())) if group.workload else 1
        most = int(replicas * SHARE_AT_ONCE)
        if group.budget:
            spent = sum(one.disrupts and its.budget == group.budget for one, its in running)
            if step.disrupts and spent >= cluster.allowances[group.budget]:
                return False
            most = max(most, self._in_wave[group.workload, self._named[step].wave])
        owner = group.pods[0].owner
        if owner is None or owner.kind not in ("ReplicaSet", "ReplicationController"):
            most = 1  # such pods have identities, and often a quorum
        moving = sum(its.workload == group.workload for _, its in running)
        return moving < max(1, min(most, replicas - 1))
