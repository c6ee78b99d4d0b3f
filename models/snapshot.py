"""Everything that was read: a cluster's objects, or manifests, or both."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from kubeplace.models.node import Node
from kubeplace.models.pod import ClaimSpec, Owner, Pod
from kubeplace.models.selectors import Labels, Selector
from kubeplace.models.storage import Storage

Json = dict[str, Any]


@dataclass(frozen=True, slots=True, eq=False)
class Workload:
    """A Deployment, ReplicaSet, ReplicationController, StatefulSet, DaemonSet, Job or CronJob."""

    identity: Owner
    template: Pod | None = None  # a replica as the API server would admit it
    replicas: int = 1  # for a Job or CronJob, how many of its pods run at once
    owner: Owner | None = None
    annotations: Labels = field(default_factory=dict)
    spot_percent: int | None = None
    min_on_demand: int | None = None
    autoscaled: tuple[int, int, int] | None = None  # an HPA's minimum, current and maximum
    claim_templates: tuple[tuple[str, ClaimSpec], ...] = ()
    deployed: bool = False  # it has a status, so it comes from a cluster and not from a manifest
    terminating: bool = False
    stale: bool = False  # its controller has not yet seen the latest spec
    ordered: bool = False  # a deployed StatefulSet whose podManagementPolicy is OrderedReady
    update_revision: str = ""


@dataclass(frozen=True, slots=True, eq=False)
class BudgetStatus:
    allowed: int
    healthy: int
    desired: int
    stale: bool = False  # observedGeneration is behind, so evictions are refused for now


@dataclass(frozen=True, slots=True, eq=False)
class Budget:
    """A PodDisruptionBudget. A string in its spec is a percentage, such as "25%"."""

    namespace: str
    name: str
    selector: Selector | None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None
    always_allow_unhealthy: bool = False
    status: BudgetStatus | None = None

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


@dataclass(frozen=True, eq=False, repr=False)
class Snapshot:
    nodes: tuple[Node, ...] = ()  # sorted by name, so that the order of files plays no part
    pods: tuple[Pod, ...] = ()  # sorted by namespace and name
    workloads: Mapping[Owner, Workload] = field(default_factory=dict)
    budgets: tuple[Budget, ...] = ()
    namespaces: Mapping[str, Labels] = field(default_factory=dict)
    storage: Storage = field(default_factory=Storage)
    cluster_id: str | None = None  # the uid of the namespace kube-system
    notices: tuple[str, ...] = ()
    objects: tuple[Json, ...] = ()  # as read, for writing them out again

    def workload_of(self, pod: Pod) -> Owner | None:
        """Return the pod's Deployment if the input leads to one, else its controller."""
        direct = self.workloads.get(pod.owner) if pod.owner else None
        if direct and direct.identity.kind == "ReplicaSet" and direct.owner:
            return direct.owner
        if pod.owner and pod.owner.kind == "ReplicaSet" and not direct:
            # Many dumps leave ReplicaSets out. Their name is the Deployment's plus a hash.
            guess = Owner("Deployment", pod.namespace, pod.owner.name.rpartition("-")[0])
            if guess in self.workloads:
                return guess
        return pod.owner

    def __repr__(self) -> str:
        return f"Snapshot({len(self.nodes)} nodes, {len(self.pods)} pods)"
