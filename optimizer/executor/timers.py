"""Timers make Moves expire after a crash.

Each namespace with a Move has one timer: a Job that runs no pod and owns the Moves. A live run
keeps pushing its deadline back. After a crash Kubernetes deletes the Job, and the Moves with it.
"""

import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from threading import Lock

from kubeplace.models.snapshot import Json
from kubeplace.optimizer.kube.cancellation import Cancellation, Stopped
from kubeplace.optimizer.kube.client import Api, ClusterError, url_path

TIMER_NAME = "kubeplace-timer"
MANAGED_BY = {"app.kubernetes.io/managed-by": "kubeplace"}

_TIMER_SECONDS = 20


@dataclass
class _Timer:
    uid: str
    started: float
    moves: int = 0


def check_timers(api: Api, namespaces: Iterable[str]) -> None:
    """Raise Stopped if a dry run shows that a timer would be refused or would not run."""
    for namespace in sorted(namespaces):
        try:
            path = url_path("batch/v1", "jobs", namespace)
            _check_not_suspended(api.call("POST", path, _timer_job(), {"dryRun": "All"}))
        except ClusterError as error:
            # One is there already, or the namespace is gone and its steps will be skipped.
            if error.status not in (404, 409) and "being terminated" not in str(error):
                raise Stopped(f"the Job {TIMER_NAME} would be refused: {error}") from None


def _check_not_suspended(job: Json) -> None:
    if job["spec"].get("suspend"):
        raise Stopped(
            f"the Job {job['metadata']['namespace']}/{TIMER_NAME} gets suspended, as Kueue does"
            " to Jobs. Its deadline would never pass, so a crash would leave pods fenced for good."
            " Exempt Jobs with the label app.kubernetes.io/managed-by=kubeplace."
        )


class Timers:
    """One run's timers. Threads may share it."""

    def __init__(self, api: Api, cancellation: Cancellation) -> None:
        self._api, self._cancellation = api, cancellation
        self._timers: dict[str, _Timer] = {}
        self._lock = Lock()

    def join(self, namespace: str) -> str:
        """Count one more Move, and return the uid of the Job that is to own it."""
        with self._lock:
            self._cancellation.check()
            if namespace not in self._timers:
                self._api.delete(timer_path(namespace))  # a dead run's
                started = time.monotonic()
                job = self._api.call("POST", url_path("batch/v1", "jobs", namespace), _timer_job())
                self._timers[namespace] = _Timer(job["metadata"]["uid"], started)
                try:
                    _check_not_suspended(job)
                except Stopped as error:
                    self._cancellation.abort(str(error))  # before another thread joins it
                    raise
            self._timers[namespace].moves += 1
            return self._timers[namespace].uid

    def leave(self, namespace: str) -> None:
        with self._lock:
            self._timers[namespace].moves -= 1

    def renew(self) -> None:
        """Push back the deadline of each timer that has Moves, and delete the others."""
        for namespace in list(self._timers):
            with self._lock:
                timer = self._timers[namespace]
                if not timer.moves:
                    self._delete(namespace)
                    continue
            deadline = int(time.monotonic() - timer.started) + _TIMER_SECONDS
            patch = {"metadata": {"uid": timer.uid}, "spec": {"activeDeadlineSeconds": deadline}}
            try:
                _check_not_suspended(
                    self._api.call("PATCH", timer_path(namespace), patch, once=True)
                )
            except ClusterError as error:
                if error.status not in (0, 429) and error.status < 500:
                    raise Stopped(f"the fence's timer could not be renewed: {error}") from None

    def close(self) -> None:
        for namespace in list(self._timers):
            self._delete(namespace)

    def _delete(self, namespace: str) -> None:
        with suppress(ClusterError):  # it runs out by itself
            self._api.delete(timer_path(namespace), self._timers.pop(namespace).uid)


def timer_path(namespace: str) -> str:
    return url_path("batch/v1", "jobs", namespace, TIMER_NAME)


def restricted() -> Json:
    """Return a container's securityContext that meets the `restricted` Pod Security Standard."""
    return {
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "readOnlyRootFilesystem": True,
        "runAsNonRoot": True,
        "seccompProfile": {"type": "RuntimeDefault"},
    }


def _timer_job() -> Json:
    # No pod is ever made from this. It only has to get past the cluster's admission policies.
    least = {"cpu": "1m", "memory": "16Mi"}
    container = {
        "name": "never-runs",
        "image": "never-pulled:1",
        "resources": {"requests": least, "limits": least},
        "securityContext": restricted(),
    }
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": TIMER_NAME, "labels": MANAGED_BY},
        "spec": {
            "parallelism": 0,
            "activeDeadlineSeconds": _TIMER_SECONDS,
            "ttlSecondsAfterFinished": 0,
            "template": {"spec": {"restartPolicy": "Never", "containers": [container]}},
        },
    }
