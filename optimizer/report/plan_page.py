"""What plan.html.j2 shows."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from kubeplace.models.node import Node
from kubeplace.models.pod import Pod
from kubeplace.models.results import Plan, Step
from kubeplace.models.snapshot import Snapshot
from kubeplace.optimizer.report.picture import NodeUse, node_picture
from kubeplace.optimizer.report.summary import Summary, action, actions_in_words, waves, why


def plan_context(plan: Plan, cluster: Snapshot) -> dict[str, object]:
    emptied = set(plan.emptied_nodes)
    # Emptied nodes come last, and each node has the same place in both views.
    nodes = sorted(cluster.nodes, key=lambda node: node.name in emptied)
    before, after = _residents(cluster, ()), _residents(cluster, plan.steps)
    return {
        "cluster": cluster,
        "summary": Summary(plan),
        "nodes": node_picture(
            {"Before": _loads(nodes, before, set()), "After": _loads(nodes, after, emptied)}
        ),
        "waves": [
            (wave, actions_in_words(steps), steps) for wave, steps in waves(plan.steps).items()
        ],
        "why": why,
        "action": action,
        # Gated pods, and all but one after `preempt`, stay pending though `unplaced` omits them.
        "pending": sum(pod.node is None and not pod.terminating for pod in after[None]),
    }


def _residents(cluster: Snapshot, steps: Sequence[Step]) -> defaultdict[str | None, list[Pod]]:
    ends = {step.pod: step.to for step in steps}
    residents = defaultdict(list)
    for pod in cluster.pods:
        if not pod.finished:
            residents[ends.get(pod.key, pod.node)].append(pod)
    return residents


def _loads(
    nodes: Sequence[Node], residents: Mapping[str | None, list[Pod]], removed: set[str]
) -> list[NodeUse]:
    return [NodeUse.of(n, residents[n.name], removed=n.name in removed) for n in nodes]
