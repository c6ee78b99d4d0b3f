"""TaintToleration: every NoSchedule and NoExecute taint has to be tolerated."""

from kubeplace.models.topology import Mask
from kubeplace.plugins.base import Plugin


class TaintToleration(Plugin):
    uses_metadata = False

    def mask(self, group: int) -> Mask:
        return self.cluster.index.tolerated_by(self.cluster.pod(group).spec.tolerations)

    def reason(self, group: int, node: int) -> str:
        tolerations = self.cluster.pod(group).spec.tolerations
        taints = [
            str(taint)
            for taint in self.cluster.nodes[node].taints
            if taint.effect != "PreferNoSchedule" and not taint.tolerated_by(tolerations)
        ]
        return f"does not tolerate {', '.join(taints)}"
