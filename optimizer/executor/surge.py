"""Releases a pod from its ReplicaSet, so that a replacement starts beside it, and puts it back.

A released pod keeps serving. It carries all that is needed to put it back, so any later run can.
"""

from kubeplace.models.snapshot import Json
from kubeplace.optimizer.executor.controller import Controller
from kubeplace.optimizer.executor.live_cluster import (
    HASH_LABEL,
    RELEASED,
    is_released,
    key_of,
    owner_of,
    uid_of,
)
from kubeplace.optimizer.executor.pods import Postponed, pod_path, read_again
from kubeplace.optimizer.kube.client import Api, ClusterError

_PUT_BACK_TRIES = 10  # a try is lost only if the pod changes between our read and our write


class StillNeeded(Exception):
    """The pod stays released, as its ReplicaSet would delete it and leave none that is Ready."""


def release(api: Api, pod: Json) -> None:
    """Take the pod out of its ReplicaSet's selector, or raise Postponed."""
    meta = pod["metadata"]
    if HASH_LABEL not in meta.get("labels", {}) or owner_of(pod).get("kind") != "ReplicaSet":
        raise Postponed(f"{key_of(pod)} is not of a ReplicaSet that selects by {HASH_LABEL}")
    # The reference stays, so that deleting the Deployment still deletes the pod after a crash.
    owners = [
        owner | {"controller": False} if owner.get("controller") else owner
        for owner in meta["ownerReferences"]
    ]
    try:
        _edit(api, pod, None, meta["labels"][HASH_LABEL], owners)
    except ClusterError as error:
        if not 400 <= error.status < 500:
            raise
        why = error.answer.get("message", error)
        raise Postponed(f"{key_of(pod)} could not be released: {why}") from None


def put_back(api: Api, pod: Json) -> bool:
    """Undo `release`, after which the ReplicaSet deletes its surplus pod, the least ready first.

    Returns False if the pod was not released. May raise StillNeeded.
    """
    for tries_left in reversed(range(_PUT_BACK_TRIES)):
        current = read_again(api, pod)
        if current is None or not is_released(current):
            break
        meta = current["metadata"]
        digest = meta["annotations"][RELEASED]
        owners = [
            owner | {"controller": True}
            if owner["kind"] == "ReplicaSet" and not owner_of(current)
            else owner
            for owner in meta.get("ownerReferences", ())
        ]
        owned = current | {"metadata": meta | {"ownerReferences": owners}}
        if Controller(api, owned).is_retired_too_soon():
            raise StillNeeded("a rollout has scaled that to 0, and no newer pod is Ready")
        try:
            _edit(api, current, digest, None, owners)
        except ClusterError as error:
            if error.status not in (404, 409) or not tries_left:
                raise
        else:
            return True
    return False


def not_put_back(pod: Json, error: ClusterError | StillNeeded) -> str:
    """Word a failure of `put_back`."""
    return (
        f"{key_of(pod)} is still released from its ReplicaSet, and misses rollouts until a later"
        f" run puts it back: {error}"
    )


def _edit(api: Api, pod: Json, label: str | None, note: str | None, owners: list[Json]) -> None:
    metadata = {
        "uid": uid_of(pod),
        "resourceVersion": pod["metadata"]["resourceVersion"],
        "labels": {HASH_LABEL: label},
        "annotations": {RELEASED: note},
        "ownerReferences": owners,
    }
    api.call("PATCH", pod_path(pod), {"metadata": metadata})
