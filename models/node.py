"""Nodes, and what their labels and taints mean by convention."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from kubeplace.models.pod import Toleration
from kubeplace.models.selectors import Labels

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"

_SPOT_LABELS = {
    "karpenter.sh/capacity-type": ("spot",),
    "eks.amazonaws.com/capacityType": ("spot",),
    "cloud.google.com/gke-spot": ("true",),
    "cloud.google.com/gke-preemptible": ("true",),
    "cloud.google.com/gke-provisioning": ("spot", "preemptible"),
    "kubernetes.azure.com/scalesetpriority": ("spot",),
    "kubernetes.azure.com/priority": ("spot",),
    "node-role.kubernetes.io/spot-worker": ("true",),
    "lifecycle": ("spot", "ec2spot"),
    "kubernetes.io/lifecycle": ("spot", "ec2spot"),
    "node.kubernetes.io/lifecycle": ("spot", "ec2spot"),
    "scheduling.cast.ai/spot": ("true",),
    "machine.openshift.io/interruptible-instance": ("",),
    "oci.oraclecloud.com/oke-is-preemptible": ("true",),
}


class Taint(NamedTuple):
    key: str
    value: str
    effect: str

    def tolerated_by(self, tolerations: Iterable[Toleration]) -> bool:
        return any(
            toleration.effect in ("", self.effect)
            and toleration.key in ("", self.key)
            and (
                toleration.operator == "Exists"
                or (toleration.operator == "Equal" and toleration.value == self.value)
            )
            for toleration in tolerations
        )

    def __str__(self) -> str:
        return f"{self.key}{'=' if self.value else ''}{self.value}:{self.effect}"


@dataclass(frozen=True, slots=True, eq=False)
class Node:
    name: str
    allocatable: Mapping[str, int]  # cpu in millicores, all else in whole units
    labels: Labels = field(default_factory=dict)
    annotations: Labels = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False
    ready: bool = True  # also where it reports no Ready condition, as in a hand-written file
    terminating: bool = False
    hourly_cost: float | None = None  # from the annotation kubeplace/hourly-cost

    @property
    def is_spot(self) -> bool:
        return any(
            key in self.labels and self.labels[key].lower() in values
            for key, values in _SPOT_LABELS.items()
        )

    @property
    def zone(self) -> str | None:
        return self.labels.get(ZONE, self.labels.get("failure-domain.beta.kubernetes.io/zone"))

    @property
    def instance_type(self) -> str | None:
        return self.labels.get(INSTANCE_TYPE, self.labels.get("beta.kubernetes.io/instance-type"))
