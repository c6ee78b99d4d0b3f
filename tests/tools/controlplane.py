"""A throw-away Kubernetes control plane on loopback, for tests.

Runs real etcd, kube-apiserver, kube-scheduler and kube-controller-manager binaries (looked up in
$K8S_BIN, then $PATH). Nodes are plain API objects and no container ever runs: a stand-in kubelet
reports bound pods as Running and Ready and finishes their deletion. Standard library only.

    with ControlPlane() as cp:
        cp.api.create(node("n1", zone="a"))
        subprocess.run(["kubectl", "--kubeconfig", cp.kubeconfig, "get", "nodes"])

As a command it prints the kubeconfig path and stays up until SIGTERM or SIGINT.

etcd listens without authentication, so any local user can reach it: keep nothing secret here.
"""

from __future__ import annotations

import argparse
import base64
import contextlib
import http.client
import json
import logging
import os
import secrets
import shutil
import signal
import socket
import ssl
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

Json = dict[str, Any]
log = logging.getLogger(__name__)

HOST = "127.0.0.1"

# node-lifecycle-controller is left out on purpose: nothing renews the fake nodes' leases, so it
# would taint them unreachable within a minute.
CONTROLLERS = (
    "daemonset-controller",
    "deployment-controller",
    "disruption-controller",
    "garbage-collector-controller",
    "job-controller",
    "namespace-controller",
    "persistentvolume-binder-controller",
    "persistentvolume-protection-controller",
    "persistentvolumeclaim-protection-controller",
    "pod-garbage-collector-controller",
    "replicaset-controller",
    "resourcequota-controller",
    "serviceaccount-controller",
    "statefulset-controller",
    "ttl-after-finished-controller",
)

# Pod annotations that the stand-in kubelet obeys.
READY = "standin.test/ready"  # "false": Running but not Ready
START_SECONDS = "standin.test/start-seconds"  # delay from bound to Running
STOP_SECONDS = "standin.test/stop-seconds"  # time spent Terminating

_NOT_READY_TAINT = "node.kubernetes.io/not-ready"
_CLUSTER_SCOPED = {
    "CSIDriver",
    "CSINode",
    "ClusterRole",
    "ClusterRoleBinding",
    "CustomResourceDefinition",
    "MutatingAdmissionPolicy",
    "MutatingAdmissionPolicyBinding",
    "MutatingWebhookConfiguration",
    "Namespace",
    "Node",
    "PersistentVolume",
    "PriorityClass",
    "RuntimeClass",
    "StorageClass",
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
    "ValidatingWebhookConfiguration",
    "VolumeAttachment",
}


class ApiError(Exception):
    """The API server answered with an HTTP error."""

    def __init__(self, status: int, body: str) -> None:
        super().__init__(f"HTTP {status}: {body}")
        self.status = status
        self.body = body


def collection_path(obj: Mapping[str, Any]) -> str:
    """Return the URL path that objects like `obj` are created under (built-in kinds only)."""
    version, kind = obj["apiVersion"], obj["kind"]
    path = f"/apis/{version}" if "/" in version else f"/api/{version}"
    if kind not in _CLUSTER_SCOPED:
        path += "/namespaces/" + obj["metadata"].get("namespace", "default")
    name = kind.lower()
    if name.endswith("y"):
        return f"{path}/{name[:-1]}ies"
    return f"{path}/{name}es" if name.endswith("s") else f"{path}/{name}s"


def object_path(obj: Mapping[str, Any]) -> str:
    """Return the URL path of `obj` itself."""
    return f"{collection_path(obj)}/{obj['metadata']['name']}"


class Api:
    """A minimal thread-safe JSON client for the loopback API server."""

    def __init__(self, port: int, ca_file: Path, token: str) -> None:
        self.port, self.ca_file, self.token = port, ca_file, token
        self._tls = ssl.create_default_context(cafile=ca_file)
        self._idle: list[http.client.HTTPSConnection] = []

    def _connect(self, timeout: float | None) -> http.client.HTTPSConnection:
        return http.client.HTTPSConnection(HOST, self.port, context=self._tls, timeout=timeout)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def raw(
        self, method: str, path: str, body: object = None, content_type: str = "application/json"
    ) -> bytes:
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": content_type}
        payload = None if body is None else json.dumps(body).encode()
        while True:
            try:
                conn, reused = self._idle.pop(), True
            except IndexError:
                conn, reused = self._connect(60), False
            try:
                conn.request(method, path, payload, headers)
                response = conn.getresponse()
                data = response.read()
                break
            except (OSError, http.client.HTTPException) as error:
                conn.close()
                # The server closes idle keep-alive connections; only that is worth a retry.
                if not (reused and isinstance(error, (ConnectionError, ssl.SSLEOFError))):
                    raise
        self._idle.append(conn)
        if response.status >= 400:
            raise ApiError(response.status, data.decode(errors="replace"))
        return data

    def request(
        self, method: str, path: str, body: object = None, content_type: str = "application/json"
    ) -> Json:
        result: Json = json.loads(self.raw(method, path, body, content_type))
        return result

    def get(self, path: str) -> Json:
        return self.request("GET", path)

    def create(self, obj: Mapping[str, Any]) -> Json:
        return self.request("POST", collection_path(obj), obj)

    def patch(self, path: str, patch: object, kind: str = "merge") -> Json:
        """Patch an object; `kind` is "merge", "strategic-merge" or "json"."""
        return self.request("PATCH", path, patch, f"application/{kind}-patch+json")

    def delete(self, path: str, **options: object) -> Json:
        return self.request("DELETE", path, options or None)

    def watch(self, path: str) -> Iterator[tuple[str, Json]]:
        """Yield (event type, object), starting with an ADDED for each existing object."""
        # Without resourceVersion=0, Kubernetes 1.34 on etcd 3.4.16 can answer a watch with
        # "Too large resource version".
        url = f"{path}{'&' if '?' in path else '?'}watch=1&resourceVersion=0"
        with contextlib.closing(self._connect(None)) as conn:
            conn.request("GET", url, headers={"Authorization": f"Bearer {self.token}"})
            response = conn.getresponse()
            if response.status >= 400:
                raise ApiError(response.status, response.read().decode(errors="replace"))
            for line in response:
                event = json.loads(line)
                if event["type"] == "ERROR":
                    raise ApiError(event["object"].get("code", 500), json.dumps(event["object"]))
                yield event["type"], event["object"]


def node(
    name: str,
    *,
    cpu: str = "8",
    memory: str = "32Gi",
    pods: int = 110,
    zone: str | None = None,
    labels: Mapping[str, str] | None = None,
    taints: Sequence[Json] = (),
) -> Json:
    """Return the manifest of a Ready node."""
    all_labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", **(labels or {})}
    if zone is not None:
        all_labels["topology.kubernetes.io/zone"] = zone
    resources = {"cpu": cpu, "memory": memory, "pods": str(pods)}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": all_labels},
        "spec": {"taints": list(taints)},
        "status": {
            "capacity": resources,
            "allocatable": dict(resources),
            "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
        },
    }


def _condition(obj: Json, kind: str) -> str | None:
    conditions = obj.get("status", {}).get("conditions", [])
    return next((c["status"] for c in conditions if c["type"] == kind), None)


class StandInKubelet:
    """Plays the kubelet of every node. Unlike a real one, it never rejects a pod."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._stopped = threading.Event()

    def start(self) -> None:
        for path, handle in (
            ("/api/v1/pods?fieldSelector=spec.nodeName!%3D", self._on_pod),
            ("/api/v1/nodes", self._on_node),
        ):
            threading.Thread(target=self._follow, args=(path, handle), daemon=True).start()

    def stop(self) -> None:
        """Stop acting. The watch threads end when the API server goes away."""
        self._stopped.set()

    def _follow(self, path: str, handle: Callable[[Json], None]) -> None:
        while not self._stopped.is_set():
            try:
                for event, obj in self._api.watch(path):
                    if event != "DELETED":
                        handle(obj)
            except (OSError, ValueError, http.client.HTTPException, ApiError) as error:
                log.debug("watch of %s ended: %s", path, error)
            self._stopped.wait(0.1)

    def _send(self, delay: str | None, call: Callable[[], object]) -> None:
        def attempt() -> None:
            if self._stopped.is_set():
                return
            try:
                call()
            except (OSError, http.client.HTTPException, ApiError) as error:
                # The object is gone, changed or replaced; a later watch event covers that.
                stale = isinstance(error, ApiError) and error.status in (404, 409, 422)
                if not stale and not self._stopped.is_set():
                    log.warning("stand-in kubelet: %s", error)

        if delay is None:
            attempt()
        else:
            timer = threading.Timer(float(delay), attempt)
            timer.daemon = True
            timer.start()

    def _on_pod(self, pod: Json) -> None:
        meta, path = pod["metadata"], object_path(pod)
        notes, phase = meta.get("annotations", {}), pod["status"].get("phase")
        if "deletionTimestamp" in meta:
            if meta.get("deletionGracePeriodSeconds"):
                # The uid keeps a late call away from a StatefulSet's next pod of the same name.
                options = {"gracePeriodSeconds": 0, "preconditions": {"uid": meta["uid"]}}
                self._send(notes.get(STOP_SECONDS), lambda: self._api.delete(path, **options))
            return
        ready = "False" if notes.get(READY) == "false" else "True"
        if phase in ("Succeeded", "Failed") or _condition(pod, "Ready") == ready:
            return

        def report() -> None:
            now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
            states = {"Initialized": "True", "ContainersReady": ready, "Ready": ready}
            status = {
                "phase": "Running",
                "startTime": pod["status"].get("startTime", now),
                "conditions": [
                    {"type": kind, "status": state, "lastTransitionTime": now}
                    for kind, state in {"PodScheduled": "True", **states}.items()
                ],
            }
            patch = {"metadata": {"uid": meta["uid"]}, "status": status}
            self._api.patch(f"{path}/status", patch, "strategic-merge")

        self._send(notes.get(START_SECONDS) if phase == "Pending" else None, report)

    def _on_node(self, obj: Json) -> None:
        """Make new nodes Ready and untainted; leave those that a test marked not Ready."""
        path, ready = object_path(obj), _condition(obj, "Ready")
        taints = obj["spec"].get("taints", [])
        kept = [t for t in taints if t["key"] != _NOT_READY_TAINT]
        if ready is None:
            status = {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}
            self._send(None, lambda: self._api.patch(f"{path}/status", status, "strategic-merge"))
        elif ready == "True" and kept != taints:
            version = {"resourceVersion": obj["metadata"]["resourceVersion"]}
            patch = {"metadata": version, "spec": {"taints": kept}}
            self._send(None, lambda: self._api.patch(path, patch))


def find_binary(name: str) -> str:
    """Find a program in $K8S_BIN (one directory or a PATH-style list), then in $PATH."""
    found = shutil.which(name, path=os.environ.get("K8S_BIN", "")) or shutil.which(name)
    if found is None:
        raise FileNotFoundError(f"{name} not found: set K8S_BIN to the directory that holds it")
    return found


def _free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for sock in sockets:
            sock.bind((HOST, 0))
        return [sock.getsockname()[1] for sock in sockets]


def _p256_key_pem() -> str:
    """Return a new SEC 1 private key. Go derives the public half, so openssl is not needed."""
    scalar = (secrets.randbelow(2**255) + 1).to_bytes(32, "big")
    der = bytes.fromhex("30310201010420") + scalar + bytes.fromhex("a00a06082a8648ce3d030107")
    body = base64.encodebytes(der).decode()
    return f"-----BEGIN EC PRIVATE KEY-----\n{body}-----END EC PRIVATE KEY-----\n"


class ControlPlane:
    """Context manager that starts the processes, and stops them and removes their files.

    Args:
        scheduler: Start kube-scheduler. `start_scheduler()` can do so later.
        controller_manager: Start kube-controller-manager with `controllers`. Without it the
            ServiceAccount admission plugin is off, since nothing creates default accounts.
        kubelet: Run the stand-in kubelet. Without it the TaintNodesByCondition admission plugin
            is off, since nothing would remove its not-ready taint.
        scheduler_config: KubeSchedulerConfiguration fields. The kubeconfig is always this
            cluster's and leader election is always off.
        feature_gates: Passed to all three Kubernetes components.
        apiserver_args: Extra kube-apiserver flags.
        timeout: Seconds to wait for each component.
    """

    api: Api
    dir: Path
    kubeconfig: Path

    def __init__(
        self,
        *,
        scheduler: bool = True,
        controller_manager: bool = True,
        kubelet: bool = True,
        scheduler_config: Mapping[str, Any] | None = None,
        controllers: Sequence[str] = CONTROLLERS,
        feature_gates: Mapping[str, bool] | None = None,
        apiserver_args: Sequence[str] = (),
        timeout: float = 90,
    ) -> None:
        self._with_scheduler = scheduler
        self._with_controllers = controller_manager
        self._with_kubelet = kubelet
        self._scheduler_config = scheduler_config
        self._controllers = controllers
        self._apiserver_args = apiserver_args
        self._timeout = timeout
        gates = ",".join(f"{k}={str(v).lower()}" for k, v in (feature_gates or {}).items())
        self._gate_args = [f"--feature-gates={gates}"] if gates else []
        self._cleanup = contextlib.ExitStack()
        self.processes: dict[str, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> ControlPlane:
        try:
            self.dir = Path(tempfile.mkdtemp(prefix="controlplane-"))
            self._cleanup.callback(shutil.rmtree, self.dir, ignore_errors=True)
            self._start_apiserver()
            if self._with_kubelet:
                kubelet = StandInKubelet(self.api)
                self._cleanup.callback(kubelet.stop)
                kubelet.start()
            if self._with_controllers:
                self._spawn_controller_manager()
            if self._with_scheduler:
                self.start_scheduler(self._scheduler_config)
            if self._with_controllers:
                account = "/api/v1/namespaces/default/serviceaccounts/default"
                self._wait("kube-controller-manager", lambda: self.api.get(account))
        except BaseException:
            self._cleanup.close()
            raise
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._cleanup.close()

    def logs(self, name: str) -> str:
        """Return everything that a component, such as "kube-scheduler", has logged."""
        return (self.dir / f"{name}.log").read_text(errors="replace")

    def kubeconfig_for(self, namespace: str, account: str) -> Path:
        """Return a kubeconfig that acts as an existing ServiceAccount."""
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        token = self.api.request("POST", path, {"spec": {}})["status"]["token"]
        return self._write_kubeconfig(f"{namespace}.{account}", token)

    def stop(self, name: str) -> None:
        """Kill one component. Its state is disposable, so there is no graceful shutdown."""
        process = self.processes.pop(name, None)
        if process is not None:
            process.kill()
            process.wait()

    def start_scheduler(self, config: Mapping[str, Any] | None = None) -> None:
        """Start or restart kube-scheduler and wait until it has synced its caches."""
        self.stop("kube-scheduler")
        config = dict(config or {})
        config["apiVersion"] = "kubescheduler.config.k8s.io/v1"
        config["kind"] = "KubeSchedulerConfiguration"
        config["leaderElection"] = {"leaderElect": False}
        config["clientConnection"] = {
            "qps": 2000,
            "burst": 4000,
            **config.get("clientConnection", {}),
            "kubeconfig": str(self.kubeconfig),
        }
        config_file = self.dir / "scheduler.json"
        config_file.write_text(json.dumps(config))
        args = [f"--config={config_file}", "--secure-port=0", "--vmodule=server=3"]
        self._spawn("kube-scheduler", [*args, *self._gate_args])
        self._wait("kube-scheduler", lambda: "Handlers synced" in self.logs("kube-scheduler"))

    def _spawn(self, name: str, args: Sequence[str]) -> None:
        command = [find_binary(name), *args]
        # Where util-linux is present, have the kernel kill the child if we are killed. The signal
        # is tied to the spawning thread, so this is only right on the main one.
        setpriv = shutil.which("setpriv")
        if setpriv and threading.current_thread() is threading.main_thread():
            command = [setpriv, "--pdeathsig", "KILL", *command]
        with (self.dir / f"{name}.log").open("wb") as output:
            self.processes[name] = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                # No inherited KUBECONFIG, in-cluster address, proxy or ETCD_* setting.
                env={"HOME": str(self.dir)},
                start_new_session=True,
            )
        self._cleanup.callback(self.stop, name)

    def _wait(self, name: str, probe: Callable[[], object]) -> None:
        deadline = time.monotonic() + self._timeout
        while True:
            for other, process in self.processes.items():
                if process.poll() is not None:
                    tail = self.logs(other)[-3000:]
                    raise RuntimeError(f"{other} exited with status {process.returncode}:\n{tail}")
            with contextlib.suppress(OSError, http.client.HTTPException, ApiError):
                if probe():
                    return
            if time.monotonic() > deadline:
                raise TimeoutError(f"{name} did not become ready:\n{self.logs(name)[-3000:]}")
            time.sleep(0.05)

    def _start_apiserver(self) -> None:
        client_port, peer_port, port = _free_ports(3)
        etcd_url, peer_url = f"http://{HOST}:{client_port}", f"http://{HOST}:{peer_port}"
        self._spawn(
            "etcd",
            [
                f"--data-dir={self.dir / 'etcd'}",
                f"--listen-client-urls={etcd_url}",
                f"--advertise-client-urls={etcd_url}",
                f"--listen-peer-urls={peer_url}",
                f"--initial-advertise-peer-urls={peer_url}",
                f"--initial-cluster=default={peer_url}",
                "--unsafe-no-fsync",
            ],
        )
        token = secrets.token_hex(16)
        token_file, key_file = self.dir / "tokens.csv", self.dir / "service-account.key"
        token_file.write_text(f"{token},admin,admin,system:masters\n")
        key_file.write_text(_p256_key_pem())
        disabled = [] if self._with_controllers else ["ServiceAccount"]
        disabled += [] if self._with_kubelet else ["TaintNodesByCondition"]
        self._spawn(
            "kube-apiserver",
            [
                f"--etcd-servers={etcd_url}",
                f"--bind-address={HOST}",
                f"--secure-port={port}",
                # Never look up or publish an address of the host.
                f"--advertise-address={HOST}",
                "--endpoint-reconciler-type=none",
                f"--cert-dir={self.dir / 'certs'}",
                f"--token-auth-file={token_file}",
                "--authorization-mode=RBAC",
                f"--service-account-issuer=https://{HOST}:{port}",
                f"--service-account-key-file={key_file}",
                f"--service-account-signing-key-file={key_file}",
                "--service-cluster-ip-range=10.0.0.0/24",
                f"--disable-admission-plugins={','.join(disabled)}",
                *self._gate_args,
                *self._apiserver_args,
            ],
        )
        ca_file = self.dir / "certs" / "apiserver.crt"  # self-signed, written before the key
        self._wait("kube-apiserver", ca_file.with_suffix(".key").exists)
        self.api = Api(port, ca_file, token)
        self._cleanup.callback(self.api.close)
        self._wait("kube-apiserver", lambda: self.api.raw("GET", "/readyz"))
        self._wait("kube-apiserver", lambda: self.api.get("/api/v1/namespaces/default"))

        self.kubeconfig = self._write_kubeconfig("admin", token)

    def _write_kubeconfig(self, user: str, token: str) -> Path:
        server = f"https://{HOST}:{self.api.port}"
        cluster = {"server": server, "certificate-authority": str(self.api.ca_file)}
        kubeconfig = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": user}}],
            "current-context": "test",
        }
        path = self.dir / f"{user}.kubeconfig"
        path.write_text(json.dumps(kubeconfig))
        return path

    def _spawn_controller_manager(self) -> None:
        self._spawn(
            "kube-controller-manager",
            [
                f"--kubeconfig={self.kubeconfig}",
                f"--controllers={','.join(self._controllers)}",
                "--secure-port=0",
                "--leader-elect=false",
                "--kube-api-qps=500",
                "--kube-api-burst=1000",
                # The default is a system directory, which the process would try to create.
                f"--flex-volume-plugin-dir={self.dir / 'flex'}",
                *self._gate_args,
            ],
        )


def main() -> None:
    parser = argparse.ArgumentParser(description="Run a throw-away control plane on loopback.")
    parser.add_argument("--no-scheduler", action="store_true")
    parser.add_argument("--no-controller-manager", action="store_true")
    parser.add_argument("--no-kubelet", action="store_true")
    parser.add_argument("--scheduler-config", type=Path, help="KubeSchedulerConfiguration as JSON")
    parser.add_argument("--nodes", type=int, default=0, help="fake nodes to create, in 3 zones")
    args = parser.parse_args()
    config = json.loads(args.scheduler_config.read_text()) if args.scheduler_config else None

    for signum in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signum, signal.default_int_handler)
    plane = ControlPlane(
        scheduler=not args.no_scheduler,
        controller_manager=not args.no_controller_manager,
        kubelet=not args.no_kubelet,
        scheduler_config=config,
    )
    with contextlib.suppress(KeyboardInterrupt), plane:
        for i in range(args.nodes):
            plane.api.create(node(f"node-{i}", zone=f"zone-{'abc'[i % 3]}"))
        print(plane.kubeconfig, flush=True)
        while True:
            signal.pause()


if __name__ == "__main__":
    main()
