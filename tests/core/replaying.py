"""What a plan leads to, worked out from its steps alone."""

import math
from collections import Counter
from dataclasses import replace

from kubeplace.optimizer import simulate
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
            if count < 0 and step.surge:
                scheduler = [p for p in rules.refusers(group) if not rules.hints[p].ignores_surge]
                if rules.refusals(state, group, rules.cluster.node_number[step.to], scheduler):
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


def applied(before, plan, options):
    """Return the snapshot after the plan's steps, with budgets that have regained nothing from it.

    A victim's replacement is there, since it counts towards a spot target, but it is gated.
    """
    after = simulate(before, plan.model_copy(update={"emptied_nodes": []}), **options)
    evicted = {step.pod for step in plan.steps if step.action == "evict"}
    gone = [pod for pod in before.pods if pod.key in evicted]
    replacements = [replace(pod, node=None, spec=pod.spec._replace(gated=True)) for pod in gone]
    disruptions = read_budgets(before)
    spent = Counter(map(disruptions.spends.get, gone))
    budgets = [
        replace(budget, status=replace(status, allowed=status.allowed - spent[budget.key]))
        for budget, status in disruptions.statuses.items()
    ]
    return replace(after, pods=(*after.pods, *replacements), budgets=tuple(budgets))
