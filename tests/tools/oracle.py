"""Ask the real kube-scheduler which nodes a pod may run on.

The objects are loaded into a private control plane and the pod is submitted with its constraints
untouched. A loopback scheduler extender records the nodes that passed every filter plugin and
rejects them all, so the pod is never bound. Preemption is off.

    with Oracle() as oracle:
        oracle.feasible_nodes(objects, pod)  # -> {"node-1", "node-4"}
"""

from __future__ import annotations

import contextlib
import copy
import http.client
import http.server
import itertools
import json
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

from tests.tools.controlplane import HOST, ApiError, ControlPlane, Json, node, object_path

T = TypeVar("T")
R = TypeVar("R")

_BARRIER = "oracle-barrier"  # name of a private namespace and node, and their only label key
_OTHER_KINDS = (
    *("StorageClass", "CSIDriver", "CSINode", "CSIStorageCapacity", "VolumeAttachment"),
    *("PersistentVolume", "PersistentVolumeClaim"),
)
_GATE = [{"name": "oracle.test/nominated"}]  # keeps a nominated pod waiting, with its nomination
_KEPT_METADATA = ("name", "namespace", "labels", "annotations", "deletionTimestamp")
_CONTAINER_FIELDS = ("name", "image", "resources", "ports", "restartPolicy")  # all a filter reads
# Objects must be stored as given, and must go away when deleted.
_ADMISSION_OFF = (
    "Priority,DefaultTolerationSeconds,RuntimeClass,PodSecurity,LimitRanger,ResourceQuota,"
    "StorageObjectInUseProtection,DefaultStorageClass"
)


@dataclass(frozen=True)
class Verdict:
    nodes: frozenset[str]
    message: str  # the scheduler's tally of reasons; it counts one extra node, the barrier


def _unmerge_label_keys(value: Any) -> None:
    """Undo the API server's merge of matchLabelKeys into selectors, which it refuses to repeat."""
    if isinstance(value, dict):
        keys = value.get("matchLabelKeys", []) + value.get("mismatchLabelKeys", [])
        selector = value.get("labelSelector") or {}
        if keys and "matchExpressions" in selector:
            kept = [e for e in selector["matchExpressions"] if e["key"] not in keys]
            selector["matchExpressions"] = kept
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            _unmerge_label_keys(item)


def _scheduling_status(pod: Json) -> Json:
    """Return what the scheduler reads of a pod's status: a nomination, or a resize."""
    status = pod.get("status", {})
    if not pod["spec"].get("nodeName"):
        return {key: value for key, value in status.items() if key == "nominatedNodeName"}
    kept: Json = {}
    for field in ("containerStatuses", "initContainerStatuses"):
        for entry in status.get(field, []):
            if "resources" in entry:
                sizes = {k: entry[k] for k in ("resources", "allocatedResources") if k in entry}
                kept.setdefault(field, []).append({"name": entry["name"], **sizes})
    if pending := [c for c in status.get("conditions", []) if c["type"] == "PodResizePending"]:
        kept["conditions"] = pending
    return kept


def _clean(obj: Json) -> Json:
    """Return a copy of `obj` that can be created, even if it came from another cluster."""
    obj = copy.deepcopy(obj)
    obj["metadata"] = {k: v for k, v in obj["metadata"].items() if k in _KEPT_METADATA}
    if obj["kind"] in ("Pod", "PersistentVolumeClaim"):
        obj["metadata"].setdefault("namespace", "default")
    if obj["kind"] == "Pod":
        obj["status"] = _scheduling_status(obj)
        obj["spec"].pop("ephemeralContainers", None)
        if "nominatedNodeName" in obj["status"]:
            obj["spec"]["schedulingGates"] = _GATE
        for volume in obj["spec"].get("volumes", []):
            # The scheduler wants such a claim owned by the pod's uid, which no input can foresee.
            if volume.pop("ephemeral", None):
                name = f"{obj['metadata']['name']}-{volume['name']}"
                volume["persistentVolumeClaim"] = {"claimName": name}
        for container in obj["spec"]["containers"] + obj["spec"].get("initContainers", []):
            for field in set(container).difference(_CONTAINER_FIELDS):
                del container[field]
        _unmerge_label_keys(obj["spec"])
    return obj


def _port_host(obj: Json) -> str | None:
    """Return the node of a pod that may hold host ports."""
    spec = obj["spec"] if obj["kind"] == "Pod" else {}
    containers = spec.get("containers", []) + spec.get("initContainers", [])
    return spec.get("nodeName") if any(one.get("ports") for one in containers) else None


def _barrier_pod(name: str, labels: dict[str, str], **spec: object) -> Json:
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": _BARRIER, "labels": labels},
        "spec": {"containers": [{"name": "c", "image": "none"}], **spec},
    }


class Oracle:
    """Holds one control plane for many questions. Not safe for concurrent callers."""

    def __init__(self, timeout: float = 30) -> None:
        self._timeout = timeout
        self._cleanup = contextlib.ExitStack()
        self._ids = itertools.count()
        self._loaded: dict[str, Json] = {}
        self._namespaces: dict[str, Json] = {"default": {}}
        self._passed: dict[str, list[str]] = {}
        self._waiting: dict[str, Future[Json]] = {}

    def __enter__(self) -> Oracle:
        with contextlib.ExitStack() as stack:
            server = stack.enter_context(self._extender())
            threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
            stack.callback(server.shutdown)
            extender = {
                "urlPrefix": f"http://{HOST}:{server.server_port}",
                "filterVerb": "filter",
                "nodeCacheCapable": True,  # send node names, not whole objects
            }
            config = {
                "percentageOfNodesToScore": 100,
                "profiles": [{"plugins": {"postFilter": {"disabled": [{"name": "*"}]}}}],
                "extenders": [extender],
            }
            plane = ControlPlane(
                controller_manager=False,
                kubelet=False,
                scheduler_config=config,
                apiserver_args=[f"--disable-admission-plugins={_ADMISSION_OFF}"],
            )
            self._api = stack.enter_context(plane).api
            self._pool = stack.enter_context(ThreadPoolExecutor(8))
            threading.Thread(target=self._watch_verdicts, daemon=True).start()
            barrier = node(_BARRIER)
            barrier["metadata"]["labels"] = {}  # in no topology domain, so it is never counted
            self._api.create(barrier)
            self._put_namespace(_BARRIER, {})
            self._api.create(_barrier_pod("marker", {}, nodeName=_BARRIER))
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._cleanup.close()

    def feasible_nodes(self, objects: Iterable[Json], pod: Json) -> set[str]:
        """Return the nodes that `pod` fits on. A copy of `pod` among `objects` is left out."""
        path = object_path(pod)
        self.load(o for o in objects if o["kind"] != "Pod" or object_path(o) != path)
        return set(self.ask([pod])[0].nodes)

    def load(self, objects: Iterable[Json]) -> None:
        """Make the cluster hold these objects; only differences from the last call are sent.

        Nodes, namespaces, storage objects and bound or nominated pods count. The rest is ignored.
        """
        wanted: dict[str, Json] = {}
        namespaces: dict[str, Json] = {name: {} for name in self._namespaces if name != _BARRIER}
        for obj in objects:
            kind, meta = obj["kind"], obj["metadata"]
            finished = obj.get("status", {}).get("phase") in ("Succeeded", "Failed")
            nominated = obj.get("status", {}).get("nominatedNodeName")
            running = kind == "Pod" and (obj["spec"].get("nodeName") or nominated) and not finished
            if kind == "Namespace":
                namespaces[meta["name"]] = meta.get("labels", {})
            elif running or kind == "Node" or kind in _OTHER_KINDS:
                wanted[object_path(obj)] = _clean(obj)
                namespaces.setdefault(meta.get("namespace", "default"), {})
        relabelled = {k: v for k, v in namespaces.items() if self._namespaces.get(k) != v}
        for name, labels in relabelled.items():
            self._put_namespace(name, labels)
        stale = [path for path, obj in self._loaded.items() if wanted.get(path) != obj]
        # The scheduler keeps a node's ports as a set. When one of two pods that clash leaves, it
        # forgets that the other has the port, so that one is written again.
        freed = {_port_host(self._loaded[path]) for path in stale} - {None}
        stale += [
            p for p, obj in self._loaded.items() if _port_host(obj) in freed and p not in stale
        ]
        self._each(self._remove, stale)
        fresh = [obj for path, obj in wanted.items() if path not in self._loaded]
        for kinds in (_OTHER_KINDS, ("Node",), ("Pod",)):
            self._each(self._add, [obj for obj in fresh if obj["kind"] in kinds])
        if relabelled or stale or fresh:
            self._wait_for_scheduler()

    def ask(self, pods: Sequence[Json]) -> list[Verdict]:
        """Judge each pod on its own against the loaded objects."""
        for name in {p["metadata"].get("namespace", "default") for p in pods}:
            if name not in self._namespaces:
                self._put_namespace(name, {})
        return [Verdict(v.nodes - {_BARRIER}, v.message) for v in self._each(self._probe, pods)]

    def _each(self, call: Callable[[T], R], items: Iterable[T]) -> list[R]:
        futures = [self._pool.submit(call, item) for item in items]
        for future in futures:
            future.exception()  # let all finish before raising the first error
        return [future.result() for future in futures]

    def _add(self, obj: Json) -> None:
        self._api.create(obj)
        self._loaded[object_path(obj)] = obj
        if obj["kind"] in ("Pod", "PersistentVolume", "PersistentVolumeClaim") and obj.get(
            "status"
        ):
            self._api.patch(f"{object_path(obj)}/status", {"status": obj["status"]})
        if obj["kind"] == "Pod" and "deletionTimestamp" in obj["metadata"]:
            self._api.delete(object_path(obj), gracePeriodSeconds=3600)  # stays Terminating

    def _remove(self, path: str) -> None:
        self._api.delete(path, gracePeriodSeconds=0)
        del self._loaded[path]

    def _put_namespace(self, name: str, labels: Json) -> None:
        obj = {
            "apiVersion": "v1",
            "kind": "Namespace",
            "metadata": {"name": name, "labels": labels},
        }
        try:
            self._api.create(obj)
        except ApiError as error:
            if error.status != 409:
                raise
            self._set_labels(object_path(obj), labels)
        self._namespaces[name] = labels

    def _set_labels(self, path: str, labels: Json) -> None:
        self._api.patch(path, [{"op": "add", "path": "/metadata/labels", "value": labels}], "json")

    def _wait_for_scheduler(self) -> None:
        """Return once the scheduler has seen every node, pod and namespace written so far.

        Each kind reaches it on a stream of its own, in order. So relabel one object of each kind
        last, and submit a pod that only fits once all three labels are visible. Storage objects
        have no such barrier; they are merely written first.
        """
        mark = {_BARRIER: str(next(self._ids))}
        namespace = f"/api/v1/namespaces/{_BARRIER}"
        paths = [namespace, f"/api/v1/nodes/{_BARRIER}", f"{namespace}/pods/marker"]
        self._each(lambda path: self._set_labels(path, mark), paths)
        selector = {"matchLabels": mark}
        term = {"labelSelector": selector, "namespaceSelector": selector, "topologyKey": _BARRIER}
        affinity = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
        probe = _barrier_pod("probe", {}, nodeSelector=mark, affinity=affinity)
        if not any(self._probe(probe).nodes for _ in range(1000)):
            raise TimeoutError("the scheduler did not catch up")

    def _probe(self, pod: Json) -> Verdict:
        pod, name = _clean(pod), f"oracle-probe-{next(self._ids)}"
        pod["metadata"]["name"] = name
        pod["metadata"].pop("annotations", None)  # a mirror pod's would demand a node
        for field in ("nodeName", "schedulerName", "schedulingGates"):
            pod["spec"].pop(field, None)
        self._waiting[name] = answer = Future[Json]()
        try:
            self._api.create(pod)
            try:
                # With no feasible node the extender is never called, so wait for the condition.
                condition = answer.result(self._timeout)
            finally:
                self._api.delete(object_path(pod), gracePeriodSeconds=0)
        finally:
            self._waiting.pop(name, None)
        if condition["reason"] != "Unschedulable":
            raise RuntimeError(f"scheduler error: {condition['message']}")
        return Verdict(frozenset(self._passed.pop(name, ())), condition["message"])

    def _watch_verdicts(self) -> None:
        while True:
            try:
                for _, pod in self._api.watch("/api/v1/pods?fieldSelector=spec.nodeName%3D"):
                    for condition in pod["status"].get("conditions", []):
                        if answer := self._waiting.pop(pod["metadata"]["name"], None):
                            answer.set_result(condition)
            except ApiError:
                continue  # the watch expired
            except (OSError, ValueError, http.client.HTTPException):
                return  # the API server has stopped

    def _extender(self) -> http.server.ThreadingHTTPServer:
        passed = self._passed

        class Handler(http.server.BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True  # or each answer waits for a delayed ACK

            def do_POST(self) -> None:
                args = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                names = args["NodeNames"]
                passed.setdefault(args["Pod"]["metadata"]["name"], names)
                failed = dict.fromkeys(names, "feasible")
                body = json.dumps({"NodeNames": [], "FailedAndUnresolvableNodes": failed}).encode()
                self.send_response(200)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def handle(self) -> None:
                with contextlib.suppress(ConnectionError):  # the scheduler was stopped
                    super().handle()

            def log_message(self, format: str, *args: Any) -> None:
                pass

        return http.server.ThreadingHTTPServer((HOST, 0), Handler)


def feasible_nodes(objects: Iterable[Json], pod: Json) -> set[str]:
    """One-off question. Starting the control plane takes seconds: keep an `Oracle` for many."""
    with Oracle() as oracle:
        return oracle.feasible_nodes(objects, pod)
