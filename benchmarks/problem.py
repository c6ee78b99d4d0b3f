"""A generated cluster as plain numbers, for the linear bound and the peers.

It is read from the raw objects with none of kubeplace's code, so that a fault there cannot flatter
a result. It knows only the rules that tests/tools/make_cluster.py,
 make_shapes.py and convert.py write.
"""

from collections import Counter
from dataclasses import dataclass
from functools import cache

import numpy as np
from kubernetes.utils import parse_quantity

from tests.tools.make_cluster import HOST, ZONE

# On each node: make_shapes.py's attachments, and the defaults of two plugins.
LIMITS = {"volumes": "25", "tracked": "4", "mbps": "1000"}
Assignment = dict[str, str | None]  # each pod's node, by namespace/name


@dataclass(frozen=True, eq=False)
class App:
    """The rules that the replicas of one workload share."""

    name: str
    allowed: np.ndarray  # by node: its selector matches, and it tolerates the taints
    one_per_node: bool
    spread: bool  # over all zones, with a skew of at most 1
    pinned: bool
    spot_target: int | None
    near: tuple[str, bool] | None  # the app that it needs beside it, and whether on its very node


@dataclass(frozen=True, eq=False)
class Pod:
    key: str
    app: App
    request: np.ndarray
    node: int | None
    zonal: bool  # its volumes keep it in its zone
    priority: int = 0


def key_of(item):
    return f"{item['metadata']['namespace']}/{item['metadata']['name']}"


def of_kind(items, kind):
    return [item for item in items if item["kind"] == kind]


@cache
def _amount(resource, quantity):
    return int(parse_quantity(quantity) * (1000 if resource == "cpu" else 1))


def _requests(pod):
    (container,) = pod["spec"]["containers"]
    meta, volumes = pod["metadata"], pod["spec"].get("volumes", ())
    further = {
        "volumes": len(volumes),
        "tracked": int("category" in meta.get("labels", ())),
        "mbps": int(meta.get("annotations", {}).get("example.com/mbps", 0)),
    }
    further = {name: str(amount) for name, amount in further.items() if amount}
    return container["resources"]["requests"] | {"pods": "1"} | further


def _required(spec, kind):
    rules = spec.get("affinity", {}).get(kind, {})
    return rules.get("requiredDuringSchedulingIgnoredDuringExecution", [])


def _near(spec):
    for term in _required(spec, "podAffinity"):
        return term["labelSelector"]["matchLabels"]["app"], term["topologyKey"] != ZONE
    return None


def _app_name(pod):
    return pod["metadata"].get("labels", {}).get("app", key_of(pod))


class Problem:
    """`room` is by node and resource, less the daemons, which `pods` leaves out."""

    def __init__(self, items):
        self._nodes, pods = of_kind(items, "Node"), of_kind(items, "Pod")
        metas = [node["metadata"] for node in self._nodes]
        self.names = [meta["name"] for meta in metas]
        self.prices = np.array([float(m["annotations"]["kubeplace/hourly-cost"]) for m in metas])
        self.zone = np.unique([m["labels"].get(ZONE, "") for m in metas], return_inverse=True)[1]
        self.zones = int(self.zone.max()) + 1
        self.spot = np.array(
            [m["labels"].get("karpenter.sh/capacity-type") == "spot" for m in metas]
        )
        self.resources = sorted({name for pod in pods for name in _requests(pod)})
        self.room = np.array(
            [self._vector(LIMITS | node["status"]["allocatable"]) for node in self._nodes]
        )
        self._masks, self.pods = {}, []

        number = {name: index for index, name in enumerate(self.names)}
        replicas = Counter(map(_app_name, pods))
        spot_targets = {
            meta["name"]: replicas[meta["name"]] * int(percent) // 100
            for meta in (item["metadata"] for item in of_kind(items, "Deployment"))
            if (percent := meta.get("annotations", {}).get("kubeplace/spot-percent"))
        }
        apps = {}
        for pod in pods:
            meta, spec, name = pod["metadata"], pod["spec"], _app_name(pod)
            request, node = self._vector(_requests(pod)), number.get(spec.get("nodeName"))
            if any(owner["kind"] == "DaemonSet" for owner in meta.get("ownerReferences", ())):
                self.room[node] -= request
                continue
            if name not in apps:
                rules = spec.get("topologySpreadConstraints", ())
                spread = {
                    r["topologyKey"] for r in rules if r["whenUnsatisfiable"] == "DoNotSchedule"
                }
                apps[name] = App(
                    name,
                    allowed=self._allowed(spec),
                    one_per_node=bool(_required(spec, "podAntiAffinity")) or HOST in spread,
                    spread=ZONE in spread,
                    near=_near(spec),
                    pinned="karpenter.sh/do-not-disrupt" in meta.get("annotations", {}),
                    spot_target=spot_targets.get(name),
                )
            self.pods.append(
                Pod(
                    key_of(pod),
                    apps[name],
                    request,
                    node,
                    "volumes" in spec,
                    spec.get("priority", 0),
                )
            )

    def _vector(self, amounts):
        return np.array([_amount(name, amounts.get(name, "0")) for name in self.resources])

    def _allowed(self, spec):
        """Equal rules give the same array object."""
        selector, tolerations = spec.get("nodeSelector", {}), spec.get("tolerations", [])
        rules = repr((selector, tolerations))
        if rules not in self._masks:
            self._masks[rules] = np.array(
                [
                    selector.items() <= node["metadata"]["labels"].items()
                    and all(taint in tolerations for taint in node["spec"].get("taints", ()))
                    for node in self._nodes
                ]
            )
        return self._masks[rules]

    def replicas(self):
        """Return the pods of each app."""
        found = {}
        for pod in self.pods:
            found.setdefault(pod.app, []).append(pod)
        return found

    def assignment(self, nodes) -> Assignment:
        """Name a placement that is given as a node number, or None, by Pod."""
        return {pod.key: None if n is None else self.names[n] for pod, n in nodes.items()}

    def cost(self, assignment: Assignment):
        used = {assignment[pod.key] for pod in self.pods}
        return float(self.prices[[name in used for name in self.names]].sum())
