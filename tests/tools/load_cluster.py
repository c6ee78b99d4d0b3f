"""Run a cluster from make_production.py on a loopback control plane, under its real controllers.

    python -m tests.tools.load_cluster cluster.json

prints the kubeconfig's path, and stays up until SIGTERM

Each pod starts on the node that the file gives it. Operators and Karpenter do not run: their kinds
are bare CRDs. No injector runs either, so sidecars are written into the templates.
"""

import contextlib
import copy
import json
import signal
import sys
import time
from collections import defaultdict
from pathlib import Path

from tests.tools.controlplane import START_SECONDS, Api, ApiError, ControlPlane, Json, object_path

CLUSTER_WIDE = ("NodePool", "NodeClaim")
CUSTOM = (*CLUSTER_WIDE, "Rollout", "Cluster", "StrimziPodSet")
FOUNDATIONS = (
    *("Namespace", "StorageClass", "CSIDriver", *CUSTOM, "Node", "CSINode", "ConfigMap"),
    *("Service", "PersistentVolume", "PersistentVolumeClaim"),
)
AFTER_DEPLOYMENTS = (
    "StatefulSet",
    "DaemonSet",
    "Job",
    "PodDisruptionBudget",
    "HorizontalPodAutoscaler",
)


def definition(sample: Json) -> Json:
    kind, (group, version) = sample["kind"], sample["apiVersion"].split("/")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": "Cluster" if kind in CLUSTER_WIDE else "Namespaced",
        "names": {"kind": kind, "plural": f"{kind.lower()}s"},
        "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
    }
    return {"metadata": {"name": f"{kind.lower()}s.{group}"}, "spec": spec}


def owner_kind(obj: Json) -> str:
    return obj["metadata"]["ownerReferences"][0]["kind"]


def seat(pod: Json) -> tuple[str, str]:
    """Replicas are interchangeable, except those of a StatefulSet."""
    meta = pod["metadata"]
    named = owner_kind(pod) == "StatefulSet"
    return meta["namespace"], meta["name"] if named else meta["labels"]["app"]


class Loader:
    def __init__(self, api: Api) -> None:
        self.api = api
        self.uids: dict[str, str] = {}

    def create(self, obj: Json) -> None:
        obj = copy.deepcopy(obj)
        kind, meta = obj["kind"], obj["metadata"]
        uid, owners = meta.pop("uid"), meta.pop("ownerReferences", [])
        for field in ("resourceVersion", "creationTimestamp", "generation"):
            meta.pop(field, None)
        loaded = [owner for owner in owners if owner["uid"] in self.uids]  # CronJobs are not
        meta["ownerReferences"] = [owner | {"uid": self.uids[owner["uid"]]} for owner in loaded]
        if kind == "PersistentVolumeClaim":
            del meta["annotations"]  # the binder binds it
        if kind not in ("Node", *CUSTOM):
            obj.pop("status", None)
        try:
            if kind in CLUSTER_WIDE:
                made = self.api.request("POST", f"/apis/karpenter.sh/v1/{kind.lower()}s", obj)
            else:
                made = self.api.create(obj)
            self.uids[uid] = made["metadata"]["uid"]
        except ApiError as error:
            if error.status != 409:  # such as kube-system, which is there already
                raise

    def bind(self, seats: dict[tuple[str, str], list[str]]) -> None:
        while any(seats.values()):
            for pod in self.api.get("/api/v1/pods?fieldSelector=spec.nodeName%3D")["items"]:
                if seats.get(seat(pod)):
                    target = {"kind": "Node", "name": seats[seat(pod)].pop()}
                    binding = {"metadata": {"name": pod["metadata"]["name"]}, "target": target}
                    path = object_path(pod | {"apiVersion": "v1", "kind": "Pod"})
                    self.api.request("POST", f"{path}/binding", binding)
            time.sleep(1)


def load(plane: ControlPlane, items: list[Json], start_seconds: int = 0) -> None:
    """`plane` was made with scheduler=False. A ReplicaSet's pods take `start_seconds` to start."""
    kinds, loader = defaultdict(list), Loader(plane.api)
    for obj in copy.deepcopy(items):
        kinds[obj["kind"]].append(obj)
    for kind in CUSTOM:
        path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
        plane.api.request("POST", path, definition(kinds[kind][0]))
    time.sleep(2)
    for kind in FOUNDATIONS:
        for obj in kinds[kind]:
            loader.create(obj)
    seats, samples = defaultdict(list), {}
    for pod in kinds["Pod"]:
        if owner_kind(pod) in CUSTOM:
            loader.create(pod)
        elif owner_kind(pod) != "DaemonSet" and pod["status"]["phase"] == "Running":
            seats[seat(pod)].append(pod["spec"]["nodeName"])
            samples[seat(pod)] = pod["spec"]
    rollouts = [obj for obj in kinds["ReplicaSet"] if owner_kind(obj) == "Rollout"]
    for obj in kinds["Deployment"] + rollouts:
        template = obj["spec"]["template"]
        sample = samples[obj["metadata"]["namespace"], template["metadata"]["labels"]["app"]]
        template["spec"] |= {key: sample.get(key, []) for key in ("containers", "volumes")}
        template["metadata"]["annotations"][START_SECONDS] = str(start_seconds)
        loader.create(obj)
    kinds["Job"] = [job for job in kinds["Job"] if job["status"].get("active")]
    for kind in AFTER_DEPLOYMENTS:
        for obj in kinds[kind]:
            loader.create(obj)
    loader.bind(seats)
    plane.start_scheduler()


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), ControlPlane(scheduler=False) as control_plane:
        load(control_plane, json.loads(Path(sys.argv[1]).read_bytes())["items"])
        print(control_plane.kubeconfig, flush=True)
        while True:
            signal.pause()
