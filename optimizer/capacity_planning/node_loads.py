"""Puts the pods and offers in the terms of `Patterns`, and its answers back in theirs."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable

import numpy as np
from numpy.random import Generator

from kubeplace.optimizer.capacity_planning.covering import Outline
from kubeplace.optimizer.capacity_planning.demand_rows import Floats, Part, Row
from kubeplace.optimizer.capacity_planning.packing import Hosts, Quota
from kubeplace.optimizer.capacity_planning.patterns import Patterns
from kubeplace.optimizer.node_selection.offers import Offer
from kubeplace.optimizer.problem.clock import Clock

_FEW_ITEMS, _MOST_ITEMS = 120, 400


class Loading:
    """The pods that `settled` has on kept nodes are left out. `types` limits the offers."""

    def __init__(self, outline: Outline, settled: Hosts, types: Collection[str] | None) -> None:
        self.outline, site = outline, outline.trials.site
        self.settled = {pod: node for pod, node in settled.items() if node in site.kept}
        self.types = types
        self.exhaustive = not site.kept and types is None
        self.needs = outline.needs(p for p in outline.trials.pods if p.key not in self.settled)
        first, cluster = len(site.kept), outline.rules.cluster
        parts = self.needs.divided(site.zone_keys, outline.spot, site.spot_targets)
        self.per_node: dict[int, int] = {}
        for slots in self.needs.slots():
            for group in slots.groups:
                self.per_node[group] = min(slots.per_node, self.per_node.get(group, 2**31))
        self.items = self._items(parts, apart=True)
        if len(self.items) > _FEW_ITEMS:
            self.items = self._items(parts, apart=False)
        self.patterns: Patterns | None = None
        if not 0 < len(self.items) <= _MOST_ITEMS or outline.rules.fit is None:
            return
        most = np.array([self._most(item)[first:] for item in self.items], dtype=np.int64).T
        bins: dict[Hashable, list[int]] = defaultdict(list)
        for number, offer in enumerate(outline.offers):
            if types is None or offer.type.name in types:
                room = outline.free[first + number]
                bins[offer.price, room.tobytes(), most[number].tobytes()].append(number)
        self.bins = list(bins.values())
        numbers = [alike[0] for alike in self.bins]
        if numbers and most[numbers].any(0).all():
            self.patterns = Patterns(
                cluster.requests[[item[0].group for item in self.items]],
                np.array([sum(part.replicas for part in item) for item in self.items]),
                np.maximum(0, outline.free[first:][numbers]),
                outline.program.prices[numbers],
                most[numbers],
            )

    def _items(self, parts: list[Part], apart: bool) -> list[list[Part]]:
        """Merge parts of one size and mask. With `apart`, not those limited on each node."""
        groups = self.outline.rules.cluster.groups
        items: dict[Hashable, list[Part]] = defaultdict(list)
        for part in parts:
            limited = self.per_node.get(part.group, part.replicas) < len(groups[part.group].pods)
            own = part.group if apart and limited else None
            items[groups[part.group].request, part.nodes.tobytes(), own].append(part)
        return list(items.values())

    def _most(self, item: list[Part]) -> Floats:
        most = sum(min(part.replicas, self.per_node.get(part.group, 2**31)) for part in item)
        places: Floats = np.minimum(most, self.needs.places([item[0].group])) * item[0].nodes
        return places

    def row(self, rng: Generator, clock: Clock) -> Row | None:
        """Return a condition on every fleet that knows how pods pack."""
        if self.patterns is None:
            return None
        held, need = self.patterns.worth(rng, clock)
        supply = np.zeros(len(self.outline.offers))
        for numbers, value in zip(self.bins, held.tolist(), strict=True):
            supply[numbers] = value
        return Row(supply, need * (1 - 1e-9)) if self.exhaustive else None

    def fleet(self, rng: Generator, clock: Clock) -> list[tuple[Offer, Quota]]:
        """Return nodes, each with how many pods of each size it is meant for."""
        if self.patterns is None:
            return []
        outline, nodes = self.outline, []
        spent: Counter[str] = Counter()
        for load in sorted(self.patterns.cheaper(rng, clock)):
            offers = [outline.offers[number] for number in self.bins[load.bin]]
            if outline.zoneless:
                offers = list(outline.market.in_zone(offers[0]).values())
            offer = min(offers, key=lambda offer: spent[offer.zone])
            spent[offer.zone] += offer.price
            quota: Quota = Counter()
            for item, count in zip(self.items, load.counts, strict=True):
                if count:
                    pod = outline.rules.cluster.pod(item[0].group)
                    alone = len({part.group for part in item}) == 1
                    quota[pod.spec.requests, pod.key if alone else None] += count
            nodes.append((offer, quota))
        return nodes
