"""Preferred inter-pod affinity and anti-affinity. Costs grow with pods, never with pairs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from kubeplace.models.cluster import Cluster, Tally
from kubeplace.models.placement import Placement, Scope
from kubeplace.models.pod import PodTerm
from kubeplace.plugins.base import IndexedPlugin
from kubeplace.plugins.fragment import Fragment
from kubeplace.plugins.hints import Hints
from kubeplace.plugins.shared.preferences import eligible_nodes, outside, price_of


@dataclass(frozen=True, slots=True, eq=False)
class _Rule:
    price: int
    owners: Tally
    matched: Tally
    own: int  # 1 if the owners match the term themselves
    most: int  # the number of owners


def _rules(cluster: Cluster, apart: bool) -> Iterator[_Rule]:
    carriers: dict[tuple[int, PodTerm], list[int]] = defaultdict(list)
    for number, group in enumerate(cluster.groups):
        spec = group.pods[0].spec
        preferences = spec.preferred_anti_affinity if apart else spec.preferred_affinity
        for preference in dict.fromkeys(preferences) if group.blocks_scale_down else ():
            carriers[preference].append(number)
    for (weight, term), groups in carriers.items():
        matched = [g for g in cluster.matching_term(term) if not cluster.pod(g).terminating]
        topology = cluster.index.topology(term.topology_key)
        tally = cluster.tally(matched, topology)
        for own in (0, 1):
            owners = [group for group in groups if (group in tally.groups) == own]
            if owners and topology.members and cluster.size(matched) > own:
                most = cluster.size(owners)
                yield _Rule(price_of(weight), cluster.tally(owners, topology), tally, own, most)


class _PodPreference(IndexedPlugin[_Rule]):
    uses_metadata = False

    def add_rules(self, rules: Iterable[_Rule]) -> None:
        self.index((rule, rule.owners.groups | rule.matched.groups) for rule in rules)

    def hints(self) -> Hints:
        return Hints(exact=True)


class PreferredPodAffinity(_PodPreference):
    """An owner pays if its domain holds no other pod that the term matches."""

    name = "InterPodAffinity"

    def prepare(self) -> None:
        self.strays = {
            rule: outside(self.cluster, rule.owners.groups, rule.owners.topology)
            for rule in _rules(self.cluster, apart=False)
        }
        self.add_rules(self.strays)

    def cost(self, placement: Placement, scope: Scope) -> int:
        total = 0
        for rule in self.touched(scope.groups):
            partners = placement.counts(rule.matched)
            for domain, owners in placement.occupied(rule.owners, scope):
                if partners.get(domain, 0) <= rule.own:
                    total += rule.price * owners
            if strays := self.strays[rule]:
                total += rule.price * sum(n for _, n in placement.occupied(strays, scope))
        return total

    def encode(self, fragment: Fragment) -> None:
        for rule in self.touched(fragment.groups):
            owners, partners = fragment.tally(rule.owners), fragment.tally(rule.matched)
            for domain in sorted({*fragment.cells(rule.owners), *fragment.cells(rule.matched)}):
                if domain in owners:
                    joined = fragment.at_least(partners.get(domain, 0), rule.own + 1)
                    lonely = fragment.model.new_int_var(0, rule.most, "")
                    fragment.model.add(lonely >= owners[domain]).only_enforce_if(~joined)
                    fragment.charge(rule.price * lonely)
            if strays := self.strays[rule]:
                fragment.charge(rule.price * sum(fragment.tally(strays).values()))


class PreferredPodAntiAffinity(_PodPreference):
    """An owner pays if it shares a domain with pods that it avoids.

    Where replicas avoid each other, those within a domain's even share are free: half the price is
    due above that share rounded down, and half above it rounded up.
    """

    name = "InterPodAffinity"

    def prepare(self) -> None:
        rules = list(_rules(self.cluster, apart=True))
        self.even = {rule: self._even_share(rule) for rule in rules if rule.own}
        self.add_rules(rules)

    def _even_share(self, rule: _Rule) -> tuple[int, int]:
        cluster, topology = self.cluster, rule.owners.topology
        nodes = eligible_nodes(cluster, cluster.pod(min(rule.owners.groups)).spec)
        domains = max(1, int(np.count_nonzero(np.bincount(topology.array[nodes] + 1)[1:])))
        pods = cluster.size(rule.matched.groups)
        return max(1, pods // domains), -(-pods // domains)

    def cost(self, placement: Placement, scope: Scope) -> int:
        total = 0
        for rule in self.touched(scope.groups):
            avoided = placement.counts(rule.matched)
            for domain, owners in placement.occupied(rule.owners, scope):
                if (crowd := avoided.get(domain, 0)) <= rule.own:
                    continue
                if rule.own:
                    halves = sum(min(owners, max(0, crowd - share)) for share in self.even[rule])
                    total += rule.price // 2 * halves
                else:
                    total += rule.price * owners
        return total

    def encode(self, fragment: Fragment) -> None:
        model = fragment.model
        for rule in self.touched(fragment.groups):
            owners, avoided = fragment.tally(rule.owners), fragment.tally(rule.matched)
            shares = set(self.even.get(rule, (0,)))
            for domain in sorted({*fragment.cells(rule.owners), *fragment.cells(rule.matched)}):
                for share in sorted(shares) if domain in owners and domain in avoided else ():
                    paying = model.new_int_var(0, rule.most, "")
                    fragment.charge(rule.price // len(shares) * paying)
                    if rule.owners is rule.matched:
                        model.add(paying >= owners[domain] - share)
                        continue
                    all_pay = model.new_bool_var("")
                    model.add(paying >= owners[domain]).only_enforce_if(all_pay)
                    surplus = avoided[domain] - share
                    model.add(surplus <= (paying if rule.own else 0)).only_enforce_if(~all_pay)
