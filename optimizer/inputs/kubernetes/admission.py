"""What the API server's admission plugins add to a new pod."""

import re
from typing import NamedTuple

from kubeplace.models.pod import Toleration
from kubeplace.models.selectors import Labels, Requirement, Selector
from kubeplace.optimizer.inputs.files.fields import INT32_MAX, Fields
from kubeplace.optimizer.inputs.kubernetes.nodes import EFFECTS
from kubeplace.optimizer.inputs.kubernetes.objects import Objects
from kubeplace.optimizer.inputs.kubernetes.quantities import Millis, read_amounts
from kubeplace.optimizer.inputs.kubernetes.requests import Demand
from kubeplace.optimizer.inputs.kubernetes.selectors import selector_of

_PREFIX = "node.kubernetes.io/"
DEFAULT_TOLERATIONS = tuple(
    Toleration(_PREFIX + name, "Exists", "", "NoExecute") for name in ("not-ready", "unreachable")
)
DAEMON_TOLERATIONS = DEFAULT_TOLERATIONS + tuple(
    Toleration(_PREFIX + name, "Exists", "", "NoSchedule")
    for name in ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")
)
HOST_NETWORK_TOLERATION = Toleration(_PREFIX + "network-unavailable", "Exists", "", "NoSchedule")
_NODE_SELECTORS = ("scheduler.alpha.kubernetes.io/node-selector", "openshift.io/node-selector")


class Priority(NamedTuple):
    value: int = 0
    preempts: bool = True


class Runtime(NamedTuple):
    overhead: Millis
    node_selector: Labels
    tolerations: tuple[Toleration, ...]


class LimitRanges(NamedTuple):
    """What the LimitRanges of one namespace say of a container."""

    requests: Millis  # the defaults
    limits: Millis
    least: Millis
    most: Millis

    def add(self, limit: Fields) -> None:
        least, most = read_amounts(limit, "min"), read_amounts(limit, "max")
        # Each of these is the default of the next.
        limits = most | read_amounts(limit, "default")
        requests = least | limits | read_amounts(limit, "defaultRequest")
        self.requests.update(requests | self.requests)
        self.limits.update(limits | self.limits)
        self.least.update({name: max(n, self.least.get(name, n)) for name, n in least.items()})
        self.most.update({name: min(n, self.most.get(name, n)) for name, n in most.items()})

    def refusal(self, demand: Demand) -> str:
        for one in demand.with_defaults(self.requests, self.limits).containers:
            for name, request in one.requests.items():
                limit = one.limits.get(name, request)
                if not self.least.get(name, 0) <= request <= limit <= self.most.get(name, limit):
                    return f"the {name} of its container {one.name} is outside the LimitRange"
        return ""


NO_RUNTIME = Runtime({}, {}, ())
NO_RANGES = LimitRanges({}, {}, {}, {})


def _node_selector(namespace: Fields) -> Selector:
    annotations, rules = namespace.child("metadata").child("annotations"), []
    for key in _NODE_SELECTORS:
        for part in filter(None, "".join(annotations.text(key).split()).split(",")):
            label, sign, value = [*re.split("(!=|==?)", part, maxsplit=1), "", ""][:3]
            operator = {"": "Exists", "!=": "NotIn"}.get(sign, "In")
            rules.append(Requirement(label, operator, (value,) if sign else ()))
    return selector_of(rules)


def read_tolerations(parent: Fields) -> tuple[Toleration, ...]:
    return tuple(
        Toleration(
            fields.text("key"),
            # Newer clusters can hold Gt and Lt. Taking them to match nothing errs on the safe side.
            fields.choice("operator", ("Equal", "Exists", "Gt", "Lt"), "Equal"),
            fields.text("value"),
            fields.choice("effect", ("", *EFFECTS), ""),
        )
        for fields in parent.each("tolerations")
    )


def _preempts(fields: Fields) -> bool:
    policies = ("PreemptLowerPriority", "Never")
    return fields.choice("preemptionPolicy", policies, policies[0]) != "Never"


class Admission:
    def __init__(self, objects: Objects) -> None:
        self.missing_classes: set[str] = set()
        self._priorities = {
            "system-cluster-critical": Priority(2_000_000_000),
            "system-node-critical": Priority(2_000_001_000),
        }
        defaults = []
        for found in objects.of("PriorityClass"):
            fields = found.fields
            priority = Priority(fields.integer("value", 0, -INT32_MAX - 1), _preempts(fields))
            self._priorities[found.name] = priority
            if fields.flag("globalDefault"):
                defaults.append(priority)
        self._default_priority = min(defaults, default=Priority())

        self._runtimes = {}
        for found in objects.of("RuntimeClass"):
            scheduling = found.fields.child("scheduling")
            self._runtimes[found.name] = Runtime(
                read_amounts(found.fields.child("overhead"), "podFixed"),
                scheduling.labels("nodeSelector"),
                read_tolerations(scheduling),
            )

        self.limit_ranges: dict[str, LimitRanges] = {}  # by namespace
        for found in objects.of("LimitRange"):
            ranges = self.limit_ranges.setdefault(found.namespace, LimitRanges({}, {}, {}, {}))
            for limit in found.fields.child("spec").each("limits"):
                if limit.text("type") == "Container":
                    ranges.add(limit)

        self.with_quota = {found.namespace for found in objects.of("ResourceQuota")}
        self.node_selectors = {
            found.name: selector
            for found in objects.of("Namespace")
            if (selector := _node_selector(found.fields)).requirements
        }
        # Every cluster has this class, so an input that holds it has them all.
        self._lists_priorities = any(
            found.name == "system-node-critical" for found in objects.of("PriorityClass")
        )

    def refusal(self, spec: Fields, demand: Demand, namespace: str) -> str:
        """Say why a pod with this spec would not be admitted today, quotas aside."""
        name = spec.text("priorityClassName")
        if name and self._lists_priorities and name not in self._priorities:
            return f"its PriorityClass {name} no longer exists"
        ranges = self.limit_ranges.get(namespace)
        return ranges.refusal(demand) if ranges else ""

    def priority(self, spec: Fields, admitted: bool) -> Priority:
        name = spec.text("priorityClassName")
        if spec.has("priority"):
            known = Priority(spec.integer("priority", 0, -INT32_MAX - 1))
        elif name:
            if name not in self._priorities:
                self.missing_classes.add(f"PriorityClass {name}")
            known = self._priorities.get(name, Priority())
        else:
            known = Priority() if admitted else self._default_priority
        return Priority(known.value, known.preempts and _preempts(spec))

    def runtime(self, spec: Fields) -> Runtime:
        name = spec.text("runtimeClassName")
        if name and name not in self._runtimes:
            self.missing_classes.add(f"RuntimeClass {name}")
        return self._runtimes.get(name, NO_RUNTIME)
