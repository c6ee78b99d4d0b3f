"""PodTopologySpread, for `whenUnsatisfiable: DoNotSchedule`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from kubeplace.models.cluster import Tally
from kubeplace.models.placement import Placement, Scope
from kubeplace.models.selectors import Selector
from kubeplace.models.topology import FEW_DOMAINS, Mask, Topology
from kubeplace.plugins.base import Links, Plugin, Violation
from kubeplace.plugins.fragment import Expr, Fragment
from kubeplace.plugins.hints import Blockers, CountLimit, Hints, Share, Slots
from kubeplace.plugins.shared.spread_domains import (
    SpreadRule,
    domains_of,
    labelled_nodes,
    spread_rules,
)


class PodTopologySpread(Plugin):
    """The excess is the skew above maxSkew, in the fullest domain that runs a pod with the rule."""

    uses_metadata = False

    def prepare(self) -> None:
        self.rules = spread_rules(self.cluster, hard=True)
        self.owned: dict[int, list[int]] = defaultdict(list)
        self.counted_by: dict[int, list[int]] = defaultdict(list)
        for number, rule in enumerate(self.rules):
            for group in rule.owners.groups:
                self.owned[group].append(number)
            for group in rule.counted.groups:
                self.counted_by[group].append(number)

    def concerns(self, group: int) -> bool:
        spreads = self.cluster.pod(group).spec.spread
        return group in self.counted_by or any(spread.hard for spread in spreads)

    def links(self, group: int) -> Links:
        return Links(self.owned.get(group, ()), self.counted_by.get(group, ()))

    def counted(self, group: int) -> list[Tally]:
        return [self.rules[number].counted for number in self.owned.get(group, ())]

    def refusal_suffices(self, group: int) -> bool:
        # Even an admitted move lowers the smallest count if the pod leaves the emptiest domain.
        owned, counted_by = self.links(group)
        return owned == counted_by and all(
            self.rules[number].spread.max_skew == 1 for number in owned
        )

    def _touched(self, groups: Iterable[int]) -> list[int]:
        return sorted({n for group in groups for keys in self.links(group) for n in keys})

    def mask(self, group: int) -> Mask:
        return labelled_nodes(self.cluster, self.cluster.pod(group).spec, hard=True)

    def reason(self, group: int, node: int) -> str:
        labels, spreads = self.cluster.nodes[node].labels, self.cluster.pod(group).spec.spread
        keys = [s.topology_key for s in spreads if s.hard and s.topology_key not in labels]
        return f"spreads over {', '.join(keys)}, and the node has no such label"

    def _smallest(self, rule: SpreadRule, counts: dict[int, int]) -> int:
        if rule.floored or len(counts) < len(rule.counted.topology.members):
            return 0
        return min(counts.values(), default=0)

    def _skews(
        self, placement: Placement, group: int, node: int
    ) -> Iterator[tuple[SpreadRule, int]]:
        """Yield each rule that one more replica here would break, with the skew it would make."""
        for number in self.owned.get(group, ()):
            rule = self.rules[number]
            counts = placement.counts(rule.counted)
            count = counts.get(rule.counted.topology.domain[node], 0)
            skew = count + (group in rule.counted.groups) - self._smallest(rule, counts)
            if skew > rule.spread.max_skew:
                yield rule, skew

    def refusal(self, placement: Placement, group: int, node: int) -> str | None:
        reasons = [
            f"would make the skew {skew} in {rule.counted.topology.describe(domain)}, "
            f"maxSkew is {rule.spread.max_skew}"
            for rule, skew in self._skews(placement, group, node)
            if (domain := rule.counted.topology.domain[node]) >= 0
        ]
        if node in self.cluster.nominated:
            reasons += self._crowded_by_nominees(placement, group, node)
        return "; ".join(reasons) if reasons else None

    def _crowded_by_nominees(self, placement: Placement, group: int, node: int) -> Iterator[str]:
        """To the scheduler an empty selector counts no running pod, but every nominated one."""
        cluster, pod = self.cluster, self.cluster.pod(group)
        nominees = sum(
            other.namespace == pod.namespace and other.spec.priority >= pod.spec.priority
            for nominee in cluster.nominated[node]
            if nominee != group
            and nominee in placement.unassigned
            and (other := cluster.pod(nominee))
        )
        for spread in pod.spec.spread:
            if spread.hard and spread.selector == Selector() and nominees >= spread.max_skew:
                topology = domains_of(cluster, pod.spec, spread)
                if topology.labelled[node] and (
                    len(topology.members) > 1 or spread.min_domains > 1
                ):
                    yield (
                        f"would make the skew {nominees + 1} with the pods nominated here, "
                        f"maxSkew is {spread.max_skew}"
                    )

    def blockers(self, placement: Placement, group: int, node: int) -> list[Blockers]:
        broken = dict(self._skews(placement, group, node))
        # A victim taken for one rule can lower another's smallest count, so all are named.
        return [
            Blockers(rule.counted, max(0, broken.get(rule, 0) - rule.spread.max_skew))
            if group in rule.owners.groups
            else Blockers(self.cluster.tally(rule.counted.groups, self.cluster.index.whole), 0)
            for rule in (self.rules[number] for number in self._touched((group,)))
        ]

    def violations(self, placement: Placement, scope: Scope) -> Iterator[Violation]:
        for number in self._touched(scope.groups):
            rule = self.rules[number]
            counts = placement.counts(rule.counted)
            fullest = max((counts.get(d, 0) for d in placement.counts(rule.owners)), default=0)
            skew, spread = fullest - self._smallest(rule, counts), rule.spread
            if skew > spread.max_skew:
                yield Violation(
                    number,
                    self.cluster.groups[min(rule.owners.groups)].subject,
                    f"skew {skew} over {spread.topology_key}, maxSkew is {spread.max_skew}",
                    skew - spread.max_skew,
                    rule.owners.groups | rule.counted.groups,
                    leeway=placement.removed(rule.counted.groups),
                )

    def shares(self) -> Iterator[Share]:
        masks: dict[Topology, list[Mask]] = {}
        for group, numbers in self.owned.items():
            rule = min(
                (self.rules[n] for n in numbers), key=lambda r: len(r.owners.topology.members)
            )
            topology = rule.owners.topology
            if 1 < (domains := len(topology.members)) <= FEW_DOMAINS:
                if topology not in masks:
                    masks[topology] = [topology.array == domain for domain in topology.members]
                each = len(self.cluster.groups[group].pods) // domains + 1 - rule.spread.max_skew
                if each > 0:
                    yield from (Share(group, nodes, each) for nodes in masks[topology])

    def slots(self) -> Iterator[Slots]:
        # An emptied node is still a domain, which holds the smallest count at 0.
        for rule in self.rules:
            if len(rule.counted.topology.members) > FEW_DOMAINS:
                groups = rule.owners.groups & rule.counted.groups
                yield Slots(groups, rule.spread.max_skew, beside_empty_nodes=True)

    def limits(self) -> Iterator[CountLimit]:
        for rule in self.rules:
            yield CountLimit(rule.owners.groups, rule.counted, rule.spread.max_skew, True)

    def hints(self) -> Hints:
        return Hints(
            shares=self.shares,
            slots=self.slots,
            limits=self.limits,
            blockers=self.blockers,
            counted=self.counted,
            refusal_suffices=self.refusal_suffices,
            ignores_node_labels=True,
            exact=True,
        )

    def encode(self, fragment: Fragment) -> None:
        pods = len(self.cluster.snapshot.pods)
        for number in self._touched(fragment.groups):
            rule = self.rules[number]
            counts, most = fragment.tally(rule.counted), rule.spread.max_skew
            smallest = self._encode_smallest(fragment, rule, counts)
            leeway = fragment.removed(rule.counted.groups)
            owners, cells = fragment.tally(rule.owners), fragment.cells(rule.owners)
            strict = fragment.strict(number, leeway)
            skew: Expr = most if strict else fragment.above_zero(most, most=most + pods)
            for domain in sorted(owners.keys() & counts.keys()):
                above = counts[domain] - smallest
                hosts = [] if rule.owners is rule.counted else [fragment.at_least(owners[domain])]
                fragment.model.add(above <= skew).only_enforce_if(hosts)
                if not strict and domain in cells:
                    arrival = fragment.arrival(cells[domain])
                    fragment.model.add(above <= most).only_enforce_if(arrival)
            if not strict:
                fragment.limit(number, skew, most, leeway=leeway)

    def _encode_smallest(
        self, fragment: Fragment, rule: SpreadRule, counts: dict[int, Expr]
    ) -> Expr:
        """Every use wants the smallest count high, so bounding it from above is enough."""
        if rule.floored or len(counts) < len(rule.counted.topology.members):
            return 0
        smallest = fragment.model.new_int_var(0, len(self.cluster.snapshot.pods), "")
        for count in counts.values():
            fragment.model.add(smallest <= count)
        return smallest
