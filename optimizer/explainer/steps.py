"""Gives each step of a route its pod's name and a reason."""

from collections import Counter, defaultdict

from kubeplace.models.placement import Cell, Scope
from kubeplace.models.results import Step
from kubeplace.optimizer.problem.rules import Rules
from kubeplace.optimizer.waves.sequencer import Schedule
from kubeplace.optimizer.waves.steps import NOWHERE, Task


def name_steps(rules: Rules, schedule: Schedule) -> list[Step]:
    cluster = rules.cluster
    names = _pod_names(rules, schedule)
    reasons = _Reasons(rules, schedule, names)
    nodes = {number: node.name for number, node in enumerate(cluster.nodes)}
    binds: dict[int, list[Task]] = defaultdict(list)
    for task in names:
        if task.source == NOWHERE:
            binds[task.group].append(task)
    steps = []
    for number, wave in enumerate(schedule.waves, 1):
        for task in sorted(wave, key=lambda task: (task.target != NOWHERE, names[task])):
            source, target = nodes.get(task.source), nodes.get(task.target)
            step = Step(wave=number, action="move", pod=names[task], from_=source, to=target)
            if task.source == NOWHERE:
                step.action, step.reason = "bind", "pending"
            elif task.target == NOWHERE:
                bind = min(binds[task.beneficiary], key=lambda bind: bind.target != task.source)
                step.action, step.for_ = "evict", names[bind]
                step.reason = f"makes way for {names[bind]} on {nodes[bind.target]}"
            else:
                step.reason = reasons.of(task)
            steps.append(step)
    return steps


def _pod_names(rules: Rules, schedule: Schedule) -> dict[Task, str]:
    cluster = rules.cluster
    waiting: dict[Cell, list[str]] = defaultdict(list)
    for group in {task.group for wave in schedule.waves for task in wave}:
        for pod in reversed(cluster.groups[group].pods):
            waiting[group, cluster.node_number.get(pod.node or "", NOWHERE)].append(pod.key)
    names = {}
    for wave in schedule.waves:
        for task in wave:
            names[task] = waiting[task.group, task.source].pop()
        for task in wave:
            if task.bound_for != NOWHERE:  # on top, so that it is the one to go on
                waiting[task.group, task.target].append(names[task])
    return names


class _Reasons:
    def __init__(self, rules: Rules, schedule: Schedule, names: dict[Task, str]) -> None:
        self.rules, self.end = rules, schedule.reached
        self.arrival = {t.target: name for t, name in names.items() if t.bound_for == NOWHERE}
        self.arrival |= {t.target: name for t, name in names.items() if t.source == NOWHERE}
        left: Counter[object] = Counter()
        for plugin, violation in rules.violations(self.end, rules.whole):
            left[plugin, violation.key] = violation.excess
        self.mended = {
            group: plugin.name
            for plugin, violation in rules.broken
            if left[plugin, violation.key] < violation.excess
            for group in violation.groups
        }

    def of(self, task: Task) -> str:
        cluster = self.rules.cluster
        source = cluster.nodes[task.source].name
        if task.bound_for != NOWHERE:
            return f"waits here until it can enter {cluster.nodes[task.bound_for].name}"
        if task.source in cluster.drain:
            return f"drains {source}"
        if not self.end.in_use(task.source):
            return f"empties {source}"
        if task.group in self.mended:
            return f"mends {self.mended[task.group]}"
        if self.arrival.get(task.source) and self._is_in_the_way(task):
            return f"makes room for {self.arrival[task.source]} on {source}"
        return self._saving(task) or f"makes way for other pods on {source}"

    def _is_in_the_way(self, task: Task) -> bool:
        return not self.rules.admits(self.end, task.group, task.source)

    def _saving(self, task: Task) -> str | None:
        back = {(task.group, task.target): -1, (task.group, task.source): 1}
        scope = Scope.of(back)
        plugins = [p for p in self.rules.weights if p.concerns(task.group) and not p.breaks_ties]
        after = [plugin.cost(self.end, scope) for plugin in plugins]
        self.end.apply(back)
        savings = [
            (p.cost(self.end, scope) - c, p.name) for p, c in zip(plugins, after, strict=True)
        ]
        self.end.apply(back, -1)
        saving, name = max(savings, default=(0, ""))
        return f"lowers the cost of {name}" if saving > 0 else None
