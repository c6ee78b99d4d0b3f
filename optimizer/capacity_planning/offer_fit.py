"""Asks the rules what each offer could hold, and keeps the types that no other beats."""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np
from numpy.typing import NDArray

from kubeplace.models.node import HOSTNAME
from kubeplace.models.placement import Placement
from kubeplace.models.pod import Pod
from kubeplace.models.topology import Mask
from kubeplace.optimizer.capacity_planning.candidates import Site
from kubeplace.optimizer.explainer.obstacles import Obstacles
from kubeplace.optimizer.node_selection.offers import Offer
from kubeplace.optimizer.problem.rules import Rules

Amounts = NDArray[np.int64]
_PERMUTED_ZONES = 4


def free_room(rules: Rules, placement: Placement) -> Amounts:
    """[node, resource]. Without NodeResourcesFit, more than all the pods could ask for."""
    cluster = rules.cluster
    if rules.fit is None:
        return np.full(cluster.room.shape, 2**56)
    return cluster.room - np.array(placement.used, dtype=np.int64).reshape(cluster.room.shape)


def fitting(rules: Rules, free: Amounts, group: int) -> Mask:
    request = rules.cluster.requests[group]
    fits: Mask = rules.mask(group) & ((free >= request) | (request == 0)).all(1)
    return fits


@dataclass(frozen=True, eq=False)
class Market:
    offers: list[Offer]
    kinds: dict[Offer, int]  # offers of one kind differ only in room, attach limit and price
    zones: list[str]
    symmetric: bool  # swapping two zones changes nothing
    refused: dict[str, str]  # the pods that no node can hold, with the reason

    def in_zone(self, offer: Offer) -> dict[str, Offer]:
        return {o.zone: o for o in self.offers if o.type is offer.type and o.spot == offer.spot}

    def mirrors(self, offers: Sequence[Offer]) -> list[list[Offer]]:
        """Return these offers, and the same with the zones swapped where that changes nothing."""
        if not self.symmetric or len(self.zones) > _PERMUTED_ZONES:
            return [list(offers)]
        twins = [(self.in_zone(offer), self.zones.index(offer.zone)) for offer in offers]
        return [[twin[order[zone]] for twin, zone in twins] for order in permutations(self.zones)]

    def dealt(self, offers: Sequence[Offer]) -> list[Offer]:
        """Deal the same machines out evenly over the zones, which must be symmetric."""
        twins = {offer: self.in_zone(offer) for offer in set(offers)}
        spent: dict[tuple[bool, str], int] = defaultdict(int)
        dealt = []
        for offer in sorted(offers, key=lambda offer: (-offer.price, offer.type.name)):
            zone = min(self.zones, key=lambda z: (spent[offer.spot, z], spent[not offer.spot, z]))
            spent[offer.spot, zone] += offer.price + 1
            dealt.append(twins[offer][zone])
        return dealt


def survey(site: Site, offers: Sequence[Offer], pods: Sequence[Pod]) -> Market:
    """Compile one node of every offer, beside the nodes that are kept."""
    rules = site.rules(site.buy(offers), pods)
    cluster, first = rules.cluster, len(site.kept)
    free = free_room(rules, rules.origin)
    usable: Mask = free.min(1, initial=0) >= 0  # else its daemons alone overfill it
    usable[:first] = True
    refused: dict[str, str] = {}
    useful = np.zeros(len(cluster.nodes), dtype=bool)
    for number, group in enumerate(cluster.groups):
        if group.blocks_scale_down:
            fits = fitting(rules, free, number) & usable
            useful |= fits
            if group.pending and not (group.movable and fits.any()):
                reason = _why_not(rules, number, usable)
                refused |= dict.fromkeys((pod.key for pod in group.pods), reason)
    signatures = _signatures(site, rules)
    # Room beyond what all the pods ask for is worth nothing.
    sizes = [len(group.pods) * group.blocks_scale_down for group in cluster.groups]
    room = np.minimum(free, np.array(sizes, dtype=np.float64) @ cluster.requests)
    by_type: dict[str, list[int]] = defaultdict(list)
    for number, offer in enumerate(offers):
        if useful[first + number]:
            by_type[offer.type.name].append(number)
    rivals: dict[Hashable, list[tuple[list[float], list[int]]]] = defaultdict(list)
    for numbers in by_type.values():
        limit = offers[numbers[0]].type.attach_limit
        merits = [-float(offers[number].price) for number in numbers]
        merits += [*room[first:][numbers].ravel(), np.inf if limit is None else limit]
        kind = tuple((offers[n].zone, offers[n].spot, signatures[n]) for n in numbers)
        rivals[kind].append((merits, numbers))
    chosen = sorted(n for types in rivals.values() for n in _unbeaten(types))
    numbered: dict[Hashable, int] = {}
    kinds = {
        offers[n]: numbered.setdefault(
            (offers[n].zone, offers[n].spot, signatures[n]), len(numbered)
        )
        for n in chosen
    }
    by_zone: dict[str, list[Hashable]] = defaultdict(list)
    for n in chosen:
        by_zone[offers[n].zone].append((offers[n].type.name, offers[n].spot, signatures[n]))
    symmetric = not site.kept and len({tuple(found) for found in by_zone.values()}) == 1
    return Market(list(kinds), kinds, list(by_zone), symmetric, refused)


def _signatures(site: Site, rules: Rules) -> Sequence[Hashable]:
    """For each new node, all that a rule can tell it apart by, but for its size and zone."""
    cluster = rules.cluster
    holders = [number for number, group in enumerate(cluster.groups) if group.blocks_scale_down]
    masks = {id(mask): mask for mask in map(rules.mask, holders)}
    keys = set()
    for spec in (group.pods[0].spec for group in cluster.groups):
        keys |= {term.topology_key for term in (*spec.affinity, *spec.anti_affinity)}
        if hard := {spread.topology_key for spread in spec.spread if spread.hard}:
            keys |= hard
            # A node that the pod may not enter can still be one of its domains.
            for mask in (
                cluster.index.selected_by(spec),
                cluster.index.tolerated_by(spec.tolerations),
            ):
                masks[id(mask)] = mask
    told = sorted(keys - {HOSTNAME, *site.zone_keys})
    columns = np.packbits(np.array([cluster.index.all, *masks.values()]), axis=0).T
    return [
        (column.tobytes(), tuple(map(node.labels.get, told)), frozenset(daemons))
        for node, column, daemons in zip(
            cluster.nodes, columns, rules.origin.groups_on, strict=True
        )
    ][len(site.kept) :]


def _unbeaten(types: list[tuple[list[float], list[int]]]) -> list[int]:
    """Return the offers of each type unless another type is as good in every way."""
    kept = np.empty((0, len(types[0][0])))
    offers = []
    for merits, numbers in sorted(types, key=lambda entry: entry[0], reverse=True):
        if not (kept >= merits).all(1).any():
            kept = np.vstack([kept, merits])
            offers += numbers
    return offers


def _why_not(rules: Rules, group: int, usable: Mask) -> str:
    if hold := rules.cluster.groups[group].hold:
        return hold.reason
    if not usable.any():
        return "no type is on offer that holds even its own daemons"
    reason = reworded(Obstacles(rules, rules.origin).why_not(group, usable) or "")
    if (
        "NodeAffinity" in reason
        and not rules.cluster.index.selected_by(rules.cluster.pod(group).spec).any()
    ):
        reason += (
            ". Spot is bought only for a workload's kubeplace/spot-percent"
            if "spot" in reason.lower()
            else ". Check --zones, --types and --arch, or add the label to the catalog"
        )
    return f"no type holds it: {reason}"


def reworded(reason: str) -> str:
    """Drop the counts of nodes, which mean nothing where there is one of each offer."""
    return re.sub(r" \(\d+ nodes?\)", "", reason).replace("no node has", "none has")
