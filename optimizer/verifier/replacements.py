"""Checks that earlier steps have not left a controller unable to replace a moved pod."""

from collections import Counter
from collections.abc import Iterator, Sequence

from kubeplace.models.cluster import Cluster
from kubeplace.models.pod import Owner
from kubeplace.models.results import Fault, Step
from kubeplace.optimizer.problem.replacement import index_retries, ordinal

REPLACEMENT = "Replacement"


def replacement_faults(cluster: Cluster, steps: Sequence[Step]) -> Iterator[Fault]:
    moves: Counter[Owner | str] = Counter()  # by controller, and by pod
    lowest_victim: dict[Owner, tuple[int, str]] = {}
    # A wave's steps run in any order, so its evictions may all come first.
    in_order = sorted(enumerate(steps, 1), key=lambda e: (e[1].wave, e[1].action != "evict"))
    for number, step in in_order:
        pod = cluster.pods.get(step.pod)
        controller = cluster.snapshot.workloads.get(pod.owner) if pod and pod.owner else None
        if pod is None or controller is None:
            continue
        owner, place = controller.identity, (ordinal(pod), pod.key)
        if step.action == "evict" and controller.ordered:
            lowest_victim[owner] = min(place, lowest_victim.get(owner, place))
        # The step of a pinned pod has its fault already.
        if step.action != "move" or not cluster.groups[cluster.group_number[pod.key]].movable:
            continue
        moves.update((owner, pod.key))
        limits = (
            (controller.retries, moves[owner]),
            (index_retries(pod, controller), moves[pod.key]),
        )
        if (victim := lowest_victim.get(owner, place)) < place:
            reason = f"StatefulSet {owner.name} would not recreate it while {victim[1]} is evicted"
        elif any(retries is not None and spent > retries for retries, spent in limits):
            reason = f"Job {owner.name} has no retry left after the earlier moves"
        else:
            continue
        yield Fault(step=number, pod=step.pod, plugin=REPLACEMENT, reason=reason)
