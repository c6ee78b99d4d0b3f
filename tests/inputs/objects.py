"""Small Kubernetes objects, as manifests or as a cluster returns them."""

import pytest

from kubeplace.optimizer import InputError, load

GI = 1 << 30
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def thing(kind, name, api_version="v1", metadata=None, **fields):
    metadata = {"name": name} | (metadata or {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def container(name="main", limits=None, **requests):
    return {"name": name, "image": "app", "resources": {"requests": requests, "limits": limits}}


def sidecar(name="sidecar", **requests):
    return container(name, **requests) | {"restartPolicy": "Always"}


def node(name="n1", **fields):
    status = {"allocatable": {"cpu": "4", "memory": "16Gi", "pods": "110"}}
    return thing("Node", name, **{"status": status} | fields)


def pod(name="web", metadata=None, status=None, **spec):
    spec = {"containers": [container(cpu="1")]} | spec
    return thing("Pod", name, metadata=metadata, spec=spec, status=status)


def owned_by(kind, name):
    reference = {"apiVersion": "apps/v1", "kind": kind, "name": name, "controller": True}
    return {"ownerReferences": [reference]}


def running(name, kind, owner, **spec):
    metadata = owned_by(kind, owner) | {"uid": f"uid-{name}"}
    return pod(name, metadata, {"phase": "Running"}, nodeName="n1", **spec)


def workload(kind="Deployment", name="web", metadata=None, status=None, pod_spec=None, **spec):
    template = {"metadata": {"labels": {"app": name}}, "spec": pod(**pod_spec or {})["spec"]}
    api_version = "batch/v1" if kind == "Job" else "apps/v1"
    return thing(
        kind, name, api_version, metadata, spec={"template": template} | spec, status=status
    )


def spec_of(*objects):
    (only,) = load(objects).pods
    return only.spec


def refusal(function, *args, **options):
    with pytest.raises(InputError) as caught:
        function(*args, **options)
    return str(caught.value)
