"""Required inter-pod affinity: each term's domain holds a pod that matches all the terms."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from ortools.sat.python.cp_model import IntVar

from kubeplace.models.cluster import Tally
from kubeplace.models.placement import Placement, Scope
from kubeplace.models.pod import PodTerm
from kubeplace.models.topology import Mask
from kubeplace.plugins.base import Links, Plugin, Violation
from kubeplace.plugins.filters.pod_anti_affinity import widest
from kubeplace.plugins.fragment import Expr, Fragment
from kubeplace.plugins.hints import Blockers, Hints


@dataclass(frozen=True, slots=True, eq=False)
class _Rule:
    terms: tuple[PodTerm, ...]
    owners: Tally  # by node
    partners: list[Tally]  # the same pods, by each of the terms' topologies
    rivals: list[Tally]  # likewise, those that keep an owner from being the first
    own: int  # 1 if the owners match all the terms themselves

    def __str__(self) -> str:
        wanted = " and ".join(dict.fromkeys(str(term.selector or "nothing") for term in self.terms))
        keys = " and ".join(tally.topology.key for tally in self.partners)
        return f"needs a pod with {wanted} in the same {keys}"


class PodAffinity(Plugin):
    name = "InterPodAffinity"
    uses_metadata = False

    def prepare(self) -> None:
        cluster = self.cluster
        carriers: dict[tuple[PodTerm, ...], list[int]] = defaultdict(list)
        for group in range(len(cluster.groups)):
            if terms := cluster.pod(group).spec.affinity:
                carriers[terms].append(group)
        self.rules: list[_Rule] = []
        self.rule_of: dict[int, int] = {}
        self.wanted_by: dict[int, list[int]] = defaultdict(list)
        for terms, groups in carriers.items():
            partners = frozenset.intersection(*map(cluster.matching_term, terms))
            rivals = frozenset.intersection(*(cluster.matching_term(widest(t)) for t in terms))
            topologies = dict.fromkeys(cluster.index.topology(t.topology_key) for t in terms)
            tallies = [[cluster.tally(pods, t) for t in topologies] for pods in (partners, rivals)]
            for own in (0, 1):
                if owners := [group for group in groups if (group in partners) == own]:
                    self.rule_of |= dict.fromkeys(owners, len(self.rules))
                    for group in rivals if own else partners:
                        self.wanted_by[group].append(len(self.rules))
                    by_node = cluster.tally(owners, cluster.index.by_name)
                    self.rules.append(_Rule(terms, by_node, tallies[0], tallies[1], own))

    def concerns(self, group: int) -> bool:
        return group in self.rule_of or group in self.wanted_by

    def links(self, group: int) -> Links:
        reads = [self.rule_of[group]] if group in self.rule_of else []
        return Links(reads, self.wanted_by.get(group, ()))

    def counted(self, group: int) -> list[Tally]:
        if group not in self.rule_of:
            return []
        rule = self.rules[self.rule_of[group]]
        return list(dict.fromkeys(rule.partners + rule.rivals if rule.own else rule.partners))

    def _touched(self, groups: Iterable[int]) -> list[int]:
        return sorted({n for group in groups for keys in self.links(group) for n in keys})

    def mask(self, group: int) -> Mask | None:
        if group not in self.rule_of:
            return None
        partners = self.rules[self.rule_of[group]].partners
        labelled: Mask = np.logical_and.reduce([tally.topology.labelled for tally in partners])
        return labelled

    def reason(self, group: int, node: int) -> str:
        return f"{self.rules[self.rule_of[group]]}, and the node has no such label"

    def _content(self, placement: Placement, rule: _Rule, node: int, itself: int) -> bool:
        """Judge an owner on this node; `itself` is 1 if the counts include it."""
        counts = [placement.counts(tally) for tally in rule.partners]
        domains = [tally.topology.domain[node] for tally in rule.partners]
        if all(c.get(domain, 0) > itself for c, domain in zip(counts, domains, strict=True)):
            return True
        # The first of a set of pods that want each other has nobody to join.
        first = rule.own and min(domains) >= 0
        return bool(first and all(sum(placement.counts(t).values()) == itself for t in rule.rivals))

    def refusal(self, placement: Placement, group: int, node: int) -> str | None:
        if group not in self.rule_of:
            return None
        rule = self.rules[self.rule_of[group]]
        return None if self._content(placement, rule, node, 0) else str(rule)

    def blockers(self, placement: Placement, group: int, node: int) -> list[Blockers]:
        # Only by evicting all its partners, wherever they are, could a pod become the first.
        rules = (self.rules[number] for number in self._touched((group,)))
        return [
            Blockers(self.cluster.tally(rule.rivals[0].groups, self.cluster.index.whole), 0)
            for rule in rules
            if rule.own
        ]

    def violations(self, placement: Placement, scope: Scope) -> Iterator[Violation]:
        for number in self._touched(scope.groups):
            rule = self.rules[number]
            partners = rule.partners[0].groups
            for node, count in placement.counts(rule.owners).items():
                if not self._content(placement, rule, node, rule.own):
                    owner = min(rule.owners.groups & placement.groups_on[node].keys())
                    yield Violation(
                        (number, node),
                        self.cluster.groups[owner].subject,
                        f"runs on {self.cluster.nodes[node].name} but {rule}",
                        count,
                        rule.owners.groups | rule.rivals[0].groups,
                        leeway=count if placement.removed(partners) else 0,
                    )

    def partners(self) -> dict[int, frozenset[int]]:
        return {
            group: tally.groups
            for rule in self.rules
            for tally in rule.partners
            if len(tally.topology.members) == np.count_nonzero(tally.topology.labelled)
            for group in rule.owners.groups
        }

    def hints(self) -> Hints:
        return Hints(
            partners=self.partners(),
            blockers=self.blockers,
            counted=self.counted,
            refusal_suffices=lambda group: group not in self.wanted_by,
            ignores_node_labels=True,
            exact=True,
        )

    def encode(self, fragment: Fragment) -> None:
        for number in self._touched(fragment.groups):
            rule = self.rules[number]
            counts = [fragment.tally(tally) for tally in rule.partners]
            owners = self.cluster.size(rule.owners.groups)
            leeway = owners * fragment.removed(rule.partners[0].groups)
            cells = fragment.cells(rule.owners)
            lonely: dict[tuple[int, ...], IntVar] = {}
            for node, present in fragment.tally(rule.owners).items():
                domains = tuple(tally.topology.domain[node] for tally in rule.partners)
                if domains not in lonely:
                    lonely[domains] = self._lonely(fragment, rule, counts, domains)
                fragment.limit((number, node), present, 0, lonely[domains], leeway=leeway)
                arrival = fragment.arrival(cells.get(node, ()))
                fragment.model.add_implication(arrival, ~lonely[domains])

    def _lonely(
        self, fragment: Fragment, rule: _Rule, counts: list[dict[int, Expr]], at: tuple[int, ...]
    ) -> IntVar:
        """Return a literal that must be true if an owner in these domains has no partner."""
        model = fragment.model
        lonely, joined, first = (model.new_bool_var("") for _ in range(3))
        model.add_bool_or(
            [lonely, joined, first] if rule.own and min(at) >= 0 else [lonely, joined]
        )
        for by_domain, domain in zip(counts, at, strict=True):
            model.add(by_domain.get(domain, 0) >= rule.own + 1).only_enforce_if(joined)
        for rivals in rule.rivals if rule.own else ():
            model.add(sum(fragment.tally(rivals).values()) <= 1).only_enforce_if(first)
        return lonely
