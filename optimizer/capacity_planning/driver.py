"""Finds a fleet that works, and then cheaper ones until time or a proof ends the search."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from kubeplace.models.cluster import MICRO
from kubeplace.models.progress import Objective, Progress
from kubeplace.optimizer.capacity_planning.builder import Builder
from kubeplace.optimizer.capacity_planning.candidates import Site
from kubeplace.optimizer.capacity_planning.node_loads import Loading
from kubeplace.optimizer.capacity_planning.offer_fit import survey
from kubeplace.optimizer.capacity_planning.outages import FEW_PODS, Survive, Trial, Trials
from kubeplace.optimizer.capacity_planning.packing import (
    Packing,
    by_quota,
    hosts_of,
    pack_thoroughly,
)
from kubeplace.optimizer.capacity_planning.shrink import Trimmer
from kubeplace.optimizer.node_selection.offers import Offer, price_of
from kubeplace.optimizer.problem.clock import Clock

_PADDINGS = (0.005, 0, 0.01, 0.002, 0.02, 0.04)
_FEW_NODES = 20  # up to here and FEW_PODS, fleets are tried in the order of their price
_FEWEST_PODS = 60  # and up to here, the whole search is quick enough for every trial
_IDLE_ROUNDS, _LEAST_GAIN = 8, 0.0005
_OVERRUN_SECONDS_PER_POD = 0.003
_CLOSE, _DIVES = 0.01, 6
_POLISH_SECONDS = 1.5
_MOST_CANDIDATES = 40  # small nodes that the search may choose besides those of known fleets


class Sizer:
    def __init__(
        self,
        site: Site,
        offers: Sequence[Offer],
        survive: Survive,
        max_types: int | None,
        clock: Clock,
        progress: Callable[[Progress], None] | None,
    ) -> None:
        self.site, self.max_types, self.progress = site, max_types, progress
        self.clock = self._whole = clock
        self.rng = np.random.default_rng(site.options.seed)
        self.trials = Trials(site, survive, offers, self.rng)
        self.market = survey(site, offers, self.trials.pods)
        self.builder = Builder(self.trials, self.market, max_types)
        self.best = self.builder.first(clock)
        self.outline = self.builder.outline
        self.program, self.trimmer = self.outline.program, Trimmer(self.outline)
        self.bound: float = math.ceil(self.program.relaxation.bound)
        self.enumerating = True
        self._loading: Loading | None = None

    @property
    def optimal(self) -> bool:
        return self.builder.sure and self.best.failure is None and self.bound >= self.best.price

    def _offer(self, trial: Trial) -> None:
        """Keep the trial if it works and is the cheapest, as it is or with smaller nodes."""
        if trial.failure or not self.program.within_cap(trial.fleet.values()):
            return
        snug = self.trimmer.snug(trial.packing)
        cheaper = price_of(snug) < min(trial.price, self.best.price)
        if cheaper and self.outline.covers([*snug.values()]):
            trimmed = self.trials.run(snug, self.clock, trial.packing.hosts)
            trial = trial if trimmed.failure else trimmed
        # An equal price is taken too, for the sake of that fleet's neighbours.
        if trial.rank <= self.best.rank:
            self.best = trial
        if self.progress:
            prices = self.best.price / MICRO, min(self.bound, self.best.price) / MICRO
            best = Progress(self.clock.elapsed, *prices, 0, len(self.trials.unplaced))
            objective = Objective(unplaced=(best.unplaced,), weighted_cost=best.cost)
            self.progress(best.with_objective(objective))

    def improve(self) -> None:
        if self.best.failure:
            return
        if len(self.trials.pods) <= FEW_PODS:
            left = self._whole.left
            self.clock = self._whole.part(1, max(0.9 * left, left - _POLISH_SECONDS))
        self._offer(self.best)
        idle = rounds = 0
        while self._wanted(self.clock) and (idle < _IDLE_ROUNDS or self._small()):
            before = self.best.price
            if rounds < 2 or not (self._loading and self._loading.patterns) or rounds % 3 == 0:
                self._rebuild(rounds)
            self._load(self.clock.part(0.25 if self._small() else 0.6))
            if self._small():
                self._enumerate(self.clock.part(0.25))
            elif rounds == 1:
                self._tighten_bound()
            self._shrink(self.clock.part(0.2 if self._small() else 0.1, 2))
            if rounds % 3 == 0 and not self.trials.survive and not self._close():
                self._choose_by_search(self.clock.part(0.3))
            idle = 0 if self.best.price < before * (1 - _LEAST_GAIN) else idle + 1
            rounds += 1
            self.clock.spend(0.01)

    def _wanted(self, clock: Clock) -> bool:
        finishes = clock.counted or self.clock.left > self.trials.longest_seconds
        return clock.left > 0.02 and finishes and self.bound < self.best.price

    def _overrunning(self, clock: Clock) -> Clock:
        """A trial that is cut short is wasted, so it may run on beyond its part of the time."""
        seconds = min(
            self.clock.left, clock.left + _OVERRUN_SECONDS_PER_POD * len(self.trials.pods) + 0.5
        )
        return Clock(seconds, clock.counted, clock.stopped, clock)

    def _close(self) -> bool:
        """Whether a large fleet is so near the bound that the slow methods would gain little."""
        return self.best.price <= self.bound * (1 + _CLOSE) and not self._small()

    def _small(self) -> bool:
        few = len(self.trials.pods) <= FEW_PODS and len(self.best.fleet) <= _FEW_NODES
        return few and self.enumerating

    def _most(self) -> int:
        """A fleet with more nodes of one offer has some that no placement uses."""
        pods = len(self.trials.pods) + bool(self.trials.survive) * len(self.site.demand.kept.pods)
        return pods + 1

    def _rebuild(self, rounds: int) -> None:
        """Pack another fleet from nothing, and buy small nodes for what is left over."""
        noise = self.rng.uniform(1, 1.004, len(self.outline.offers)) if rounds > 2 else None
        padding = _PADDINGS[rounds % len(_PADDINGS)]
        offers = self.program.good(padding, self.clock.part(0.1, 1), noise)
        if offers is not None and sum(offer.price for offer in offers) < self.best.price:
            fleet = self.site.buy(self.outline.laid_out(offers))
            self._offer(self.builder.grown(fleet, {}, self.clock, self.best.price * 1.01))

    def _load(self, clock: Clock) -> None:
        """Where sums of requests leave a gap, choose whole node loads."""
        if self._close() or not self._wanted(clock):
            return
        types = {offer.type.name for offer in self.best.fleet.values()}
        if self._loading is None or (self.max_types and self._loading.types != types):
            self._loading = Loading(
                self.outline, self.best.packing.hosts, types if self.max_types else None
            )
            if row := self._loading.row(self.rng, clock.part(0.5)):
                self.program.add(row)
                self.bound = max(self.bound, math.ceil(self.program.relaxation.bound))
        for _ in range(_DIVES if self.trials.survive != "zone" else 0):
            if not self._wanted(clock) or not (nodes := self._loading.fleet(self.rng, clock)):
                return
            fleet = self.site.buy(offer for offer, _ in nodes)
            if price_of(fleet) < self.best.price:
                quotas = dict(zip(fleet, (quota for _, quota in nodes), strict=True))
                rules = self.site.rules(fleet, self.trials.spread_pods)
                hosts = by_quota(rules, self._loading.settled, quotas, self.rng)
                self._offer(
                    self.builder.grown(
                        fleet, hosts, self._overrunning(clock), self.best.price * 1.05
                    )
                )

    def _shrink(self, clock: Clock) -> None:
        while self._wanted(clock):
            clock.spend(0.01)
            if not (found := self.trimmer.neighbour(self.best.fleet, self.rng)):
                return
            fleet = {**found[0], **self.site.buy(found[1])}
            hosts = self.best.packing.hosts if self.rng.random() < 0.5 else {}
            thorough = len(self.trials.pods) <= _FEWEST_PODS
            self._offer(self.trials.run(fleet, self._overrunning(clock), hosts, thorough))

    def _tighten_bound(self) -> None:
        if self._wanted(self.clock) and self.outline.sound:
            choice = self.program.cheapest(self.best.price, self._most(), self.clock.part(0.1))
            self.bound = max(self.bound, min(choice.bound, self.best.price))

    def _enumerate(self, clock: Clock) -> None:
        """Try fleets from the cheapest up. Each that is proven to fail raises the bound."""
        while self._wanted(clock) and self.enumerating:
            choice = self.program.cheapest(self.best.price, self._most(), clock)
            if self.outline.sound:
                self.bound = max(self.bound, min(choice.bound, self.best.price))
            if choice.offers is None:
                self.enumerating = choice.bound < math.inf
                return
            offers = self.market.dealt(choice.offers) if self.outline.zoneless else choice.offers
            turn = self._overrunning(clock)
            trial = self.trials.run(self.site.buy(offers), turn, {}, thorough=True)
            if trial.failure is None:
                self._offer(trial)
            elif not turn.left:
                return
            else:
                # A user's plugin may allow on a type that was left out what it refuses here.
                self.outline.sound &= trial.failure.proven and self.site.built_in
                twins = [choice.offers] if self.outline.zoneless else self.market.mirrors(offers)
                for twin in twins:
                    self.program.exclude(twin, self.outline.monotone)

    def _choose_by_search(self, clock: Clock) -> None:
        """Let the search choose by price among the best fleet's nodes and some others."""
        if not self._wanted(clock):
            return
        padding = float(self.rng.choice(_PADDINGS))
        others = self.outline.laid_out(self.program.good(padding, clock.part(0.1, 0.5)) or [])
        largest = max((offer.price for offer in self.best.fleet.values()), default=0)
        small = [offer for offer in self.trimmer.ranked if offer.price <= largest]
        drawn = self.rng.permutation(len(small))[: min(_MOST_CANDIDATES, 4 + len(others))]
        types = {offer.type for offer in self.best.fleet.values()}
        others += [small[number] for number in drawn]
        others = [offer for offer in others if not self.max_types or offer.type in types]
        candidates = {**self.best.fleet, **self.site.buy(others)}
        rules = self.site.rules(candidates, self.trials.spread_pods, costs="nodes")
        end = pack_thoroughly(rules, clock)[0].reached
        # The candidates that are not bought were domains of spreads, so the fleet is tried alone.
        hosts = hosts_of(end)
        used = set(hosts.values())
        fleet = {name: offer for name, offer in candidates.items() if name in used}
        if not end.unplaced():
            self._offer(self.trials.run(fleet, self.clock, hosts))

    def polish(self) -> None:
        """On a small fleet, also follow the soft rules, such as spot targets and preferences."""
        best, clock = self.best, self._whole.part(1, _POLISH_SECONDS)
        if best.failure or not best.fleet or len(self.trials.pods) > FEW_PODS or not clock.left:
            return
        rules = self.site.rules(best.fleet, best.packing.pods, costs="others")
        schedule = pack_thoroughly(rules, clock.part(0.6))[0]
        packing = Packing(best.fleet, best.packing.pods, (), rules, schedule)
        if not packing.missing:
            trial = self.trials.survival(packing, clock, thorough=True)
            if trial.failure is None and trial.rank <= best.rank:
                self.best = trial
