#!/usr/bin/env python3
"""Print a synthetic, half-empty cluster as a Kubernetes List (JSON).

    make_cluster.py basic 1000 [--seed 0] [--load 0.55] > cluster.json

basic  priced nodes of eight shapes in three zones; Deployments, some with hostname
       anti-affinity, some with a hard zone spread.
full   the same, plus DaemonSets, disruption budgets, a tainted pool, pinned pods,
       spot nodes with per-workload ratios, and pending pods.

Pods start where a least-allocated scheduler would have put them. Needs numpy.
"""

import argparse
import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Json = dict[str, Any]

HOST = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
ZONES = ("zone-a", "zone-b", "zone-c")
SPOT_PRICE_SHARE = 0.4
# name, millicores, MiB, pod slots, USD an hour: AWS types in us-east-1
SHAPES = (
    ("m6i.xlarge", 3920, 14162, 58, 0.192),
    ("m6i.2xlarge", 7910, 29317, 58, 0.384),
    ("m6i.4xlarge", 15890, 57691, 234, 0.768),
    ("m6i.8xlarge", 31850, 118312, 234, 1.536),
    ("c6i.2xlarge", 7910, 14162, 58, 0.34),
    ("c6i.4xlarge", 15890, 27381, 234, 0.68),
    ("r6i.2xlarge", 7910, 59627, 58, 0.504),
    ("r6i.4xlarge", 15890, 118312, 234, 1.008),
)
DAEMONS = (("kube-proxy", 100, 128), ("log-agent", 100, 256))


@dataclass
class Workload:
    name: str
    cpu: int
    memory: int
    replicas: int
    anti_affinity: bool
    spread: bool
    budget: int | str | None = None
    dedicated: bool = False
    pinned: bool = False
    pending: bool = False
    spot_percent: int | None = None
    nodes: list[int | None] = field(default_factory=list)


class Generator:
    def __init__(self, size: int, full: bool, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.full = full
        self.shapes = [SHAPES[i] for i in self.rng.integers(len(SHAPES), size=size)]
        self.zone = np.arange(size) % len(ZONES)
        self.spot = (self.rng.random(size) < 0.4) & full
        self.dedicated = (np.arange(size) // len(ZONES) % 10 == 9) & full
        self.allocatable = np.array([shape[1:4] for shape in self.shapes], dtype=np.int64)
        self.free = self.allocatable.copy()
        for _, cpu, memory in DAEMONS if full else ():
            self.free -= (cpu, memory, 1)

    def workloads(self, load: float) -> list[Workload]:
        drawn: list[Workload] = []
        used, total = np.zeros(3), self.allocatable.sum(0)
        while (used / total).max() < load:
            app = self._draw(f"app-{len(drawn):05}")
            used += np.array((app.cpu, app.memory, 1)) * app.replicas
            drawn.append(app)
        for app in sorted(drawn, key=lambda app: -app.cpu):
            self._schedule(app)
        return [app for app in drawn if app.nodes]

    def _draw(self, name: str) -> Workload:
        rng = self.rng
        sizes, odds = (50, 100, 250, 500, 1000, 2000, 4000), (10, 25, 25, 20, 12, 6, 2)
        cpu = int(rng.choice(sizes, p=np.array(odds) / 100))
        memory = int(cpu * 1.024 * rng.choice((1, 2, 4, 8, 12), p=(0.15, 0.3, 0.3, 0.2, 0.05)))
        replicas = int(min(max(1, rng.lognormal(1.2, 1.1)), len(self.shapes) // 4 + 1))
        anti, spread = replicas > 1 and rng.random() < 0.3, replicas > 2 and rng.random() < 0.3
        app = Workload(name, cpu, memory, replicas, anti, spread)
        if self.full:
            if replicas > 1 and rng.random() < 0.3:
                app.budget = "25%" if replicas > 7 else 1
            app.dedicated = bool(self.dedicated.any()) and replicas < 9 and rng.random() < 0.15
            app.pinned = replicas < 3 and rng.random() < 0.03
            app.pending = not app.pinned and rng.random() < 0.02
            if replicas > 3 and not app.dedicated and rng.random() < 0.3:
                app.spot_percent = int(rng.choice((0, 30, 50, 70)))
        return app

    def _schedule(self, app: Workload) -> None:
        if app.pending:
            app.nodes = [None] * app.replicas
            return
        request = np.array((app.cpu, app.memory, 1))
        allowed = self.dedicated == app.dedicated
        per_zone = np.zeros(len(ZONES), dtype=int)
        for _ in range(app.replicas):
            fits = allowed & (self.free >= request).all(1)
            if app.spread:
                fits &= per_zone[self.zone] == per_zone.min()
            if not fits.any():
                return
            spare = ((self.free - request) / self.allocatable)[:, :2].sum(1)
            node = int(np.where(fits, spare + 0.3 * self.rng.random(len(spare)), -1).argmax())
            self.free[node] -= request
            per_zone[self.zone[node]] += 1
            allowed[node] = not app.anti_affinity
            app.nodes.append(node)

    def node_objects(self) -> Iterator[Json]:
        for i, (shape, cpu, memory, slots, price) in enumerate(self.shapes):
            name = node_name(i)
            room = {"cpu": f"{cpu}m", "memory": f"{memory}Mi", "pods": str(slots)}
            labels = {
                HOST: name,
                ZONE: ZONES[self.zone[i]],
                "node.kubernetes.io/instance-type": shape,
                "karpenter.sh/capacity-type": "spot" if self.spot[i] else "on-demand",
                "pool": "data" if self.dedicated[i] else "general",
            }
            cost = round(price * (SPOT_PRICE_SHARE if self.spot[i] else 1), 4)
            taint = {"key": "pool", "value": "data", "effect": "NoSchedule"}
            annotations = {"kubeplace/hourly-cost": str(cost)}
            yield {
                "apiVersion": "v1",
                "kind": "Node",
                "metadata": {"name": name, "labels": labels, "annotations": annotations},
                "spec": {"taints": [taint]} if self.dedicated[i] else {},
                "status": {"capacity": room, "allocatable": room, "conditions": READY},
            }
            for daemon, daemon_cpu, daemon_memory in DAEMONS if self.full else ():
                spec = pod_spec(daemon_cpu, daemon_memory)
                spec["tolerations"] = [{"operator": "Exists"}]
                meta = metadata(f"{daemon}-{i:05}", daemon, owner=("DaemonSet", daemon))
                yield pod_object(meta | {"namespace": "kube-system"}, spec, i)


READY = [{"type": "Ready", "status": "True"}]


def node_name(index: int) -> str:
    return f"node-{index:04}"


def metadata(name: str, app: str, owner: tuple[str, str] | None = None) -> Json:
    meta: Json = {"name": name, "namespace": "default", "uid": f"uid-{name}"}
    meta["labels"] = {"app": app}
    if owner:
        kind, owner_name = owner
        reference = {"apiVersion": "apps/v1", "kind": kind, "name": owner_name}
        meta["ownerReferences"] = [reference | {"uid": f"uid-{owner_name}", "controller": True}]
    return meta


def pod_spec(cpu: int, memory: int) -> Json:
    requests = {"cpu": f"{cpu}m", "memory": f"{memory}Mi"}
    return {"containers": [{"name": "main", "image": "pause", "resources": {"requests": requests}}]}


def pod_object(meta: Json, spec: Json, node: int | None) -> Json:
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": meta}
    if node is None:
        return pod | {"spec": spec, "status": {"phase": "Pending"}}
    status = {"phase": "Running", "conditions": READY}
    return pod | {"spec": spec | {"nodeName": node_name(node)}, "status": status}


def workload_objects(app: Workload) -> Iterator[Json]:
    selector = {"matchLabels": {"app": app.name}}
    spec = pod_spec(app.cpu, app.memory)
    if app.anti_affinity:
        terms = [{"topologyKey": HOST, "labelSelector": selector}]
        required = {"requiredDuringSchedulingIgnoredDuringExecution": terms}
        spec["affinity"] = {"podAntiAffinity": required}
    if app.spread:
        rule = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
        spec["topologySpreadConstraints"] = [rule | {"labelSelector": selector}]
    if app.dedicated:
        spec["nodeSelector"] = {"pool": "data"}
        spec["tolerations"] = [{"key": "pool", "value": "data", "effect": "NoSchedule"}]
    marks = {"annotations": {"karpenter.sh/do-not-disrupt": "true"}} if app.pinned else {}
    replica_set, replicas = f"{app.name}-r1", len(app.nodes)
    template = {"metadata": {"labels": {"app": app.name}} | marks, "spec": spec}
    body = {"replicas": replicas, "selector": selector, "template": template}
    meta = metadata(app.name, app.name)
    if app.spot_percent is not None:
        meta["annotations"] = {"kubeplace/spot-percent": str(app.spot_percent)}
    yield {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": meta, "spec": body}
    meta = metadata(replica_set, app.name, owner=("Deployment", app.name))
    yield {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": meta, "spec": body}
    for i, node in enumerate(app.nodes):
        meta = metadata(f"{replica_set}-{i}", app.name, owner=("ReplicaSet", replica_set))
        yield pod_object(meta | marks, spec, node)
    if app.budget is not None and not app.pending:
        allowed = 1 if app.budget == 1 else -(-replicas // 4)
        yield {
            "apiVersion": "policy/v1",
            "kind": "PodDisruptionBudget",
            "metadata": metadata(f"{app.name}-pdb", app.name),
            "spec": {"maxUnavailable": app.budget, "selector": selector},
            "status": {
                "expectedPods": replicas,
                "currentHealthy": replicas,
                "desiredHealthy": replicas - allowed,
                "disruptionsAllowed": allowed,
            },
        }


def make_cluster(family: str, size: int, seed: int = 0, load: float = 0.55) -> Json:
    generator = Generator(size, family == "full", seed)
    items = list(generator.node_objects())
    for app in generator.workloads(load):
        items.extend(workload_objects(app))
    return {"apiVersion": "v1", "kind": "List", "items": items}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("family", choices=("basic", "full"))
    parser.add_argument("nodes", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--load", type=float, default=0.55, help="share of the fullest resource")
    args = parser.parse_args()
    sys.stdout.write(json.dumps(make_cluster(args.family, args.nodes, args.seed, args.load)))
