"""Keeping the room that a plan frees for the pending pods that it is meant for."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from threading import Lock

from kubeplace.models.pod import Pod
from kubeplace.models.snapshot import Json
from kubeplace.optimizer.executor.fence import Fence
from kubeplace.optimizer.executor.live_cluster import (
    LiveCluster,
    Match,
    is_pending,
    key_of,
    own_match,
    owner_of,
    replacement_match,
)
from kubeplace.optimizer.kube.client import ClusterError

# The API server weighs every binding against each Move in the pod's namespace.
_MAX_HELD = 100


class Reservations:
    def __init__(self, fence: Fence) -> None:
        self.preemptors: set[str] = set()  # the pods for which victims were to be evicted
        self._fence = fence
        self._planned: set[Match] = set()
        self._others: set[Match] = set()
        self._victims: Counter[Match] = Counter()
        self._lock = Lock()

    def hold_until_bound(self, pods: list[Json]) -> None:
        """Hold the pods that later steps bind, or the scheduler would put them in the first gap.

        The fence stays up for no pod whose bind has ceased to hold.
        """
        matches = [own_match(pod) for pod in pods if is_pending(pod)]
        for match in self._planned.difference(matches):
            self._fence.release(match)
        self._planned = set(matches)
        for match in matches[:_MAX_HELD]:
            if match not in self._fence:
                self._fence.allow(match, None)

    def release_others(self) -> None:
        """Stop holding rivals and the replacements of victims."""
        for match in self._others:
            self._fence.release(match)
        self._others.clear()
        self._victims.clear()

    def reserve(self, waiting: Json, node: str, victims: Iterable[Json], live: LiveCluster) -> None:
        """Fence the pending pod to its node, and hold the pods that could take its room."""
        with self._lock:
            self.preemptors.add(key_of(waiting))
            self._fence.allow(own_match(waiting), node)
            for victim in filter(owner_of, victims):
                self._victims[replacement_match(victim)] += 1
                self._hold(replacement_match(victim))
            for rival in self._rivals(waiting, node, live):
                # A rival may be in a namespace where we have no rights. The nomination remains.
                with suppress(ClusterError):
                    if len(self._others) < _MAX_HELD:
                        self._hold(Match(rival.namespace, "podName", rival.name))

    def hold_by_name(self, objects: Iterable[Json]) -> None:
        """Hold victims' replacements by name once they exist, which lets their siblings move."""
        pending = defaultdict(list)
        for obj in objects if self._victims else ():
            if obj["kind"] == "Pod" and is_pending(obj):
                pending[replacement_match(obj)].append(own_match(obj))
        for match, count in list(self._victims.items()):
            if match.field == "namePrefix" and len(pending[match]) >= count:
                for replacement in pending[match]:
                    self._hold(replacement)
                self._fence.release(match)
                del self._victims[match]

    def _hold(self, match: Match) -> None:
        if match not in self._fence:
            self._fence.allow(match, None)
            self._others.add(match)

    def _rivals(self, waiting: Json, node: str, live: LiveCluster) -> list[Pod]:
        """Return the other pending pods that the node could fit, as the scheduler queues them."""
        size = next(one.allocatable for one in live.cluster.nodes if one.name == node)
        rivals = [
            pod
            for pod in live.cluster.pods
            if pod.node is None
            and not (pod.is_daemon or pod.spec.gated or pod.finished or pod.terminating)
            and pod.spec.priority <= waiting["spec"].get("priority", 0)
            and all(amount <= size.get(resource, 0) for resource, amount in pod.spec.requests)
            and pod.key not in live.out_of_scope
        ]
        return sorted(rivals, key=lambda pod: -pod.spec.priority)
