"""Makes a fleet work by adding to it, and names the pods that no fleet helps."""

import math

from kubeplace.optimizer.capacity_planning.covering import Outline
from kubeplace.optimizer.capacity_planning.grow import Shortfall
from kubeplace.optimizer.capacity_planning.offer_fit import Market
from kubeplace.optimizer.capacity_planning.outages import FEW_PODS, Trial, Trials
from kubeplace.optimizer.capacity_planning.packing import Hosts
from kubeplace.optimizer.node_selection.offers import Fleet, price_of
from kubeplace.optimizer.problem.clock import Clock

_FIRST_PADDING = 0.02
_GRACE_ROUNDS = 2  # past the time limit, since a fleet that leaves pods out is of no use
_PATIENCE = 4  # rounds of growth that may place no more pods


class Builder:
    def __init__(self, trials: Trials, market: Market, max_types: int | None) -> None:
        self.site, self.trials, self.market, self.max_types = trials.site, trials, market, max_types
        trials.give_up(market.refused)
        self.sure = True  # that no fleet places the pods that were given up
        self.outline = Outline(trials, market, max_types)

    def first(self, clock: Clock) -> Trial:
        """Grow a fleet until it works. After giving up pods that no growth helps, start over."""
        while True:
            padding = _FIRST_PADDING * (2 if self.trials.survive == "zone" else 1)
            offers = self.outline.program.good(padding, clock.part(0.1, 1)) or []
            part = clock.part(0.7)
            trial = self.grown(self.site.buy(self.outline.laid_out(offers)), {}, part)
            if trial.failure and not part.left and not part.stopped():
                trial = self.grown(trial.fleet, trial.packing.hosts, clock, hurried=True)
            if trial.failure is None or not clock.left:
                return trial
            shortfall = self._shortfall(trial)
            if len(self.trials.pods) <= FEW_PODS or shortfall.wants_company():
                trial = self._rescued(trial, shortfall, clock)
                if trial.failure is None or not clock.left:
                    return trial
                shortfall = self._shortfall(trial)
            capped = f"no fleet within --max-types {self.max_types} was found that holds it too"
            reasons = shortfall.reasons(capped if self.max_types else "no place was found for it")
            self.trials.give_up(reasons, trial.outage.exemption if trial.outage else None)
            self.sure = False
            self.outline = Outline(self.trials, self.market, self.max_types)

    def _rescued(self, trial: Trial, shortfall: Shortfall, clock: Clock) -> Trial:
        """Have the whole search try, with room to spare: the quick packing may be at fault."""
        roomy = shortfall.roomy()
        if not self.outline.program.within_cap([*trial.fleet.values(), *roomy]):
            roomy = []
        fleet = {**trial.fleet, **self.site.buy(roomy)}
        return self.grown(fleet, {}, clock, thorough=True)

    def _shortfall(self, trial: Trial) -> Shortfall:
        assert trial.failure
        lost = trial.outage.name if trial.outage and self.trials.survive == "zone" else None
        offers = [offer for offer in self.market.offers if offer.zone != lost]
        return Shortfall(self.site, self.market, trial.failure, offers)

    def grown(
        self,
        fleet: Fleet,
        hosts: Hosts,
        clock: Clock,
        below: float = math.inf,
        thorough: bool = False,
        hurried: bool = False,
    ) -> Trial:
        """Add nodes until the fleet works, nothing helps, or its price would reach `below`."""
        fewest: dict[object, tuple[int, int]] = {}
        grace = _GRACE_ROUNDS * hurried
        while True:
            trial = self.trials.run(fleet, clock, hosts, thorough)
            grace -= not clock.left
            if trial.failure is None or (not clock.left and (grace < 0 or trial.outage)):
                return trial
            lost = trial.outage and trial.outage.name
            least, idle = fewest.get(lost, (trial.failure.missing + 1, 0))
            idle = 0 if trial.failure.missing < least else idle + 1
            fewest[lost] = (min(least, trial.failure.missing), idle)
            if idle > _PATIENCE:
                return trial
            padding = 0.2 * idle + hurried
            extra = self._shortfall(trial).remedy(self.max_types, padding, clock.part(0.2, 0.3))
            extra *= 1 + hurried
            fleet, hosts = {**fleet, **self.site.buy(extra)}, trial.packing.hosts
            if not extra or price_of(fleet) >= below:
                return trial
