"""No pod is evicted if its replacement, or the fence's timer, would not be admitted as it is."""

import base64
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from kubeplace.optimizer import apply
from kubeplace.optimizer.executor.pod_security import ENFORCE, violations
from kubeplace.optimizer.executor.timers import restricted
from kubeplace.optimizer.kube.kubeconfig import connect
from tests.live.world import eventually, move, outcomes, plan_of, pod_spec
from tests.tools.controlplane import ApiError

CONTEXTS = [
    {},
    {"privileged": True, "allowPrivilegeEscalation": True},
    {"allowPrivilegeEscalation": None},
    {"runAsNonRoot": None},
    {"runAsNonRoot": False},
    {"runAsUser": 0},
    {"seccompProfile": None},
    {"seccompProfile": {"type": "Unconfined"}},
    {"appArmorProfile": {"type": "Unconfined"}},
    {"capabilities": {}},
    *({"capabilities": {"drop": ["ALL"], "add": [c]}} for c in ("NET_BIND_SERVICE", "KILL", "BPF")),
    *({"seLinuxOptions": {"type": kind}} for kind in ("container_engine_t", "spc_t")),
    {"seLinuxOptions": {"role": "other"}},
]
SYSCTLS = ("net.ipv4.tcp_rmem", "net.ipv4.tcp_syncookies", "kernel.msgmax")
SPECS = [
    {"hostNetwork": True},
    {"hostPID": True},
    {"volumes": [{"name": "v", "hostPath": {"path": "/data"}}]},
    {"volumes": [{"name": "v", "nfs": {"server": "files", "path": "/"}}]},
    {"volumes": [{"name": "v", "emptyDir": {}}]},
    {"initContainers": [{"name": "first", "image": "none"}]},
    {"securityContext": {"runAsNonRoot": False}},
    *({"securityContext": {"sysctls": [{"name": name, "value": "1"}]}} for name in SYSCTLS),
]
CONTAINERS = [
    {"ports": [{"containerPort": 80, "hostPort": 80}]},
    {"livenessProbe": {"tcpSocket": {"host": "other", "port": 80}}},
]


def container(context=None, **more):
    merged = {k: v for k, v in (restricted() | (context or {})).items() if v is not None}
    return pod_spec()["containers"][0] | {"securityContext": merged, **more}


def label_namespace(world, labels):
    world.api.patch(f"/api/v1/namespaces/{world.namespace}", {"metadata": {"labels": labels}})


def refusal(world, spec):
    try:
        pod = {"metadata": {"name": "probe"}, "spec": spec}
        world.api.request("POST", world.path("/api/v1", "pods?dryRun=All"), pod)
    except ApiError as error:
        return error.body
    return ""


def test_pod_security_is_judged_as_the_api_server_does(world):
    inherited = {
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    }
    specs = [{"containers": [container(c)], **pod} for c in CONTEXTS for pod in ({}, inherited)]
    specs += [{"containers": [container()], **spec} for spec in SPECS]
    specs += [{"containers": [container(**more)]} for more in CONTAINERS]
    for level in ("baseline", "restricted"):
        for version in ("v1.21", "v1.31", "latest"):
            label_namespace(world, labels := {ENFORCE: level, f"{ENFORCE}-version": version})
            eventually(lambda: f"{level}:{version}" in refusal(world, pod_spec(hostPID=True)))  # noqa: B023
            for spec in specs:
                said = refusal(world, spec)
                assert not said or "PodSecurity" in said
                assert bool(violations({"metadata": {}, "spec": spec}, labels)) == bool(said), said


def test_a_pod_whose_replacement_would_be_refused_is_not_evicted(world):
    world.nodes("a", cpu="8")
    world.create("v1", "ServiceAccount", "gone")
    confined = {"containers": [container()]}
    pods = [
        world.deploy("lax")[0],
        world.deploy("orphan", serviceAccountName="gone", **confined)[0],
        world.deploy("denied", **confined)[0],
    ]
    world.nodes("b", cpu="8")
    label_namespace(world, {ENFORCE: "restricted"})
    world.api.delete(world.path("/api/v1", "serviceaccounts/gone"))
    plan, before = plan_of(*(move(pod, "b") for pod in pods)), world.placement()

    dry = apply(world.client, plan, dry_run=True)
    assert outcomes(dry) == ["skipped", "skipped", "wouldRun"]
    assert 'PodSecurity "restricted"' in dry.steps[0].detail
    assert "ServiceAccount gone" in dry.steps[1].detail
    assert outcomes(apply(world.client, plan_of(*plan.steps[:2]))) == ["skipped"] * 2

    # An administrator may create pods, and so can ask about any policy.
    administrator = connect(world.plane.kubeconfig, None).client
    assert outcomes(apply(administrator, plan, dry_run=True)) == outcomes(dry)
    with world.denying("pods", "object.metadata.labels.app == 'denied'", probe=pods[2]):
        assert outcomes(apply(administrator, plan)) == ["skipped"] * 3
    assert world.placement() == before


class Suspender(BaseHTTPRequestHandler):
    """A mutating webhook that suspends each Job, as Kueue's does."""

    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        patch = json.dumps([{"op": "add", "path": "/spec/suspend", "value": True}])
        answer = {"uid": review.pop("request")["uid"], "allowed": True, "patchType": "JSONPatch"}
        review["response"] = answer | {"patch": base64.b64encode(patch.encode()).decode()}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body := json.dumps(review).encode())))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def suspending(world):
    certificate = world.api.ca_file  # the API server's own is made out to 127.0.0.1
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, certificate.with_suffix(".key"))
    with HTTPServer(("127.0.0.1", 0), Suspender) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"https://127.0.0.1:{server.server_port}"
        rule = {"apiGroups": ["batch"], "apiVersions": ["v1"], "resources": ["jobs"]}
        hook = {
            "name": "suspend.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "rules": [rule | {"operations": ["CREATE"]}],
            "clientConfig": {
                "url": url,
                "caBundle": base64.b64encode(certificate.read_bytes()).decode(),
            },
        }
        path = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
        world.api.request("POST", path, {"metadata": {"name": "suspend"}, "webhooks": [hook]})
        job = {
            "metadata": {"name": "probe"},
            "spec": {"template": {"spec": pod_spec(restartPolicy="Never")}},
        }
        jobs = world.path("/apis/batch/v1", "jobs?dryRun=All")
        eventually(lambda: world.api.request("POST", jobs, job)["spec"]["suspend"])
        yield
        world.api.delete(f"{path}/suspend")
        eventually(lambda: not world.api.request("POST", jobs, job)["spec"]["suspend"])
        server.shutdown()


def test_a_run_does_not_start_if_its_timer_would_be_suspended(world, suspending):
    world.nodes("a")
    (pod,) = world.deploy("web")
    world.nodes("b")

    result = apply(world.client, plan_of(move(pod, "b")))

    assert (result.status, outcomes(result)) == ("stopped", ["notStarted"])
    assert "kubeplace-timer gets suspended" in result.reason
    assert world.pods() == [pod]
    world.assert_nothing_blocked()
