"""Proposes cheaper fleets that are much like one that works."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from kubeplace.optimizer.capacity_planning.covering import Outline
from kubeplace.optimizer.capacity_planning.offer_fit import Amounts
from kubeplace.optimizer.capacity_planning.packing import Packing
from kubeplace.optimizer.node_selection.offers import Fleet, Offer

_DRAWS, _MOST_TRIES = 100, 2


class Trimmer:
    def __init__(self, outline: Outline) -> None:
        self.outline, market = outline, outline.market
        rooms = dict(
            zip(outline.offers, outline.free[len(outline.trials.site.kept) :], strict=True)
        )
        by_type = {(offer.type, offer.spot): room for offer, room in rooms.items()}
        self.resources = outline.rules.cluster.resources
        self.room = {o: rooms.get(o, by_type[o.type, o.spot]) for o in market.offers}
        self.alike: dict[int, list[Offer]] = defaultdict(list)  # the cheapest first
        self.ranked = sorted(market.offers, key=lambda offer: offer.price)
        self.number = {offer: number for number, offer in enumerate(self.ranked)}
        self._tries: Counter[int] = Counter()
        for offer in self.ranked:
            self.alike[market.kinds[offer]].append(offer)

    def _cheaper(self, offer: Offer) -> Iterator[Offer]:
        return (o for o in self.alike[self.outline.market.kinds[offer]] if o.price < offer.price)

    def _load(self, packing: Packing, name: str) -> Amounts:
        cluster = packing.rules.cluster
        node = cluster.node_number[name]
        used = zip(
            cluster.resources, packing.end.used[node], packing.rules.origin.used[node], strict=True
        )
        load = {resource: now - daemons for resource, now, daemons in used}
        return np.array([load.get(resource, 0) for resource in self.resources])

    def snug(self, packing: Packing) -> dict[str, Offer]:
        """Drop the empty nodes, and swap each other one for the cheapest that holds its pods."""
        fleet = dict(packing.fleet)
        for name, offer in packing.fleet.items():
            if not (load := self._load(packing, name)).any():
                del fleet[name]
                continue
            for other in self._cheaper(offer):
                roomy = (self.room[other] >= load).all() and _attaches_as_many(other, offer)
                if roomy and self.outline.program.within_cap((fleet | {name: other}).values()):
                    fleet[name] = other
                    break
        return fleet

    def neighbour(self, fleet: Fleet, rng: Generator) -> tuple[Fleet, list[Offer]] | None:
        """Return the fleet less a few nodes, and others that cost no more to put in their place."""
        names = list(fleet)
        for _ in range(_DRAWS if names else 0):
            gone = {names[number] for number in rng.integers(len(names), size=rng.integers(1, 4))}
            rest = {name: offer for name, offer in fleet.items() if name not in gone}
            budget, added = sum(fleet[name].price for name in gone), []
            for _ in range(rng.integers(3)):
                # Types in use are likely to be good ones, and so are the largest that can be had.
                offers = self.ranked[: bisect_right(self.ranked, budget, key=lambda o: o.price)]
                if rng.random() < 0.5:
                    types = {offer.type for offer in fleet.values()}
                    offers = [offer for offer in offers if offer.type in types]
                if offers:
                    added.append(offers[int(len(offers) * rng.random() ** 0.5)])
                    budget -= added[-1].price
            whole = [*rest.values(), *added]
            key = hash(frozenset(Counter(map(self.number.get, whole)).items()))
            if self._tries[key] < _MOST_TRIES and self.outline.covers(whole):
                self._tries[key] += 1
                if Counter(whole) != Counter(fleet.values()):
                    return rest, added
        return None


def _attaches_as_many(offer: Offer, other: Offer) -> bool:
    limit, needed = offer.type.attach_limit, other.type.attach_limit
    return limit is None or (needed is not None and limit >= needed)
