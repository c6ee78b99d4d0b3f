"""AddedNodeSelectors: the node rules that a pod's namespace and scheduler profile add."""

from collections.abc import Iterable

from kubeplace.models.config import NodeRequirement
from kubeplace.models.selectors import NodeTerm, Requirement, Selector
from kubeplace.models.topology import Mask
from kubeplace.plugins.base import Plugin


class AddedNodeSelectors(Plugin):
    """A running pod's spec shows neither a profile's rule nor a selector that is newer than it."""

    advisory = True
    uses_metadata = False

    def prepare(self) -> None:
        self.selectors = self.cluster.snapshot.namespace_selectors
        self.affinities = {
            name: tuple(
                NodeTerm(_selector(term.match_expressions), _selector(term.match_fields))
                for term in terms
            )
            for name, terms in self.cluster.config.added_affinity.items()
            if terms
        }

    def concerns(self, group: int) -> bool:
        pod = self.cluster.pod(group)
        return pod.namespace in self.selectors or pod.spec.scheduler_name in self.affinities

    def mask(self, group: int) -> Mask:
        pod, index = self.cluster.pod(group), self.cluster.index
        nodes = index.matching(self.selectors.get(pod.namespace, Selector()))
        terms = self.affinities.get(pod.spec.scheduler_name)
        return nodes & index.matching_any(terms) if terms else nodes

    def reason(self, group: int, node: int) -> str:
        pod = self.cluster.pod(group)
        selector = self.selectors.get(pod.namespace, Selector())
        if not selector.matches(self.cluster.nodes[node].labels):
            return f"its namespace needs the node label {selector}"
        terms = " or ".join(map(str, self.affinities[pod.spec.scheduler_name]))
        return f"the addedAffinity of {pod.spec.scheduler_name} needs a node with {terms}"


def _selector(rules: Iterable[NodeRequirement]) -> Selector:
    return Selector(tuple(Requirement(rule.key, rule.operator, rule.values) for rule in rules))
