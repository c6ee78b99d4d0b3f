"""Carries out a bind, or the evictions for one pending pod, and has what moves need as well."""

import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from kubeplace.models.outcomes import Outcome
from kubeplace.models.results import Step
from kubeplace.models.snapshot import Json
from kubeplace.optimizer.executor import pods
from kubeplace.optimizer.executor.admission import Admission
from kubeplace.optimizer.executor.cordons import Cordons
from kubeplace.optimizer.executor.fence import Fence
from kubeplace.optimizer.executor.live_cluster import (
    LiveCluster,
    is_ready,
    key_of,
    node_of,
    own_match,
    ready_since,
)
from kubeplace.optimizer.executor.outcomes import Outcomes
from kubeplace.optimizer.executor.pods import Postponed
from kubeplace.optimizer.executor.reservations import Reservations
from kubeplace.optimizer.kube.cancellation import Cancellation
from kubeplace.optimizer.kube.client import Api
from kubeplace.optimizer.kube.lease import Lease

# A workload is one pod short while its replacement waits at the fence, so this is kept brief.
LANDING_SECONDS = 60
_WATCHED_AT_ONCE = 16  # of a gang's pods; each polls the API server
DELETED = "was deleted before it became Available"


@dataclass(frozen=True)
class StepRunner:
    """Shared by all threads of one plan. A step that raises Postponed did nothing."""

    api: Api
    fence: Fence
    reservations: Reservations
    lease: Lease
    cordons: Cordons
    admission: Admission
    outcomes: Outcomes
    cancellation: Cancellation
    timeout: float

    def bind(self, live: LiveCluster, index: int, step: Step) -> None:
        assert step.to
        checked, pod = live.pods[step.pod], None
        self.outcomes.touched.add(index)
        try:
            if not node_of(checked):
                self.fence.allow(own_match(checked), step.to)
            for _ in self.cancellation.ticks(min(self.timeout, LANDING_SECONDS)):
                pod = pods.read_again(self.api, checked)
                if pod is None or node_of(pod) or pods.read_node(self.api, step.to) is None:
                    break
                self.fence.nominate(pod, step.to)
        finally:
            self.fence.release(own_match(checked))
        if pod is None or "deletionTimestamp" in pod["metadata"]:
            self.outcomes.record(index, "skipped", "the pod no longer exists")
        elif node_of(pod) not in (None, step.to) and step.pod not in self.reservations.preemptors:
            self.outcomes.record(index, "skipped", f"it already runs on {node_of(pod)}")
        elif node_of(pod) != step.to:
            self.fail_to_land(index, pod, self.why_elsewhere(pod, step.to))
        else:
            self.announce(pod, "Placed", f"Placed on {step.to}", step)
            if trouble := self.await_available(pod, 0):
                self.fail(index, "unready", f"{key_of(pod)} {trouble}", node=step.to)
            else:
                self.outcomes.record(index, "done", node=step.to)

    def bind_gang(self, live: LiveCluster, binds: Mapping[int, Step]) -> None:
        """Let all of a gang's pods through at once: its scheduler binds none before it has all."""
        targets = {step.pod: step.to or "" for step in binds.values()}
        members = {name: pods.confirm_pod(self.api, live.pods[name]) for name in targets}
        for node in sorted(set(targets.values())):
            pods.confirm_target(self.api, live, node)
        self.confirm_running()
        self.outcomes.touched.update(binds)
        for name, node in targets.items():
            self.fence.allow(own_match(members[name]), node)
            self.fence.nominate(members[name], node)
        with ThreadPoolExecutor(_WATCHED_AT_ONCE) as pool:
            list(pool.map(partial(self.bind, live), binds, binds.values()))

    def make_room(self, live: LiveCluster, evictions: Mapping[int, Step], bind: Step) -> None:
        """Evict one pending pod's victims together: some of them alone would be of no use."""
        assert bind.to
        waiting = pods.confirm_pod(self.api, live.pods[bind.pod])
        pods.confirm_target(self.api, live, bind.to)
        victims = {
            index: pods.confirm_pod(self.api, live.pods[step.pod])
            for index, step in evictions.items()
        }
        for victim in victims.values():
            pods.evict(self.api, victim, dry_run=True)
        self.reservations.reserve(waiting, bind.to, victims.values(), live)
        self.fence.nominate(waiting, bind.to)
        evicted, refusal = {}, None
        try:
            for index, victim in victims.items():
                self.evict(index, victim)
                evicted[index] = victim
                self.announce(victim, "Evicted", f"Evicted for {bind.pod}", evictions[index])
        except Postponed as error:
            refusal = error
        for index, victim in evicted.items():
            for _ in self.cancellation.ticks(self.stopping_seconds(victim)):
                if current := pods.read_again(self.api, waiting):
                    self.fence.nominate(current, bind.to)
                if self.is_gone(victim):
                    self.outcomes.record(index, "done")
                    break
            else:
                self.fail(index, "failed", "it was evicted, but is still terminating")
        if refusal:
            raise refusal  # for the victims that have no outcome

    def confirm_running(self) -> None:
        """Raise unless this run may still touch a pod."""
        self.cancellation.check()
        self.lease.confirm()
        if self.outcomes.stop_reason:
            raise Postponed("")

    def evict(self, index: int, pod: Json) -> None:
        self.confirm_running()
        self.outcomes.touched.add(index)  # first, since a call that fails may still take effect
        try:
            pods.evict(self.api, pod)
        except Postponed:
            self.outcomes.touched.discard(index)
            raise

    def await_available(self, pod: Json, min_ready_seconds: int) -> str | None:
        """Wait until the pod has been Ready for that long without a break, or say why it is not."""
        deadline, seen, since = time.monotonic() + self.timeout, None, 0.0
        for _ in self.cancellation.ticks(self.timeout + min_ready_seconds + 1):
            current, now = pods.read_again(self.api, pod), time.monotonic()
            if current is None or "deletionTimestamp" in current["metadata"]:
                return DELETED
            status = current["status"]
            if status.get("phase") == "Succeeded":
                return None
            if status.get("phase") == "Failed":
                return f"failed: {status.get('message') or status.get('reason') or 'see its logs'}"
            if is_ready(current):
                if ready_since(current) != seen:  # timed by our clock, as the kubelet's may be off
                    seen, since = ready_since(current), now
                if now - since >= min_ready_seconds:
                    return None
            elif now > deadline:
                break
        if seen is None:
            return f"did not become Ready within {self.timeout:g} s"
        return f"did not stay Ready for its minReadySeconds of {min_ready_seconds}"

    def stopping_seconds(self, pod: Json) -> float:
        return float(pod["spec"].get("terminationGracePeriodSeconds", 30) + self.timeout)

    def is_gone(self, pod: Json) -> bool:
        current = pods.read_again(self.api, pod)
        return current is None or current["status"].get("phase") in ("Succeeded", "Failed")

    def why_elsewhere(self, pod: Json, node: str) -> str:
        """Say why a pod that was fenced to the node is not on it."""
        if node_of(pod):
            return "the fence did not hold" if self.fence.installed else "there is no fence"
        if pods.read_node(self.api, node) is None:
            return f"node {node} was deleted"
        conditions = pod["status"].get("conditions", ())
        said = next((c.get("message") for c in conditions if c["type"] == "PodScheduled"), None)
        # A denial by the fence only shows that the scheduler had turned to another node.
        quote = f": {said}" if said and "kubeplace Move" not in said else ""
        return f"the scheduler would not put it on {node}{quote}"

    def fail_to_land(self, index: int, pod: Json, why: str, replacement: str | None = None) -> None:
        if node := node_of(pod):
            self.fail(index, "astray", f"it went to {node}: {why}", replacement, node)
        else:
            self.fail(index, "failed", f"{key_of(pod)} is still pending: {why}", replacement)

    def fail(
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

    def announce(self, pod: Json, reason: str, note: str, step: Step) -> None:
        why = f": {step.reason}" if step.reason else ""
        if notice := pods.post_event(self.api, pod, reason, note + why):
            self.outcomes.notices[notice] = None
