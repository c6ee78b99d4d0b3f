"""Linear conditions that every fleet for some pods has to meet. They ignore how pods pack."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kubeplace.models.cluster import CPU, MEMORY
from kubeplace.models.pod import Owner
from kubeplace.models.topology import Mask
from kubeplace.optimizer.rules import Rules
from kubeplace.optimizer.sizing.market import Amounts
from kubeplace.plugins.pod_anti_affinity import PodAntiAffinity
from kubeplace.plugins.pod_topology_spread import PodTopologySpread
from kubeplace.plugins.spread_domains import spread_rules

Floats = NDArray[np.float64]
# Leaving conditions out only loosens the bound.
_MOST_POOLS, _MOST_SIZES = 32, 60


class Row(NamedTuple):
    supply: Floats  # by node
    need: float
    divisible: bool = False  # cpu or memory, of which packing wastes some


class Part(NamedTuple):
    """Replicas of a group that have to run on certain nodes."""

    group: int
    nodes: Mask
    replicas: int


class Needs:
    """`masks` has, for each group of `replicas`, the nodes that could take one of its pods."""

    def __init__(
        self, rules: Rules, free: Amounts, replicas: Mapping[int, int], masks: Mapping[int, Mask]
    ) -> None:
        self.rules, self.cluster, self.masks = rules, rules.cluster, masks
        self.free = np.maximum(free, 0).astype(np.float64)
        self.replicas = {g: count for g, count in replicas.items() if count and masks[g].any()}

    def rows(self) -> Iterator[Row]:
        yield from self._pooled([Part(g, self.masks[g], n) for g, n in self.replicas.items()])
        yield from self._by_size()
        for plugin in self.rules.plugins:
            for slots in plugin.slots():
                if groups := [group for group in slots.groups if group in self.replicas]:
                    total = sum(self.replicas[group] for group in groups)
                    yield Row(np.minimum(self._places(groups), slots.per_node), total)

    def on_demand(self, spot: Mask, targets: Mapping[Owner, int]) -> Iterator[Row]:
        """What exceeds a workload's spot target runs on demand."""
        parts = []
        members: dict[Owner, list[int]] = defaultdict(list)
        for group, count in self.replicas.items():
            if (workload := self.cluster.groups[group].workload) and workload in targets:
                members[workload].append(group)
            else:
                parts.append(Part(group, self.masks[group], count))
        for workload, groups in members.items():
            beyond = sum(self.replicas[group] for group in groups) - targets[workload]
            if beyond > 0:
                yield Row(self._places(groups) * ~spot, beyond)
                parts += self._alike(groups, ~spot, beyond)
        if members:
            yield from self._pooled(parts)

    def zonal(self, keys: Collection[str], with_spreads: bool) -> Iterator[Row]:
        """Pods that spread over zones, or avoid each other there, need room in several."""
        parts: dict[int, list[Part]] = {}
        for groups, zones, least, most in self._zone_limits(keys, with_spreads):
            places, total = self._places(groups), sum(self.replicas[group] for group in groups)
            for zone in zones:
                yield Row(places * zone, least)
                yield Row(places * ~zone, total - most)
            if parts.keys().isdisjoint(groups):  # no pod may be counted twice
                parts |= {group: [] for group in groups}
                parts[groups[0]] = [p for zone in zones for p in self._alike(groups, zone, least)]
        yield from self._pooled([part for found in parts.values() for part in found])

    def _zone_limits(
        self, keys: Collection[str], with_spreads: bool
    ) -> Iterator[tuple[list[int], list[Mask], int, int]]:
        """Yield groups, their zones, and the least and the most of their pods in any one."""
        for plugin in self.rules.plugins:
            if isinstance(plugin, PodTopologySpread) and with_spreads:
                for rule in spread_rules(self.cluster, hard=True):
                    groups, topology = sorted(rule.counted.groups), rule.counted.topology
                    zones, skew = len(topology.members), rule.spread.max_skew
                    alone = rule.owners.groups == rule.counted.groups <= self.replicas.keys()
                    if topology.key in keys and alone and zones > 1:
                        total = sum(self.replicas[group] for group in groups)
                        least = max(0, -((skew * (zones - 1) - total) // zones))
                        most = (total + skew * (zones - 1)) // zones
                        yield groups, [topology.array == z for z in topology.members], least, most
            elif isinstance(plugin, PodAntiAffinity):
                for avoiding in plugin.rules:
                    groups = sorted(avoiding.owners.groups & self.replicas.keys())
                    topology = avoiding.owners.topology
                    if topology.key in keys and avoiding.own and groups and topology.labelled.all():
                        masks = [topology.array == zone for zone in topology.members]
                        total = sum(self.replicas[group] for group in groups)
                        yield groups, masks, int(total >= len(masks)), 1

    def _alike(self, groups: Sequence[int], nodes: Mask, replicas: int) -> list[Part]:
        """Stand for any of these groups' pods, if they all ask for the same."""
        if len({self.cluster.groups[group].request for group in groups}) > 1 or not replicas:
            return []
        return [Part(groups[0], self._anywhere(groups) & nodes, replicas)]

    def _anywhere(self, groups: Sequence[int]) -> Mask:
        nodes: Mask = np.logical_or.reduce([self.masks[group] for group in groups])
        return nodes

    def _places(self, groups: Sequence[int]) -> Floats:
        """Count how many of these groups' pods each node could hold at most."""
        least = self.cluster.requests[list(groups)].min(0)
        places: Floats = (self.free[:, least > 0] // least[least > 0]).min(1)
        return places * self._anywhere(groups)

    def _by_size(self) -> Iterator[Row]:
        """Pods of at least some size take whole places of that size."""
        groups = np.array(list(self.replicas), dtype=np.int64)
        requests, counts = self.cluster.requests[groups], np.array(list(self.replicas.values()))
        sizes = np.unique(requests, axis=0)
        shares = (sizes / np.maximum(1, requests.max(0, initial=0))).sum(1)
        for size in sizes[np.argsort(-shares, kind="stable")[:_MOST_SIZES]]:
            larger = (requests >= size).all(1)
            yield Row(self._places(groups[larger].tolist()), int(counts[larger].sum()))

    def _pooled(self, parts: Sequence[Part]) -> Iterator[Row]:
        """Each set of nodes has room for all the pods that are confined to it."""
        masks: dict[bytes, Mask] = {}
        asked: dict[bytes, Floats] = defaultdict(lambda: np.zeros(len(self.cluster.resources)))
        pods: Counter[bytes] = Counter()
        for group, nodes, replicas in parts:
            if nodes.any():
                masks[key := nodes.tobytes()] = nodes
                asked[key] += self.cluster.requests[group] * float(replicas)
                pods[key] += replicas
        if not masks:
            return
        every, amounts = np.array(list(masks.values())), np.array(list(asked.values()))
        for pool in (every.any(0), *(masks[key] for key, _ in pods.most_common(_MOST_POOLS))):
            need = amounts[~(every & ~pool).any(1)].sum(0)
            for resource in need.nonzero()[0].tolist():
                yield Row(self.free[:, resource] * pool, need[resource], resource in (CPU, MEMORY))
