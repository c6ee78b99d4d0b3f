"""States what is known about any fleet before a pod is placed, as one program."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from kubeplace.models.node import HOSTNAME
from kubeplace.models.pod import Pod
from kubeplace.models.topology import Mask
from kubeplace.optimizer.capacity_planning.demand_rows import Needs, Row
from kubeplace.optimizer.capacity_planning.offer_fit import Market, fitting, free_room
from kubeplace.optimizer.capacity_planning.outages import Trials
from kubeplace.optimizer.capacity_planning.program import Program
from kubeplace.optimizer.node_selection.offers import Offer


class Outline:
    def __init__(self, trials: Trials, market: Market, max_types: int | None) -> None:
        site = trials.site
        self.trials, self.market = trials, market
        specs = {id(p.spec): p.spec for p in (*trials.pods, *site.demand.daemons)}.values()
        spreads = {one.topology_key for spec in specs for one in spec.spread if one.hard}
        avoided = {term.topology_key for spec in specs for term in spec.anti_affinity}
        joined = {term.topology_key for spec in specs for term in spec.affinity}
        zonal = trials.survive == "zone" or (spreads | avoided | joined) & {*site.zone_keys}
        # If nothing depends on zones, one stands for all, and the nodes are dealt out afterwards.
        self.zoneless = market.symmetric and site.built_in and not zonal
        self.offers = [o for o in market.offers if not self.zoneless or o.zone == market.zones[0]]
        # A further node is a further domain, which can make a spread harder to meet.
        settled = set() if trials.survive else {*site.zone_keys}
        self.monotone = site.built_in and not spreads - settled
        if site.demand.daemons and avoided - {HOSTNAME}:
            self.monotone = False
        if site.kept and trials.survive and any(p.spec.spread for p in site.demand.kept.pods):
            self.monotone = False
        self.sound = True  # each choice excluded from the program is proven not to work
        self.rules = site.rules(site.buy(self.offers), trials.spread_pods)
        self.free = free_room(self.rules, self.rules.origin)
        groups, nodes = self.rules.cluster.groups, self.rules.cluster.nodes
        self.masks = {
            number: fitting(self.rules, self.free, number)
            for number, group in enumerate(groups)
            if group.pending or (group.blocks_scale_down and trials.survive == "zone")
        }
        self.spot = np.array([node.is_spot for node in nodes], dtype=bool)
        needs = self.needs(trials.pods)
        rows = [*needs.rows(), *needs.zonal(site.zone_keys), *self._on_demand(needs)]
        spare = []
        if trials.survive == "node":
            exempt = {pod for stranded in trials.stranded.values() for pod in stranded}
            needs = self.needs(pod for pod in trials.pods if pod.key not in exempt)
            spare = [*self._on_demand(needs), *needs.rows(), *needs.zonal_spare(site.zone_keys)]
        elif trials.survive == "zone":
            for outage in trials.outages(site.buy(self.offers)):
                lost = np.array([node.zone == outage.name for node in nodes], dtype=bool)
                needs = self.needs(trials.pods_after(outage), lost)
                rows += [*needs.rows(), *self._on_demand(needs)]
                if not trials.stranded.get(outage.name):
                    rows += needs.zonal(site.zone_keys, lost)
        self.program = Program(self.offers, rows, max_types, spare=spare)

    def needs(self, pods: Iterable[Pod], lost: Mask | None = None) -> Needs:
        cluster, masks = self.rules.cluster, self.masks
        replicas = Counter(cluster.group_number[pod.key] for pod in pods)
        if lost is not None:
            masks = {group: masks[group] & ~lost for group in replicas}
        return Needs(self.rules, self.free, replicas, masks)

    def _on_demand(self, needs: Needs) -> list[Row]:
        return list(needs.on_demand(self.spot, self.trials.site.spot_targets))

    def laid_out(self, offers: list[Offer]) -> list[Offer]:
        """Even out the zones, which leaves pods the most choice, if the program still agrees."""
        if not self.market.symmetric:
            return offers
        dealt = self.market.dealt(offers)
        return dealt if self.zoneless or self.program.covers(dealt) else offers

    def covers(self, offers: list[Offer]) -> bool:
        if self.zoneless:
            twins = {offer: self.market.in_zone(offer)[self.market.zones[0]] for offer in {*offers}}
            offers = [twins[offer] for offer in offers]
        return self.program.covers(offers)
