"""OndemandSpotBalancer: a workload's share on spot nodes, and its floor on on-demand ones."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from kubeplace.models.cluster import Tally
from kubeplace.models.placement import Placement, Scope
from kubeplace.models.pod import Owner
from kubeplace.models.snapshot import Workload
from kubeplace.models.topology import Topology
from kubeplace.plugins.base import Links, Plugin, Violation
from kubeplace.plugins.fragment import Fragment
from kubeplace.plugins.hints import Blockers, CountLimit, Hints, Share

ON_DEMAND, SPOT = 0, 1
_COST_PER_POD = 10_000  # 0.01 an hour for each pod below the target


def spot_target(workload: Workload, live_pods: int) -> int:
    percent = 100 if workload.spot_percent is None else workload.spot_percent
    return max(0, min(live_pods * percent // 100, live_pods - (workload.min_on_demand or 0)))


@dataclass(frozen=True, slots=True, eq=False)
class _Rule:
    workload: Owner
    pods: Tally
    target: int
    ceiling: int  # the target or, if the input is above it, what the input has
    floor: int
    wants_spot: bool


class OndemandSpotBalancer(Plugin):
    uses_metadata = False

    def prepare(self) -> None:
        cluster = self.cluster
        self.spot = np.array([node.is_spot for node in cluster.nodes], dtype=bool)
        kinds = Topology("capacity type", ["on-demand", "spot"], self.spot.astype(np.int64))
        self.rule_of: dict[int, _Rule] = {}
        for owner, numbers in cluster.workloads.items():
            workload = cluster.snapshot.workloads.get(owner)
            if not workload or (workload.spot_percent is None and workload.min_on_demand is None):
                continue
            groups = [cluster.groups[number] for number in numbers]
            target = spot_target(workload, cluster.size(numbers))
            on_spot = sum(c for group in groups for n, c in group.origin.items() if self.spot[n])
            rule = _Rule(
                owner,
                cluster.tally(numbers, kinds),
                target,
                max(target, on_spot),
                workload.min_on_demand or 0,
                workload.spot_percent is not None,
            )
            self.rule_of |= dict.fromkeys(numbers, rule)

    def concerns(self, group: int) -> bool:
        return group in self.rule_of

    def links(self, group: int) -> Links:
        keys = (self.rule_of[group].workload,)
        return Links(keys, keys)

    def counted(self, group: int) -> list[Tally]:
        return [self.rule_of[group].pods]

    def _touched(self, groups: Iterable[int]) -> Iterable[_Rule]:
        return dict.fromkeys(self.rule_of[group] for group in groups if group in self.rule_of)

    def refusal(self, placement: Placement, group: int, node: int) -> str | None:
        rule = self.rule_of[group]
        if rule.pods.topology.domain[node] == ON_DEMAND:
            return None
        counts = placement.counts(rule.pods)
        if counts.get(SPOT, 0) >= rule.ceiling:
            return f"{rule.workload} may run {rule.target} on spot and has {counts.get(SPOT, 0)}"
        if (running := counts.get(ON_DEMAND, 0)) < rule.floor:
            return f"{rule.workload} must first run {rule.floor} on demand and has {running}"
        return None

    def blockers(self, placement: Placement, group: int, node: int) -> list[Blockers]:
        rule = self.rule_of[group]
        on_spot = placement.counts(rule.pods).get(SPOT, 0)
        return [Blockers(rule.pods, max(0, on_spot + 1 - rule.ceiling))]

    def violations(self, placement: Placement, scope: Scope) -> Iterator[Violation]:
        for rule in self._touched(scope.groups):
            if (on_spot := placement.counts(rule.pods).get(SPOT, 0)) > rule.target:
                reason = f"{on_spot} pods on spot, the target is {rule.target}"
                groups, nodes = Scope.of(placement.cells(rule.pods, SPOT))
                excess = on_spot - rule.target
                yield Violation(rule.workload, str(rule.workload), reason, excess, groups, nodes)

    def cost(self, placement: Placement, scope: Scope) -> int:
        return _COST_PER_POD * sum(
            max(0, rule.target - placement.counts(rule.pods).get(SPOT, 0))
            for rule in self._touched(scope.groups)
            if rule.wants_spot
        )

    def shares(self) -> Iterator[Share]:
        on_demand = ~self.spot
        for rule in self._touched(self.rule_of):
            sizes = {group: len(self.cluster.groups[group].pods) for group in rule.pods.groups}
            total = sum(sizes.values())
            for group, size in sizes.items():
                yield Share(group, on_demand, size * (total - rule.target) // total)

    def limits(self) -> Iterator[CountLimit]:
        for rule in self._touched(self.rule_of):
            on_spot = self.cluster.tally(rule.pods.groups, rule.pods.topology.within(self.spot))
            yield CountLimit(rule.pods.groups, on_spot, rule.target)

    def hints(self) -> Hints:
        return Hints(
            shares=self.shares,
            limits=self.limits,
            blockers=self.blockers,
            counted=self.counted,
            refusal_suffices=True,
            ignores_surge=True,
            ignores_node_labels=True,
            exact=True,
        )

    def encode(self, fragment: Fragment) -> None:
        for rule in self._touched(fragment.groups):
            counts = fragment.tally(rule.pods)
            on_spot = counts.get(SPOT, 0)
            fragment.limit(rule.workload, on_spot, rule.target)
            if rule.floor:
                arrival = fragment.arrival(fragment.cells(rule.pods).get(SPOT, ()))
                fragment.model.add(counts.get(ON_DEMAND, 0) >= rule.floor).only_enforce_if(arrival)
            if rule.wants_spot:
                below = fragment.above_zero(rule.target - on_spot, most=rule.target)
                fragment.charge(_COST_PER_POD * below)
