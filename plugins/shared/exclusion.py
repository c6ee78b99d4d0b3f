"""Rules of one shape: some pods may not share a domain with some others."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from kubeplace.models.cluster import Tally
from kubeplace.models.placement import Placement, Scope
from kubeplace.models.topology import Topology
from kubeplace.plugins.base import Plugin, Violation
from kubeplace.plugins.fragment import Fragment
from kubeplace.plugins.hints import Blockers, Hints, Slots

_FEW_NODES = 32  # up to here, looking at a scope's domains beats looking at all of a rule's


@dataclass(frozen=True, slots=True, eq=False)
class _Rule:
    owners: Tally
    avoided: Tally
    own: int  # 1 if the owners are among the avoided themselves
    clash: str


class Exclusion(Plugin):
    """The excess is the number of owners in a domain that holds another pod that they avoid."""

    uses_metadata = False

    def prepare(self) -> None:
        self.rules: list[_Rule] = []
        self.rules_of: dict[int, list[int]] = defaultdict(list)
        # For each group, the pods that it may not join, and how to say so.
        self.conflicts: dict[int, dict[Tally, str]] = defaultdict(dict)

    def add_rule(self, owners: Tally, avoided: Tally, clash: str) -> None:
        """Either all the owners are avoided too, or none is. The caller fills in `conflicts`."""
        for group in owners.groups | avoided.groups:
            self.rules_of[group].append(len(self.rules))
        self.rules.append(_Rule(owners, avoided, int(owners.groups <= avoided.groups), clash))

    def reserve(
        self, thing: str, owners: Collection[int], users: Collection[int], within: Topology
    ) -> None:
        """The owners, which are among the users, each need something to themselves."""
        cluster = self.cluster
        if not owners or cluster.size(users) < 2:
            return
        owning, using = cluster.tally(owners, within), cluster.tally(users, within)
        self.add_rule(owning, using, f"another pod that uses {thing}")
        for group in users:
            conflicts = using if group in owning.groups else owning
            self.conflicts[group].setdefault(conflicts, f"{thing} is in use")

    def concerns(self, group: int) -> bool:
        return group in self.conflicts

    def _touched(self, groups: Iterable[int]) -> list[int]:
        return sorted({number for group in groups for number in self.rules_of.get(group, ())})

    def refusal(self, placement: Placement, group: int, node: int) -> str | None:
        for conflicts, reason in self.conflicts[group].items():
            if conflicts.topology.domain[node] in placement.counts(conflicts):
                return reason
        return None

    def blockers(self, placement: Placement, group: int, node: int) -> list[Blockers]:
        return [
            Blockers(conflicts, count)
            for conflicts in self.conflicts[group]
            if (count := placement.counts(conflicts).get(conflicts.topology.domain[node]))
        ]

    def violations(self, placement: Placement, scope: Scope) -> Iterator[Violation]:
        for number in self._touched(scope.groups):
            rule = self.rules[number]
            owners, avoided = placement.counts(rule.owners), placement.counts(rule.avoided)
            topology = rule.owners.topology
            few = len(scope.nodes) <= _FEW_NODES
            for domain in {topology.domain[node] for node in scope.nodes} if few else owners:
                if avoided.get(domain, 0) > rule.own and domain in owners:
                    cells = placement.cells(rule.owners, domain)
                    subject = self.cluster.groups[min(cells)[0]].subject
                    whole = topology is self.cluster.index.whole
                    where = "the cluster" if whole else topology.describe(domain)
                    reason = f"shares {where} with {rule.clash}"
                    groups, nodes = Scope.of(cells + placement.cells(rule.avoided, domain))
                    yield Violation(
                        (number, domain), subject, reason, owners[domain], groups, nodes
                    )

    def slots(self) -> Iterator[Slots]:
        for rule in self.rules:
            if rule.own and rule.owners.topology.labelled.all():
                yield Slots(rule.owners.groups, 1)

    def hints(self) -> Hints:
        return Hints(
            slots=self.slots,
            blockers=self.blockers,
            refusal_suffices=True,
            ignores_node_labels=True,
            exact=True,
        )

    def encode(self, fragment: Fragment) -> None:
        for number in self._touched(fragment.groups):
            rule = self.rules[number]
            owners, avoided = fragment.tally(rule.owners), fragment.tally(rule.avoided)
            owner_cells, avoided_cells = fragment.cells(rule.owners), fragment.cells(rule.avoided)
            for domain in sorted(owner_cells.keys() | avoided_cells.keys()):
                if domain not in owners or domain not in avoided:
                    continue
                key = (number, domain)
                if rule.owners is rule.avoided and fragment.strict(key):
                    fragment.model.add(owners[domain] <= 1)
                    continue
                clash = fragment.at_least(avoided[domain], rule.own + 1)
                fragment.limit(key, owners[domain], 0, clash)
                if not fragment.strict(key):
                    cells = owner_cells.get(domain, []) + avoided_cells.get(domain, [])
                    arrival = fragment.arrival(cells)
                    fragment.model.add(owners[domain] == 0).only_enforce_if(clash, arrival)
