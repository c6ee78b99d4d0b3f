"""Whether a pod's controller would replace it, and whether the fence could steer the new pod."""

from collections import Counter, defaultdict
from collections.abc import Callable, Container
from functools import cache
from typing import NamedTuple

from kubeplace.models.pod import Owner, Pod
from kubeplace.models.snapshot import Snapshot

_SCALED_KINDS = ("ReplicaSet", "ReplicationController", "StatefulSet")
_MAX_PENDING = 100  # the API server weighs every binding against each Move of its namespace


class Obstacle(NamedTuple):
    reason: str
    passing: bool = True  # whether waiting may clear it
    release: str | None = None


class ReplacementRules:
    """What holds for files and live clusters alike."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self.active: dict[Owner | None, list[Pod]] = defaultdict(list)  # by controller
        for pod in snapshot.pods:
            if not pod.finished and not pod.terminating:
                self.active[pod.owner].append(pod)
        ordered = (owner for owner, workload in snapshot.workloads.items() if workload.ordered)
        unready = {owner: [pod for pod in self.active[owner] if not pod.ready] for owner in ordered}
        self._blockers = {owner: min(pods, key=_ordinal) for owner, pods in unready.items() if pods}

    def obstacle(self, pod: Pod) -> Obstacle | None:
        """Say why evicting this running pod would not yield a new one on another node."""
        controller = self._snapshot.workloads.get(pod.owner) if pod.owner else None
        if controller is None:
            return None
        name = _named(controller.identity)
        if controller.terminating:
            return Obstacle(f"{name} is being deleted, so nothing would replace it", passing=False)
        if controller.template and controller.template.node:
            reason = "has a template that sets nodeName, so its replacement would return"
            return Obstacle(reason, False, "remove nodeName from the template")
        blocker = self._blockers.get(controller.identity)
        if blocker and _ordinal(blocker) < _ordinal(pod):
            return Obstacle(f"{name} would not recreate it until {blocker.key} is Ready")
        return None


class SteeringRules:
    """What holds only in live runs, where the fence has to know and steer the replacement."""

    def __init__(self, snapshot: Snapshot, fenced: Container[str] = ()) -> None:
        """A pending pod in `fenced` has a Move of its own, so a sibling's cannot misplace it."""
        self._snapshot, self._fenced = snapshot, fenced
        self._replacement = ReplacementRules(snapshot)
        self._has_rivals = cache(self._find_rivals)
        self._revisions = Counter(one.owner for one in snapshot.workloads.values() if one.replicas)

    def obstacle(self, pod: Pod) -> Obstacle | None:
        """Say why the fence cannot put this pod, or its replacement, on a chosen node."""
        if pod.from_template:
            return Obstacle("it exists only as a manifest", passing=False)
        if pod.is_daemon or pod.finished or pod.terminating:
            return None  # planning leaves these alone, and says why
        # The scheduler ties a new volume to its first pick of node before the fence can deny it.
        if pod.spec.ephemeral_claims:
            return Obstacle("the fence cannot steer a pod with a generic ephemeral volume", False)
        for name in pod.spec.claims:
            claim = self._snapshot.storage.claims.get((pod.namespace, name))
            if claim and not claim.volume_name:
                return Obstacle(f"the fence cannot steer it: claim {name} is not bound yet", False)
        if pod.owner and pod.node:
            return self._unsettled(pod, pod.owner) or self._replacement.obstacle(pod)
        return None

    def _unsettled(self, pod: Pod, owner: Owner) -> Obstacle | None:
        """Say why the replacement could not be told from other new pods of its controller."""
        controller, name = self._snapshot.workloads.get(owner), _named(owner)
        parent = controller.owner if controller else None
        if parent and parent.kind in ("Deployment", "Rollout") and self._revisions[parent] > 1:
            return Obstacle(f"{_named(parent)} is rolling out")
        if pod.name_is_generated and owner.kind != "StatefulSet" and self._has_rivals(owner):
            return Obstacle(f"{name} has pending pods, which the fence would catch too")
        if owner.kind not in _SCALED_KINDS:
            return None
        if controller is None:  # a file may leave it out, but a live snapshot does not
            return Obstacle(f"{name} is gone, so nothing would replace it", passing=False)
        if controller.stale or len(self._replacement.active[owner]) != controller.replicas:
            return Obstacle(f"{name} is scaling, or short of pods")
        revision = pod.labels.get("controller-revision-hash", "")
        if owner.kind == "StatefulSet" and revision != controller.update_revision:
            return Obstacle(f"{name} is rolling out")
        return None

    def _find_rivals(self, owner: Owner) -> bool:
        pods = self._replacement.active[owner]
        pending = [pod for pod in pods if not pod.node and pod.key not in self._fenced]
        # A move holds each of these by name, which is harmless only if they cannot run anyway.
        return len(pending) > _MAX_PENDING or not all(pod.unschedulable for pod in pending)


def live_hold(snapshot: Snapshot) -> Callable[[Pod], str | None]:
    """Return the `hold` for `plan` that leaves out the pods which `apply` could not steer."""
    rules = SteeringRules(snapshot)
    return lambda pod: obstacle.reason if (obstacle := rules.obstacle(pod)) else None


def _named(owner: Owner) -> str:
    return f"{owner.kind} {owner.name}"


def _ordinal(pod: Pod) -> int:
    suffix = pod.name.rpartition("-")[2]
    return int(suffix) if suffix.isdecimal() else 0
