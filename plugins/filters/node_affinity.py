"""NodeAffinity: the nodeSelector and the required node affinity."""

from collections.abc import Iterator

from kubeplace.models.placement import Placement, Scope
from kubeplace.models.topology import Mask
from kubeplace.plugins.base import Plugin, Violation
from kubeplace.plugins.fragment import Fragment
from kubeplace.plugins.hints import Hints


class NodeAffinity(Plugin):
    uses_metadata = False

    def prepare(self) -> None:
        # Masks keep pods out, so only those that the input has on a wrong node can be astray.
        self.astray: dict[int, list[int]] = {}
        for number, group in enumerate(self.cluster.groups):
            if group.blocks_scale_down and self.concerns(number):
                selected = self.mask(number)
                if nodes := [node for node in group.origin if not selected[node]]:
                    self.astray[number] = nodes

    def concerns(self, group: int) -> bool:
        spec = self.cluster.pod(group).spec
        return bool(spec.node_selector.requirements) or spec.node_affinity is not None

    def mask(self, group: int) -> Mask:
        return self.cluster.index.selected_by(self.cluster.pod(group).spec)

    def reason(self, group: int, node: int) -> str:
        spec, labels = self.cluster.pod(group).spec, self.cluster.nodes[node].labels
        if unmet := [
            r for r in spec.node_selector.requirements if not r.accepts(labels.get(r.key))
        ]:
            return f"needs the node label {', '.join(map(str, unmet))}"
        return f"needs a node with {' or '.join(map(str, spec.node_affinity or ()))}"

    def refusal(self, placement: Placement, group: int, node: int) -> None:
        """The mask says it all."""

    def violations(self, placement: Placement, scope: Scope) -> Iterator[Violation]:
        for group in scope.groups:
            for node in self.astray.get(group, ()):
                if count := placement.count(group, node):
                    name = self.cluster.nodes[node].name
                    reason = f"runs on {name} but {self.reason(group, node)}"
                    subject = self.cluster.groups[group].subject
                    yield Violation((group, node), subject, reason, count, (group,), (node,))

    def hints(self) -> Hints:
        return Hints(refusal_suffices=True, ignores_node_labels=True, exact=True)

    def encode(self, fragment: Fragment) -> None:
        for group, counts in fragment.groups.items():
            for node in self.astray.get(group, ()):
                if node in counts:
                    fragment.limit((group, node), counts[node], 0)
