"""LastReplica: a workload's only Ready pod moves by surge, or not at all."""

from collections.abc import Hashable, Iterator

from pydantic import Field

from kubeplace.models.config import Settings
from kubeplace.models.placement import Placement, Scope
from kubeplace.models.pod import Pod
from kubeplace.models.results import Hold
from kubeplace.models.topology import Mask
from kubeplace.plugins.base import Plugin, Violation
from kubeplace.plugins.fragment import Fragment
from kubeplace.plugins.hints import Hints

# Large, so that a service is never taken down only to mend some other rules.
_EXCESS = 1000
_RELEASE = "give it a second Ready replica, or set plugins.LastReplica.args.allowDowntime"


class LastReplicaArgs(Settings):
    allow_downtime: bool = Field(default=False, description="Move those that cannot surge too.")


class LastReplica(Plugin):
    """It yields to a drain, and to a pending or drained pod that takes the replica's place."""

    guard = True
    advisory = True
    allows_surge = True
    Args = LastReplicaArgs

    def signature(self, pod: Pod) -> Hashable:
        return pod.ready

    def prepare(self) -> None:
        cluster = self.cluster
        self.serving: list[list[int]] = []
        self.stays: dict[int, Hold] = {}
        for workload, groups in cluster.workloads.items():
            ready = [g for g in groups if cluster.pod(g).ready and not cluster.groups[g].pending]
            if not ready or workload.kind in ("Job", "CronJob"):  # a Job serves nobody
                continue
            last = cluster.groups[ready[0]]
            hold = self._hold(groups, ready[0]) if cluster.size(ready) == 1 else None
            if hold and self.args.allow_downtime and last.surge_hold:
                continue
            self.serving.append(ready)
            if hold and last.movable and not last.draining and not self.args.allow_downtime:
                self.stays[ready[0]] = hold
        self.homes: dict[int, list[int]] = {}
        for group in self.stays:
            self.homes.setdefault(min(cluster.groups[group].origin), []).append(group)
        self.homeless = {
            number
            for number, group in enumerate(cluster.groups)
            if self.stays and group.movable and (group.pending or group.draining)
        }
        self.nowhere = ~cluster.index.all

    def _hold(self, groups: list[int], last: int) -> Hold | None:
        if len(groups) > 1:
            reason = "is the last Ready pod of its workload, whose other pods are not Ready"
            return Hold(kind="LoneReplica", reason=reason, release=_RELEASE)
        if no_surge := self.cluster.groups[last].surge_hold:
            reason = f"is its workload's only pod, and cannot surge, as it {no_surge.reason}"
            return Hold(kind="LoneReplica", reason=reason, release=_RELEASE)
        return None

    def concerns(self, group: int) -> bool:
        return group in self.stays or group in self.homeless

    def mask(self, group: int) -> Mask | None:
        return self.nowhere if group in self.stays and not self.homeless else None

    def reason(self, group: int, node: int) -> str:
        return f"the pod {self.stays[group].reason}"

    def refusal(self, placement: Placement, group: int, node: int) -> None:
        """Whether a move was called for shows only in the end state."""

    def violations(self, placement: Placement, scope: Scope) -> Iterator[Violation]:
        near = {group for node in self.homes.keys() & scope.nodes for group in self.homes[node]}
        for group in sorted(near | (self.stays.keys() & scope.groups)):
            facts = self.cluster.groups[group]
            (home,) = facts.origin
            if placement.nodes_of[group] and not placement.count(group, home):
                successors = self.homeless.intersection(placement.groups_on[home])
                yield Violation(
                    group,
                    facts.subject,
                    f"{facts.pods[0].key} moves, though it {self.stays[group].reason}",
                    _EXCESS,
                    (group,),
                    leeway=_EXCESS * bool(successors),
                )

    def hints(self) -> Hints:
        return Hints(
            serving=self.serving,
            stays=self.stays,
            blockers=lambda *_: (),
            refusal_suffices=lambda group: group not in self.stays,
            exact=True,
        )

    def encode(self, fragment: Fragment) -> None:
        near = {group for node in self.homes.keys() & fragment.nodes for group in self.homes[node]}
        for group in sorted(near | (self.stays.keys() & fragment.groups)):
            (home,) = self.cluster.groups[group].origin
            moved = 1 - fragment.waiting(group) - fragment.total((group,), home)
            successors = fragment.total(self.homeless, home)
            fragment.limit(group, _EXCESS * moved, 0, leeway=_EXCESS * successors)
