"""Gives each step of a route its pod's name and a reason."""

from collections import Counter, defaultdict

from kubeplace.models.placement import Cell, Scope
from kubeplace.models.results import Step
from kubeplace.models.step import NOWHERE, Action, CompiledStep
from kubeplace.optimizer.problem.rules import Rules
from kubeplace.optimizer.waves.sequencer import Schedule


def name_steps(rules: Rules, schedule: Schedule) -> list[Step]:
    cluster = rules.cluster
    names = _pod_names(rules, schedule)
    reasons = _Reasons(rules, schedule, names)
    nodes = {number: node.name for number, node in enumerate(cluster.nodes)}
    binds: dict[int, list[CompiledStep]] = defaultdict(list)
    for step in names:
        if step.action is Action.BIND:
            binds[step.group].append(step)
    steps = []
    for number, wave in enumerate(schedule.waves, 1):
        for step in sorted(wave, key=lambda step: (step.arrives, names[step])):
            source, target = nodes.get(step.source), nodes.get(step.target)
            named = Step(wave=number, action="move", pod=names[step], from_=source, to=target)
            if step.action is Action.BIND:
                named.action, named.reason = "bind", "pending"
            elif step.action is Action.EVICT:
                bind = min(binds[step.beneficiary], key=lambda bind: bind.target != step.source)
                named.action, named.for_ = "evict", names[bind]
                named.reason = f"makes way for {names[bind]} on {nodes[bind.target]}"
            else:
                named.reason = reasons.of(step)
                named.surge = step.action is Action.SURGE or None
            steps.append(named)
    return steps


def _pod_names(rules: Rules, schedule: Schedule) -> dict[CompiledStep, str]:
    cluster = rules.cluster
    waiting: dict[Cell, list[str]] = defaultdict(list)
    for group in {step.group for wave in schedule.waves for step in wave}:
        for pod in reversed(cluster.groups[group].pods):
            waiting[group, cluster.node_number.get(pod.node or "", NOWHERE)].append(pod.key)
    names = {}
    for wave in schedule.waves:
        for step in wave:
            names[step] = waiting[step.group, step.source].pop()
        for step in wave:
            if step.bound_for != NOWHERE:  # on top, so that it is the one to go on
                waiting[step.group, step.target].append(names[step])
    return names


class _Reasons:
    def __init__(self, rules: Rules, schedule: Schedule, names: dict[CompiledStep, str]) -> None:
        self.rules, self.end = rules, schedule.reached
        self.removable = set(self.end.removable())
        self.arrival = {t.target: name for t, name in names.items() if t.bound_for == NOWHERE}
        self.arrival |= {t.target: name for t, name in names.items() if t.action is Action.BIND}
        left: Counter[object] = Counter()
        for plugin, violation in rules.violations(self.end, rules.whole):
            left[plugin, violation.key] = violation.excess
        self.mended = {
            group: plugin.name
            for plugin, violation in rules.broken
            if left[plugin, violation.key] < violation.excess
            for group in violation.groups
        }

    def of(self, step: CompiledStep) -> str:
        cluster = self.rules.cluster
        source = cluster.nodes[step.source].name
        if step.bound_for != NOWHERE:
            return f"waits here until it can enter {cluster.nodes[step.bound_for].name}"
        if step.source in cluster.drain:
            return f"drains {source}"
        if step.source in self.removable:
            return f"empties {source}"
        if step.group in self.mended:
            return f"mends {self.mended[step.group]}"
        if self.arrival.get(step.source) and self._is_in_the_way(step):
            return f"makes room for {self.arrival[step.source]} on {source}"
        return self._saving(step) or "is part of a change that improves the plan as a whole"

    def _is_in_the_way(self, step: CompiledStep) -> bool:
        """Whether the pod could not return, though its node's labels and taints would let it."""
        self.end.add(step.group, step.target, -1)
        admitted = self.rules.admits(self.end, step.group, step.source)
        self.end.add(step.group, step.target)
        return bool(self.rules.mask(step.group)[step.source]) and not admitted

    def _saving(self, step: CompiledStep) -> str | None:
        back = {(step.group, step.target): -1, (step.group, step.source): 1}
        scope = Scope.of(back)
        plugins = [p for p in self.rules.weights if p.concerns(step.group) and not p.breaks_ties]
        after = [plugin.cost(self.end, scope) for plugin in plugins]
        self.end.apply(back)
        savings = [
            (p.cost(self.end, scope) - c, p.name) for p, c in zip(plugins, after, strict=True)
        ]
        self.end.apply(back, -1)
        saving, name = max(savings, default=(0, ""))
        return f"lowers the cost of {name}" if saving > 0 else None
