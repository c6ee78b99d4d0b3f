"""Tries a fleet: places every pod on it, and again after each loss that it has to survive."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from numpy.random import Generator

from kubeplace.models.pod import Pod
from kubeplace.optimizer.capacity_planning.candidates import Site
from kubeplace.optimizer.capacity_planning.demand import pending
from kubeplace.optimizer.capacity_planning.packing import (
    Hosts,
    Packing,
    fill,
    pack_quickly,
    pack_thoroughly,
    seeded,
)
from kubeplace.optimizer.node_selection.offers import Fleet, Offer, price_of
from kubeplace.optimizer.problem.clock import Clock
from kubeplace.optimizer.waves.sequencer import Schedule

Survive = Literal["node", "zone"] | None
ANY_NEW_NODE = ""
FEW_PODS = 300  # beyond, placing them all anew is no way to recover from a loss


class Outage(NamedTuple):
    name: str
    nodes: frozenset[str]
    likeness: Offer | str  # outages with the same leave fleets that are alike
    exemption: str  # the key under which its stranded pods are noted


@dataclass(eq=False)
class Trial:
    packing: Packing
    failure: Packing | None = (
        None  # the first placement that left pods out, or that ran out of time
    )
    outage: Outage | None = None  # the loss after which it did
    in_place: dict[Outage, bool] = field(default_factory=dict)  # of the losses that are survived

    @property
    def fleet(self) -> Fleet:
        return self.packing.fleet

    @property
    def price(self) -> int:
        return price_of(self.fleet)

    @property
    def rank(self) -> tuple[int, bool, int]:
        """Lower is better."""
        return self.price, not all(self.in_place.values()), len(self.fleet)


class Trials:
    def __init__(
        self, site: Site, survive: Survive, offers: Sequence[Offer], rng: Generator
    ) -> None:
        self.site, self.survive, self.rng = site, survive, rng
        self.in_place_only = site.in_place_only
        self.pods = list(site.demand.pods)  # less those that no fleet holds
        self.spread_pods = site.over_all_zones(self.pods, offers)  # the same, for no outage
        self.unplaced: dict[str, str] = {}  # with the reason
        self.stranded: dict[str, dict[str, str]] = defaultdict(dict)  # the same, by exemption
        self.longest_seconds = 0.0  # that a quick packing has taken
        self._recoveries: dict[Offer | str, Hosts] = {}
        self._suspect: Offer | str | None = None

    def give_up(self, reasons: dict[str, str], exemption: str | None = None) -> None:
        """Stop asking for a place for these pods: at all, or after some outage."""
        if exemption is not None:
            self.stranded[exemption] |= reasons
            return
        self.unplaced |= reasons
        self.pods = [pod for pod in self.pods if pod.key not in reasons]
        self.spread_pods = [pod for pod in self.spread_pods if pod.key not in reasons]

    def outages(self, fleet: Fleet) -> Iterator[Outage]:
        kept = self.site.kept
        if self.survive == "node":
            for name, offer in sorted(fleet.items(), key=lambda entry: -entry[1].price):
                yield Outage(name, frozenset([name]), offer, ANY_NEW_NODE)
            yield from (Outage(name, frozenset([name]), name, name) for name in kept)
        elif self.survive == "zone":
            zones: dict[str, set[str]] = defaultdict(set)
            for name, offer in fleet.items():
                zones[offer.zone].add(name)
            for name, node in kept.items():
                if node.zone:
                    zones[node.zone].add(name)
            yield from (Outage(zone, frozenset(zones[zone]), zone, zone) for zone in sorted(zones))

    def pods_after(self, outage: Outage) -> list[Pod]:
        """Return the pods that have to be placed once these nodes are gone."""
        running = self.site.demand.kept.pods
        displaced = (p for p in running if p.node in outage.nodes and not p.is_daemon)
        pods = (*self.pods, *(pending(pod) for pod in displaced if not pod.terminating))
        exempt = self.stranded.get(outage.exemption, {})
        return [pod for pod in pods if pod.key not in exempt]

    def run(self, fleet: Fleet, clock: Clock, hosts: Hosts, thorough: bool = False) -> Trial:
        """`hosts` says where pods might go."""
        packing = self.pack(fleet, None, hosts, clock, thorough)
        if packing.missing:
            return Trial(packing, packing)
        return self.survival(packing, clock, thorough)

    def pack(
        self, fleet: Fleet, outage: Outage | None, hosts: Hosts, clock: Clock, thorough: bool
    ) -> Packing:
        pods, lost = (self.pods_after(outage), outage.nodes) if outage else (self.spread_pods, ())
        started, rules = clock.elapsed, self.site.rules(fleet, pods, lost)
        packing = Packing(fleet, pods, lost, rules, pack_quickly(rules, hosts, self.rng, clock))
        self.longest_seconds = max(self.longest_seconds, clock.elapsed - started)
        if not rules.cluster.nodes:
            return Packing(fleet, pods, lost, rules, packing.schedule, proven=True)
        if packing.missing and thorough and clock.left:
            searched = Packing(fleet, pods, lost, rules, *pack_thoroughly(rules, clock.part(0.3)))
            if searched.missing <= packing.missing or searched.proven:
                return searched
        return packing

    def survival(self, packing: Packing, clock: Clock, thorough: bool = False) -> Trial:
        trial, repacked = Trial(packing), set()
        may_move = not self.in_place_only and (thorough or len(self.pods) <= FEW_PODS)
        # What failed last time is the likeliest to fail again.
        outages = self.outages(packing.fleet)
        for outage in sorted(outages, key=lambda one: one.likeness != self._suspect):
            if not clock.left:
                return Trial(packing, packing, outage, trial.in_place)
            failure = self._refilled(packing, outage, clock)
            in_place = failure is None
            if failure and may_move and outage.likeness not in repacked:
                failure = self._repacked(packing.fleet, outage, clock, thorough)
                repacked.add(outage.likeness)
            elif may_move:
                failure = None
            if failure:
                self._suspect = outage.likeness
                return Trial(packing, failure, outage, trial.in_place)
            trial.in_place[outage] = in_place
        return trial

    def _repacked(
        self, fleet: Fleet, outage: Outage, clock: Clock, thorough: bool
    ) -> Packing | None:
        """Place all the pods anew on what is left. Returns the placement if it leaves any out."""
        hosts = self._recoveries.get(outage.likeness, {})
        after = self.pack(fleet, outage, hosts, clock, thorough and not hosts)
        if after.missing and hosts:
            again = self.pack(fleet, outage, {}, clock, thorough)
            after = min(again, after, key=lambda one: one.missing)
        self._recoveries[outage.likeness] = after.hosts
        return after if after.missing else None

    def _refilled(self, packing: Packing, outage: Outage, clock: Clock) -> Packing | None:
        """The same for the displaced pods alone, while all others stay where they are."""
        exempt = self.stranded.get(outage.exemption)
        if len(outage.nodes) == 1 and not exempt and self._absorbs(packing, outage, clock):
            return None
        pods = self.pods_after(outage)
        rules = self.site.rules(packing.fleet, pods, outage.nodes)
        placement = seeded(rules, packing.hosts)
        fill(rules, placement, self.rng)
        clock.spend(0.002 + 4e-5 * len(rules.cluster.snapshot.pods))
        after = Packing(packing.fleet, pods, outage.nodes, rules, Schedule([], placement, [], 0))
        return after if after.missing else None

    def _absorbs(self, packing: Packing, outage: Outage, clock: Clock) -> bool:
        """This needs no compiling, and is stricter: the node stays a domain of every spread."""
        rules, placement = packing.rules, packing.end
        node = rules.cluster.node_number[min(outage.nodes)]
        gone = dict(placement.groups_on[node])
        before = {group: dict(placement.nodes_of[group]) for group in gone}
        placement.apply({(group, node): replicas for group, replicas in gone.items()}, -1)
        displaced = [group for group in gone if rules.cluster.groups[group].blocks_scale_down]
        fill(rules, placement, self.rng, displaced, node)
        absorbed = placement.unassigned.keys().isdisjoint(displaced)
        for group, cells in before.items():
            for host in {*cells, *placement.nodes_of[group]}:
                placement.add(group, host, cells.get(host, 0) - placement.count(group, host))
        clock.spend(2e-4 * len(displaced))
        return absorbed
