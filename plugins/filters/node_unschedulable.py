"""NodeUnschedulable: a cordoned node takes only pods that tolerate the cordon."""

import numpy as np

from kubeplace.models.node import Taint
from kubeplace.models.topology import Mask
from kubeplace.plugins.base import Plugin

CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")


class NodeUnschedulable(Plugin):
    uses_metadata = False

    def prepare(self) -> None:
        self.schedulable = np.array([not node.unschedulable for node in self.cluster.nodes], bool)

    def mask(self, group: int) -> Mask | None:
        tolerations = self.cluster.pod(group).spec.tolerations
        return None if CORDON.tolerated_by(tolerations) else self.schedulable

    def reason(self, group: int, node: int) -> str:
        return "the node is cordoned"
