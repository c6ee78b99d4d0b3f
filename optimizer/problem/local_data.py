"""Which of a pod's volumes hold data that a move would leave behind."""

from fnmatch import fnmatchcase

from kubeplace.models.config import Movable
from kubeplace.models.pod import Pod
from kubeplace.models.results import Hold
from kubeplace.models.snapshot import Snapshot
from kubeplace.optimizer.inputs.kubernetes.trimming import ISTIO_STATUS, istio_volumes
from kubeplace.optimizer.problem.marks import PINNED, SAFE_TO_EVICT, hold, template_of

_DISPOSABLE = f"{SAFE_TO_EVICT}-local-volumes"


def local_data(pod: Pod, snapshot: Snapshot, movable: Movable) -> Hold | None:
    spec, storage = pod.spec, snapshot.storage
    if movable.local_storage or not (spec.local_volumes or spec.ephemeral_claims or spec.claims):
        return None
    for name in spec.claims:
        claim = storage.claims.get((pod.namespace, name))
        volume = storage.volumes.get(claim.volume_name or "") if claim else None
        if volume and volume.source == "hostPath":
            reason = f"would leave behind the data of claim {name}, which is on a hostPath volume"
            if volume.node_affinity is not None:
                return hold("LocalVolume", reason)  # no setting frees it from that affinity
            where = template_of(pod, snapshot)
            release = f'annotate {where} with {PINNED}: "false", or set movable.localStorage'
            return hold("LocalData", reason, release)
    listed = [
        name for name in pod.annotations.get(_DISPOSABLE, "").replace(" ", "").split(",") if name
    ]
    local = [
        name
        for name in (*spec.local_volumes, *(name for name, _ in spec.ephemeral_claims))
        if name not in listed and not _is_scratch(name, pod, snapshot, movable)
    ]
    if not local:
        return None
    mark = f'{_DISPOSABLE}: "{",".join(listed + local)}"'
    return hold(
        "LocalData",
        f"would lose the local data of volume {', '.join(local)}",
        f"annotate {template_of(pod, snapshot)} with {mark}, or set movable.localStorage",
    )


def _is_scratch(name: str, pod: Pod, snapshot: Snapshot, movable: Movable) -> bool:
    if name not in pod.spec.empty_dirs:
        return False
    if name in pod.spec.scratch_volumes or name in istio_volumes(
        pod.annotations.get(ISTIO_STATUS, "")
    ):
        return True
    controller = snapshot.workloads.get(pod.owner) if pod.owner else None
    # What the pod has and its own template lacks, a webhook has added.
    if (
        controller
        and controller.template
        and controller.made_as_it_is(pod)
        and name not in controller.template.spec.local_volumes
    ):
        return True
    return any(fnmatchcase(name, pattern) for pattern in movable.scratch_volumes)
