"""Required inter-pod anti-affinity, which binds the pods that it matches as well."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from kubeplace.models.cluster import Tally
from kubeplace.models.placement import Placement, Scope
from kubeplace.models.pod import PodTerm
from kubeplace.models.selectors import Selector
from kubeplace.plugins.base import Blockers, BuiltIn, Slots, Violation
from kubeplace.plugins.fragment import Fragment


@dataclass(frozen=True, slots=True, eq=False)
class _Rule:
    term: PodTerm
    owners: Tally  # the pods that carry the term
    avoided: Tally
    own: int  # 1 if the owners match the term themselves


class PodAntiAffinity(BuiltIn):
    name = "InterPodAffinity"

    def prepare(self) -> None:
        cluster = self.cluster
        carriers: dict[PodTerm, list[int]] = defaultdict(list)
        for group in range(len(cluster.groups)):
            for term in dict.fromkeys(cluster.pod(group).spec.anti_affinity):
                carriers[term].append(group)
        self.rules: list[_Rule] = []
        self.rules_of: dict[int, list[int]] = defaultdict(list)
        # For each group, the pods that it may not join, and how to say so.
        self.foes: dict[int, dict[Tally, str]] = defaultdict(dict)
        for term, groups in carriers.items():
            avoided = cluster.matching_term(term, unknown_namespaces=True)
            if cluster.lacks_namespaces(term):
                cluster.notices.append(
                    "An anti-affinity selects namespaces by label and the input has no Namespace "
                    "objects, so it is taken to select all. Add `kubectl get namespaces -o yaml`."
                )
            for own in (0, 1):
                if owners := [group for group in groups if (group in avoided) == own]:
                    self._add(term, owners, avoided, own)

    def _add(self, term: PodTerm, owners: list[int], avoided: frozenset[int], own: int) -> None:
        cluster = self.cluster
        topology = cluster.index.topology(term.topology_key)
        rule = _Rule(term, cluster.tally(owners, topology), cluster.tally(avoided, topology), own)
        for group in rule.owners.groups | avoided:
            self.rules_of[group].append(len(self.rules))
        self.rules.append(rule)
        shunned = rule.avoided
        if term.namespace_selector is not None and term.namespace_selector.matches({}):
            # kube-scheduler 1.34 and 1.35 read such a selector of an incoming pod as "all".
            everywhere = cluster.matching_term(term._replace(namespace_selector=Selector()))
            shunned = cluster.tally(everywhere, topology)
        for group in owners:
            self.foes[group][shunned] = f"avoids pods with {term.selector}, and there is one in"
        subject = cluster.groups[owners[0]].subject
        for group in avoided:
            self.foes[group].setdefault(rule.owners, f"the anti-affinity of {subject} closes")

    def concerns(self, group: int) -> bool:
        return group in self.foes

    def refusal(self, placement: Placement, group: int, node: int) -> str | None:
        for foes, reason in self.foes[group].items():
            domain = foes.topology.domain[node]
            if domain in placement.counts(foes):
                return f"{reason} {foes.topology.describe(domain)}"
        return None

    def blockers(self, placement: Placement, group: int, node: int) -> list[Blockers]:
        return [
            Blockers(foes, count)
            for foes in self.foes[group]
            if (count := placement.counts(foes).get(foes.topology.domain[node]))
        ]

    def violations(self, placement: Placement, scope: Scope) -> Iterator[Violation]:
        for number in {n for group in scope.groups for n in self.rules_of.get(group, ())}:
            rule = self.rules[number]
            avoided = placement.counts(rule.avoided)
            for domain, owners in placement.counts(rule.owners).items():
                if avoided.get(domain, 0) > rule.own:
                    cells = placement.cells(rule.owners, domain)
                    subject = self.cluster.groups[min(cells)[0]].subject
                    where = rule.owners.topology.describe(domain)
                    reason = f"shares {where} with pods that it avoids ({rule.term.selector})"
                    groups, nodes = Scope.of(cells + placement.cells(rule.avoided, domain))
                    yield Violation((number, domain), subject, reason, owners, groups, nodes)

    def slots(self) -> Iterator[Slots]:
        for rule in self.rules:
            if rule.own and rule.owners.topology.labelled.all():
                yield Slots(rule.owners.groups, 1)

    def encode(self, fragment: Fragment) -> None:
        for number in sorted(
            {n for group in fragment.groups for n in self.rules_of.get(group, ())}
        ):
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
