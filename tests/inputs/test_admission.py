"""A manifest must read as the pod that the real API server makes of it."""

import subprocess

import pytest

from kubeplace.optimizer import load
from tests.inputs.objects import REQUIRED, container, node, pod, sidecar, thing
from tests.tools.controlplane import ControlPlane

RULES = [
    thing("Namespace", "limited"),
    thing(
        "LimitRange",
        "defaults",
        metadata={"namespace": "limited"},
        spec={"limits": [{"type": "Container", "max": {"cpu": "6"}, "min": {"memory": "1Mi"}}]},
    ),
    thing("PriorityClass", "usual", "scheduling.k8s.io/v1", value=7, globalDefault=True),
    thing("PriorityClass", "meek", "scheduling.k8s.io/v1", value=-5, preemptionPolicy="Never"),
    thing(
        "RuntimeClass",
        "sandbox",
        "node.k8s.io/v1",
        handler="runsc",
        overhead={"podFixed": {"cpu": "250m"}},
        scheduling={"nodeSelector": {"sandbox": "yes"}, "tolerations": [{"key": "sandbox"}]},
    ),
]
TERM = {"topologyKey": "zone", "labelSelector": {}, "matchLabelKeys": ["rev", "absent"]}
SPECS = [
    {"containers": [container()]},
    {"containers": [container(limits={"cpu": "2", "memory": "1Gi"}, memory="2Mi")]},
    {"containers": [container(cpu="0.4995"), container("b", cpu="0.5005")]},
    {"initContainers": [sidecar(), container("setup", limits={"cpu": "3"})]},
    {"resources": {"limits": {"cpu": "6", "memory": "1Gi"}}},
    {"resources": {"limits": {"cpu": "6"}}, "containers": [container()]},
    {"priorityClassName": "meek"},
    {"priorityClassName": "system-node-critical"},
    {"runtimeClassName": "sandbox", "nodeSelector": {"zone": "a"}},
    {"tolerations": [{"key": "node.kubernetes.io/not-ready", "operator": "Exists"}]},
    {"hostNetwork": True, "containers": [container() | {"ports": [{"containerPort": 80}]}]},
    {"volumes": [{"name": "scratch"}]},
    {"affinity": {"podAntiAffinity": {REQUIRED: [TERM | {"mismatchLabelKeys": ["app"]}]}}},
    {"topologySpreadConstraints": [TERM | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}]},
]


@pytest.fixture(scope="module")
def plane(k8s_bin):
    with ControlPlane(scheduler=False, controller_manager=False, kubelet=False) as started:
        for rule in RULES:
            started.api.create(rule)
        yield started


def comparable(spec):
    return spec._replace(tolerations=sorted(spec.tolerations))._asdict()


@pytest.mark.parametrize("namespace", ["default", "limited"])
@pytest.mark.parametrize("index", range(len(SPECS)))
def test_a_manifest_reads_as_the_admitted_pod(plane, namespace, index):
    metadata = {"namespace": namespace, "labels": {"rev": "1", "app": "web"}}
    manifest = pod(f"pod-{index}", metadata, **SPECS[index])
    (ours,), (theirs,) = load(manifest, RULES).pods, load(plane.api.create(manifest)).pods
    assert comparable(ours.spec) == comparable(theirs.spec)


@pytest.mark.parametrize("output", ["json", "yaml"])
def test_what_cluster_info_dump_prints(plane, k8s_bin, tmp_path, output):
    plane.api.create(node(output))
    plane.api.create(pod(output, {"namespace": "kube-public"}))
    command = [k8s_bin / "kubectl", "--kubeconfig", plane.kubeconfig, "cluster-info", "dump"]
    with (tmp_path / "dump").open("wb") as file:
        subprocess.run(
            [*command, "--namespaces=kube-public", "-o", output], stdout=file, check=True
        )
    cluster = load(tmp_path / "dump")
    assert output in {one.name for one in cluster.nodes} & {one.name for one in cluster.pods}
