"""Reads pod specs, each distinct one once."""

import marshal
from typing import Any, NamedTuple

from kubeplace.models.pod import HostPort, PodSpec
from kubeplace.models.snapshot import Json
from kubeplace.optimizer.inputs.files.fields import Fields
from kubeplace.optimizer.inputs.kubernetes.admission import (
    DAEMON_TOLERATIONS,
    DEFAULT_TOLERATIONS,
    HOST_NETWORK_TOLERATION,
    NO_RANGES,
    NO_RUNTIME,
    Admission,
    read_tolerations,
)
from kubeplace.optimizer.inputs.kubernetes.affinity import PREFERRED, REQUIRED, Carrier, read_weight
from kubeplace.optimizer.inputs.kubernetes.kinds import PORTABLE, empty_dir_names
from kubeplace.optimizer.inputs.kubernetes.pod_volumes import with_volumes
from kubeplace.optimizer.inputs.kubernetes.quotas import quota_use
from kubeplace.optimizer.inputs.kubernetes.requests import Demand, is_sidecar, read_demand
from kubeplace.optimizer.inputs.kubernetes.scratch import scratch_volumes
from kubeplace.optimizer.inputs.kubernetes.selectors import (
    equalities,
    read_node_term,
    read_node_terms,
    selector_of,
)

_DIFFER_BY_REPLICA = ("nodeName", "hostname")
_CONTAINER_FIELDS = ("name", "resources", "ports", "restartPolicy")


class ParsedSpec(NamedTuple):
    spec: PodSpec
    demand: Demand


def _fingerprint(value: Any) -> bytes | None:
    """Return a key that only equal values share, or None for types that files never hold."""
    try:
        # Later versions of the format also record which objects are identical.
        return marshal.dumps(value, 2)
    except ValueError:
        return None


def _essence(spec: Json) -> Json:
    """Drop what tells replicas apart but not their placement, such as their token's volume."""
    essence = spec.copy()
    for key in _DIFFER_BY_REPLICA:
        essence.pop(key, None)
    try:
        for key in ("containers", "initContainers"):
            if type(containers := spec.get(key)) is list:
                essence[key] = [[*map(one.get, _CONTAINER_FIELDS)] for one in containers]
        if type(volumes := spec.get("volumes")) is list:
            essence["volumes"] = [
                one for one in volumes if len(one) != 2 or not any(map(one.get, PORTABLE))
            ]
            if names := empty_dir_names(essence["volumes"]):
                essence["mounts"] = [
                    [mount for mount in one.get("volumeMounts") or () if mount.get("name") in names]
                    for key in ("containers", "initContainers")
                    for one in spec.get(key) or ()
                ]
    except (AttributeError, TypeError):
        return {"malformed": spec}  # Reading it in full will say where.
    return essence


class SpecReader:
    def __init__(self, admission: Admission) -> None:
        self._admission = admission
        self._parsed: dict[object, ParsedSpec] = {}
        self._shared: dict[PodSpec, PodSpec] = {}

    def read(self, spec: Fields, carrier: Carrier, *, daemon: bool = False) -> ParsedSpec:
        essence = _fingerprint(_essence(spec.data))
        if essence is None:
            return self._parse(spec, carrier, daemon)
        labels = tuple(carrier.labels.items()) if b"atchLabelKeys" in essence else ()
        key = (essence, carrier.namespace, carrier.admitted, daemon, labels)
        parsed = self._parsed.get(key)
        if parsed is None:
            parsed = self._parsed[key] = self._parse(spec, carrier, daemon)
        return parsed

    def _parse(self, spec: Fields, carrier: Carrier, daemon: bool) -> ParsedSpec:
        admission, admitted = self._admission, carrier.admitted
        runtime = NO_RUNTIME if admitted else admission.runtime(spec)
        ranges = admission.limit_ranges.get(carrier.namespace, NO_RANGES)
        demand = read_demand(spec, runtime.overhead)
        if ranges is not NO_RANGES and not admitted:
            demand = demand.with_defaults(ranges.requests, ranges.limits)
        priority = admission.priority(spec, admitted)

        tolerations = read_tolerations(spec) + runtime.tolerations
        if daemon:
            tolerations += DAEMON_TOLERATIONS
            if spec.flag("hostNetwork"):
                tolerations += (HOST_NETWORK_TOLERATION,)
        elif not admitted:
            tolerations += tuple(
                default
                for default in DEFAULT_TOLERATIONS
                if not any(
                    own.key in ("", default.key) and own.effect in ("", default.effect)
                    for own in tolerations
                )
            )
        node_selector = equalities(spec.labels("nodeSelector")) + equalities(runtime.node_selector)
        if not admitted and carrier.namespace in admission.node_selectors:
            node_selector += admission.node_selectors[carrier.namespace].requirements
        counted = carrier.namespace in admission.with_quota
        result = PodSpec(
            requests=demand.total(),
            priority=priority.value,
            preempts=priority.preempts,
            scheduler_name=spec.text("schedulerName", "default-scheduler"),
            gated=bool(spec.each("schedulingGates")),
            uses_devices=bool(spec.each("resourceClaims")),
            tolerations=tuple(dict.fromkeys(tolerations)),
            node_selector=selector_of(node_selector),
            spread=tuple(map(carrier.spread, spec.each("topologySpreadConstraints"))),
            host_ports=_host_ports(spec),
            os=spec.child("os").text("name").lower(),
            quota_use=quota_use(spec, demand, ranges) if counted else None,
            inadmissible=admission.refusal(spec, demand, carrier.namespace),
        )
        if spec.has("affinity"):
            result = _with_affinity(result, spec.child("affinity"), carrier)
        if volumes := spec.each("volumes"):
            result = with_volumes(result, volumes)
        if result.empty_dirs:
            result = result._replace(scratch_volumes=scratch_volumes(spec, result.empty_dirs))
        return ParsedSpec(self._shared.setdefault(result, result), demand)


def _with_affinity(spec: PodSpec, affinity: Fields, carrier: Carrier) -> PodSpec:
    nodes = affinity.child("nodeAffinity")
    together, apart = affinity.child("podAffinity"), affinity.child("podAntiAffinity")
    return spec._replace(
        node_affinity=read_node_terms(nodes, REQUIRED),
        preferred_nodes=tuple(
            (read_weight(preference), read_node_term(preference.child("preference")))
            for preference in nodes.each(PREFERRED)
        ),
        affinity=carrier.required(together),
        anti_affinity=carrier.required(apart),
        preferred_affinity=carrier.preferred(together),
        preferred_anti_affinity=carrier.preferred(apart),
    )


def _host_ports(spec: Fields) -> tuple[HostPort, ...]:
    host_network = spec.flag("hostNetwork")
    ports = set()
    for container in [*filter(is_sidecar, spec.each("initContainers")), *spec.each("containers")]:
        for port in container.each("ports"):
            number = port.integer("hostPort", 0, 0, 65535)
            if host_network and not number:
                number = port.integer("containerPort", 0, 0, 65535)
            if number:
                protocol = port.choice("protocol", ("TCP", "UDP", "SCTP"), "TCP")
                ports.add(HostPort(number, protocol, port.text("hostIP", "0.0.0.0")))
    return tuple(sorted(ports))
