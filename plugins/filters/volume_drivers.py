"""VolumeDrivers: a pod goes only where the CSI drivers of its volumes are registered."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from kubeplace.models.pod import Pod
from kubeplace.models.topology import Mask
from kubeplace.plugins.base import Plugin
from kubeplace.plugins.shared.claims import Claims


class VolumeDrivers(Plugin):
    """kube-scheduler reads a missing driver as no attach limit, and the pod then never starts."""

    advisory = True
    uses_metadata = False

    def prepare(self) -> None:
        storage = self.cluster.snapshot.storage
        self.claims = Claims(storage)
        self.registered = {name for names in storage.node_drivers.values() for name in names}
        self.nodes_with = cache(self._nodes_with)
        groups = self.cluster.groups if storage.node_drivers else ()
        self.drivers = {
            number: drivers
            for number, group in enumerate(groups)
            if (drivers := sorted(set(self._drivers(group.pods[0]))))
        }

    def _drivers(self, pod: Pod) -> Iterator[str]:
        yield from pod.spec.inline_drivers
        for _, claim in self.claims.of(pod):
            volume = self.claims.volume_of(claim)
            storage_class = self.claims.class_of(claim.spec) if claim and not volume else None
            name = volume.driver if volume else storage_class and storage_class.provisioner
            # An in-tree volume or a provisioner needs a CSI driver only if some node has it.
            if name and (name in self.registered or (volume and volume.source == "csi")):
                yield name

    def _nodes_with(self, driver: str) -> Mask:
        """Of a node whose CSINode the input lacks, nothing is known."""
        known = self.cluster.snapshot.storage.node_drivers
        names = (node.name for node in self.cluster.nodes)
        return np.array([name not in known or driver in known[name] for name in names], dtype=bool)

    def concerns(self, group: int) -> bool:
        return group in self.drivers

    def mask(self, group: int) -> Mask:
        nodes = self.cluster.index.all
        for driver in self.drivers[group]:
            nodes = nodes & self.nodes_with(driver)
        return nodes

    def reason(self, group: int, node: int) -> str:
        missing = [driver for driver in self.drivers[group] if not self.nodes_with(driver)[node]]
        return f"the node lacks the CSI driver {', '.join(missing)}"
