"""Which pods may be touched and which nodes removed, by their owners, volumes and marks."""

import re
from datetime import UTC, datetime

from kubeplace.models.config import Config
from kubeplace.models.node import Node
from kubeplace.models.pod import Pod
from kubeplace.models.results import Hold

PINNED = "kubeplace/pinned"
_DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
_SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
_DO_NOT_MOVE = {
    _SAFE_TO_EVICT: "false",
    _DO_NOT_DISRUPT: "true",
    "karpenter.sh/do-not-evict": "true",
    "descheduler.alpha.kubernetes.io/prefer-no-eviction": None,  # any value
}
_MAY_MOVE = {PINNED: "false", _SAFE_TO_EVICT: "true", "descheduler.alpha.kubernetes.io/evict": None}
_KEEP = {
    "cluster-autoscaler.kubernetes.io/scale-down-disabled": "true",
    _DO_NOT_DISRUPT: "true",
    "karpenter.sh/do-not-consolidate": "true",
}
_PROTECTING = frozenset({PINNED, *_DO_NOT_MOVE})
_CONTROL_PLANE = ("control-plane", "master", "controlplane", "etcd")
_REPLACING_KINDS = ("Deployment", "ReplicaSet", "ReplicationController", "StatefulSet")
_DURATION_PART = r"(\d{1,9}(?:\.\d*)?)(h|ms|m|s)"
_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}
_UNPIN = f'annotate the pod with {PINNED}: "false"'


def _mark(item: Pod | Node, marks: dict[str, str | None] | dict[str, str]) -> str | None:
    for key, wanted in marks.items():
        value = item.annotations.get(key, item.labels.get(key))
        if value is not None and wanted in (None, value.strip().lower()):
            return key
    return None


def keep_reason(node: Node) -> Hold | None:
    """Say why the node stays even when it is empty."""
    if any(f"node-role.kubernetes.io/{role}" in node.labels for role in _CONTROL_PLANE):
        return Hold(reason="is a control-plane node")
    if key := _mark(node, _KEEP):
        return Hold(reason=f"is marked {key}", release=f"remove {key} from the node")
    return None


def protection(pod: Pod, node: Node) -> Hold | None:
    """Say why a running pod is neither moved nor evicted."""
    if pod.is_daemon:
        return Hold(reason="is a DaemonSet or mirror pod, which goes with its node")
    if pod.terminating:
        return Hold(reason="is terminating")
    unmarked = _PROTECTING.isdisjoint(pod.annotations) and _PROTECTING.isdisjoint(pod.labels)
    if not unmarked and (key := _pinned(pod) or _mark(pod, _DO_NOT_MOVE) or _timed_protection(pod)):
        return Hold(reason=f"is marked {key}", release=f"remove {key} from the pod")
    if _mark(node, {_DO_NOT_DISRUPT: "true"}):
        release = f"remove {_DO_NOT_DISRUPT} from the node"
        return Hold(reason=f"is on a node marked {_DO_NOT_DISRUPT}", release=release)
    return None


def _pinned(pod: Pod) -> str | None:
    """Any value but "false" pins: whoever wrote "yes" did not mean that the pod may move."""
    values = (marks.get(PINNED, "false") for marks in (pod.annotations, pod.labels))
    return PINNED if any(value.strip().lower() != "false" for value in values) else None


def _timed_protection(pod: Pod) -> str | None:
    value = pod.annotations.get(_DO_NOT_DISRUPT, "false").strip().lower()
    if value == "false":
        return None
    if pod.started and re.fullmatch(f"(?:{_DURATION_PART})+", value):
        seconds = sum(float(n) * _SECONDS[unit] for n, unit in re.findall(_DURATION_PART, value))
        if (datetime.now(UTC) - pod.started.astimezone(UTC)).total_seconds() > seconds:
            return None
    return _DO_NOT_DISRUPT  # also for a value that we cannot read: its author meant to protect


def immobility(pod: Pod, config: Config) -> Hold | None:
    """Say why a running pod is not moved, though it may be a victim."""
    if pod.owner is None:
        return Hold(reason="has no controller to replace it", release="run it from a Deployment")
    plain = not pod.spec.local_volumes and not pod.spec.ephemeral_claims
    if (plain and pod.owner.kind in _REPLACING_KINDS) or _mark(pod, _MAY_MOVE):
        return None
    if pod.owner.kind not in (*_REPLACING_KINDS, *config.movable.owner_kinds):
        return Hold(
            reason=f"has a controller of kind {pod.owner.kind}, which may not replace it unharmed",
            release=f"{_UNPIN}, or list {pod.owner.kind} under movable.ownerKinds",
        )
    disposable = pod.annotations.get(f"{_SAFE_TO_EVICT}-local-volumes", "").replace(" ", "")
    volumes = (*pod.spec.local_volumes, *(name for name, _ in pod.spec.ephemeral_claims))
    local = [name for name in volumes if name not in disposable.split(",")]
    if local and not config.movable.local_storage:
        return Hold(
            reason=f"would lose the local data of volume {', '.join(local)}",
            release=f"{_UNPIN}, or set movable.localStorage",
        )
    return None
