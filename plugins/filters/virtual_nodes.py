"""VirtualNodes: no pod is sent to a node that stands for a service, such as Fargate."""

import numpy as np

from kubeplace.models.topology import Mask
from kubeplace.plugins.base import Plugin


class VirtualNodes(Plugin):
    """Such a node reports room without end, and each pod on it is paid for by itself."""

    advisory = True
    uses_metadata = False

    def prepare(self) -> None:
        self.machines = np.array([not node.is_virtual for node in self.cluster.nodes], dtype=bool)
        self.any_virtual = not self.machines.all()

    def concerns(self, group: int) -> bool:
        return self.any_virtual

    def mask(self, group: int) -> Mask:
        return self.machines

    def reason(self, group: int, node: int) -> str:
        return "the node is a virtual one"
