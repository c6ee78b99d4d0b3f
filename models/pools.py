"""Node pools, and what the autoscalers say of their sizes."""

from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True, slots=True)
class NodePool:
    name: str
    nodes: tuple[int, ...]
    minimum: int = 0  # also where it is unknown
    maximum: int | None = None


class NodeGroup(NamedTuple):
    """An entry of cluster-autoscaler's status, under the name that the cloud gives it."""

    name: str
    minimum: int
    maximum: int | None


class KarpenterPool(NamedTuple):
    replicas: int | None = None  # only a static pool has them
    max_nodes: int | None = None
    startup_taints: tuple[str, ...] = ()  # their keys
