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
    limits: Millis


class Demand(NamedTuple):
    """The parts of a request, kept apart because a resize changes only some of them."""

    containers: list[Container]  # init containers first, in their order
    pod_level: Millis
    overhead: Millis
    pod_limits: Millis

    def requests(self) -> Millis:
        millis = _aggregate(self.containers) | self.pod_level
        for resource, amount in self.overhead.items():
            millis[resource] = millis.get(resource, 0) + amount
        return millis

    def limits(self) -> Millis:
        millis = _aggregate([one._replace(requests=one.limits) for one in self.containers])
        return {
            resource: amount + self.overhead.get(resource, 0)
            for resource, amount in (millis | self.pod_limits).items()
        }

    def with_defaults(self, requests: Millis, limits: Millis) -> "Demand":
        """A LimitRange comes after the API server's own defaults, and fills what they left open."""
        containers = [
            one._replace(requests=requests | one.requests, limits=limits | one.limits)
            for one in self.containers
        ]
        return self._replace(containers=containers)

    def total(self) -> Resources:
        # Allocatable stops at MAX_AMOUNT, so a request that is cut to one more still fits nowhere.
        return tuple(
            (resource, min(whole_units(resource, amount), MAX_AMOUNT + 1))
            for resource, amount in sorted(self.requests().items())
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
            one._replace(requests=_maximum(held[one.name], {} if infeasible else one.requests))
            if one.keeps_running and one.name in held
            else one
            for one in self.containers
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
    limits = read_amounts(resources, "limits")
    requests = limits | read_amounts(resources, "requests")
    return Container(fields.text("name"), requests, keeps_running, limits)


def read_demand(spec: Fields, runtime_overhead: Millis) -> Demand:
    if not spec.has("containers"):
        raise spec.error("containers", "is missing. Was the file cut short, or filtered?")
    containers = [_container(init, is_sidecar(init)) for init in spec.each("initContainers")]
    containers += [_container(fields, True) for fields in spec.each("containers")]

    pod_level: Millis = {}
    limits: Millis = {}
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
    overhead = read_amounts(spec, "overhead") or runtime_overhead
    return Demand(containers, pod_level, overhead, limits)
