"""What keeps one node in use, pod by pod."""

from collections.abc import Iterator

from kubeplace.models.cluster import MICRO
from kubeplace.models.placement import Placement
from kubeplace.models.results import Hold, NodeExplanation, Step
from kubeplace.models.snapshot import Snapshot
from kubeplace.optimizer.explainer.obstacles import Obstacles
from kubeplace.optimizer.explainer.remedy import Remedy
from kubeplace.optimizer.problem.call import Call
from kubeplace.optimizer.problem.compiler import find_node
from kubeplace.optimizer.problem.rules import Rules


def explain_node(call: Call, snapshot: Snapshot, name: str) -> NodeExplanation:
    node = find_node(snapshot, name, "--node")
    remedy = Remedy(call, snapshot, drain=name)
    rules, cluster = remedy.rules, remedy.rules.cluster
    residents = [cluster.groups[group] for group in rules.origin.groups_on[node]]
    movable = any(group.blocks_scale_down and group.movable for group in residents)
    steps = remedy.steps(lambda step: step.from_ == name) if movable else []
    end = remedy.outcome(steps)
    holds = [cluster.kept[node]] if node in cluster.kept else []
    holds += sorted(_stayers(rules, end, node, steps), key=lambda hold: hold.pod or "")
    return NodeExplanation(
        node=name,
        hourly_cost=remedy.prices[node] / MICRO,
        removable=not end.in_use(node),
        holds=holds,
        steps=steps,
        notices=list(dict.fromkeys([*cluster.notices, *_side_effects(rules, end, steps)])),
    )


def _stayers(rules: Rules, end: Placement, node: int, steps: list[Step]) -> Iterator[Hold]:
    cluster, moved = rules.cluster, {step.pod for step in steps}
    obstacles, others = Obstacles(rules, end), cluster.index.by_name.array != node
    for number in list(end.groups_on[node]):
        group = cluster.groups[number]
        if not group.blocks_scale_down:
            continue
        hold = group.hold
        if hold is None:
            end.add(number, node, -1)
            why = obstacles.why_not(number, others)
            end.add(number, node)
            hold = _stranded(why, rules.options.max_moves)
        for pod in group.pods:
            if pod.node == cluster.nodes[node].name and pod.key not in moved:
                yield hold.model_copy(update={"pod": pod.key})


def _stranded(why: str | None, max_moves: int | None) -> Hold:
    if why:
        release = "add a node that suits it, or relax the rule"
        return Hold(kind="NoRoom", reason=f"fits on no other node: {why}", release=release)
    release = "raise --time-limit" if max_moves is None else "raise --max-moves"
    return Hold(
        kind="Search",
        reason="another node admits it, but no allowed move was found",
        release=release,
    )


def _side_effects(rules: Rules, end: Placement, steps: list[Step]) -> Iterator[str]:
    """Say where these moves are no plain saving."""
    cluster, nodes = rules.cluster, rules.whole.nodes
    if woken := [cluster.nodes[n].name for n in nodes if end.in_use(n) > rules.origin.in_use(n)]:
        yield f"These moves need {', '.join(woken)}, which could otherwise be removed."
    for step in steps:
        if step.action == "move" and not step.surge:
            group = cluster.group_number[step.pod]
            if cluster.size(rules.serving.get(group, ())) == 1:
                yield f"Only --drain moves {step.pod}, as its workload is down meanwhile."
    for plugin, violation in rules.violations(end, rules.whole):
        if violation.excess > rules.baseline[plugin].get(violation.key, 0):
            yield (
                f"Only --drain makes these moves, as they leave {violation.subject} worse off: "
                f"{violation.reason}."
            )
