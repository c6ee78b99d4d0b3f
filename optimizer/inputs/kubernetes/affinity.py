"""Reads a pod's inter-pod affinity and topology spread."""

from typing import NamedTuple

from kubeplace.models.pod import PodTerm, Spread
from kubeplace.models.selectors import Labels, Requirement, Selector
from kubeplace.optimizer.inputs.files.fields import Fields
from kubeplace.optimizer.inputs.kubernetes.selectors import read_selector, selector_of

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_POLICIES = ("Honor", "Ignore")


def read_weight(preference: Fields) -> int:
    return preference.integer("weight", None, 1, 100)


class Carrier(NamedTuple):
    """The pod whose rules are read."""

    namespace: str
    labels: Labels
    admitted: bool

    def required(self, affinity: Fields) -> tuple[PodTerm, ...]:
        return tuple(map(self._term, affinity.each(REQUIRED)))

    def preferred(self, affinity: Fields) -> tuple[tuple[int, PodTerm], ...]:
        return tuple(
            (read_weight(preference), self._term(preference.child("podAffinityTerm")))
            for preference in affinity.each(PREFERRED)
        )

    def spread(self, fields: Fields) -> Spread:
        actions = ("DoNotSchedule", "ScheduleAnyway")
        return Spread(
            topology_key=fields.required_text("topologyKey"),
            max_skew=fields.integer("maxSkew", None, 1),
            selector=self._selector(fields),
            hard=fields.choice("whenUnsatisfiable", actions, actions[0]) == actions[0],
            min_domains=fields.integer("minDomains", 1, 1),
            honor_node_affinity=fields.choice("nodeAffinityPolicy", _POLICIES, "Honor") == "Honor",
            honor_taints=fields.choice("nodeTaintsPolicy", _POLICIES, "Ignore") == "Honor",
        )

    def _term(self, fields: Fields) -> PodTerm:
        namespaces = tuple(sorted(set(fields.texts("namespaces"))))
        namespace_selector = read_selector(fields, "namespaceSelector")
        if not namespaces and namespace_selector is None:
            namespaces = (self.namespace,)
        topology_key = fields.required_text("topologyKey")
        return PodTerm(topology_key, self._selector(fields), namespaces, namespace_selector)

    def _selector(self, fields: Fields) -> Selector | None:
        selector = read_selector(fields, "labelSelector")
        if selector is None:
            return None
        # What the API server merged stays, even if the pod's label has changed since.
        merged = {rule[:2] for rule in selector.requirements} if self.admitted else set()
        added = [
            Requirement(key, operator, (self.labels[key],))
            for field, operator in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn"))
            if fields.has(field)
            for key in fields.texts(field)
            if key in self.labels and (key, operator) not in merged
        ]
        return selector_of([*selector.requirements, *added]) if added else selector
