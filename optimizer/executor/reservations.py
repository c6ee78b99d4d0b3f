"""Keeping the room that a plan frees for the pending pods that it is meant for."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from threading import Lock

from kubeplace.models.pod import Pod
from kubeplace.models.snapshot import Json
from kubeplace.optimizer.executor.eligibility import (
    Scope,
    Survey,
    is_pending,
    key_of,
    own_scope,
    owner_of,
    replacement_scope,
)
from kubeplace.optimizer.executor.fence import Fence
from kubeplace.optimizer.kube.client import ClusterError

# The API server weighs every binding against each Move in the pod's namespace.
_MAX_HELD = 100


class Guard:
    def __init__(self, fence: Fence, out_of_reach: Callable[[Pod], str | None] | None) -> None:
        self.preemptors: set[str] = set()  # the pods for which victims were to be evicted
        self._fence, self._out_of_reach = fence, out_of_reach
        self._planned: set[Scope] = set()
        self._others: set[Scope] = set()
        self._victims: Counter[Scope] = Counter()
        self._lock = Lock()

    def await_turn(self, pods: list[Json]) -> None:
        """Hold the pods that later steps bind, or the scheduler would put them in the first gap.

        The fence stays up for no pod whose bind has ceased to hold, and for no rival or victim
        once there is no bind left.
        """
        scopes = [own_scope(pod) for pod in pods if is_pending(pod)]
        for scope in self._planned.difference(scopes):
            self._fence.release(scope)
        self._planned = set(scopes)
        for scope in scopes[:_MAX_HELD]:
            if scope not in self._fence:
                self._fence.allow(scope, None)
        if not pods:
            for scope in self._others:
                self._fence.release(scope)
            self._others.clear()
            self._victims.clear()

    def protect(self, waiting: Json, node: str, victims: Iterable[Json], survey: Survey) -> None:
        """Tie the pod to its node, and hold whatever could take the room before it does."""
        with self._lock:
            self.preemptors.add(key_of(waiting))
            self._fence.allow(own_scope(waiting), node)
            for victim in filter(owner_of, victims):
                self._victims[replacement_scope(victim)] += 1
                self._hold(replacement_scope(victim))
            for rival in self._rivals(waiting, node, survey):
                # A rival may be in a namespace where we have no rights. The nomination remains.
                with suppress(ClusterError):
                    if len(self._others) < _MAX_HELD:
                        self._hold(Scope(rival.namespace, "podName", rival.name))

    def narrow(self, objects: Iterable[Json]) -> None:
        """Hold victims' replacements by name once they exist, which lets their siblings move."""
        pending = defaultdict(list)
        for obj in objects if self._victims else ():
            if obj["kind"] == "Pod" and is_pending(obj):
                pending[replacement_scope(obj)].append(own_scope(obj))
        for scope, count in list(self._victims.items()):
            if scope.field == "namePrefix" and len(pending[scope]) >= count:
                for replacement in pending[scope]:
                    self._hold(replacement)
                self._fence.release(scope)
                del self._victims[scope]

    def _hold(self, scope: Scope) -> None:
        if scope not in self._fence:
            self._fence.allow(scope, None)
            self._others.add(scope)

    def _rivals(self, waiting: Json, node: str, survey: Survey) -> list[Pod]:
        """Return the other pending pods that the node could fit, as the scheduler queues them."""
        size = next(one.allocatable for one in survey.cluster.nodes if one.name == node)
        rivals = [
            pod
            for pod in survey.cluster.pods
            if pod.node is None
            and not (pod.is_daemon or pod.spec.gated or pod.finished or pod.terminating)
            and pod.spec.priority <= waiting["spec"].get("priority", 0)
            and all(amount <= size.get(resource, 0) for resource, amount in pod.spec.requests)
            and not (self._out_of_reach and self._out_of_reach(pod))
        ]
        return sorted(rivals, key=lambda pod: -pod.spec.priority)
