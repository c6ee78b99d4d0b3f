"""What each node costs an hour."""

from collections.abc import Sequence

from kubeplace.models.catalog import Catalog
from kubeplace.models.cluster import MICRO
from kubeplace.models.node import Node

# Close to the list prices of general-purpose cloud machines, in dollars an hour.
_PER_CORE, _PER_GIB, _PER_GPU, _LEAST = 0.032, 0.0044, 1.0, 0.005
_SPOT_SHARE = 0.4
_MOST = 1_000_000  # keeps every sum within the solver's integers


def node_prices(nodes: Sequence[Node], catalog: Catalog, notices: list[str]) -> list[int]:
    known = [_listed(node, catalog) for node in nodes]
    if guessed := [node.name for node, price in zip(nodes, known, strict=True) if price is None]:
        notices.append(
            f"The price of {len(guessed)} of {len(nodes)} nodes, such as {guessed[0]}, is an "
            "estimate from size. Annotate them with kubeplace/hourly-cost, or give --catalog."
        )
    return [
        round(MICRO * min(_MOST, _estimate(node) if price is None else price))
        for node, price in zip(nodes, known, strict=True)
    ]


def _listed(node: Node, catalog: Catalog) -> float | None:
    if node.hourly_cost is not None:
        return node.hourly_cost
    row = catalog.get(node.instance_type or "")
    if row is None:
        return None
    return row.spot_price if node.is_spot and row.spot_price is not None else row.price


def _estimate(node: Node) -> float:
    size = node.allocatable
    price = (
        _PER_CORE * size.get("cpu", 0) / 1000
        + _PER_GIB * size.get("memory", 0) / 2**30
        + _PER_GPU * sum(count for name, count in size.items() if name.endswith("/gpu"))
    )
    return round(max(_LEAST, price) * (_SPOT_SHARE if node.is_spot else 1), 4)
