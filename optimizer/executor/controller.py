"""Reads a pod's controller and its other pods from the API server."""

from collections.abc import Collection

from kubeplace.models.snapshot import Json
from kubeplace.optimizer.executor.live_cluster import is_active, is_ready, owner_of, uid_of
from kubeplace.optimizer.executor.pods import find_by_listing
from kubeplace.optimizer.inputs.kubernetes.kinds import CONTROLLERS
from kubeplace.optimizer.kube.client import Api, url_path

_OPERATORS = {
    "In": "{key} in ({values})",
    "NotIn": "{key} notin ({values})",
    "Exists": "{key}",
    "DoesNotExist": "!{key}",
}


class Controller:
    """`object` is as it was at first, and None if it was gone or is of a kind that we cannot read.

    Each method reads afresh.
    """

    def __init__(self, api: Api, pod: Json) -> None:
        self._api, self._pod, self._owner = api, pod, owner_of(pod)
        self._namespace = pod["metadata"]["namespace"]
        self.name = f"{self._owner.get('kind')} {self._owner.get('name')}"
        wanted = (self._owner.get("apiVersion"), self._owner.get("kind"))
        self.kind = next((k for k in CONTROLLERS if (k.version, k.name) == wanted), None)
        self.object = self._read()
        spec = self.object["spec"] if self.object else {}
        self.template: Json | None = spec.get("template")
        self.min_ready_seconds: int = spec.get("minReadySeconds", 0)
        selector = spec.get("selector", {})
        old_style = wanted[1] == "ReplicationController"
        self._selector = _as_query({"matchLabels": selector} if old_style else selector)

    def pods(self) -> list[Json]:
        path = url_path("v1", "pods", self._namespace)
        pods = self._api.items(path, labelSelector=self._selector)
        return [pod for pod in pods if owner_of(pod).get("uid") == self._owner["uid"]]

    def deployment(self) -> Json | None:
        """Return the Deployment that owns the controller, if one does."""
        owner = owner_of(self.object) if self.object else {}
        if owner.get("kind") != "Deployment":
            return None
        path = url_path("apps/v1", "deployments", self._namespace)
        return find_by_listing(self._api, path, owner["name"])

    def wants_replacement(self, known: Collection[str] | None) -> bool:
        """Whether it would still make a pod for ours.

        `known` has the uids of its earlier pods. With None, all its pods count.
        """
        if self.kind is None:
            return True
        current = self._read()
        if current is None or "deletionTimestamp" in current["metadata"]:
            return False
        spec = current["spec"]
        if self.kind.name == "StatefulSet":
            ordinal = int(self._pod["metadata"]["name"].rpartition("-")[2])
            return 0 <= ordinal - int(spec.get("ordinals", {}).get("start", 0)) < spec["replicas"]
        # After a change, the replacements of siblings that are being moved count as well.
        others = set(map(uid_of, filter(is_active, self.pods())))
        if known is not None and generation(current) == generation(self.object):
            others.intersection_update(known)
        return bool(len(others) < spec["replicas"])

    def is_retired_too_soon(self) -> bool:
        """Whether it wants no pod, while its Deployment wants some and has no other Ready one."""
        current = self._read()
        parent = self.deployment() if current and not current["spec"]["replicas"] else None
        if not (parent and parent["spec"]["replicas"]):
            return False
        # The Deployment's status lags, and may still count a pod that is being deleted.
        path = url_path("v1", "pods", self._namespace)
        return not any(
            is_active(pod)
            and is_ready(pod)
            and owner_of(pod).get("uid") not in (None, self._owner["uid"])
            for pod in self._api.items(path, labelSelector=_as_query(parent["spec"]["selector"]))
        )

    def has_changed(self) -> bool:
        """Whether it was scaled, edited or deleted since it was first read."""
        return generation(self._read()) != generation(self.object)

    def has_surplus(self) -> bool:
        current = self._read()
        return bool(current and sum(map(is_active, self.pods())) > current["spec"]["replicas"])

    def failure(self) -> str | None:
        """Return what a ReplicaSet reports when it cannot create pods."""
        conditions = (self._read() or {}).get("status", {}).get("conditions", ())
        return next((c.get("message") for c in conditions if c["type"] == "ReplicaFailure"), None)

    def _read(self) -> Json | None:
        if self.kind is None:
            return None
        kind, name = self.kind, self._owner["name"]
        found = self._api.find(url_path(kind.version, kind.resource, self._namespace, name))
        return found if found and uid_of(found) == self._owner["uid"] else None


def generation(obj: Json | None) -> object:
    return obj and obj["metadata"].get("generation")


def _as_query(selector: Json) -> str:
    terms = [f"{key}={value}" for key, value in selector.get("matchLabels", {}).items()]
    terms += [
        _OPERATORS[term["operator"]].format(
            key=term["key"], values=",".join(term.get("values", ()))
        )
        for term in selector.get("matchExpressions", ())
    ]
    return ",".join(terms)
