"""The calls that a step makes about single pods and nodes."""

import secrets
from collections.abc import Container

from kubeplace.models.snapshot import Json
from kubeplace.optimizer.executor.live_cluster import (
    LiveCluster,
    Match,
    is_active,
    key_of,
    owner_of,
    owner_uid,
    uid_of,
)
from kubeplace.optimizer.inputs.kubernetes.kinds import CONTROLLERS, NODE, POD
from kubeplace.optimizer.kube.client import Api, ClusterError, url_path
from kubeplace.optimizer.kube.lease import micro_time
from kubeplace.optimizer.kube.snapshot import as_snapshot

_OPERATORS = {
    "In": "{key} in ({values})",
    "NotIn": "{key} notin ({values})",
    "Exists": "{key}",
    "DoesNotExist": "!{key}",
}


class Postponed(Exception):
    """The step has touched nothing, and must be checked again on a fresh snapshot."""


def pod_path(pod: Json) -> str:
    return url_path("v1", "pods", pod["metadata"]["namespace"], pod["metadata"]["name"])


def read_again(api: Api, pod: Json) -> Json | None:
    """Return the pod as it is now, or None if it is gone or another has its name."""
    current = api.find(pod_path(pod))
    return current if current and uid_of(current) == uid_of(pod) else None


def read_node(api: Api, name: str) -> Json | None:
    return api.find(url_path("v1", "nodes", name=name))


def confirm_pod(api: Api, checked: Json) -> Json:
    """Return the whole pod, if it is still as it was when its step was verified."""
    current = read_again(api, checked)
    now = POD.trimmed(current) if current else {}
    if current is None or any(now[part] != checked[part] for part in ("metadata", "spec")):
        raise Postponed(f"{key_of(checked)} keeps changing")
    return current


def confirm_target(api: Api, live: LiveCluster, name: str, expected: Container[str]) -> None:
    """Postpone unless the node is as verified. `expected` holds uids of pods and their owners."""
    current = read_node(api, name)
    if current is None or _essentials(NODE.trimmed(current)) != _essentials(live.nodes[name]):
        raise Postponed(f"node {name} keeps changing")
    for pod in api.items(url_path("v1", "pods"), fieldSelector=f"spec.nodeName={name}"):
        known = live.pods.get(key_of(pod))
        was_there = known and uid_of(known) == uid_of(pod) and known["spec"].get("nodeName")
        if is_active(pod) and not was_there and owner_uid(pod) not in expected:
            raise Postponed(f"other pods keep arriving on {name}")


def _essentials(node: Json) -> object:
    return node["metadata"].get("labels"), node["spec"], node["status"] | {"volumesInUse": None}


class Siblings:
    """The pods of one pod's controller, read afresh on each call."""

    def __init__(self, api: Api, pod: Json) -> None:
        self._api, self._owner = api, owner_of(pod)
        self._namespace = pod["metadata"]["namespace"]
        self._controller, self._selector = None, ""
        wanted = (self._owner.get("apiVersion"), self._owner.get("kind"))
        if kind := next((k for k in CONTROLLERS if (k.version, k.name) == wanted), None):
            path = url_path(kind.version, kind.resource, self._namespace, self._owner["name"])
            found = api.find(path)
            if found and uid_of(found) == self._owner["uid"]:
                self._controller = found
                selector = found["spec"]["selector"]
                old_style = kind.name == "ReplicationController"
                self._selector = _as_query({"matchLabels": selector} if old_style else selector)

    def read(self) -> list[Json]:
        path = url_path("v1", "pods", self._namespace)
        pods = self._api.items(path, labelSelector=self._selector)
        return [pod for pod in pods if owner_of(pod).get("uid") == self._owner["uid"]]

    def snapshot(self, fenced: Container[Match]) -> LiveCluster:
        """Return the controller and its pods as a snapshot of their own."""
        pods = [POD.trimmed(pod) for pod in self.read()]
        if not pods:
            raise Postponed(f"the pods of {self._owner['name']} are gone")
        return LiveCluster(as_snapshot([*filter(None, [self._controller]), *pods]), fenced)


def _as_query(selector: Json) -> str:
    terms = [f"{key}={value}" for key, value in selector.get("matchLabels", {}).items()]
    terms += [
        _OPERATORS[term["operator"]].format(
            key=term["key"], values=",".join(term.get("values", ()))
        )
        for term in selector.get("matchExpressions", ())
    ]
    return ",".join(terms)


def evict(api: Api, pod: Json, *, dry_run: bool = False) -> None:
    """Start the pod's removal, or raise Postponed if the Eviction API refuses."""
    body = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod["metadata"]["name"]},
        "deleteOptions": {"preconditions": {"uid": uid_of(pod)}},
    }
    try:
        # Never repeated blindly: a wrong uid spends a unit of the budget for two minutes.
        query = {"dryRun": "All"} if dry_run else None
        api.call("POST", f"{pod_path(pod)}/eviction", body, query, once=True)
    except ClusterError as error:
        if not dry_run and (error.status == 0 or error.status >= 500):
            current = read_again(api, pod)
            if current is None or not is_active(current):
                return  # it took effect, and only the answer was lost
        causes = error.answer.get("details", {}).get("causes") or [error.answer]
        why = causes[0].get("message") or str(error)
        raise Postponed(f"the eviction of {key_of(pod)} was refused: {why}") from None


def post_event(api: Api, pod: Json, reason: str, note: str) -> None:
    meta = pod["metadata"]
    event = {
        "apiVersion": "events.k8s.io/v1",
        "kind": "Event",
        "metadata": {"name": f"kubeplace.{secrets.token_hex(8)}"},
        "eventTime": micro_time(),
        "type": "Normal",
        "action": "Placing",
        "reason": reason,
        "note": note.encode()[:1024].decode(errors="ignore"),  # the API's limit
        "reportingController": "kubeplace.dev/apply",
        "reportingInstance": "kubeplace",
        "regarding": {"apiVersion": "v1", "kind": "Pod"}
        | {field: meta[field] for field in ("namespace", "name", "uid")},
    }
    api.call("POST", url_path("events.k8s.io/v1", "events", meta["namespace"]), event)
