"""The storage objects that decide where a pod with volumes may run."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from kubeplace.models.pod import ClaimSpec
from kubeplace.models.selectors import Labels, NodeTerm, Selector


@dataclass(frozen=True, slots=True, eq=False)
class Claim:
    namespace: str
    name: str
    spec: ClaimSpec
    volume_name: str | None = None
    bind_completed: bool = False
    selected_node: str | None = None
    phase: str = "Pending"
    terminating: bool = False


@dataclass(frozen=True, slots=True, eq=False)
class Volume:
    name: str
    labels: Labels = field(default_factory=dict)
    node_affinity: tuple[NodeTerm, ...] | None = None
    driver: str | None = None  # the CSI driver, also of a migrated in-tree volume
    handle: str = ""
    storage_class: str = ""
    access_modes: tuple[str, ...] = ()
    size_bytes: int = 0
    volume_mode: str = "Filesystem"
    claim: tuple[str, str] | None = None  # namespace and name of spec.claimRef
    phase: str = "Available"
    terminating: bool = False
    source: str = ""  # csi, hostPath or local; empty for any other


@dataclass(frozen=True, slots=True, eq=False)
class StorageClass:
    name: str
    provisioner: str
    waits_for_consumer: bool = False
    allowed_topologies: tuple[Selector, ...] = ()
    is_default: bool = False


@dataclass(frozen=True, slots=True, eq=False)
class StorageCapacity:
    storage_class: str
    nodes: Selector | None
    size_bytes: int  # maximumVolumeSize, else capacity


@dataclass(frozen=True, slots=True, eq=False)
class Attachment:
    node: str
    driver: str
    volume_name: str


@dataclass(frozen=True, eq=False)
class Storage:
    claims: Mapping[tuple[str, str], Claim] = field(default_factory=dict)  # by namespace and name
    volumes: Mapping[str, Volume] = field(default_factory=dict)
    classes: Mapping[str, StorageClass] = field(default_factory=dict)
    attach_limits: Mapping[str, Mapping[str, int]] = field(default_factory=dict)  # node, driver
    attachments: tuple[Attachment, ...] = ()
    capacities: tuple[StorageCapacity, ...] = ()
    drivers_with_capacity: frozenset[str] = frozenset()  # CSIDrivers that set storageCapacity
    node_drivers: Mapping[str, Collection[str]] = field(default_factory=dict)  # from CSINodes
