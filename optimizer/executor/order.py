"""Reorders a plan's steps so that nodes are finished one after another.

The steps are valid in the order given. A node's steps are brought forward together with those
that they depend on, which are found by replaying the steps under the rules.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from kubeplace.models.step import Action, CompiledStep
from kubeplace.optimizer.problem.rules import Rules


class NodeOrder:
    """Hands the steps out in batches. All of them, in that order, are still valid."""

    def __init__(
        self,
        rules: Rules,
        steps: Mapping[CompiledStep, str],
        emptied: Collection[int],
        begun: Iterable[int],
        fixed: bool,
    ) -> None:
        """`steps` names the pod of each. Of the `emptied` nodes, the `begun` are finished first.

        If `fixed`, the order stays: victims are taken, and then held, no longer than planned.
        """
        self._rules, self._pods, self._emptied, self._begun = rules, steps, emptied, set(begun)
        self._state = rules.origin.copy()
        self._position = {step: position for position, step in enumerate(steps)}
        self._rest = dict.fromkeys(steps)  # an ordered set
        self._previous: dict[CompiledStep, CompiledStep | None] = {}  # of the same pod
        last: dict[str, CompiledStep] = {}
        goals: dict[object, list[CompiledStep]] = defaultdict(list)
        for step, pod in steps.items():
            self._previous[step], last[pod] = last.get(pod), step
            goals[step.source if step.source in emptied else step].append(step)
        self._fixed = fixed
        self._goals = [*goals.values()] if self._fixed else sorted(goals.values(), key=self._rank)

    def take(self, paused: Collection[int]) -> list[CompiledStep]:
        """Return the next batch that has no step from a `paused` node, or none."""
        remaining = ([step for step in goal if step in self._rest] for goal in self._goals)
        self._goals = list(filter(None, remaining))
        goals = sorted(self._goals, key=lambda goal: goal[0].source not in self._begun)
        batches = (self._batch_for(goal) for goal in goals if goal[0].source not in paused)
        free = (batch for batch in batches if all(step.source not in paused for step in batch))
        batch = list(self._rest) if self._fixed else next(free, [])
        for step in batch:
            del self._rest[step]
            self._state.apply(step.change())
        self._begun.update(step.source for step in batch if step.source in self._emptied)
        return batch

    def _batch_for(self, goal: list[CompiledStep]) -> list[CompiledStep]:
        batch = self._with_prerequisites(goal, sparing_others=True)
        # A surge may yet be undone, so it goes before the evictions that would then be in vain.
        surges_first = sorted(batch, key=lambda step: step.action is not Action.SURGE)
        return batch if self._first_fault(surges_first) else surges_first

    def _rank(self, goal: list[CompiledStep]) -> tuple[int, float]:
        """Drains go first, then binds, then the nodes that save the most for each step."""
        node, cluster = goal[0].source, self._rules.cluster
        if node in cluster.drain:
            return 0, node
        if not goal[0].leaves:
            return 1, 0
        if node not in self._emptied:
            return 3, 0
        return 2, -cluster.prices[node] / len(self._with_prerequisites(goal, sparing_others=False))

    def _with_prerequisites(
        self, goal: list[CompiledStep], sparing_others: bool
    ) -> list[CompiledStep]:
        """Add earlier steps until these pass, and if `sparing_others` the overtaken ones too."""
        batch, position = set(goal), self._position.__getitem__
        while True:
            ordered = sorted(batch, key=position)
            overtaken = self._before(ordered[-1], batch) if sparing_others else []
            faulty = self._first_fault(ordered + overtaken)
            if faulty is None:
                return ordered
            if faulty not in batch:
                batch.add(faulty)
                continue
            earlier = self._before(faulty, batch)
            if not earlier:
                return ordered  # it was verified in just this order
            related = [step for step in earlier if self._may_clear_the_way(step, faulty)]
            upto = ordered[: ordered.index(faulty) + 1]
            enough = (s for s in related if not self._first_fault(sorted([*upto, s], key=position)))
            batch.update([next(enough, related[0])] if related else earlier)

    def _before(self, last: CompiledStep, batch: Collection[CompiledStep]) -> list[CompiledStep]:
        end = self._position[last]
        return [step for step in self._rest if self._position[step] < end and step not in batch]

    def _may_clear_the_way(self, earlier: CompiledStep, step: CompiledStep) -> bool:
        rules, groups = self._rules, self._rules.cluster.groups
        return (
            earlier.source == step.target
            or groups[earlier.group].workload == groups[step.group].workload
            or not set(rules.links(earlier.group).writes).isdisjoint(rules.links(step.group).reads)
        )

    def _first_fault(self, steps: list[CompiledStep]) -> CompiledStep | None:
        taken: dict[CompiledStep, None] = {}
        faulty = None
        for step in steps:
            previous = self._previous[step]
            too_early = previous in self._rest and previous not in taken
            if too_early or not self._rules.admits_step(self._state, step):
                faulty = step
                break
            self._state.apply(step.change())
            taken[step] = None
        for step in reversed(taken):
            self._state.apply(step.change(), -1)
        return faulty
