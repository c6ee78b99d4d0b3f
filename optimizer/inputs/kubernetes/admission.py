"""What the API server's admission plugins add to a new pod."""

from collections import defaultdict
from typing import NamedTuple

from kubeplace.models.pod import Toleration
from kubeplace.models.selectors import Labels
from kubeplace.optimizer.inputs.files.fields import INT32_MAX, Fields
from kubeplace.optimizer.inputs.kubernetes.nodes import EFFECTS
from kubeplace.optimizer.inputs.kubernetes.objects import Objects
from kubeplace.optimizer.inputs.kubernetes.quantities import Millis, read_amounts

_PREFIX = "node.kubernetes.io/"
DEFAULT_TOLERATIONS = tuple(
    Toleration(_PREFIX + name, "Exists", "", "NoExecute") for name in ("not-ready", "unreachable")
)
DAEMON_TOLERATIONS = DEFAULT_TOLERATIONS + tuple(
    Toleration(_PREFIX + name, "Exists", "", "NoSchedule")
    for name in ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")
)
HOST_NETWORK_TOLERATION = Toleration(_PREFIX + "network-unavailable", "Exists", "", "NoSchedule")


class Priority(NamedTuple):
    value: int = 0
    preempts: bool = True


class Runtime(NamedTuple):
    overhead: Millis
    node_selector: Labels
    tolerations: tuple[Toleration, ...]


NO_RUNTIME = Runtime({}, {}, ())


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

        self.default_requests: defaultdict[str, Millis] = defaultdict(dict)  # by namespace
        for found in objects.of("LimitRange"):
            for limit in found.fields.child("spec").each("limits"):
                if limit.text("type") == "Container":
                    # Each of these is the default of the one before it.
                    for key in ("defaultRequest", "default", "max", "min"):
                        for resource, millis in read_amounts(limit, key).items():
                            self.default_requests[found.namespace].setdefault(resource, millis)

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
