"""Carrying out one move, one bind, or the evictions for one pending pod."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from kubeplace.models.outcomes import Outcome
from kubeplace.models.results import Step
from kubeplace.models.snapshot import Json
from kubeplace.optimizer.executor import pods
from kubeplace.optimizer.executor.fence import Fence
from kubeplace.optimizer.executor.live_cluster import (
    LiveCluster,
    is_active,
    is_ready,
    key_of,
    node_of,
    own_match,
    replacement_match,
    uid_of,
)
from kubeplace.optimizer.executor.outcomes import Outcomes
from kubeplace.optimizer.executor.pods import Postponed
from kubeplace.optimizer.executor.reservations import Reservations
from kubeplace.optimizer.kube.cancellation import Cancellation
from kubeplace.optimizer.kube.client import Api, ClusterError
from kubeplace.optimizer.kube.lease import Lease

# A workload is one pod short while its replacement waits at the fence, so this is kept brief.
_LANDING_SECONDS = 60
_BACKOFF_SECONDS = 15  # the scheduler tries a denied pod again within 10


class _Replacement:
    """Finds the pod that takes an evicted one's place."""

    def __init__(self, api: Api, old: Json, siblings: pods.Siblings, known: list[Json]) -> None:
        self._api, self._old, self._siblings = api, old, siblings
        self._match = replacement_match(old)
        self._known = {uid_of(pod) for pod in (old, *known)}
        self.pod: Json | None = None

    def read(self) -> Json | None:
        if self._match.field == "podName":
            found = [self._api.find(pods.pod_path(self._old))]
        else:
            found = [self.pod and pods.read_again(self._api, self.pod)]
            if not found[0] or not is_active(found[0]):  # a deleted one is replaced in its turn
                found = [p for p in self._siblings.read() if replacement_match(p) == self._match]
        new = (pod for pod in found if pod and uid_of(pod) not in self._known and is_active(pod))
        self.pod = next(new, None)
        return self.pod


@dataclass(frozen=True)
class StepRunner:
    """Runs steps that were verified on `live`. A step that raises Postponed did nothing."""

    api: Api
    fence: Fence
    reservations: Reservations
    lease: Lease
    outcomes: Outcomes
    cancellation: Cancellation
    timeout: float
    live: LiveCluster
    expected: Mapping[str, set[str]]  # by node, the uids of the pods and owners planned for it

    def move(self, index: int, step: Step) -> None:
        assert step.to
        old = pods.confirm_pod(self.api, self.live.pods[step.pod])
        pods.confirm_target(self.api, self.live, step.to, self.expected[step.to])
        siblings = pods.Siblings(self.api, old)
        current = siblings.snapshot(self.fence)
        for pod in current.cluster.pods:
            if pod.key == step.pod and (obstacle := current.obstacle(pod)):
                raise Postponed(obstacle.reason)
        active = list(filter(is_active, current.pods.values()))
        replacement = _Replacement(self.api, old, siblings, active)
        match = replacement_match(old)
        # The Move would let a pending sibling into the room as readily as the replacement.
        pending = (pod for pod in active if not node_of(pod) and own_match(pod) not in self.fence)
        rivals = [own_match(pod) for pod in pending if replacement_match(pod) == match]
        try:
            for rival in rivals:
                self.fence.allow(rival, None)
            self.fence.allow(match, step.to)
            self._evict(index, old)
            new = self._steer(replacement.read, step.to, old)
        finally:
            for fenced in (match, *rivals):
                self.fence.release(fenced)
            if replacement.pod:
                self.fence.release(own_match(replacement.pod))
        why = self._why_pending(new, step.to) if new else ""
        if why:
            self.outcomes.stop(f"move {self.outcomes.steps[index].pod}: {why}")
            new = self._await_any_node(replacement.read)
        if new is None:
            stuck = "" if self._is_gone(old) else ", and the old pod is still terminating"
            self._fail(index, "failed", f"no replacement appeared{stuck}")
            return
        if node := node_of(new):
            aim = "" if node == step.to else f" instead of {step.to}"
            note = f"Replaces {old['metadata']['name']}, moved from {step.from_} to {node}{aim}"
            self._announce(new, "Moved", note, step)
        self._conclude(index, step, new, why, old)

    def bind(self, index: int, step: Step) -> None:
        assert step.to
        checked = self.live.pods[step.pod]
        self.outcomes.touched.add(index)
        try:
            if not node_of(checked):
                self.fence.allow(own_match(checked), step.to)
            pod = self._steer(lambda: pods.read_again(self.api, checked), step.to)
        finally:
            self.fence.release(own_match(checked))
        if pod is None or "deletionTimestamp" in pod["metadata"]:
            self.outcomes.record(index, "skipped", "the pod no longer exists")
        elif node_of(pod) not in (None, step.to) and step.pod not in self.reservations.preemptors:
            self.outcomes.record(index, "skipped", f"it already runs on {node_of(pod)}")
        else:
            if node_of(pod) == step.to:
                self._announce(pod, "Placed", f"Placed on {step.to}", step)
            self._conclude(index, step, pod, self._why_pending(pod, step.to))

    def make_room(self, evictions: Mapping[int, Step], bind: Step) -> None:
        """Evict one pending pod's victims together: some of them alone would be of no use."""
        assert bind.to
        waiting = pods.confirm_pod(self.api, self.live.pods[bind.pod])
        pods.confirm_target(self.api, self.live, bind.to, self.expected[bind.to])
        victims = {
            index: pods.confirm_pod(self.api, self.live.pods[step.pod])
            for index, step in evictions.items()
        }
        for victim in victims.values():
            pods.evict(self.api, victim, dry_run=True)
        self.reservations.reserve(waiting, bind.to, victims.values(), self.live)
        self.fence.nominate(waiting, bind.to)
        evicted = {}
        try:
            for index, victim in victims.items():
                self._evict(index, victim)
                evicted[index] = victim
                self._announce(victim, "Evicted", f"Evicted for {bind.pod}", evictions[index])
        except Postponed as refusal:
            if not evicted:
                raise
            self.outcomes.refused |= dict.fromkeys(victims.keys() - evicted.keys(), str(refusal))
        for index, victim in evicted.items():
            for _ in self.cancellation.ticks(self._stopping_seconds(victim)):
                if current := pods.read_again(self.api, waiting):
                    self.fence.nominate(current, bind.to)
                if self._is_gone(victim):
                    self.outcomes.record(index, "done")
                    break
            else:
                self._fail(index, "failed", "it was evicted, but is still terminating")

    def _evict(self, index: int, pod: Json) -> None:
        self.cancellation.check()
        self.lease.confirm()
        if self.outcomes.stop_reason:
            raise Postponed("")
        self.outcomes.touched.add(index)  # first, since a call that fails may still take effect
        try:
            pods.evict(self.api, pod)
        except Postponed:
            self.outcomes.touched.discard(index)
            raise

    def _steer(
        self, read: Callable[[], Json | None], node: str, old: Json | None = None
    ) -> Json | None:
        """Keep the pod nominated until it is bound or time is up. Return it as last seen."""

        def nominate() -> Json | None:
            if pod := read():
                self.fence.nominate(pod, node)
            return pod

        pod = None
        # The replacement may need the old pod's room, so its time starts when that one is gone.
        for _ in self.cancellation.ticks(self._stopping_seconds(old)) if old else ():
            pod = nominate()
            if pod and node_of(pod):
                return pod
            if old and self._is_gone(old):
                break
        for _ in self.cancellation.ticks(min(self.timeout, _LANDING_SECONDS)):
            pod = nominate()
            if pod is None and old is None:
                break
            if pod and (node_of(pod) or pods.read_node(self.api, node) is None):
                break
        return pod

    def _await_any_node(self, read: Callable[[], Json | None]) -> Json | None:
        for _ in self.cancellation.ticks(_BACKOFF_SECONDS):
            pod = read()
            if pod and node_of(pod):
                break
        return pod

    def _why_pending(self, pod: Json, node: str) -> str:
        if node_of(pod):
            return ""
        if pods.read_node(self.api, node) is None:
            return f"node {node} was deleted"
        conditions = pod["status"].get("conditions", ())
        said = next((c.get("message") for c in conditions if c["type"] == "PodScheduled"), None)
        # A denial by the fence only shows that the scheduler had turned to another node.
        quote = f": {said}" if said and "kubeplace Move" not in said else ""
        return f"the scheduler would not put it on {node}{quote}"

    def _conclude(
        self, index: int, step: Step, pod: Json, why: str, old: Json | None = None
    ) -> None:
        """Record the outcome, once the new pod is Ready and the old one gone."""
        node, new, ticks = node_of(pod), key_of(pod) if old else None, self.cancellation.ticks
        if node is None:
            self._fail(index, "failed", f"{key_of(pod)} is still pending: {why}", new)
        elif node != step.to:
            why = why or ("the fence did not hold" if self.fence.installed else "there is no fence")
            self._fail(index, "astray", f"it went to {node}: {why}", new, node)
        elif (old is None or is_ready(old)) and (trouble := self._await_ready(pod)):
            self._fail(index, "unready", f"{key_of(pod)} {trouble}", new, node)
        elif old and not any(self._is_gone(old) for _ in ticks(self._stopping_seconds(old))):
            self._fail(index, "failed", "the old pod is still terminating", new, node)
        else:
            detail = "it was not Ready before either" if old and not is_ready(old) else ""
            self.outcomes.record(index, "done", detail, replacement=new, node=node)

    def _await_ready(self, pod: Json) -> str | None:
        for _ in self.cancellation.ticks(self.timeout):
            current = pods.read_again(self.api, pod)
            if current is None:
                return "was deleted before it became Ready"
            status = current["status"]
            if is_ready(current) or status.get("phase") == "Succeeded":
                return None
            if status.get("phase") == "Failed":
                return f"failed: {status.get('message') or status.get('reason') or 'see its logs'}"
        return f"did not become Ready within {self.timeout:g} s"

    def _stopping_seconds(self, pod: Json) -> float:
        return float(pod["spec"].get("terminationGracePeriodSeconds", 30) + self.timeout)

    def _is_gone(self, pod: Json) -> bool:
        current = pods.read_again(self.api, pod)
        return current is None or current["status"].get("phase") in ("Succeeded", "Failed")

    def _fail(
        self,
        index: int,
        outcome: Outcome,
        detail: str,
        replacement: str | None = None,
        node: str | None = None,
    ) -> None:
        # Without the fence most pods stray, and whoever chose to go without it has accepted that.
        if outcome != "astray" or self.fence.installed:
            step = self.outcomes.steps[index]
            self.outcomes.stop(f"{step.action} {step.pod}: {detail}")
        self.outcomes.record(index, outcome, detail, replacement=replacement, node=node)

    def _announce(self, pod: Json, reason: str, note: str, step: Step) -> None:
        try:
            why = f": {step.reason}" if step.reason else ""
            pods.post_event(self.api, pod, reason, note + why)
        except ClusterError as error:
            self.outcomes.notices[f"Events could not be recorded (HTTP {error.status})"] = None
