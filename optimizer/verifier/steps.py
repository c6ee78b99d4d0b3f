"""Checks that a step names things that exist, and a pod that it may touch."""

from collections.abc import Mapping

from kubeplace.models.results import Fault, Step
from kubeplace.models.step import NOWHERE, CompiledStep
from kubeplace.optimizer.problem.rules import Rules

MALFORMED, PINNED = "Plan", "Pinned"


def resolve(
    rules: Rules, number: int, step: Step, now: Mapping[str, str | None], binds: Mapping[str, int]
) -> CompiledStep | Fault:
    """Compile a step, or say what is wrong with it.

    `now` has the node of each pod that earlier steps touched, and `binds` each bind's wave.
    """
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
    if step.surge and step.action != "move":
        return fault(MALFORMED, "only a move can surge")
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
    if step.surge and facts.surge_hold:
        return fault(MALFORMED, f"the pod cannot surge, as it {facts.surge_hold.reason}")
    if step.action == "evict" and (objection := _unjustified(rules, step, group, binds)):
        return fault(rules.preemption.name if rules.preemption else MALFORMED, objection)
    source, target = (cluster.node_number.get(name or "", NOWHERE) for name in (node, step.to))
    if facts.resident and target in facts.origin:
        reason = f"the pod was resized on {step.to}, and a return at another size is not modelled"
        return fault(MALFORMED, reason)
    return CompiledStep.between(group, source, target, bool(step.surge))


def _unjustified(rules: Rules, step: Step, victim: int, binds: Mapping[str, int]) -> str | None:
    cluster = rules.cluster
    if rules.preemption is None:
        return "preemption is disabled, so nothing may be evicted"
    pod = cluster.group_number.get(step.for_ or "")
    if step.for_ is None or pod is None or not cluster.groups[pod].pending:
        return f"`for` has to name a pending pod, not {step.for_}"
    if not rules.may_evict(victim, pod):
        if not cluster.pod(pod).spec.preempts:
            return f"{step.for_} has the preemptionPolicy Never"
        if not cluster.groups[pod].preempts:
            return f"a node that is still starting will take {step.for_}"
        priorities = cluster.groups[victim].priority, cluster.groups[pod].priority
        return f"its priority {priorities[0]} is not below the {priorities[1]} of {step.for_}"
    if binds.get(step.for_, -1) <= step.wave:
        return f"no later wave binds {step.for_}"
    return None
