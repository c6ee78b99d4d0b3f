"""Required inter-pod anti-affinity, which binds the pods that it matches as well."""

from collections import defaultdict
from dataclasses import replace

from kubeplace.models.placement import Placement
from kubeplace.models.pod import PodTerm
from kubeplace.models.selectors import Selector
from kubeplace.plugins.hints import CountLimit, Hints
from kubeplace.plugins.shared.exclusion import Exclusion


def widest(term: PodTerm) -> PodTerm:
    """Read an incoming pod's term as kube-scheduler 1.34 and 1.35 do.

    They take a namespaceSelector that an empty set of labels satisfies to select every namespace.
    """
    if term.namespace_selector is not None and term.namespace_selector.matches({}):
        return term._replace(namespace_selector=Selector())
    return term


class PodAntiAffinity(Exclusion):
    name = "InterPodAffinity"

    def prepare(self) -> None:
        super().prepare()
        cluster = self.cluster
        carriers: dict[PodTerm, list[int]] = defaultdict(list)
        for group in range(len(cluster.groups)):
            for term in dict.fromkeys(cluster.pod(group).spec.anti_affinity):
                carriers[term].append(group)
        if any(map(cluster.lacks_namespaces, carriers)):
            cluster.notices.append(
                "An anti-affinity selects namespaces by label and the input has no Namespace "
                "objects, so it is taken to select all. Add `kubectl get namespaces -o yaml`."
            )
        for term, groups in carriers.items():
            avoided = cluster.matching_term(term, unknown_namespaces=True)
            for own in (False, True):
                if owners := [group for group in groups if (group in avoided) == own]:
                    self._add(term, owners, avoided)

    def _add(self, term: PodTerm, owners: list[int], avoided: frozenset[int]) -> None:
        cluster = self.cluster
        topology = cluster.index.topology(term.topology_key)
        owning, shunned = cluster.tally(owners, topology), cluster.tally(avoided, topology)
        self.add_rule(owning, shunned, f"pods that it avoids ({term.selector})")
        if (misread := widest(term)) is not term:
            shunned = cluster.tally(cluster.matching_term(misread), topology)
        for group in owners:
            self.conflicts[group][shunned] = (
                f"avoids pods with {term.selector}, and there is one in"
            )
        subject = cluster.groups[owners[0]].subject
        for group in avoided:
            self.conflicts[group].setdefault(owning, f"the anti-affinity of {subject} closes")

    def refusal(self, placement: Placement, group: int, node: int) -> str | None:
        for conflicts, reason in self.conflicts[group].items():
            domain = conflicts.topology.domain[node]
            if domain in placement.counts(conflicts):
                return f"{reason} {conflicts.topology.describe(domain)}"
        return None

    def ignores_nominees(self, placement: Placement, group: int) -> bool:
        spec = self.cluster.pod(group).spec
        terms = spec.affinity or spec.anti_affinity
        return not terms and not any(map(placement.counts, self.conflicts[group]))

    def limits(self) -> list[CountLimit]:
        return [CountLimit(rule.owners.groups, rule.avoided, rule.own) for rule in self.rules]

    def hints(self) -> Hints:
        return replace(super().hints(), limits=self.limits, ignores_nominees=self.ignores_nominees)
