"""ControllerTemplate: a moved pod comes back from its controller's template, as that is now."""

from collections.abc import Hashable

from kubeplace.models.pod import Pod, PodSpec, Toleration
from kubeplace.models.snapshot import REVISION
from kubeplace.models.topology import Mask
from kubeplace.plugins.base import Plugin


class ControllerTemplate(Plugin):
    advisory = True
    uses_metadata = False

    def signature(self, pod: Pod) -> Hashable:
        return pod.labels.get(REVISION)

    def prepare(self) -> None:
        self.templates = {
            number: template
            for number, group in enumerate(self.cluster.groups)
            if group.blocks_scale_down
            and not group.pending
            and (template := self._template(group.pods[0]))
        }

    def _template(self, pod: Pod) -> PodSpec | None:
        """Return the spec of the replacement, if its node rules are not the pod's."""
        controller = self.cluster.snapshot.workloads.get(pod.owner) if pod.owner else None
        if controller is None or controller.template is None:
            return None
        own, new = pod.spec, controller.template.spec
        if controller.made_as_it_is(pod):
            tolerations = own.tolerations  # admission will add again what it added to this pod
        else:
            # The admission plugin ExtendedResourceToleration adds these.
            added = (Toleration(name, "Exists", "", "NoSchedule") for name, _ in new.requests)
            tolerations = (*new.tolerations, *(one for one in added if one in own.tolerations))
        same = (own.node_selector, own.node_affinity) == (new.node_selector, new.node_affinity)
        if same and set(own.tolerations) <= set(tolerations):
            return None
        return new._replace(tolerations=tolerations)

    def concerns(self, group: int) -> bool:
        return group in self.templates

    def mask(self, group: int) -> Mask:
        spec, index = self.templates[group], self.cluster.index
        return index.selected_by(spec) & index.tolerated_by(spec.tolerations)

    def reason(self, group: int, node: int) -> str:
        selected = self.cluster.index.selected_by(self.templates[group])[node]
        fault = "tolerate the node's taints" if selected else "select the node"
        return f"its replacement is made from a template that does not {fault}"
