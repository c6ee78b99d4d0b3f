"""NodeResourcesAllocatable: pods prefer the smallest nodes, or the largest."""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from kubeplace.models.config import Settings
from kubeplace.models.node import Node
from kubeplace.models.placement import Placement, Scope
from kubeplace.plugins.base import Plugin
from kubeplace.plugins.fragment import Fragment
from kubeplace.plugins.hints import Hints

_COST_PER_POINT = 100  # 0.0001 an hour


class ResourceWeight(Settings):
    name: str
    weight: int = Field(gt=0)


class AllocatableArgs(Settings):
    mode: Literal["Least", "Most"] = "Least"
    resources: tuple[ResourceWeight, ...] = ()


_DEFAULT_WEIGHTS = (
    ResourceWeight(name="cpu", weight=2**20),
    ResourceWeight(name="memory", weight=1),
)


def scores(nodes: Sequence[Node], args: AllocatableArgs) -> list[int]:
    """Score each node from 0 to 100. Nodes that are all alike score 0."""
    weights = {entry.name: entry.weight for entry in args.resources or _DEFAULT_WEIGHTS}
    sign = -1 if args.mode == "Least" else 1
    sizes = (
        sum(w * node.allocatable.get(name, 0) for name, w in weights.items() if name != "pods")
        for node in nodes
    )
    raw = [sign * (size // sum(weights.values())) for size in sizes]
    lowest, highest = min(raw, default=0), max(raw, default=0)
    return [100 * (value - lowest) // max(1, highest - lowest) for value in raw]


class NodeResourcesAllocatable(Plugin):
    enabled_by_default = False
    Args = AllocatableArgs
    uses_metadata = False

    def prepare(self) -> None:
        points = scores(self.cluster.nodes, self.args)
        self.per_pod = [(100 - score) * _COST_PER_POINT for score in points]

    def cost(self, placement: Placement, scope: Scope) -> int:
        return sum(self.per_pod[node] * placement.holders[node] for node in scope.nodes)

    def hints(self) -> Hints:
        return Hints(exact=True)

    def encode(self, fragment: Fragment) -> None:
        for (group, node), count in fragment.count.items():
            if self.cluster.groups[group].blocks_scale_down:
                fragment.charge(self.per_pod[node] * count)
