"""A pod's effective request."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from kubeplace.models.pod import Resources
from kubeplace.optimizer.inputs.files.fields import Fields
from kubeplace.optimizer.inputs.files.limits import MAX_AMOUNT
from kubeplace.optimizer.inputs.kubernetes.quantities import Millis, read_amounts, whole_units


class Container(NamedTuple):
    name: str
    requests: Millis
    keeps_running: bool  # False for an init container that is no sidecar


class Demand(NamedTuple):
    """The parts of a request, kept apart because a resize changes only some of them."""

    containers: list[Container]  # init containers first, in their order
    pod_level: Millis
    overhead: Millis

    def total(self) -> Resources:
        millis = _aggregate(self.containers) | self.pod_level
        for resource, amount in self.overhead.items():
            millis[resource] = millis.get(resource, 0) + amount
        # Allocatable stops at MAX_AMOUNT, so a request that is cut to one more still fits nowhere.
        return tuple(
            (resource, min(whole_units(resource, amount), MAX_AMOUNT + 1))
            for resource, amount in sorted(millis.items())
            if amount
        )

    def resized(self, statuses: Iterable[Fields], infeasible: bool) -> Resources:
        """Return what the pod holds on its node while an in-place resize is under way."""
        held = {
            status.text("name"): _maximum(
                read_amounts(status.child("resources"), "requests"),
                read_amounts(status, "allocatedResources"),
            )
            for status in statuses
        }
        containers = [
            Container(name, _maximum(held[name], {} if infeasible else requests), True)
            if keeps_running and name in held
            else Container(name, requests, keeps_running)
            for name, requests, keeps_running in self.containers
        ]
        return self._replace(containers=containers).total()


def _maximum(first: Millis, second: Millis) -> Millis:
    return first | {name: max(amount, first.get(name, 0)) for name, amount in second.items()}


def _aggregate(containers: list[Container]) -> Millis:
    if len(containers) == 1:
        return containers[0].requests
    running: Counter[str] = Counter()
    starting: Millis = {}
    for container in containers:
        if container.keeps_running:
            running.update(container.requests)
        else:
            beside = {name: amount + running[name] for name, amount in container.requests.items()}
            starting = _maximum(starting, beside)
    return _maximum(dict(running), starting)


def is_sidecar(init_container: Fields) -> bool:
    return init_container.text("restartPolicy") == "Always"


def _container(fields: Fields, keeps_running: bool) -> Container:
    resources = fields.child("resources")
    requests = read_amounts(resources, "limits") | read_amounts(resources, "requests")
    return Container(fields.text("name"), requests, keeps_running)


def read_demand(spec: Fields, default_requests: Millis, runtime_overhead: Millis) -> Demand:
    if not spec.has("containers"):
        raise spec.error("containers", "is missing. Was the file cut short, or filtered?")
    containers = [_container(init, is_sidecar(init)) for init in spec.each("initContainers")]
    containers += [_container(fields, True) for fields in spec.each("containers")]

    pod_level: Millis = {}
    if spec.has("resources"):
        resources = spec.child("resources")
        if limits := read_amounts(resources, "limits"):
            asked = _aggregate(containers)
            pod_level = limits | {name: asked[name] for name in ("cpu", "memory") if name in asked}
        pod_level = {
            name: amount
            for name, amount in (pod_level | read_amounts(resources, "requests")).items()
            if name in ("cpu", "memory") or name.startswith("hugepages-")
        }
    # A LimitRange comes after the API server's own defaults, and fills only what they left open.
    if default_requests:
        containers = [one._replace(requests=default_requests | one.requests) for one in containers]
    return Demand(containers, pod_level, read_amounts(spec, "overhead") or runtime_overhead)
