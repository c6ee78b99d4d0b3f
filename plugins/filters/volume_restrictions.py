"""VolumeRestrictions: a ReadWriteOncePod claim serves one pod, and an inline disk one writer."""

from collections import defaultdict
from dataclasses import replace

from kubeplace.models.placement import Placement
from kubeplace.plugins.hints import Hints
from kubeplace.plugins.shared.exclusion import Exclusion

_NEVER_SHARED = "awsElasticBlockStore"


class VolumeRestrictions(Exclusion):
    def prepare(self) -> None:
        super().prepare()
        cluster, claims = self.cluster, self.cluster.snapshot.storage.claims
        claimants: dict[tuple[str, str], list[int]] = defaultdict(list)
        users: dict[str, set[int]] = defaultdict(set)
        writers: dict[str, set[int]] = defaultdict(set)
        for group in range(len(cluster.groups)):
            pod = cluster.pod(group)
            for name in pod.spec.claims:
                claim = claims.get((pod.namespace, name))
                if claim and "ReadWriteOncePod" in claim.spec.access_modes:
                    claimants[pod.namespace, name].append(group)
            for kind, identity, read_only in pod.spec.inline_disks:
                disk = f"the {kind} disk {identity}"
                users[disk].add(group)
                if kind == _NEVER_SHARED or not read_only:
                    writers[disk].add(group)
        for (_, name), groups in claimants.items():
            self.reserve(f"the ReadWriteOncePod claim {name}", groups, groups, cluster.index.whole)
        for disk, owners in writers.items():
            self.reserve(disk, owners, users[disk], cluster.index.by_name)

    def ignores_nominees(self, placement: Placement, group: int) -> bool:
        inline = self.cluster.pod(group).spec.inline_disks
        return not inline and not any(map(placement.counts, self.conflicts[group]))

    def hints(self) -> Hints:
        return replace(super().hints(), ignores_nominees=self.ignores_nominees)
