"""Turns a fleet into a cluster, and compiles the same rules for it as `plan` would."""

import copy
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import Literal

from kubeplace.models.pod import Pod, PodSpec
from kubeplace.models.snapshot import Snapshot
from kubeplace.models.topology import NodeIndex
from kubeplace.optimizer.capacity_planning.claims import drivers
from kubeplace.optimizer.capacity_planning.demand import Demand, daemon_pods
from kubeplace.optimizer.capacity_planning.purchases import Purchases, spot_targets
from kubeplace.optimizer.node_selection.offers import Fleet, Offer
from kubeplace.optimizer.problem.call import Call
from kubeplace.optimizer.problem.rules import Rules
from kubeplace.plugins.costs.ondemand_spot_balancer import OndemandSpotBalancer
from kubeplace.plugins.registry import BUILT_IN


class Site:
    def __init__(
        self, call: Call, demand: Demand, arches: Collection[str], zone_keys: Collection[str]
    ) -> None:
        self.demand, self.zone_keys = demand, zone_keys
        self.kept = {node.name: node for node in demand.kept.nodes}
        self.plugins = call.plugins()
        self.built_in = all(type(plugin) in BUILT_IN for plugin, _ in self.plugins)
        self.spot_targets = {}
        if any(isinstance(plugin, OndemandSpotBalancer) for plugin, _ in self.plugins):
            self.spot_targets = spot_targets(demand.kept, (*demand.kept.pods, *demand.pods))
        self.plugins.append((Purchases(arches, self.spot_targets, self.kept), 0))
        self.in_place_only = call.options.max_moves == 0  # after a loss
        self.options = call.options.replace(max_moves=0, hold=_stays)
        self._drivers = drivers(demand.kept.storage)
        self._names = self.new_names()

    def new_names(self) -> Iterator[str]:
        return (name for number in count(1) if (name := f"new-{number}") not in self.kept)

    def buy(self, offers: Iterable[Offer]) -> dict[str, Offer]:
        """Give each a name that no other node has had."""
        return {next(self._names): offer for offer in offers}

    def snapshot(self, fleet: Fleet, pods: Iterable[Pod], lost: Collection[str] = ()) -> Snapshot:
        kept = self.demand.kept
        new = [offer.node(name) for name, offer in fleet.items() if name not in lost]
        limits = {
            name: dict.fromkeys(self._drivers, offer.type.attach_limit)
            for name, offer in fleet.items()
            if offer.type.attach_limit is not None
        }
        return replace(
            kept,
            # What stays is paid for anyway.
            nodes=(*(replace(n, hourly_cost=0) for n in kept.nodes if n.name not in lost), *new),
            pods=(
                *pods,
                *(pod for pod in kept.pods if pod.node not in lost),
                *daemon_pods(self.demand.daemons, new),
            ),
            budgets=(),  # nothing is evicted
            storage=replace(kept.storage, attach_limits={**kept.storage.attach_limits, **limits}),
        )

    def rules(
        self,
        fleet: Fleet,
        pods: Iterable[Pod],
        lost: Collection[str] = (),
        costs: Literal["none", "nodes", "others"] = "none",
    ) -> Rules:
        """`costs` names those that count. With none, any placement of all the pods will do."""
        plugins = [(copy.copy(p), weight * (costs != "none")) for p, weight in self.plugins]
        rules = Rules.compile(self.snapshot(fleet, pods, lost), plugins, self.options)
        rules.keep_costs(node_prices=costs == "nodes")
        return rules

    def over_all_zones(self, pods: Sequence[Pod], offers: Iterable[Offer]) -> list[Pod]:
        """Make each hard zone spread count the zones on offer, even those with no node bought.

        Else the cheapest way to satisfy it would be to buy in one zone. minDomains says just that.
        """
        index = NodeIndex([*self.kept.values(), *(offer.node("") for offer in offers)])
        specs: dict[int, PodSpec] = {}
        for spec in {id(pod.spec): pod.spec for pod in pods}.values():
            spreads = list(spec.spread)
            for number, spread in enumerate(spreads):
                if spread.hard and spread.topology_key in self.zone_keys:
                    nodes = index.selected_by(spec) if spread.honor_node_affinity else index.all
                    if spread.honor_taints:
                        nodes = nodes & index.tolerated_by(spec.tolerations)
                    zones = len(index.topology(spread.topology_key).within(nodes).members)
                    spreads[number] = spread._replace(min_domains=max(zones, spread.min_domains))
                    specs[id(spec)] = spec._replace(spread=tuple(spreads))
        return [replace(p, spec=specs[id(p.spec)]) if id(p.spec) in specs else p for p in pods]


def _stays(pod: Pod) -> str | None:
    return "stays where it runs" if pod.node else None
