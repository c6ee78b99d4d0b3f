"""VolumeZone: a volume's zone and region labels confine its pod."""

from functools import cache

from kubeplace.models.selectors import Requirement, Selector
from kubeplace.models.topology import Mask
from kubeplace.plugins.base import Plugin
from kubeplace.plugins.shared.claims import Claims

_CURRENT = {  # by each label that counts, the one that stands in for it on a node
    f"{prefix}/{level}": f"topology.kubernetes.io/{level}"
    for prefix in ("topology.kubernetes.io", "failure-domain.beta.kubernetes.io")
    for level in ("zone", "region")
}


class VolumeZone(Plugin):
    """Claims that are missing or not bound are left to VolumeBinding."""

    uses_metadata = False

    def prepare(self) -> None:
        cluster, claims = self.cluster, Claims(self.cluster.snapshot.storage)
        self.allowed = cache(self._allowed)
        self.needs: dict[int, list[Requirement]] = {}
        for group in range(len(cluster.groups)):
            pod = cluster.pod(group)
            for name in pod.spec.claims:
                volume = claims.volume_of(claims.storage.claims.get((pod.namespace, name)))
                labels = volume.labels if volume else {}
                for key in sorted(_CURRENT.keys() & labels.keys()):
                    # The scheduler skips a label with an empty part.
                    if all(values := tuple(labels[key].split("__"))):
                        self.needs.setdefault(group, []).append(Requirement(key, "In", values))

    def concerns(self, group: int) -> bool:
        return group in self.needs

    def mask(self, group: int) -> Mask:
        nodes, *others = map(self.allowed, self.needs[group])
        for other in others:
            nodes = nodes & other
        return nodes

    def reason(self, group: int, node: int) -> str:
        unmet = (str(need) for need in self.needs[group] if not self.allowed(need)[node])
        return f"its volume is in {' and '.join(dict.fromkeys(unmet))}"

    def _allowed(self, need: Requirement) -> Mask:
        matching = self.cluster.index.matching
        absent = {key: Requirement(key, "DoesNotExist") for key in _CURRENT}
        stand_in = Selector((absent[need.key], need._replace(key=_CURRENT[need.key])))
        unzoned = Selector(tuple(absent.values()))
        return matching(Selector((need,))) | matching(stand_in) | matching(unzoned)
