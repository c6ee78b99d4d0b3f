"""Which pods the fence can steer, and by which name it knows their replacements."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable
from typing import Literal, NamedTuple

from kubeplace.models.pod import Pod
from kubeplace.models.snapshot import Json, Snapshot
from kubeplace.optimizer.inputs.kubernetes.kinds import CONTROLLERS, Kind

_PREFIX_LENGTH = 58  # the API server cuts generateName here, then adds five characters
_MAX_PENDING = 100
_SUFFIX = re.compile(r"[a-z0-9]{5}")


class Scope(NamedTuple):
    """The pods that one Move applies to."""

    namespace: str
    field: Literal["podName", "namePrefix"]
    value: str


class Obstacle(NamedTuple):
    reason: str
    passing: bool = True  # whether waiting may clear it


def key_of(obj: Json) -> str:
    return f"{obj['metadata']['namespace']}/{obj['metadata']['name']}"


def uid_of(obj: Json) -> str:
    return str(obj["metadata"].get("uid", ""))


def node_of(pod: Json) -> str | None:
    return pod["spec"].get("nodeName") or None


def owner_of(obj: Json) -> Json:
    """Return the reference to the object's controller, which is empty if it has none."""
    references = obj["metadata"].get("ownerReferences", ())
    return next((reference for reference in references if reference.get("controller")), {})


def controller_kind(pod: Json) -> Kind | None:
    owner = owner_of(pod)
    wanted = (owner.get("apiVersion"), owner.get("kind"))
    return next((kind for kind in CONTROLLERS if (kind.version, kind.name) == wanted), None)


def is_active(pod: Json) -> bool:
    finished = pod.get("status", {}).get("phase") in ("Succeeded", "Failed")
    return not finished and "deletionTimestamp" not in pod["metadata"]


def is_pending(pod: Json) -> bool:
    return is_active(pod) and not node_of(pod)


def is_ready(pod: Json) -> bool:
    conditions = pod.get("status", {}).get("conditions", ())
    return any(c["type"] == "Ready" and c["status"] == "True" for c in conditions)


def own_scope(pod: Json) -> Scope:
    return Scope(pod["metadata"]["namespace"], "podName", pod["metadata"]["name"])


def replacement_scope(pod: Json) -> Scope:
    meta = pod["metadata"]
    prefix = meta.get("generateName", "")[:_PREFIX_LENGTH]
    generated = prefix and _SUFFIX.fullmatch(meta["name"].removeprefix(prefix))
    if generated and owner_of(pod).get("kind") != "StatefulSet":
        return Scope(meta["namespace"], "namePrefix", prefix)
    return own_scope(pod)


class Family:
    """A controller and its pods. `controller` is None where it is gone or of another kind."""

    def __init__(self, controller: Json | None, pods: Iterable[Json], fenced: Container[Scope]):
        """A pending pod in `fenced` has a Move of its own, so a sibling's cannot misplace it."""
        self.controller = controller
        self.active = [pod for pod in pods if is_active(pod)]
        self.loose = [p for p in self.active if not node_of(p) and own_scope(p) not in fenced]
        # A move holds each of these by name, which is harmless only if they cannot run anyway.
        self._holdable = len(self.loose) <= _MAX_PENDING and all(map(_is_stuck, self.loose))
        unready = (pod for pod in self.active if not is_ready(pod))
        self._first_unready = min(unready, key=_ordinal, default=None)

    def obstacle(self, pod: Json) -> Obstacle | None:
        """Say why evicting this running pod might not yield one like it, on the planned node."""
        owner = owner_of(pod)
        name = f"{owner.get('kind')} {owner.get('name')}"
        if not self._holdable and replacement_scope(pod).field == "namePrefix":
            return Obstacle(f"{name} has pending pods, which the fence would catch too")
        if controller_kind(pod) is None:
            return None
        if self.controller is None or "deletionTimestamp" in self.controller["metadata"]:
            return Obstacle(f"{name} is gone, so nothing would replace it", passing=False)
        spec, status = self.controller["spec"], self.controller.get("status", {})
        if spec["template"]["spec"].get("nodeName"):
            return Obstacle(f"the template of {name} sets nodeName", passing=False)
        behind = status.get("observedGeneration", 0) < self.controller["metadata"]["generation"]
        if behind or len(self.active) != spec["replicas"]:
            return Obstacle(f"{name} is scaling, or short of pods")
        if owner["kind"] != "StatefulSet":
            return None
        revision = pod["metadata"].get("labels", {}).get("controller-revision-hash")
        if revision != status.get("updateRevision"):
            return Obstacle(f"{name} is rolling out")
        blocker = self._first_unready
        ordered = spec.get("podManagementPolicy") != "Parallel"
        if ordered and blocker and _ordinal(blocker) < _ordinal(pod):
            return Obstacle(f"{name} would not recreate it until {key_of(blocker)} is Ready")
        return None


def _is_stuck(pod: Json) -> bool:
    conditions = pod.get("status", {}).get("conditions", ())
    return any(c.get("reason") in ("Unschedulable", "SchedulingGated") for c in conditions)


def _ordinal(pod: Json) -> int:
    suffix = pod["metadata"]["name"].rpartition("-")[2]
    return int(suffix) if suffix.isdecimal() else 0


class Survey:
    """A live snapshot, indexed by what steering asks of it."""

    def __init__(self, cluster: Snapshot, fenced: Container[Scope] = ()) -> None:
        self.cluster = cluster
        self.pods = {key_of(obj): obj for obj in cluster.objects if obj["kind"] == "Pod"}
        self.nodes = {o["metadata"]["name"]: o for o in cluster.objects if o["kind"] == "Node"}
        kinds = {kind.name for kind in CONTROLLERS}
        controllers = {uid_of(obj): obj for obj in cluster.objects if obj["kind"] in kinds}
        members = defaultdict(list)
        for pod in self.pods.values():
            if owner := owner_of(pod):
                members[owner["uid"]].append(pod)
        self._families = {
            uid: Family(controllers.get(uid), pods, fenced) for uid, pods in members.items()
        }
        self._revisions = Counter(
            owner["uid"]
            for obj in controllers.values()
            if (owner := owner_of(obj)).get("kind") in ("Deployment", "Rollout")
            and obj["spec"]["replicas"]
        )

    def obstacle(self, pod: Pod) -> Obstacle | None:
        """Say why the fence cannot put this pod, or its replacement, on a chosen node."""
        obj = self.pods.get(pod.key)
        if obj is None:
            return Obstacle("it exists only as a manifest", passing=False)
        if pod.is_daemon or not is_active(obj):
            return None  # planning leaves these alone, and says why
        if reason := self._claim_obstacle(pod):
            return Obstacle(reason, passing=False)
        family = self._families.get(owner_of(obj).get("uid"))
        if family is None or pod.node is None:
            return None
        parent = owner_of(family.controller) if family.controller else {}
        if self._revisions[parent.get("uid")] > 1:
            return Obstacle(f"{parent['kind']} {parent['name']} is rolling out")
        return family.obstacle(obj)

    def _claim_obstacle(self, pod: Pod) -> str | None:
        # The scheduler ties a new volume to its first pick of node before the fence can deny it.
        if pod.spec.ephemeral_claims:
            return "the fence cannot steer a pod with a generic ephemeral volume"
        for name in pod.spec.claims:
            claim = self.cluster.storage.claims.get((pod.namespace, name))
            if claim and not claim.volume_name:
                return f"the fence cannot steer a pod whose claim {name} is not bound yet"
        return None


def live_hold(snapshot: Snapshot) -> Callable[[Pod], str | None]:
    """Return the `hold` for `plan` that leaves out the pods which `apply` could not steer."""
    survey = Survey(snapshot)

    def hold(pod: Pod) -> str | None:
        obstacle = survey.obstacle(pod)
        return obstacle.reason if obstacle else None

    return hold
