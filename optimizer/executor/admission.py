"""Finds out, before a pod is touched, whether the API server would admit its replacement.

A dry run needs the right to create pods, which is the right to run code. So it is used only by
those who have that right anyway. For all others, the answer comes from what they can read.
"""

from functools import cache, partial

from kubeplace.models.snapshot import Json
from kubeplace.optimizer.executor import permissions, pod_security
from kubeplace.optimizer.executor.controller import Controller
from kubeplace.optimizer.executor.pods import find_by_listing
from kubeplace.optimizer.kube.client import Api, ClusterError, url_path


class Admission:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._allowed = cache(partial(permissions.allowed, api))

    def refusal(self, pod: Json) -> str | None:
        """Say why a new pod like this one, which must be whole and not trimmed, is refused."""
        namespace, template = pod["metadata"]["namespace"], None
        if self._allowed(permissions.CREATE_PODS, namespace):
            template = Controller(self._api, pod).template
        reason = self._ask(pod, template) if template else self._read(pod)
        return reason and f"its replacement would be refused: {reason}"

    def _ask(self, pod: Json, template: Json) -> str | None:
        meta, spec = pod["metadata"], template["spec"]
        # A StatefulSet adds a volume for each of its claim templates.
        volumes = {v["name"]: v for v in spec.get("volumes", ())}
        claims = (v for v in pod["spec"].get("volumes", ()) if "persistentVolumeClaim" in v)
        volumes |= {volume["name"]: volume for volume in claims}
        owners = [owner | {"blockOwnerDeletion": False} for owner in meta["ownerReferences"]]
        body = {
            "metadata": {
                "generateName": meta.get("generateName", meta["name"]),
                "labels": meta.get("labels", {}),
                "annotations": template["metadata"].get("annotations", {}),
                "ownerReferences": owners,
            },
            "spec": spec | {"volumes": list(volumes.values())},
        }
        try:
            path = url_path("v1", "pods", meta["namespace"])
            self._api.call("POST", path, body, {"dryRun": "All"}, once=True)
        except ClusterError as error:
            said = str(error.answer.get("message", ""))
            if error.status in (0, 429) or error.status >= 500:
                return self._read(pod)
            # The old pod still counts against the quota, which is judged last and by `verify`.
            return None if "exceeded quota" in said else said
        return None

    def _read(self, pod: Json) -> str | None:
        spec, name = pod["spec"], pod["metadata"]["namespace"]
        namespace = find_by_listing(self._api, url_path("v1", "namespaces"), name)
        if namespace is None or "deletionTimestamp" in namespace["metadata"]:
            return f"namespace {name} is being deleted"
        labels = namespace["metadata"].get("labels", {})
        if fields := pod_security.violations(pod, labels):
            level = labels[pod_security.ENFORCE]
            return f'PodSecurity "{level}" of namespace {name} objects to {", ".join(fields)}'
        runtime, path = spec.get("runtimeClassName"), url_path("node.k8s.io/v1", "runtimeclasses")
        if runtime and not find_by_listing(self._api, path, runtime):
            return f"its RuntimeClass {runtime} no longer exists"
        account = spec.get("serviceAccountName", "default")
        if account != "default" and self._allowed(permissions.GET_ACCOUNTS, name):
            exists = self._api.find(url_path("v1", "serviceaccounts", name, account))
            return None if exists else f"its ServiceAccount {account} no longer exists"
        return None
