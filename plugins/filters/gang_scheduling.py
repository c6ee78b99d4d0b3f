"""GangScheduling: the pods of a PodGroup run in at least its minimum number, or not at all."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

from kubeplace.models.placement import Placement, Scope
from kubeplace.models.pod import Pod
from kubeplace.models.results import Hold
from kubeplace.models.snapshot import Snapshot
from kubeplace.plugins.base import IndexedPlugin, Violation
from kubeplace.plugins.fragment import Fragment
from kubeplace.plugins.hints import Gang, Hints


class _Members(NamedTuple):
    name: str
    minimum: int
    pending: tuple[int, ...]  # groups, as the input has them
    running: tuple[int, ...]


class GangScheduling(IndexedPlugin[_Members]):
    """A victim that takes its gang below the minimum takes all the others with it."""

    uses_metadata = False

    def signature(self, pod: Pod) -> Hashable:
        return pod.pod_group

    def holds(self, snapshot: Snapshot) -> Mapping[str, Hold]:
        holds = {}
        for pod in snapshot.pods:
            if pod.pod_group and not pod.node:
                found = snapshot.pod_groups.get(pod.pod_group)
                if found is None:
                    reason = f"belongs to the PodGroup {pod.pod_group}, which is not in the input"
                    holds[pod.key] = Hold(reason=reason, release="add the PodGroup to the input")
                elif found.unmodelled:
                    holds[pod.key] = Hold(
                        reason=f"belongs to the PodGroup {pod.pod_group}, whose "
                        f"{found.unmodelled} is not modelled"
                    )
        return holds

    def prepare(self) -> None:
        cluster, members = self.cluster, defaultdict(list)
        for number in range(len(cluster.groups)):
            pod = cluster.pod(number)
            if pod.pod_group in cluster.snapshot.pod_groups and not pod.terminating:
                members[pod.pod_group].append(number)
        self.gangs = [
            _Members(
                name,
                minimum,
                tuple(group for group in groups if cluster.groups[group].pending),
                tuple(group for group in groups if not cluster.groups[group].pending),
            )
            for name, groups in members.items()
            if (minimum := cluster.snapshot.pod_groups[name].minimum) > 1
        ]
        self.index((gang, gang.pending + gang.running) for gang in self.gangs)

    def refusal(self, placement: Placement, group: int, node: int) -> None:
        """One pod has to be the first, so only the end state is judged."""

    def violations(self, placement: Placement, scope: Scope) -> Iterator[Violation]:
        size = self.cluster.size
        for gang in self.touched(scope.groups):
            bound, kept = (
                size(groups) - sum(placement.unassigned.get(group, 0) for group in groups)
                for groups in (gang.pending, gang.running)
            )
            was_whole = size(gang.running) >= gang.minimum
            if bound + kept < gang.minimum and (bound or (kept and was_whole)):
                reason = f"only {bound + kept} of its pods run, and its minimum is {gang.minimum}"
                yield Violation(gang.name, gang.name, reason, 1, gang.pending + gang.running)

    def hints(self) -> Hints:
        gangs = [Gang(gang.pending + gang.running, gang.minimum) for gang in self.gangs]
        return Hints(gangs=gangs, refuses_nothing=True, ignores_node_labels=True, exact=True)

    def encode(self, fragment: Fragment) -> None:
        size = self.cluster.size
        for gang in self.touched(fragment.groups):
            bound = size(gang.pending) - sum(map(fragment.waiting, gang.pending))
            kept = size(gang.running) - sum(map(fragment.waiting, gang.running))
            whole = fragment.at_least(bound + kept, gang.minimum)
            fragment.model.add(bound == 0).only_enforce_if(~whole)
            if size(gang.running) >= gang.minimum:
                fragment.model.add(kept == 0).only_enforce_if(~whole)
