"""What can be bought: a catalog's type, in one zone, on demand or spot."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from kubeplace.models.catalog import InstanceType
from kubeplace.models.cluster import MICRO
from kubeplace.models.node import HOSTNAME, INSTANCE_TYPE, ZONE, Node
from kubeplace.models.selectors import Labels

ARCH_KEYS = ("kubernetes.io/arch", "beta.kubernetes.io/arch")
_OS_KEYS = ("kubernetes.io/os", "beta.kubernetes.io/os")
_TYPE_KEYS = (INSTANCE_TYPE, "beta.kubernetes.io/instance-type")
_ZONE_KEYS = (ZONE, "failure-domain.beta.kubernetes.io/zone")
_REGION_KEYS = ("topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region")
CAPACITY_TYPE = "karpenter.sh/capacity-type"


@dataclass(frozen=True, slots=True, eq=False)
class Offer:
    type: InstanceType
    zone: str
    spot: bool
    price: int  # in MICRO units, with the fee
    labels: Labels

    def node(self, name: str) -> Node:
        return Node(
            name,
            self.type.allocatable,
            {**self.labels, HOSTNAME: name},
            taints=self.type.taints,
            hourly_cost=self.price / MICRO,
        )


Fleet = Mapping[str, Offer]  # the new nodes, by name


def price_of(fleet: Fleet) -> int:
    return sum(offer.price for offer in fleet.values())


def zone_keys(today: Sequence[Node]) -> list[str]:
    """The usual labels, and those that repeat the zone on today's nodes, as CSI drivers add."""
    repeats = {
        key
        for node in today
        for key, value in node.labels.items()
        if value == node.zone and key.endswith("zone")
    }
    return [*_ZONE_KEYS, *sorted(repeats.difference(_ZONE_KEYS))]


def list_offers(
    types: Iterable[InstanceType], zones: Sequence[str], today: Sequence[Node], fee: float
) -> Iterator[Offer]:
    keys = zone_keys(today)
    shared = dict.fromkeys(_OS_KEYS, "linux")
    # Volumes may ask for their region as well as their zone.
    regions = {node.labels[key] for node in today for key in _REGION_KEYS if key in node.labels}
    if len(regions) == 1:
        shared |= dict.fromkeys(_REGION_KEYS, min(regions))
    for row in types:
        own = Node(row.name, {}, row.labels)
        labels = shared | dict.fromkeys(ARCH_KEYS, row.arch) | dict.fromkeys(_TYPE_KEYS, row.name)
        prices = {own.is_spot: row.price}
        if row.spot_price is not None and (own.is_spot or CAPACITY_TYPE not in row.labels):
            prices[True] = row.spot_price
        for spot, price in prices.items():
            kind = {CAPACITY_TYPE: "spot" if spot else "on-demand"}
            for zone in zones:
                if own.zone in (None, zone):
                    every = {**labels, **kind, **dict.fromkeys(keys, zone), **row.labels}
                    yield Offer(row, zone, spot, round(MICRO * (price + fee)), every)
