"""What to add to a fleet that left pods out, and why nothing would help."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from kubeplace.models.node import ZONE
from kubeplace.models.topology import Mask
from kubeplace.optimizer.capacity_planning.candidates import Site
from kubeplace.optimizer.capacity_planning.demand_rows import Needs, Row
from kubeplace.optimizer.capacity_planning.offer_fit import Market, fitting, free_room, reworded
from kubeplace.optimizer.capacity_planning.packing import Packing, seeded
from kubeplace.optimizer.capacity_planning.program import Program
from kubeplace.optimizer.explainer.obstacles import Obstacles
from kubeplace.optimizer.node_selection.offers import Offer
from kubeplace.optimizer.problem.clock import Clock


class Shortfall:
    """The failed placement, beside one empty node of each offer."""

    def __init__(
        self, site: Site, market: Market, failure: Packing, offers: Sequence[Offer]
    ) -> None:
        self.market, self.offers, self.fleet = market, offers, failure.fleet
        self.rules = site.rules({**failure.fleet, **site.buy(offers)}, failure.pods, failure.lost)
        self.zone_keys = site.zone_keys
        self.first = len(self.rules.cluster.nodes) - len(offers)
        self.placement = seeded(self.rules, failure.hosts)
        self.free = free_room(self.rules, self.placement)
        self.waiting = self.placement.unplaced()
        self.masks = {group: self._admitting(group) for group in self.waiting}

    def _fitting(self, group: int) -> Mask:
        nodes = fitting(self.rules, self.free, group) & self.rules.cluster.groups[group].movable
        nodes[: self.first] = False
        return nodes

    def _admitting(self, group: int) -> Mask:
        rules, nodes = self.rules, self._fitting(group)
        if rules.refusers(group) != [rules.fit]:
            verdicts: dict[object, bool] = {}
            for node in nodes.nonzero()[0].tolist():
                offer = self.offers[node - self.first]
                if (kind := (self.market.kinds[offer], offer.type.attach_limit)) not in verdicts:
                    verdicts[kind] = rules.admits(self.placement, group, node)
                nodes[node] = verdicts[kind]
        return nodes

    def remedy(self, max_types: int | None, padding: float, clock: Clock) -> list[Offer]:
        """Choose cheap nodes for the pods that an empty node would take."""
        rows = [row._replace(supply=row.supply[self.first :]) for row in self._rows()]
        bought = {offer.type.name for offer in self.fleet.values()}
        return Program(self.offers, rows, max_types, bought).good(padding, clock) or []

    def _rows(self) -> Iterator[Row]:
        """A zone that a spread closes for the next replica opens again for a later one."""
        cluster, masks = self.rules.cluster, dict(self.masks)
        zones = cluster.index.topology(ZONE)
        spot = np.array([node.is_spot for node in cluster.nodes], dtype=bool)
        shares: dict[int, dict[int, int]] = defaultdict(dict)  # by zone and group
        for group, replicas in self.waiting.items():
            spreads = cluster.pod(group).spec.spread
            if any(spread.hard and spread.topology_key in self.zone_keys for spread in spreads):
                masks[group] = self._fitting(group) & np.isin(spot, spot[self.masks[group]])
                admitting = set(zones.array[self.masks[group]].tolist())
                every = sorted(set(zones.array[masks[group]].tolist()))
                for turn, zone in enumerate(sorted(every, key=lambda zone: zone not in admitting)):
                    shares[zone][group] = (replicas + len(every) - 1 - turn) // len(every)
        yield from Needs(self.rules, self.free, self.waiting, masks).rows(beside_empty_nodes=True)
        for zone, counts in shares.items():
            within = {group: masks[group] & (zones.array == zone) for group in counts}
            yield from Needs(self.rules, self.free, counts, within).rows()

    def roomy(self) -> list[Offer]:
        """Choose the largest nodes for the pods left out, where their partners could join them."""
        volume = (np.maximum(0, self.free) / np.maximum(1, self.free.max(0)))[:, :3].min(1)
        chosen: dict[Offer, int] = {}
        for group, replicas in self.waiting.items():
            nodes = self._fitting(group).nonzero()[0].tolist()
            largest = {self.offers[n - self.first].zone: n for n in sorted(nodes, key=volume.item)}
            for node in largest.values():
                offer = self.offers[node - self.first]
                chosen[offer] = max(chosen.get(offer, 0), -(-replicas // len(largest)))
        return [offer for offer, count in chosen.items() for _ in range(count)]

    def wants_company(self) -> bool:
        return any(
            self.rules.cluster.pod(group).spec.affinity or self.rules.cluster.pod(group).spec.claims
            for group in self.waiting
        )

    def reasons(self, otherwise: str) -> dict[str, str]:
        """Name the pods left out. `otherwise` is the reason if some new node would take one."""
        groups, obstacles = self.rules.cluster.groups, Obstacles(self.rules, self.placement)

        @cache
        def reason(group: int) -> str:
            nodes = self._fitting(group)
            why = obstacles.why_not(group, nodes if nodes.any() else None)
            if why is None or self.masks[group].any():
                return otherwise
            return why if groups[group].hold else f"no further node would take it: {reworded(why)}"

        return {
            pod.key: reason(group)
            for group, count in self.waiting.items()
            for pod in groups[group].pods[-count:]
        }
