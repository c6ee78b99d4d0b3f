"""`apply` binds a gang whole or not at all, though this scheduler knows no gangs."""

import pytest

from kubeplace.models.results import Step
from kubeplace.optimizer import apply
from tests import builders as b
from tests.live.world import eventually, key, outcomes, plan_of, pod_spec

GROUP = "scheduling.x-k8s.io"


@pytest.fixture(autouse=True)
def pod_groups(world, kubectl):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": GROUP,
        "scope": "Namespaced",
        "names": {"kind": "PodGroup", "plural": "podgroups"},
        "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}],
    }
    kind = "CustomResourceDefinition"
    world.api.create(b.thing("apiextensions.k8s.io/v1", kind, f"podgroups.{GROUP}", spec=spec))
    kubectl("wait", "--for=condition=Established", f"crd/podgroups.{GROUP}")
    yield
    kubectl("delete", f"crd/podgroups.{GROUP}")


def test_a_gang_is_bound_whole_or_not_at_all(world, kubectl):
    kubectl("create", "priorityclass", "gang", "--value=10")
    world.create(f"{GROUP}/v1alpha1", "PodGroup", "mpi", spec={"minMember": 2})
    world.nodes("a", "b", zone="z")
    (victim,) = world.deploy("low", labels={"in": "way"}, nodeSelector={b.HOSTNAME: "a"})
    # The scheduler's own preemption takes no victim on another node, so both stay pending.
    term = {"topologyKey": b.ZONE, "labelSelector": {"matchLabels": {"in": "way"}}}
    rules = {"affinity": b.affinity("podAntiAffinity", term), "nodeSelector": {b.HOSTNAME: "b"}}
    spec, metadata = pod_spec(priorityClassName="gang", **rules), {"labels": b.in_gang("mpi")}
    members = [world.create("v1", "Pod", f"mpi-{n}", metadata=metadata, spec=spec) for n in (0, 1)]

    def run(*targets):
        evict = Step(wave=1, action="evict", pod=key(victim), from_="a", for_=key(members[0]))
        pairs = zip(members, targets, strict=True)
        binds = (Step(wave=2, action="bind", pod=key(pod), to=node) for pod, node in pairs)
        return apply(world.client, plan_of(evict, *binds))

    def hosts():
        return [world.api.get(world.pod_path(pod))["spec"].get("nodeName") for pod in members]

    refused = run("b", "gone")
    assert outcomes(refused) == ["skipped"] * 3
    assert "its gang needs 2 more pods" in refused.steps[1].detail
    assert hosts() == [None, None]
    assert outcomes(run("b", "b")) == ["done"] * 3
    eventually(lambda: hosts() == ["b", "b"])
