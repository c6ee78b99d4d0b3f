"""What a plan leads to, worked out from its steps alone."""

import math
from dataclasses import replace

from kubeplace.optimizer.problem.budgets import read_budgets


def change(rules, step):
    cluster = rules.cluster
    group, ends = cluster.group_number[step.pod], ((step.from_, -1), (step.to, 1))
    return {(group, cluster.node_number[name]): count for name, count in ends if name}


def end_state(rules, plan):
    state = rules.origin.copy()
    for step in plan.steps:
        state.apply(change(rules, step))
    return state


def refused(rules, state, steps):
    """Run the steps in this order on a copy, and return the first that a filter refuses."""
    state = state.copy()
    for step in steps:
        for (group, node), count in change(rules, step).items():
            if count > 0 and rules.refusals(state, group, node):
                return step
            state.add(group, node, count)
    return None


def victims(rules, state):
    groups = rules.cluster.groups
    return [groups[g].priority for g, count in state.victims().items() for _ in range(count)]


def rank(priorities):
    return max(priorities, default=-math.inf), len(priorities), sum(priorities)


def left_out(rules, state, groups):
    return sum(state.unassigned.get(group, 0) for group in groups)


def levels(rules):
    """Return the pending groups that may be bound, by priority, the highest first."""
    by_priority = {}
    for number, group in enumerate(rules.cluster.groups):
        if group.pending and group.movable:
            by_priority.setdefault(group.priority, []).append(number)
    return dict(sorted(by_priority.items(), reverse=True))


def tiers(rules, state, moves=None):
    """Return the five tiers of the objective. Lower is better."""
    groups = rules.cluster.groups
    if moves is None:
        running = (g for g, group in enumerate(groups) if not group.pending)
        moves = sum(state.newcomers(g, node) for g in running for node in state.nodes_of[g])
    costs = (w * p.cost(state, rules.whole) for p, w in rules.weights.items() if not p.breaks_ties)
    return (
        sum(state.holders[node] for node in rules.cluster.drain),
        tuple(left_out(rules, state, level) for level in levels(rules).values()),
        rank(victims(rules, state)),
        sum(violation.excess for _, violation in rules.violations(state, rules.whole)),
        sum(costs) + moves * rules.move_cost,
    )


def applied(rules, plan):
    """Return the snapshot after the plan, with budgets that have regained nothing from it.

    A victim's replacement is there, since it counts towards a spot target, but it is gated.
    """
    snapshot = rules.cluster.snapshot
    disruptions = read_budgets(snapshot)
    allowed, pods = dict(disruptions.allowances), {pod.key: pod for pod in snapshot.pods}
    for step in plan.steps:
        pod = pods[step.pod]
        if step.action == "evict":
            if budget := rules.cluster.groups[rules.cluster.group_number[pod.key]].budget:
                allowed[budget] -= 1
            pods[pod.key] = replace(pod, node=None, spec=pod.spec._replace(gated=True))
        else:
            fresh = {"nominated_node": None, "resized": None, "phase": "Running", "ready": True}
            pods[pod.key] = replace(pod, node=step.to, **fresh)
    budgets = [
        replace(budget, status=replace(status, allowed=allowed[budget.key]))
        for budget, status in disruptions.statuses.items()
    ]
    return replace(snapshot, pods=tuple(pods.values()), budgets=tuple(budgets))
