"""Holds an end state, a peer's or our own, to kubeplace's rules."""

from kubeplace.optimizer.problem.call import Call
from kubeplace.optimizer.problem.objective import victim_score
from kubeplace.optimizer.problem.rules import UNIT
from kubeplace.optimizer.verifier.verifier import end_state_faults


def compiled(cluster, **options):
    call = Call.start("plan", {"policy": "dense"} | options)
    return call.rules(call.snapshot(cluster))


def end_state(rules, assignment):
    """Return the placement of an assignment. A pod that it leaves out is on no node."""
    cluster, state = rules.cluster, rules.origin.copy()
    for number, group in enumerate(cluster.groups):
        for pod in group.pods if group.blocks_scale_down else ():
            if pod.node:
                state.add(number, cluster.node_number[pod.node], -1)
            if node := assignment.get(pod.key):
                state.add(number, cluster.node_number[node])
    return state


def faults(rules, assignment):
    """List what is wrong with an end state. Whether steps can reach it is not asked."""
    cluster, state = rules.cluster, end_state(rules, assignment)
    used = {
        assignment.get(pod.key) for g in cluster.groups if g.blocks_scale_down for pod in g.pods
    }
    emptied = [node.name for node in cluster.nodes if node.name not in used]
    found = [f"{fault.plugin}: {fault.reason}" for fault in end_state_faults(rules, state, emptied)]
    # The verifier asks these two of each step, and an end state has none.
    for (group, node), replicas in state.differences(rules.origin):
        facts = cluster.groups[group]
        if replicas > 0 and not (facts.movable and rules.mask(group)[node]):
            found.append(f"{facts.subject} may not go to {cluster.nodes[node].name}")
    return found


def tiers(rules, assignment):
    """Score an end state by what a plan optimizes. Lower is better, entry by entry."""
    cluster, state = rules.cluster, end_state(rules, assignment)
    priorities = sorted({group.priority for group in cluster.groups if group.pending}, reverse=True)
    unplaced = dict.fromkeys(priorities, 0)
    for group, count in state.unplaced().items():
        unplaced[cluster.groups[group].priority] += count
    cost = rules.move_cost * state.moves
    for plugin, weight in rules.weights.items():
        cost += 0 if plugin.breaks_ties else weight * plugin.cost(state, rules.whole)
    return {
        "unplaced": list(unplaced.values()),
        "victims": list(victim_score(cluster, state.victims())) if state.victims() else [],
        "excess": sum(found.excess for _, found in rules.violations(state, rules.whole)),
        "cost": cost / UNIT,
    }
