"""One replica's step in the compiled cluster. The search, the waves and the verifier share it."""

from dataclasses import dataclass
from enum import Enum

from kubeplace.models.placement import Cell

NOWHERE = -1  # the source of a bind and the target of an eviction


class Action(Enum):
    MOVE = "move"  # the pod is evicted, and then its replacement is scheduled
    SURGE = "surge"  # the replacement is scheduled, and then the pod is evicted
    BIND = "bind"
    EVICT = "evict"


@dataclass(slots=True, eq=False)
class CompiledStep:
    action: Action
    group: int
    source: int
    target: int
    beneficiary: int = NOWHERE  # the pending group that an eviction makes room for
    bound_for: int = NOWHERE  # where a pod that is only parked on `target` goes next

    @classmethod
    def between(cls, group: int, source: int, target: int, surge: bool = False) -> "CompiledStep":
        if source == NOWHERE:
            return cls(Action.BIND, group, source, target)
        if target == NOWHERE:
            return cls(Action.EVICT, group, source, target)
        return cls(Action.SURGE if surge else Action.MOVE, group, source, target)

    @property
    def leaves(self) -> bool:
        return self.action is not Action.BIND

    @property
    def arrives(self) -> bool:
        return self.action is not Action.EVICT

    @property
    def moves(self) -> bool:
        return self.action is Action.MOVE or self.action is Action.SURGE

    @property
    def disrupts(self) -> bool:
        """Whether the workload is one pod short for a while, which spends its budget."""
        return self.action is Action.MOVE or self.action is Action.EVICT

    def change(self) -> dict[Cell, int]:
        ends = ((self.source, -1), (self.target, 1))
        return {(self.group, node): replicas for node, replicas in ends if node != NOWHERE}
