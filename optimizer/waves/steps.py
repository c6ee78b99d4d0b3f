"""The steps that an end state needs, in no order yet."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import chain
from random import Random

from kubeplace.models.placement import Placement
from kubeplace.models.step import NOWHERE, Action, CompiledStep
from kubeplace.optimizer.problem.rules import Rules

Arrivals = Mapping[int, list[CompiledStep]]  # by target


def list_steps(
    rules: Rules, end: Placement, rng: Random | None = None
) -> list[CompiledStep] | None:
    """Return None if some victim makes room for no pending pod. `rng` varies who goes where."""
    cluster = rules.cluster
    sources: dict[int, list[int]] = defaultdict(list)
    targets: dict[int, list[int]] = defaultdict(list)
    for (group, node), replicas in end.differences(rules.origin):
        (targets if replicas > 0 else sources)[group] += [node] * abs(replicas)
    receiving = {node for nodes in targets.values() for node in nodes}
    bound = [group for group in targets if cluster.groups[group].pending]
    steps = [
        CompiledStep.between(group, NOWHERE, node) for group in bound for node in targets[group]
    ]
    by_priority = sorted(bound, key=lambda group: -cluster.groups[group].priority)
    ranks = {group: rank for rank, group in enumerate(by_priority)}
    for group, nodes in sources.items():
        nodes.sort(key=lambda node: rng.random() if rng else node not in receiving)
        evicted = end.unassigned.get(group, 0)
        steps += [CompiledStep.between(group, node, NOWHERE) for node in nodes[:evicted]]
        steps += _pair(rules, group, nodes[evicted:], targets[group])
    arrivals: dict[int, list[CompiledStep]] = defaultdict(list)
    for step in steps:
        arrivals[step.target].append(step)
    for eviction in arrivals.pop(NOWHERE, ()):
        beneficiary = _beneficiary(rules, end, ranks, eviction, arrivals)
        if beneficiary is None:
            return None
        eviction.beneficiary = beneficiary
    return steps


def _pair(rules: Rules, group: int, sources: list[int], targets: list[int]) -> list[CompiledStep]:
    """Pair nodes that share the most domains, since a move within one changes no count."""
    steps, kinds = [], rules.node_classes
    for likeness in range(len(kinds[0]), -1, -1):
        waiting = defaultdict(list)
        for node in targets:
            waiting[kinds[node][:likeness]].append(node)
        unpaired = []
        for node in sources:
            if alike := waiting[kinds[node][:likeness]]:
                steps.append(CompiledStep.between(group, node, alike.pop(), rules.surges(group)))
            else:
                unpaired.append(node)
        if not unpaired:
            break
        sources, targets = unpaired, [node for nodes in waiting.values() for node in nodes]
    return steps


def _beneficiary(
    rules: Rules, end: Placement, bound: dict[int, int], eviction: CompiledStep, arrivals: Arrivals
) -> int | None:
    """Prefer a pod that the victim itself would keep out; else it makes way for a move."""
    victim, node = eviction.group, eviction.source
    here = sorted(bound.keys() & end.groups_on[node], key=bound.__getitem__)
    # On other nodes it can keep out only pods that share a rule with it, other than the resources.
    shared = set(rules.refusers(victim)) - {rules.fit}
    elsewhere = (g for g in bound if g not in here and not shared.isdisjoint(rules.refusers(g)))
    eligible = (g for g in chain(here, elsewhere if shared else ()) if rules.may_evict(victim, g))
    end.add(victim, node)
    barred = (
        group
        for group in eligible
        if not all(rules.admits_last(end, group, host) for host in list(end.nodes_of[group]))
    )
    # The last resort is for a victim that is in the way of a move by a rule other than room.
    others = chain(_binds_behind(node, arrivals, bound), bound)
    beneficiary = next(chain(barred, (g for g in others if rules.may_evict(victim, g))), None)
    end.add(victim, node, -1)
    return beneficiary


def _binds_behind(node: int, arrivals: Arrivals, ranks: Mapping[int, int]) -> Iterator[int]:
    """Yield the groups bound on the node, then on the nodes that pods leave for it, and so on."""
    seen, nodes = {node}, {node}
    while nodes:
        steps = [step for target in nodes for step in arrivals.get(target, ())]
        yield from sorted(
            {s.group for s in steps if s.action is Action.BIND}, key=ranks.__getitem__
        )
        nodes = {step.source for step in steps if step.moves} - seen
        seen |= nodes
