"""Reads the PodGroups of scheduler-plugins, Volcano and Kubernetes, and which one a pod names."""

from collections import Counter
from collections.abc import Iterable

from kubeplace.models.pod import Pod
from kubeplace.models.selectors import Labels
from kubeplace.models.snapshot import PodGroup
from kubeplace.optimizer.inputs.files.fields import Fields
from kubeplace.optimizer.inputs.kubernetes.kinds import UNMODELLED_GANG_FIELDS
from kubeplace.optimizer.inputs.kubernetes.objects import Object

_SCHEDULER_PLUGINS_LABEL = "scheduling.x-k8s.io/pod-group"
_VOLCANO_ANNOTATIONS = ("scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name")


def pod_group_of(namespace: str, labels: Labels, annotations: Labels, spec: Fields) -> str:
    """Return `namespace/name`, or "" if the pod names none."""
    name = labels.get(_SCHEDULER_PLUGINS_LABEL)
    for key in _VOLCANO_ANNOTATIONS if annotations else ():
        name = name or annotations.get(key)
    if spec.has("schedulingGroup"):
        name = spec.child("schedulingGroup").text("podGroupName") or name
    return f"{namespace}/{name}" if name else ""


def read_pod_groups(objects: Iterable[Object], pods: Iterable[Pod]) -> dict[str, PodGroup]:
    sizes = Counter(pod.pod_group for pod in pods if pod.pod_group and not pod.finished)
    groups: dict[str, PodGroup] = {}
    for found in objects:
        spec, key = found.fields.child("spec"), f"{found.namespace}/{found.name}"
        gang = spec.child("schedulingPolicy").child("gang")
        minimum = max(spec.integer("minMember", 0), gang.integer("minCount", 0))
        unmodelled = [name for name in UNMODELLED_GANG_FIELDS if spec.data.get(name)]
        # Volcano gives every job's group minimums by task, which add nothing if all pods must run.
        if spec.data.get("minTaskMember") and minimum < sizes[key]:
            unmodelled.append("minTaskMember")
        group = PodGroup(minimum, unmodelled[0] if unmodelled else "")
        groups[key] = max(group, groups.get(key, group))  # two APIs may share a name
    return groups
