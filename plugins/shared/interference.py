"""How much pods that share a node slow each other down."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from kubeplace.models.pod import Pod

_CATEGORIES = ("catA", "catB", "catC", "catD")
_SLOWDOWNS = (  # the figures of socketquadScheduler: a row for each attacker
    (1.01, 1.12, 1.22, 1.34),
    (1.19, 1.26, 2.19, 3.10),
    (1.21, 3.09, 1.26, 3.18),
    (1.47, 2.54, 2.76, 3.25),
)
DEFAULT_MATRIX = {
    attacker: dict(zip(_CATEGORIES, row, strict=True))
    for attacker, row in zip(_CATEGORIES, _SLOWDOWNS, strict=True)
}


class InterferenceModel(Protocol):
    @property
    def multiplier(self) -> float:
        """Attacks are multiplied by this and rounded, so 100 keeps two decimals."""

    def attack(self, attacker: Pod, occupant: Pod) -> float:
        """Return the slowdown, zero or more, that one pod inflicts on the other."""


@dataclass(frozen=True)
class MatrixModel:
    """Looks the two pods' categories up. A pair that is not listed does no harm."""

    matrix: Mapping[str, Mapping[str, float]]
    label: str = "category"
    multiplier: float = 10_000

    def attack(self, attacker: Pod, occupant: Pod) -> float:
        return self.matrix.get(attacker.labels[self.label], {}).get(occupant.labels[self.label], 0)
