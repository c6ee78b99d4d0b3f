"""Sets of nodes that some pods are confined to, and what those pods request of each."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from kubeplace.models.cluster import Cluster
from kubeplace.models.topology import Mask
from kubeplace.optimizer.node_selection.covering import Floats, Ints

_MOST_POOLS = 64  # the largest; any subset of the rows is still a valid relaxation
_MOST_COMPARISONS = 2 * 10**7


class Confined(NamedTuple):
    """Replicas of a group that have to run on certain nodes."""

    group: int
    nodes: Mask
    replicas: int


class Pools:
    """`nodes[pool]` has to hold every entry for which `contains[pool, entry]`."""

    def __init__(
        self, cluster: Cluster, requests: Ints, entries: Iterable[Confined], by_size: bool = True
    ) -> None:
        listed = list(entries)
        self.groups = np.array([entry.group for entry in listed], dtype=np.int64)
        self.replicas = np.array([entry.replicas for entry in listed], dtype=np.float64)
        self.requests: Floats = requests[self.groups].astype(np.float64)
        masks, mask_of, bases = _masks(cluster, self.requests, listed, by_size)
        bits = [int.from_bytes(np.packbits(mask).tobytes()) for mask in masks]
        shares = self.requests / np.maximum(1, cluster.allocatable.sum(0))
        volume = np.bincount(mask_of, shares.sum(1) * self.replicas, len(masks))
        volume += np.bincount(bases, shares.sum(1) * self.replicas, len(masks))
        largest = np.argsort(-volume, kind="stable")[:_MOST_POOLS].tolist()
        pools = {bits[number]: masks[number] for number in largest}
        if masks:
            anywhere = np.logical_or.reduce(masks)
            pools[int.from_bytes(np.packbits(anywhere).tobytes())] = anywhere
        self.nodes = np.array(list(pools.values()), bool).reshape(len(pools), len(cluster.nodes))
        inside = np.array([[not mask & ~pool for mask in bits] for pool in pools], dtype=bool)
        self.contains = inside.reshape(len(pools), len(masks))[:, mask_of]

    def rows(self, capacity: Floats) -> tuple[Floats, Floats]:
        """Return supply[row, node] and need[row], with a row for each pool and needed resource."""
        need = self.contains @ (self.requests * self.replicas[:, None])
        pools, resources = np.nonzero(need)
        return self.nodes[pools] * capacity.T[resources], need[pools, resources]


def _masks(
    cluster: Cluster, requests: Floats, entries: list[Confined], by_size: bool
) -> tuple[list[Mask], list[int], list[int]]:
    """Return the distinct masks; each entry's, less the nodes too small for it; and its own."""
    shapes, shape_of = np.unique(cluster.allocatable, axis=0, return_inverse=True)
    by_size = by_size and len(shapes) * len(entries) <= _MOST_COMPARISONS
    fits = np.ones((len(entries), len(shapes) if by_size else 0), dtype=bool)
    for resource in range(len(cluster.resources) if by_size else 0):
        fits &= requests[:, resource, None] <= shapes[:, resource]
    masks: list[Mask] = []
    by_content: dict[bytes, int] = {}
    by_identity: dict[tuple[int, bytes], int] = {}

    def number(mask: Mask, fit: Mask) -> int:
        key = (id(mask), fit.tobytes())
        if key not in by_identity:
            nodes = mask & fit[shape_of] if len(fit) else mask
            by_identity[key] = by_content.setdefault(np.packbits(nodes).tobytes(), len(masks))
            if by_identity[key] == len(masks):
                masks.append(nodes)
        return by_identity[key]

    unsized = np.zeros(0, dtype=bool)
    sized = [number(entry.nodes, fit) for entry, fit in zip(entries, fits, strict=True)]
    return masks, sized, [number(entry.nodes, unsized) for entry in entries]
