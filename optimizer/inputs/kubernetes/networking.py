"""Reads the selectors by which Services and NetworkPolicies find pods."""

from collections.abc import Iterator

from kubeplace.models.snapshot import PodSelection
from kubeplace.optimizer.inputs.kubernetes.objects import Objects
from kubeplace.optimizer.inputs.kubernetes.selectors import equalities, read_selector, selector_of


def read_selections(objects: Objects) -> Iterator[PodSelection]:
    for found in objects.of("Service"):
        if labels := found.fields.child("spec").labels("selector"):
            yield PodSelection(str(found), found.namespace, selector_of(equalities(labels)))
    for found in objects.of("NetworkPolicy"):
        spec = found.fields.child("spec")
        peers = [peer for rule in spec.each("ingress") for peer in rule.each("from")]
        peers += [peer for rule in spec.each("egress") for peer in rule.each("to")]
        for part in (spec, *peers):
            if selector := read_selector(part, "podSelector"):
                namespace = None if part.has("namespaceSelector") else found.namespace
                yield PodSelection(str(found), namespace, selector)
