"""Carries out one move: by evicting the pod first, or by surge, its replacement first."""

import time
from contextlib import ExitStack, suppress

from kubeplace.models.results import Step
from kubeplace.models.snapshot import Json
from kubeplace.optimizer.executor import pods, surge
from kubeplace.optimizer.executor.controller import Controller, generation
from kubeplace.optimizer.executor.live_cluster import (
    LiveCluster,
    is_active,
    is_pending,
    is_ready,
    is_released,
    key_of,
    node_of,
    own_match,
    replacement_match,
    uid_of,
)
from kubeplace.optimizer.executor.pods import Postponed
from kubeplace.optimizer.executor.steps import DELETED, LANDING_SECONDS, StepRunner
from kubeplace.optimizer.inputs.kubernetes.kinds import POD
from kubeplace.optimizer.kube.client import ClusterError
from kubeplace.optimizer.kube.snapshot import as_snapshot

_USUAL_SECONDS = 3  # most replacements land within this, so only a slower one is looked into
_BACKOFF_SECONDS = 15  # the scheduler tries a denied pod again within 10
_UNWANTED = "its controller no longer wants a replacement"


class PodMove:
    """One move that was verified on `live`. Other threads may read its public attributes."""

    _controller: Controller

    def __init__(
        self,
        runner: StepRunner,
        live: LiveCluster,
        index: int,
        step: Step,
        budget: str | None,
        empties: bool,
    ) -> None:
        """If the move `empties` its source, it is postponed when that node's pods have changed."""
        assert step.from_
        assert step.to
        self.step, self.source, self.target = step, step.from_, step.to
        self.verified, self.budget = live.pods[step.pod], budget
        self._runner, self._api, self._fence = runner, runner.api, runner.fence
        self._live, self._index, self._empties = live, index, empties
        self._old, self._match = self.verified, replacement_match(self.verified)
        self._new: Json | None = None
        self._is_deleted = False  # the replacement, and no later one can be told to be ours
        self._known: set[str] = set()  # the uids of the controller's pods before the move
        self._rivals: list[Json] = []
        self._turn = ExitStack()  # closing it lets the next move of the same name prefix begin
        self._has_turn = False
        self._stays_released = False

    def is_replacement(self, pod: Json) -> bool:
        if self._new:
            return uid_of(pod) == uid_of(self._new)
        is_new = bool(self._known) and not self._is_deleted and uid_of(pod) not in self._known
        return is_new and is_active(pod) and replacement_match(pod) == self._match

    def run(self) -> None:
        runner = self._runner
        try:
            with ExitStack() as stack:
                stack.enter_context(self._turn).enter_context(self._fence.turn(self._match))
                self._has_turn = True
                self._confirm_nodes()
                if refusal := runner.admission.refusal(self._old):
                    runner.outcomes.give_up(self._index, refusal)
                    return
                stack.callback(self._lift_fence)
                self._fence.allow(self._match, self.target)
                self._confirm_controller()  # last, to leave it the least time to change
                if self.step.surge:
                    self._release()
                else:
                    runner.evict(self._index, self._old)
                trouble = self._land()
            if self.step.surge:
                self._finish_surge(trouble)
            else:
                self._finish(trouble)
        except BaseException:
            if self.step.surge and self._known and self._put_back():
                runner.outcomes.touched.discard(self._index)
                runner.outcomes.record(self._index, "interrupted", "the old pod was put back")
            elif self._stays_released:
                runner.outcomes.record(self._index, "interrupted", "the old pod is still released")
            raise

    def _release(self) -> None:
        released = self._runner.outcomes.released
        self._runner.confirm_running()
        released.add(self._index)  # first, since a call that fails may still take effect
        try:
            surge.release(self._api, self._old)
        except Postponed:
            released.discard(self._index)
            raise

    def _confirm_nodes(self) -> None:
        self._old = pods.confirm_pod(self._api, self.verified)
        pods.confirm_target(self._api, self._live, self.target)
        if self._empties:
            pods.confirm_source(self._api, self._live, self.source)

    def _confirm_controller(self) -> None:
        self._controller = controller = Controller(self._api, self._old)
        for obj in filter(None, (controller.object, controller.deployment())):
            if generation(obj) != self._live.generations.get(uid_of(obj)):
                raise Postponed(f"{obj['metadata']['name']} keeps being scaled or edited")
        active = list(filter(is_active, controller.pods()))
        if uid_of(self._old) not in map(uid_of, active):
            raise Postponed(f"{self.step.pod} keeps changing")
        objects = [*filter(None, [controller.object]), *map(POD.trimmed, active)]
        current = LiveCluster(as_snapshot(objects), self._fence)
        pod = next(pod for pod in current.cluster.pods if pod.key == self.step.pod)
        if obstacle := current.obstacle(pod):
            raise Postponed(obstacle.reason)
        # Only the verifier may let the last Ready pod go, and it has not seen this one as such.
        is_last = pod.ready and sum(map(is_ready, active)) == 1
        if is_last and not self.step.surge and self._live.ready[pod.owner] != 1:
            raise Postponed(f"no other pod of {controller.name} is Ready")
        # The Move would let a pending sibling into the room as readily as the replacement.
        for rival in filter(is_pending, active):
            if replacement_match(rival) == self._match and own_match(rival) not in self._fence:
                self._rivals.append(rival)
                self._fence.allow(own_match(rival), None)
        self._known = set(map(uid_of, active))

    def _lift_fence(self) -> None:
        self._end_turn()
        if self._new:
            self._fence.release(own_match(self._new), bound=bool(node_of(self._new)))

    def _end_turn(self) -> None:
        if self._has_turn:
            for match in (self._match, *map(own_match, self._rivals)):
                self._fence.release(match, bound=bool(self._new and node_of(self._new)))
            self._has_turn = False
            self._turn.close()

    def _read_replacement(self) -> Json | None:
        pod = self._new and pods.read_again(self._api, self._new)
        if not (pod and is_active(pod)):
            # A deleted one is replaced in its turn, but only our Move tells that from a sibling's.
            if not self._has_turn:
                if self._new:
                    self._fence.release(own_match(self._new))
                self._is_deleted, self._new = True, None
                return None
            self._new, by_name = None, self._match.field == "podName"
            found = (
                [self._api.find(pods.pod_path(self._old))] if by_name else self._controller.pods()
            )
            pod = next(filter(self.is_replacement, filter(None, found)), None)
        self._new = pod
        return pod

    def _land(self) -> str | None:
        """Keep the replacement nominated until it is on the target, or say why it is not."""
        runner, began, pod = self._runner, time.monotonic(), None
        patience = min(runner.timeout, LANDING_SECONDS)
        # An evicted pod's replacement may need its room, so its time starts when that one is gone.
        since = began if self.step.surge else None
        for _ in runner.cancellation.ticks(runner.stopping_seconds(self._old) + patience, 0.5):
            pod, now = self._read_replacement(), time.monotonic()
            if pod and node_of(pod):
                break
            if pod:
                self._fence.nominate(pod, self.target)
                if self._has_turn and not self._rivals and self._fence.is_awaited(self._match):
                    self._fence.allow(own_match(pod), self.target)
                    self._end_turn()
            if now - began < min(_USUAL_SECONDS, patience):
                continue
            if pod is None:
                if not self._controller.wants_replacement(
                    None if self._is_deleted else self._known
                ):
                    return _UNWANTED
                if self.step.surge and self._controller.failure():
                    break
            if since is None:
                since = now if runner.is_gone(self._old) else None
            elif now - since > patience or (pod and self._target_is_lost(now - since)):
                break
        if pod:
            return None if node_of(pod) == self.target else runner.why_elsewhere(pod, self.target)
        if failure := self._controller.failure():
            return f"its replacement was refused: {failure}"
        if self._is_deleted:
            return "its replacement was deleted"
        stuck = "" if since else ", and the old pod is still terminating"
        return f"no replacement appeared{stuck}"

    def _target_is_lost(self, waited: float) -> bool:
        if waited < _BACKOFF_SECONDS:
            return pods.read_node(self._api, self.target) is None
        try:
            pods.confirm_target(self._api, self._live, self.target)
        except Postponed:
            return True
        return False

    def _await_available(self, new: Json) -> str | None:
        trouble = self._runner.await_available(new, self._controller.min_ready_seconds)
        if trouble == DELETED and self._controller.has_changed():
            return _UNWANTED
        return trouble and f"{key_of(new)} {trouble}"

    def _finish(self, trouble: str | None) -> None:
        runner, new = self._runner, self._new
        if trouble == _UNWANTED:
            self._conclude(None, _UNWANTED)
        elif trouble and new:
            self._leave_to_scheduler(new, trouble)
        elif trouble or new is None:
            runner.fail(self._index, "failed", str(trouble))
        else:
            self._announce(new)
            if not is_ready(self._old):
                self._conclude(new, "it was not Ready before either")
            elif (trouble := self._await_available(new)) == _UNWANTED:
                self._conclude(None, _UNWANTED)
            elif trouble:
                runner.fail(self._index, "unready", trouble, key_of(new), self.target)
            else:
                self._conclude(new)

    def _leave_to_scheduler(self, new: Json, why: str) -> None:
        runner = self._runner
        if not node_of(new):
            name = runner.outcomes.steps[self._index].pod
            runner.outcomes.stop(f"move {name}: {why}", lost_room=True)
            runner.cordons.reopen(self.source, f"{key_of(new)} needs a node")
            for _ in runner.cancellation.ticks(_BACKOFF_SECONDS):
                new = pods.read_again(self._api, new) or new
                if node_of(new):
                    break
        if node_of(new) == self.target:  # it was only slow
            self._new = new
            self._finish(None)
            return
        if node_of(new):
            self._announce(new)
        runner.fail_to_land(self._index, new, why, key_of(new))

    def _finish_surge(self, trouble: str | None) -> None:
        runner, new = self._runner, self._new
        if new and not trouble:
            trouble = self._await_available(new) or self._evict_released(new)
        if new and not trouble:
            self._announce(new)
            self._conclude(new)
            return
        if new and node_of(new) not in (None, self.target):  # the next move would stray as well
            runner.outcomes.stop(f"move {runner.outcomes.steps[self._index].pod}: {trouble}")
        if trouble == _UNWANTED:
            self._await_next_revision()
        if self._put_back():
            for _ in runner.cancellation.ticks(_BACKOFF_SECONDS):
                if not self._controller.has_surplus():
                    break
        current = pods.read_again(self._api, self._old)
        if current and is_active(current):
            state = "is still released" if is_released(current) else "was put back"
            runner.outcomes.give_up(self._index, f"{trouble}; the old pod {state}")
        elif trouble == _UNWANTED:
            self._conclude(None, _UNWANTED)
        else:
            runner.outcomes.give_up(self._index, f"{trouble}; the old pod has been deleted")

    def _evict_released(self, new: Json) -> str | None:
        """Evict the old pod, unless its replacement fails while a budget is waited for."""
        runner, refusal = self._runner, ""
        for _ in runner.cancellation.ticks(runner.timeout):
            old, current = (pods.read_again(self._api, pod) for pod in (self._old, new))
            if not (old and is_active(old)):
                return None
            if not (current and is_active(current) and is_ready(current)):
                return _UNWANTED if self._controller.has_changed() else f"{key_of(new)} has failed"
            if runner.outcomes.stop_reason:
                return "the run has stopped"
            try:
                runner.evict(self._index, old)
            except Postponed as error:
                refusal = str(error)
            else:
                return None
        return refusal or "the run has stopped"

    def _await_next_revision(self) -> None:
        """A rollout may have dropped the old revision while only the released pod serves."""
        for _ in self._runner.cancellation.ticks(self._runner.timeout):
            if not self._controller.is_retired_too_soon():
                return

    def _put_back(self) -> bool:
        # Of two Ready pods the ReplicaSet may delete either, and the new one is not yet proven.
        with suppress(Postponed, ClusterError):
            old, new = (pod and pods.read_again(self._api, pod) for pod in (self._old, self._new))
            if old and new and is_released(old) and is_ready(old) and is_ready(new):
                pods.evict(self._api, new)
        try:
            return surge.put_back(self._api, self._old)
        except (ClusterError, surge.StillNeeded) as error:
            self._stays_released = isinstance(error, surge.StillNeeded)
            if not self._stays_released:
                self._runner.outcomes.stop(surge.not_put_back(self._old, error))
            self._runner.outcomes.notices[surge.not_put_back(self._old, error)] = None
            return False

    def _announce(self, new: Json) -> None:
        aim = "" if node_of(new) == self.target else f" instead of {self.target}"
        route = f"from {self.source} to {node_of(new)}{aim}"
        note = f"Replaces {self._old['metadata']['name']}, moved {route}"
        self._runner.announce(new, "Moved", note, self.step)

    def _conclude(self, new: Json | None, detail: str = "") -> None:
        """Record the move as done, once the old pod has left its room."""
        runner = self._runner
        name, node = (key_of(new), self.target) if new else (None, None)
        waiting = runner.cancellation.ticks(runner.stopping_seconds(self._old))
        if any(runner.is_gone(self._old) for _ in waiting):
            runner.outcomes.record(self._index, "done", detail, replacement=name, node=node)
        else:
            runner.fail(self._index, "failed", "the old pod is still terminating", name, node)
