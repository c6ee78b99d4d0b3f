"""Reads the API's raw objects, and says by which name the fence knows a pod or its replacement."""

import re
from collections import Counter, defaultdict
from collections.abc import Container
from typing import Literal, NamedTuple

from kubeplace.models.snapshot import Json, Snapshot
from kubeplace.optimizer.problem.replacement import SteeringRules

HASH_LABEL = "pod-template-hash"
RELEASED = "kubeplace/released"  # the annotation in which a surge keeps that label's value

_PREFIX_LENGTH = 58  # the API server cuts generateName here, then adds five characters
_SUFFIX = re.compile(r"[a-z0-9]{5}")


class Match(NamedTuple):
    """The pods that one Move applies to."""

    namespace: str
    field: Literal["podName", "namePrefix"]
    value: str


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


def owner_uid(pod: Json) -> str:
    return str(owner_of(pod).get("uid", uid_of(pod)))  # a bare pod stands for itself


def is_active(pod: Json) -> bool:
    finished = pod.get("status", {}).get("phase") in ("Succeeded", "Failed")
    return not finished and "deletionTimestamp" not in pod["metadata"]


def is_pending(pod: Json) -> bool:
    return is_active(pod) and not node_of(pod)


def is_ready(pod: Json) -> bool:
    conditions = pod.get("status", {}).get("conditions", ())
    return any(c["type"] == "Ready" and c["status"] == "True" for c in conditions)


def ready_since(pod: Json) -> str:
    conditions = pod.get("status", {}).get("conditions", ())
    return next((c.get("lastTransitionTime") or "" for c in conditions if c["type"] == "Ready"), "")


def is_released(pod: Json) -> bool:
    meta = pod["metadata"]
    marked = RELEASED in meta.get("annotations", {}) and HASH_LABEL not in meta.get("labels", {})
    return marked and is_active(pod)


def own_match(pod: Json) -> Match:
    return Match(pod["metadata"]["namespace"], "podName", pod["metadata"]["name"])


def replacement_match(pod: Json) -> Match:
    meta = pod["metadata"]
    prefix = meta.get("generateName", "")[:_PREFIX_LENGTH]
    generated = prefix and _SUFFIX.fullmatch(meta["name"].removeprefix(prefix))
    if generated and owner_of(pod).get("kind") != "StatefulSet":
        return Match(meta["namespace"], "namePrefix", prefix)
    return own_match(pod)


class LiveCluster:
    """A live snapshot with its raw objects by name, and what stands against steering each pod."""

    def __init__(self, cluster: Snapshot, fenced: Container[Match] = ()) -> None:
        self.cluster = cluster
        self.pods = {key_of(obj): obj for obj in cluster.objects if obj["kind"] == "Pod"}
        self.nodes = {o["metadata"]["name"]: o for o in cluster.objects if o["kind"] == "Node"}
        held = {key for key, pod in self.pods.items() if own_match(pod) in fenced}
        self.obstacle = SteeringRules(cluster, held).obstacle
        self.generations = {uid_of(o): o["metadata"].get("generation") for o in cluster.objects}
        self.ready = Counter(pod.owner for pod in cluster.pods if pod.ready and not pod.terminating)
        self.out_of_scope: set[str] = set()  # the pending pods that this run may not even hold
        # By node, the `owner_uid` of the pods that steps bring there.
        self.expected: dict[str, set[str]] = defaultdict(set)
