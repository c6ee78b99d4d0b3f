"""Finds the workload at the top of a pod's chain of controllers."""

from collections import defaultdict

from kubeplace.models.pod import Owner, Pod
from kubeplace.models.snapshot import Snapshot

_MADE_BY = {"ReplicaSet": ("Deployment", "Rollout"), "Job": ("CronJob",)}


def top_of(snapshot: Snapshot, owner: Owner) -> Owner:
    """Return the workload above a ReplicaSet or Job if the input has it, else itself."""
    workload = snapshot.workloads.get(owner)
    if workload:
        parent = workload.owner
    else:
        # Dumps often leave out ReplicaSets and Jobs. Their name is their maker's plus a suffix.
        name = owner.name.rpartition("-")[0]
        guesses = (Owner(kind, owner.namespace, name) for kind in _MADE_BY.get(owner.kind, ()))
        parent = next((guess for guess in guesses if guess in snapshot.workloads), None)
    return parent if parent and parent in snapshot.workloads else owner


def families(snapshot: Snapshot) -> dict[Owner, list[Pod]]:
    """Group the pods that have a controller by their topmost one."""
    by_owner: defaultdict[Owner | None, list[Pod]] = defaultdict(list)
    for pod in snapshot.pods:
        by_owner[pod.owner].append(pod)
    by_top: dict[Owner, list[Pod]] = {}
    for owner, pods in by_owner.items():
        if owner:
            by_top.setdefault(top_of(snapshot, owner), []).extend(pods)
    return by_top
