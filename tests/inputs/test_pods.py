import pytest

from kubeplace.models.pod import HostPort, InlineDisk
from kubeplace.optimizer import load
from kubeplace.optimizer.inputs.kubernetes.quantities import parse_millis
from tests.inputs.objects import (
    REQUIRED,
    container,
    owned_by,
    pod,
    refusal,
    sidecar,
    spec_of,
    thing,
    workload,
)


@pytest.mark.parametrize(
    ("text", "millis"),
    [
        *{".5": 500, "5.": 5000, "+1": 1000, "1e3": 10**6, "1E3": 10**6, "1E": 10**21}.items(),
        *{"1e-3": 1, "100u": 1, "1n": 1, "1.5Gi": 1500 << 30, "1k": 10**6, "0.1": 100}.items(),
        ("9007199254740993", 9007199254740993000),
        *dict.fromkeys(["1K", "1ki", "1mi", "1KiB", "1 Gi", "1e3m", "1e1.5", "", "."]).items(),
        ("1e999999999", None),
    ],
)
def test_quantities(text, millis):
    assert parse_millis(text) == millis


def cpu(amount):
    return {"cpu": amount}


@pytest.mark.parametrize(
    ("spec", "millicores"),
    [
        ({"initContainers": [container("a", cpu=3), sidecar(cpu=1)]}, 3000),
        ({"initContainers": [sidecar(cpu=1), container("a", cpu=3)]}, 4000),
        ({"initContainers": [sidecar(cpu=1)]}, 2000),
        ({"initContainers": [container("a", cpu=3)], "overhead": cpu(1)}, 4000),
        ({"resources": {"requests": cpu(3)}, "overhead": cpu(1)}, 4000),
        ({"containers": [container(limits=cpu(3))]}, 3000),
        ({"containers": [container(limits=cpu(3), cpu=0)]}, None),
        ({"resources": {"limits": cpu(5)}, "containers": [container(cpu=2)]}, 2000),
        ({"resources": {"limits": cpu(5)}, "containers": [container()]}, 5000),
        ({"containers": [container(cpu=0.4995), container("b", cpu="0.5005")]}, 1001),
        ({"ephemeralContainers": [container("debug", cpu=9)]}, 1000),
    ],
)
def test_effective_cpu_request(spec, millicores):
    assert dict(spec_of(pod(**spec)).requests).get("cpu") == millicores


def test_memory_is_rounded_for_the_whole_pod():
    halves = [container(memory="500m"), container("b", memory="500m")]
    assert spec_of(pod(containers=halves)).requests == (("memory", 1),)


@pytest.mark.parametrize(
    ("actual", "reason", "held"),
    [("3", "Deferred", 3000), ("500m", "Deferred", None), ("500m", "Infeasible", 500)],
)
def test_resize(actual, reason, held):
    status = {
        "conditions": [{"type": "PodResizePending", "reason": reason}],
        "containerStatuses": [{"name": "main", "resources": {"requests": cpu(actual)}}],
    }
    (found,) = load(pod(status=status, nodeName="n1")).pods
    assert found.spec.requests == (("cpu", 1000),)
    assert found.resized == (held and (("cpu", held),))


def test_host_ports_come_from_containers_and_sidecars():
    spec = spec_of(
        pod(
            hostNetwork=True,
            containers=[container() | {"ports": [{"containerPort": 53, "protocol": "UDP"}]}],
            initContainers=[
                container("setup") | {"ports": [{"containerPort": 1}]},
                sidecar() | {"ports": [{"containerPort": 80}]},
            ],
        )
    )
    assert spec.host_ports == (HostPort(53, "UDP"), HostPort(80))


def test_label_keys_are_merged_for_each_pod():
    term = {"topologyKey": "zone", "labelSelector": {}, "matchLabelKeys": ["rev", "absent"]}
    affinity = {"podAntiAffinity": {REQUIRED: [term | {"mismatchLabelKeys": ["tenant"]}]}}
    pods = [pod(rev, {"labels": {"rev": rev, "tenant": "t"}}, affinity=affinity) for rev in "ab"]
    terms = [found.spec.anti_affinity[0] for found in load(pods).pods]
    assert [str(term.selector) for term in terms] == [f"rev={r}, tenant NotIn (t)" for r in "ab"]
    assert terms[0].namespaces == ("default",)


def test_replicas_share_one_spec_though_their_token_volumes_differ():
    pods = [
        pod(name, nodeName=name, volumes=[{"name": name, "projected": {"sources": []}}])
        for name in "ab"
    ]
    first, second = load(pods).pods
    assert first.spec is second.spec


def test_volumes_are_sorted_by_meaning():
    sources = {
        "claim": {"persistentVolumeClaim": {"claimName": "data"}},
        "scratch": {"emptyDir": {}},
        "bare": {},
        "shm": {"emptyDir": {"medium": "Memory"}},
        "logs": {"hostPath": {"path": "/var/log"}},
        "config": {"configMap": {"name": "c"}},
        "vault": {"csi": {"driver": "secrets-store.csi.k8s.io"}},
        "lvm": {"csi": {"driver": "lvm.example.com"}},
        "disk": {"gcePersistentDisk": {"pdName": "d", "readOnly": True}},
        "temp": {"ephemeral": {"volumeClaimTemplate": {"spec": {"storageClassName": ""}}}},
    }
    spec = spec_of(pod(volumes=[{"name": name} | source for name, source in sources.items()]))
    assert spec.claims == ("data",)
    assert spec.local_volumes == ("scratch", "bare", "logs")
    assert spec.inline_disks == (InlineDisk("gcePersistentDisk", "d", True),)
    assert spec.unknown_volumes == ("lvm (csi lvm.example.com)", "disk (gcePersistentDisk)")
    assert [(name, claim.storage_class) for name, claim in spec.ephemeral_claims] == [("temp", "")]


def test_a_pod_from_a_cluster_is_not_admitted_again():
    limits = {"limits": [{"type": "Container", "default": {"memory": "1Ki"}}]}
    rules = [
        thing("LimitRange", "defaults", spec=limits),
        thing("PriorityClass", "usual", value=7, globalDefault=True),
    ]
    new, old = spec_of(pod(), *rules), spec_of(pod(status={"phase": "Pending"}), *rules)
    assert (new.requests, new.priority) == ((("cpu", 1000), ("memory", 1024)), 7)
    assert (old.requests, old.priority, old.tolerations) == ((("cpu", 1000),), 0, ())


def test_a_daemon_set_template_has_its_controllers_tolerations():
    (daemons,) = load(workload("DaemonSet", pod_spec={"hostNetwork": True})).workloads.values()
    keys = {
        one.key.removeprefix("node.kubernetes.io/") for one in daemons.template.spec.tolerations
    }
    pressures = {"disk-pressure", "memory-pressure", "pid-pressure"}
    assert keys == {"not-ready", "unreachable", "unschedulable", "network-unavailable", *pressures}


def test_a_namesake_of_a_built_in_controller_is_of_unknown_kind():
    metadata = owned_by("StatefulSet", "db")
    metadata["ownerReferences"][0]["apiVersion"] = "apps.kruise.io/v1beta1"
    assert load(pod(metadata=metadata)).pods[0].owner.kind == "StatefulSet.apps.kruise.io"


def anti_affinity(selector):
    term = {"topologyKey": "zone", "labelSelector": selector}
    return {"affinity": {"podAntiAffinity": {REQUIRED: [term]}}}


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (
            {"containers": [container(memory="512MB")]},
            "input: Deployment default/web: spec.template.spec.containers[0].resources.requests."
            'memory: "512MB" is not a Kubernetes quantity. Write "512Mi" (binary) or "512M"',
        ),
        ({"containers": [container(cpu="-1")]}, 'cpu: "-1" is not zero or more'),
        ({"containers": [container(CPU="1")]}, "'CPU': is no resource name"),
        ({"containers": {"name": "main"}}, "containers: a mapping is not a list"),
        ({"containers": None}, "containers: is missing"),
        ({"nodeSelector": {"zone": ["a"]}}, "nodeSelector.zone: a list is not one line of text"),
        ({"tolerations": [{"operator": "exists"}]}, 'Did you mean "Exists"?'),
        ({"priority": 2**31}, "2147483648 is not a whole number from -2147483648 to 2147483647"),
        (
            {"topologySpreadConstraints": [{"topologyKey": "zone", "maxSkew": 0}]},
            "maxSkew: 0 is not a whole number from 1 up",
        ),
        (anti_affinity({"app": "web"}), "labelSelector: has neither matchLabels nor"),
        (
            anti_affinity({"matchExpressions": [{"key": "a", "operator": "Gt"}]}),
            '"Gt" is not known',
        ),
        (
            anti_affinity({"matchExpressions": [{"key": "a", "operator": "In"}]}),
            "In needs at least",
        ),
    ],
)
def test_bad_fields_are_named(spec, message):
    assert message in refusal(load, workload(pod_spec=spec))
