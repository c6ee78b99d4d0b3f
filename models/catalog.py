"""A price list of machine types."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from kubeplace.models.node import Taint
from kubeplace.models.selectors import Labels

MAX_PRICE = 1_000_000  # an hour


@dataclass(frozen=True, slots=True, eq=False)
class InstanceType:
    name: str
    allocatable: Mapping[str, int]  # cpu in millicores, all else in whole units
    price: float
    spot_price: float | None = None
    arch: str = "amd64"
    labels: Labels = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    attach_limit: int | None = None


Catalog = Mapping[str, InstanceType]
