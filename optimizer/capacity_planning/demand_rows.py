"""Linear conditions that every fleet for some pods has to meet. They ignore how pods pack."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kubeplace.models.cluster import CPU, MEMORY
from kubeplace.models.pod import Owner
from kubeplace.models.topology import Mask
from kubeplace.optimizer.capacity_planning.offer_fit import Amounts
from kubeplace.optimizer.problem.rules import Rules
from kubeplace.plugins.filters.pod_anti_affinity import PodAntiAffinity
from kubeplace.plugins.filters.pod_topology_spread import PodTopologySpread
from kubeplace.plugins.hints import Slots
from kubeplace.plugins.shared.spread_domains import spread_rules

Floats = NDArray[np.float64]
# Leaving conditions out only loosens the bound.
_MOST_POOLS, _MOST_SIZES = 32, 60


class Row(NamedTuple):
    supply: Floats  # by node
    need: float
    divisible: bool = False  # cpu or memory, of which packing wastes some
    unless_alone: Mask | None = None  # as a spare row, it holds only with two of these nodes


class Part(NamedTuple):
    """Replicas of a group that have to run on certain nodes."""

    group: int
    nodes: Mask
    replicas: int


class _Limit(NamedTuple):
    """The least and the most of some groups' pods in any one of their zones."""

    groups: list[int]
    zones: list[Mask]
    least: int
    most: int


def _usable(free: Amounts, requests: Amounts) -> Floats:
    """Cut each resource down to what these pods could use before another runs out."""
    usable = free.astype(np.float64)
    for resource, asked in enumerate(requests.T):
        asking = requests[asked > 0]
        for other in asking.all(0).nonzero()[0].tolist() if len(asking) else ():
            ratio = (asking[:, resource] / asking[:, other]).max()
            most = np.ceil(free[:, other] * ratio * (1 + 1e-12))
            usable[:, resource] = np.minimum(usable[:, resource], most)
    return usable


class Needs:
    """`masks` has, for each group of `replicas`, the nodes that could take one of its pods."""

    def __init__(
        self, rules: Rules, free: Amounts, replicas: Mapping[int, int], masks: Mapping[int, Mask]
    ) -> None:
        self.rules, self.cluster, self.masks = rules, rules.cluster, masks
        self.replicas = {g: count for g, count in replicas.items() if count and masks[g].any()}
        self.free = _usable(np.maximum(free, 0), self.cluster.requests[list(self.replicas)])

    def rows(self, beside_empty_nodes: bool = False) -> Iterator[Row]:
        yield from self._pooled([Part(g, self.masks[g], n) for g, n in self.replicas.items()])
        yield from self._by_size()
        for slots in self.slots(beside_empty_nodes):
            if groups := [group for group in slots.groups if group in self.replicas]:
                total = sum(self.replicas[group] for group in groups)
                yield Row(np.minimum(self.places(groups), slots.per_node), total)

    def slots(self, beside_empty_nodes: bool = False) -> Iterator[Slots]:
        """A spread limits each node only while some domain is empty, which a fleet can avoid."""
        for plugin in self.rules.plugins:
            if beside_empty_nodes or not isinstance(plugin, PodTopologySpread):
                yield from self.rules.hints[plugin].slots()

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
                yield Row(self.places(groups) * ~spot, beyond)
                parts += self._alike(groups, ~spot, beyond)
        if members:
            yield from self._pooled(parts)

    def zonal(self, keys: Collection[str], lost: Mask | None = None) -> Iterator[Row]:
        """Pods that spread over zones, or avoid each other there, need room in several."""
        limits = [*self._spreads(keys, lost), *self._exclusions(keys)]
        for groups, zones, least, most in limits:
            places, total = self.places(groups), sum(self.replicas[group] for group in groups)
            for zone in zones:
                yield Row(places * zone, least)
                yield Row(places * ~zone, total - most)
        yield from self._pooled(self._shares(limits))

    def divided(
        self, keys: Collection[str], spot: Mask, targets: Mapping[Owner, int]
    ) -> list[Part]:
        """Divide all the pods into parts, each on as few nodes as one of its rules demands."""
        tied: dict[int, list[Part]] = {}
        for groups, zones, least, _ in (*self._spreads(keys, None), *self._exclusions(keys)):
            if len(groups) == 1 and 0 < least * len(zones) <= self.replicas[groups[0]]:
                tied[groups[0]] = [
                    part for zone in zones for part in self._alike(groups, zone, least)
                ]
        parts = []
        for group, replicas in self.replicas.items():
            workload = self.cluster.groups[group].workload
            if workload and replicas > targets.get(workload, replicas):
                tied[group] = self._alike([group], ~spot, replicas - targets[workload])
            own = [part for part in tied.get(group, ()) if part.nodes.any()]
            rest = Part(group, self.masks[group], replicas - sum(part.replicas for part in own))
            parts += [*own, rest] if rest.replicas else own
        return parts

    def zonal_spare(self, keys: Collection[str]) -> Iterator[Row]:
        """The same after the loss of a node, which ends its zone as a domain if it was alone."""
        limits = [
            limit
            for limit in self._spreads(keys, None)
            if np.logical_or.reduce(limit.zones).all() and limit.least
        ]
        zones = {zone.tobytes(): zone for limit in limits for zone in limit.zones}
        shares = self._shares(limits)
        for zone in zones.values():
            rows = [*self._pooled([part for part in shares if not (part.nodes & ~zone).any()])]
            rows += [
                Row(self.places(limit.groups) * zone, limit.least)
                for limit in limits
                if any(np.array_equal(zone, own) for own in limit.zones)
            ]
            yield from (row._replace(unless_alone=zone) for row in rows)
        for groups, others, _, most in self._exclusions(keys):
            total = sum(self.replicas[group] for group in groups)
            yield from (Row(self.places(groups) * ~zone, total - most) for zone in others)

    def _shares(self, limits: Sequence[_Limit]) -> list[Part]:
        """Tie to each zone the pods that it must have, whether by a limit or by their masks."""
        counted: set[int] = set()
        parts = []
        for groups, zones, least, _ in limits:
            if least and counted.isdisjoint(groups):  # no pod may be counted twice
                counted.update(groups)
                parts += [part for zone in zones for part in self._alike(groups, zone, least)]
        others = self.replicas.keys() - counted if parts else set()
        return parts + [Part(g, self.masks[g], self.replicas[g]) for g in sorted(others)]

    def _spreads(self, keys: Collection[str], lost: Mask | None) -> Iterator[_Limit]:
        if not any(isinstance(plugin, PodTopologySpread) for plugin in self.rules.plugins):
            return
        for rule in spread_rules(self.cluster, hard=True):
            groups, topology = sorted(rule.counted.groups), rule.counted.topology
            alone = rule.owners.groups == rule.counted.groups <= self.replicas.keys()
            if topology.key not in keys or not alone or len(topology.members) < 2:
                continue
            zones, skew = (
                [topology.array == zone for zone in topology.members],
                rule.spread.max_skew,
            )
            total = sum(self.replicas[group] for group in groups)
            if lost is not None:
                # Only if every zone must have had a node are the others known to be domains.
                if total <= skew * (len(zones) - 1):
                    continue
                zones = [zone for zone in zones if (zone & ~lost).any()]
            slack = skew * (len(zones) - 1)
            least = max(0, -((slack - total) // len(zones)))
            yield _Limit(groups, zones, least, (total + slack) // len(zones))

    def _exclusions(self, keys: Collection[str]) -> Iterator[_Limit]:
        for plugin in self.rules.plugins:
            for rule in plugin.rules if isinstance(plugin, PodAntiAffinity) else ():
                groups = sorted(rule.owners.groups & self.replicas.keys())
                topology = rule.owners.topology
                if topology.key in keys and rule.own and groups and topology.labelled.all():
                    zones = [topology.array == zone for zone in topology.members]
                    total = sum(self.replicas[group] for group in groups)
                    yield _Limit(groups, zones, int(total >= len(zones)), 1)

    def _alike(self, groups: Sequence[int], nodes: Mask, replicas: int) -> list[Part]:
        """Stand for any of these groups' pods, if they all ask for the same."""
        if len({self.cluster.groups[group].request for group in groups}) > 1 or not replicas:
            return []
        return [Part(groups[0], self._anywhere(groups) & nodes, replicas)]

    def _anywhere(self, groups: Sequence[int]) -> Mask:
        nodes: Mask = np.logical_or.reduce([self.masks[group] for group in groups])
        return nodes

    def places(self, groups: Sequence[int]) -> Floats:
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
            yield Row(self.places(groups[larger].tolist()), int(counts[larger].sum()))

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
