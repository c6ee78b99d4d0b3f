"""Checks that a step names things that exist, and a pod that it may touch."""

from collections.abc import Mapping
from typing import NamedTuple

from kubeplace.models.results import Fault, Step
from kubeplace.optimizer.problem.rules import Rules

MALFORMED, PINNED, PREEMPTION = "Plan", "Pinned", "CrossNodePreemption"


class Shift(NamedTuple):
    """What a step does, whichever replica it names."""

    group: int
    source: int | None
    target: int | None

    def change(self) -> dict[tuple[int, int], int]:
        ends = ((self.source, -1), (self.target, 1))
        return {(self.group, node): replicas for node, replicas in ends if node is not None}


class Resolved(NamedTuple):
    number: int  # from 1
    pod: str
    group: int
    source: int | None
    target: int | None

    @property
    def shift(self) -> Shift:
        return Shift(self.group, self.source, self.target)

    def fault(self, plugin: str, reason: str) -> Fault:
        return Fault(step=self.number, pod=self.pod, plugin=plugin, reason=reason)


def resolve(
    rules: Rules, number: int, step: Step, now: Mapping[str, str | None], binds: Mapping[str, int]
) -> Resolved | Fault:
    """`now` has the node of each pod that earlier steps touched, `binds` each bind's wave."""
    cluster = rules.cluster

    def fault(plugin: str, reason: str) -> Fault:
        return Fault(step=number, pod=step.pod, plugin=plugin, reason=reason)

    if step.pod not in cluster.group_number:
        return fault(MALFORMED, "unknown pod: the cluster has no live pod of this name")
    for name in (step.from_, step.to):
        if name is not None and name not in cluster.node_number:
            return fault(MALFORMED, f"unknown node {name}")
    group = cluster.group_number[step.pod]
    facts = cluster.groups[group]
    node = now.get(step.pod, cluster.pods[step.pod].node)
    if (step.to is None) != (step.action == "evict"):
        return fault(MALFORMED, "a move or bind needs `to`, and an eviction has none")
    if step.action == "bind":
        if node is not None or not facts.pending:
            return fault(MALFORMED, "the pod is not pending")
    elif node is None or facts.pending:
        return fault(MALFORMED, "the pod is not running")
    elif step.from_ != node:
        return fault(MALFORMED, f"the pod is on {node}, not on {step.from_}")
    elif step.to == node:
        return fault(MALFORMED, f"the pod is on {node} already")
    if not (facts.evictable if step.action == "evict" else facts.movable):
        reason = facts.hold.reason if facts.hold else "is on a node that only moves may drain"
        return fault(PINNED, f"the pod is pinned: {reason}")
    if step.action == "evict" and (objection := _unjustified(rules, step, group, binds)):
        return fault(PREEMPTION, objection)
    source, target = (cluster.node_number.get(name or "") for name in (node, step.to))
    if facts.resident and target in facts.origin:
        reason = f"the pod was resized on {step.to}, and a return at another size is not modelled"
        return fault(MALFORMED, reason)
    return Resolved(number, step.pod, group, source, target)


def _unjustified(rules: Rules, step: Step, victim: int, binds: Mapping[str, int]) -> str | None:
    cluster = rules.cluster
    if rules.preemption is None:
        return "the plugin is disabled, so nothing may be evicted"
    pod = cluster.group_number.get(step.for_ or "")
    if step.for_ is None or pod is None or not cluster.groups[pod].pending:
        return f"`for` has to name a pending pod, not {step.for_}"
    if not rules.may_evict(victim, pod):
        if not cluster.pod(pod).spec.preempts:
            return f"{step.for_} has the preemptionPolicy Never"
        priorities = cluster.groups[victim].priority, cluster.groups[pod].priority
        return f"its priority {priorities[0]} is not below the {priorities[1]} of {step.for_}"
    if binds.get(step.for_, -1) <= step.wave:
        return f"no later wave binds {step.for_}"
    return None
