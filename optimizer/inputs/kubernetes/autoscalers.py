"""Reads Karpenter's NodePools and cluster-autoscaler's status."""

import re
from collections.abc import Iterator

import yaml

from kubeplace.models.errors import InputError
from kubeplace.models.pools import KarpenterPool, NodeGroup
from kubeplace.optimizer.inputs.files.fields import Fields
from kubeplace.optimizer.inputs.files.yaml_values import yaml_documents
from kubeplace.optimizer.inputs.kubernetes.objects import Object, Objects
from kubeplace.optimizer.inputs.kubernetes.quantities import read_millis

# Before 1.30 the status is text for people, with a group's sizes on the line after its name.
_TEXT_GROUP = re.compile(
    r"^ *Name: +(\S+)\s+Health:.*\(minSize=(\d{1,9}), maxSize=(\d{1,9})\)", re.MULTILINE
)


def read_karpenter_pool(found: Object) -> KarpenterPool:
    spec = found.fields.child("spec")
    limits, taints = (
        spec.child("limits"),
        spec.child("template").child("spec").each("startupTaints"),
    )
    return KarpenterPool(
        replicas=spec.integer("replicas", None) if spec.has("replicas") else None,
        max_nodes=read_millis(limits, "nodes") // 1000 if limits.has("nodes") else None,
        startup_taints=tuple(taint.required_text("key") for taint in taints),
    )


def read_node_groups(objects: Objects, notices: list[str]) -> tuple[NodeGroup, ...]:
    """The status is no stable API, so one that cannot be read gives a notice and no error."""
    groups: list[NodeGroup] = []
    for found in objects.of("ConfigMap"):
        try:
            groups += list(_node_groups(found))
        except (InputError, yaml.YAMLError):
            notices.append(f"{found} is in no form that kubeplace knows, and was skipped.")
    return tuple(groups)


def _node_groups(found: Object) -> Iterator[NodeGroup]:
    text = found.fields.labels("data", free_text=True).get("status", "")
    if "Cluster-autoscaler status" in text or _TEXT_GROUP.search(text):
        for name, least, most in _TEXT_GROUP.findall(text):
            yield NodeGroup(name, int(least), int(most))
        return
    status = Fields({"status": next(yaml_documents(text, verbatim=True), None)}, found.origin)
    for group in status.child("status").each("nodeGroups"):
        health = group.child("health")
        maximum = health.integer("maxSize", None) if health.has("maxSize") else None
        yield NodeGroup(group.required_text("name"), health.integer("minSize", 0), maximum)
