"""Nodes by zone, with how full each is: what `picture` in parts.html.j2 draws."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kubeplace.models.node import Node
from kubeplace.models.pod import Pod

_MAX_CARDS = 24  # more nodes are drawn as small tiles, with their details in a tooltip
_MAX_EXTRA_BARS = 2


@dataclass(frozen=True)
class NodeUse:
    node: Node
    requested: Counter[str]
    removed: bool = False

    @classmethod
    def of(cls, node: Node, pods: Iterable[Pod], *, removed: bool = False) -> "NodeUse":
        requested: Counter[str] = Counter()
        for pod in pods:
            # A pod that is being resized holds other amounts, but only on the node where it runs.
            resized = pod.resized if pod.node == node.name else None
            requested.update(dict(resized or pod.spec.requests), pods=1)
        return cls(node, requested, removed)

    def share(self, resource: str) -> float:
        allocatable = self.node.allocatable.get(resource, 0)
        return self.requested[resource] / allocatable if allocatable else 0


@dataclass(frozen=True)
class Panel:
    """One zone at one moment."""

    title: str
    loads: Sequence[NodeUse]

    @property
    def kept(self) -> list[NodeUse]:
        return [load for load in self.loads if not load.removed]

    def share(self, resource: str) -> float:
        allocatable = sum(load.node.allocatable.get(resource, 0) for load in self.kept)
        requested = sum(load.requested[resource] for load in self.kept)
        return requested / allocatable if allocatable else 0


class Picture(NamedTuple):
    resources: list[str]
    zones: dict[str, list[Panel]]
    dense: bool
    removes: bool
    longest_name: int


def node_picture(views: Mapping[str, Sequence[NodeUse]]) -> Picture:
    """Lay the views, such as "Before" and "After", side by side. Nodes keep their given order."""
    zones: dict[str, dict[str, list[NodeUse]]] = defaultdict(lambda: {title: [] for title in views})
    for title, loads in views.items():
        for load in loads:
            zones[load.node.zone or ""][title].append(load)
    every = [load for loads in views.values() for load in loads]
    return Picture(
        resources=_telling_resources(every),
        zones={zone: [Panel(*view) for view in zones[zone].items()] for zone in sorted(zones)},
        dense=any(len(loads) > _MAX_CARDS for loads in views.values()),
        removes=any(load.removed for load in every),
        longest_name=max((len(load.node.name) for load in every), default=0),
    )


def _telling_resources(loads: Iterable[NodeUse]) -> list[str]:
    """Cpu, memory, and whatever else fills nodes first: one with no free GPU must not look idle."""
    usual = ["cpu", "memory"]
    fullest = Counter(
        resource
        for load in loads
        if load.share(resource := max([*usual, *load.requested], key=load.share)) >= 0.5
    )
    others = [resource for resource, _ in fullest.most_common() if resource not in usual]
    return usual + others[:_MAX_EXTRA_BARS]
