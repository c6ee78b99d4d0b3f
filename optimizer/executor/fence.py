"""Creates Moves, which tell the fence where a pod may be bound and expire after a crash."""

import secrets
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Lock
from typing import NamedTuple

from kubeplace.models.snapshot import Json
from kubeplace.optimizer.executor.live_cluster import Match, is_pending, own_match
from kubeplace.optimizer.executor.timers import MANAGED_BY, TIMER_NAME, Timers, timer_path
from kubeplace.optimizer.kube.cancellation import Cancellation, Stopped
from kubeplace.optimizer.kube.client import Api, ClusterError, url_path

POLICY_NAME = "fence.kubeplace.dev"
POLICY_RESOURCES = ("validatingadmissionpolicies", "validatingadmissionpolicybindings")
SURGE_POLICY_NAME = "surge.kubeplace.dev"
HOW_TO_INSTALL = "Have an administrator run: kubeplace manifests | kubectl apply -f -"

_VERSION = "kubeplace.dev/v1alpha1"
# Usually a few milliseconds, but the API server looks for a new CRD only every 30 seconds.
_PROBE_SECONDS = 40


class _Move(NamedTuple):
    name: str
    node: str | None


def is_installed(api: Api) -> bool:
    return api.find(f"/apis/{_VERSION}") is not None and has_policy(api, POLICY_NAME)


def has_policy(api: Api, name: str) -> bool:
    try:
        return all(
            api.find(url_path("admissionregistration.k8s.io/v1", resource, name=name))
            for resource in POLICY_RESOURCES
        )
    except ClusterError as error:
        if error.status != 403:
            raise
        return True  # each Move is probed before it is relied on


def sweep(api: Api) -> None:
    """Delete the Moves of a run that died. Only the holder of the Lease can know that."""
    selector = ",".join(f"{key}={value}" for key, value in MANAGED_BY.items())
    with suppress(ClusterError):  # their timers are running out anyway
        for move in api.items(url_path(_VERSION, "moves"), labelSelector=selector):
            meta = move["metadata"]
            api.delete(url_path(_VERSION, "moves", meta["namespace"], meta["name"]))
            api.delete(timer_path(meta["namespace"]))


class Fence:
    """One run's Moves and nominations. Threads may share it, each with matches of its own."""

    def __init__(self, api: Api, cancellation: Cancellation, *, installed: bool) -> None:
        self.installed, self.timers = installed, Timers(api, cancellation)
        self._api, self._cancellation = api, cancellation
        self._moves: dict[Match, _Move] = {}
        self._nominations: dict[Match, str] = {}
        self._turns: dict[Match, Lock] = defaultdict(Lock)
        self._awaited: Counter[Match] = Counter()
        self._turns_lock = Lock()

    def __contains__(self, match: object) -> bool:
        return match in self._moves

    @contextmanager
    def turn(self, match: Match) -> Iterator[None]:
        """Wait until no other thread uses the match, whose Move can name only one node."""
        with self._turns_lock:
            lock = self._turns[match]
            self._awaited[match] += 1
        try:
            while not lock.acquire(timeout=0.1):
                self._cancellation.check()
        finally:
            with self._turns_lock:
                self._awaited[match] -= 1
        try:
            yield
        finally:
            lock.release()

    def is_awaited(self, match: Match) -> bool:
        return self._awaited[match] > 0

    def allow(self, match: Match, node: str | None) -> None:
        """Let the match's pods be bound only to `node`, or with None nowhere.

        Returns once that is in force. The match's earlier Move stays until then, leaving no gap.
        """
        earlier = self._moves.get(match)
        if not self.installed or (earlier and earlier.node == node):
            return
        move = _Move(f"move-{secrets.token_hex(8)}", node)
        timer_uid = self.timers.join(match.namespace)
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": TIMER_NAME, "uid": timer_uid}
        body = {
            "apiVersion": _VERSION,
            "kind": "Move",
            "metadata": {"name": move.name, "labels": MANAGED_BY, "ownerReferences": [owner]},
            "spec": {match.field: match.value, **({"node": node} if node else {"hold": True})},
        }
        try:
            self._create(url_path(_VERSION, "moves", match.namespace), body)
        except BaseException:
            self._delete(match.namespace, move)
            raise
        self._moves[match] = move
        if earlier:
            self._delete(match.namespace, earlier)

    def release(self, match: Match, *, bound: bool = False) -> None:
        """Leave the match's pods to the scheduler."""
        if move := self._moves.pop(match, None):
            self._delete(match.namespace, move)
        if (node := self._nominations.pop(match, None)) and not bound:
            # A nomination keeps other pods out of the room that it claims.
            with suppress(ClusterError):
                pod = self._api.find(url_path("v1", "pods", match.namespace, match.value))
                if pod and is_pending(pod) and pod["status"].get("nominatedNodeName") == node:
                    self._set_nomination(pod, None)

    def nominate(self, pod: Json, node: str) -> None:
        """Have the scheduler try `node` first. A failed attempt clears this, so call it often."""
        if is_pending(pod) and pod["status"].get("nominatedNodeName") != node:
            self._nominations[own_match(pod)] = node
            self._set_nomination(pod, node)

    def close(self) -> None:
        for match in [*self._moves, *self._nominations]:
            self.release(match)
        self.timers.close()

    def _create(self, path: str, body: Json) -> None:
        try:
            self._api.call("POST", path, body)
        except ClusterError as error:
            if error.status != 409:  # the name is random, so a retry met its own first attempt
                raise
        # Once the policy sees a Move, it denies a dry run of creating the same one again.
        for _ in self._cancellation.ticks(_PROBE_SECONDS):
            try:
                self._api.call("POST", path, body, {"dryRun": "All"})
            except ClusterError as error:
                if "kubeplace fence is live" in str(error):
                    return
                if error.status != 409:
                    raise
        raise Stopped(f"the admission policy {POLICY_NAME} is not in force. {HOW_TO_INSTALL}")

    def _delete(self, namespace: str, move: _Move) -> None:
        try:
            self._api.delete(url_path(_VERSION, "moves", namespace, move.name))
        except ClusterError as error:
            if error.status != 403:  # where it may not be deleted, it could not be created either
                # The end of the run is the end of the timer, and so of the Move.
                self._cancellation.abort(f"a Move could not be deleted: {error}")
        self.timers.leave(namespace)

    def _set_nomination(self, pod: Json, node: str | None) -> None:
        meta = pod["metadata"]
        path = url_path("v1", "pods", meta["namespace"], meta["name"]) + "/status"
        patch = {
            "metadata": {"resourceVersion": meta["resourceVersion"]},
            "status": {"nominatedNodeName": node},
        }
        try:
            self._api.call("PATCH", path, patch)
        except ClusterError as error:
            if error.status not in (404, 409):  # the pod has changed, and is read again shortly
                raise
