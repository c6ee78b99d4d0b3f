"""Replays a plan wave by wave, then checks its end state."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from kubeplace.models.placement import Placement
from kubeplace.models.results import Fault, Plan, Step, Verification
from kubeplace.optimizer.problem.rules import Rules
from kubeplace.optimizer.verifier.orders import other_orders
from kubeplace.optimizer.verifier.steps import MALFORMED, Resolved, resolve

BUDGET = "PodDisruptionBudget"


def verify_plan(rules: Rules, plan: Plan) -> Verification:
    replay = _Replay(rules, plan.steps)
    for wave, steps in groupby(enumerate(plan.steps, 1), key=lambda entry: entry[1].wave):
        replay.run(wave, list(steps))
    faults = replay.faults + list(end_state_faults(rules, replay.state, plan.emptied_nodes))
    moves, limit = sum(step.action == "move" for step in plan.steps), rules.options.max_moves
    if limit is not None and moves > limit:
        faults.append(Fault(plugin=MALFORMED, reason=f"{moves} moves, and --max-moves is {limit}"))
    return Verification(valid=not faults, steps=len(plan.steps), faults=faults)


def end_state_faults(rules: Rules, state: Placement, emptied: Sequence[str]) -> Iterator[Fault]:
    """No rule is worse than in the input, and the nodes called empty can be removed."""
    cluster = rules.cluster
    for plugin, violation in rules.violations(state, rules.whole):
        if rules.is_worse(plugin, violation):
            reason = f"the plan leaves {violation.subject} worse off: {violation.reason}"
            yield Fault(plugin=plugin.name, reason=reason)
    for name in emptied:
        node = cluster.node_number.get(name)
        if node is None:
            yield Fault(plugin=MALFORMED, reason=f"emptiedNodes has the unknown node {name}")
        elif state.in_use(node):
            why = cluster.kept[node].reason if node in cluster.kept else "still runs pods"
            yield Fault(plugin=MALFORMED, reason=f"emptiedNodes has {name}, which {why}")


class _Replay:
    def __init__(self, rules: Rules, steps: Sequence[Step]) -> None:
        self.rules = rules
        self.state = Placement(rules.cluster)
        self.faults: list[Fault] = []
        self.now: dict[str, str | None] = {}
        self.binds = {step.pod: step.wave for step in steps if step.action == "bind"}
        self.evictions: Counter[str] = Counter()  # by budget; they never give it back
        self.last_wave = -1

    def run(self, wave: int, steps: list[tuple[int, Step]]) -> None:
        known = len(self.faults)
        if wave < self.last_wave:
            reason = f"wave {wave} is listed after wave {self.last_wave}"
            self.faults.append(Fault(step=steps[0][0], plugin=MALFORMED, reason=reason))
        self.last_wave = wave
        done: dict[str, Resolved] = {}
        spent = self.evictions.copy()
        for number, step in steps:
            resolved = resolve(self.rules, number, step, self.now, self.binds)
            if isinstance(resolved, Fault):
                self.faults.append(resolved)
                continue
            if step.pod in done:
                self.faults.append(resolved.fault(MALFORMED, "the pod has two steps in one wave"))
            done[step.pod] = resolved
            self.now[step.pod] = step.to
            self._take(resolved, spent)
        if len(self.faults) == known and len(done) > 1:
            self.faults += other_orders(self.rules, self.state, list(done.values()))

    def _take(self, step: Resolved, spent: Counter[str]) -> None:
        cluster = self.rules.cluster
        if step.source is not None:
            self.state.add(step.group, step.source, -1)
            if budget := cluster.groups[step.group].budget:
                spent[budget] += 1
                self.evictions[budget] += step.target is None
                if spent[budget] > (allowed := cluster.allowances[budget]):
                    reason = f"{spent[budget]} disruptions at once, and {budget} allows {allowed}"
                    self.faults.append(step.fault(BUDGET, reason))
        if step.target is not None:
            for plugin, reason in self.rules.refusals(self.state, step.group, step.target):
                node = cluster.nodes[step.target].name
                self.faults.append(step.fault(plugin.name, f"{node}: {reason}"))
            self.state.add(step.group, step.target)
