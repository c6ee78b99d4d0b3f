#!/usr/bin/env python3
"""Print a public benchmark as a Kubernetes List (JSON), all pods pending but those of rasa.

    convert.py openb            whole GPUs as nvidia.com/gpu: demand is 120% of supply
    convert.py openb-shared     thousandths of a GPU, pooled per node: demand is 98% of supply
    convert.py vbp NAME         one vector bin packing instance; every node costs 1 an hour
    convert.py rasa             ByteDance's cluster M3; `rasa_flows` has its traffic
    convert.py gavel NODES      1.8 training jobs for each GPU; their labels index gavel/v100.json

The data sets are read from the folder that KUBEPLACE_DATA names.
"""

import csv
import json
import math
import os
import random
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Json = dict[str, Any]
ROOT = Path(__file__).resolve().parents[2]
DATA = Path(os.environ.get("KUBEPLACE_DATA", ROOT.parent / "shared" / "data"))


def node(name: str, room: dict[str, str], **metadata: Json) -> Json:
    labels = {"kubernetes.io/hostname": name}
    ready = [{"type": "Ready", "status": "True"}]
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels, **metadata},
        "spec": {},
        "status": {"capacity": room, "allocatable": room, "conditions": ready},
    }


def pod(name: str, requests: dict[str, str]) -> Json:
    extended = {key: value for key, value in requests.items() if "/" in key}
    resources = {"requests": requests, "limits": extended}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"containers": [{"name": "main", "image": "pause", "resources": resources}]},
        "status": {"phase": "Pending"},
    }


def rows(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text().splitlines()))


def openb(shared: bool) -> Iterator[Json]:
    gpu = "example.com/gpu-milli" if shared else "nvidia.com/gpu"

    def basics(row: dict[str, str]) -> dict[str, str]:
        return {"cpu": f"{row['cpu_milli']}m", "memory": f"{row['memory_mib']}Mi"}

    for row in rows(DATA / "openb" / "nodes.csv"):
        count = int(row["gpu"]) * (1000 if shared else 1)
        yield node(row["sn"], basics(row) | {gpu: str(count), "pods": "110"})
    for row in rows(DATA / "openb" / "pods.csv"):
        count = int(row["num_gpu"]) * (int(row["gpu_milli"]) if shared else 1)
        yield pod(row["name"], basics(row) | ({gpu: str(count)} if count else {}))


def vbp(path: Path) -> Iterator[Json]:
    """The file holds: dimensions, capacities, item count, then sizes and a demand per item."""
    width, *numbers = map(int, path.read_text().split())
    names = [f"example.com/r{i}" for i in range(width)]
    room = dict(zip(names, map(str, numbers[:width]), strict=True))
    items = numbers[width + 1 :]
    count = 0
    for start in range(0, len(items), width + 1):
        *sizes, demand = items[start : start + width + 1]
        for _ in range(demand):
            count += 1
            price = {"kubeplace/hourly-cost": "1"}
            yield node(f"bin-{count:03}", room | {"pods": "1000"}, annotations=price)
            yield pod(f"item-{count:03}", dict(zip(names, map(str, sizes), strict=True)))


def replica(name: str, requests: dict[str, str], owner: str, labels: dict[str, str]) -> Json:
    reference = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": owner, "uid": owner}
    made = pod(name, requests)
    made["metadata"] |= {"labels": labels, "ownerReferences": [reference | {"controller": True}]}
    return made


def rasa() -> Iterator[Json]:
    """Amounts are shares of the cluster's total. Rounding never makes a node look larger."""
    data, homes = json.loads((DATA / "rasa" / "M3.json").read_bytes()), {}
    for machine in data["MachineList"]:
        name = "m-" + machine["MachineIP"].replace(".", "-")
        cpu, memory = math.floor(machine["TotalCPU"] * 1e7), math.floor(machine["TotalMem"] * 1e8)
        yield node(name, {"cpu": f"{cpu}m", "memory": f"{memory}Mi", "pods": "1000"})
        homes |= dict.fromkeys(machine["InitialDeployingContainers"], name)
    for service in data["ServiceList"]:
        app = service["Service"].lower()
        cpu, memory = math.ceil(service["RequestCPU"] * 1e7), math.ceil(service["RequestMem"] * 1e8)
        for name in service["ContainerList"]:
            requests = {"cpu": f"{cpu}m", "memory": f"{memory}Mi"}
            made = replica(name.lower(), requests, app, {"app": app})
            if name in homes:
                made["spec"]["nodeName"], made["status"] = homes[name], {"phase": "Running"}
            yield made


def rasa_flows() -> list[tuple[str, str, float]]:
    """Return (app, app, share of all traffic).

    The local part of a flow is the sum, over nodes, of the smaller of the two apps' shares of their
    pods there. The data's authors keep 84.95% of the traffic local.
    """
    flows = json.loads((DATA / "rasa" / "M3.json").read_bytes())["TrafficList"]
    total = sum(flow["Traffic"] for flow in flows)
    return [(f["Service1"].lower(), f["Service2"].lower(), f["Traffic"] / total) for f in flows]


def gavel(nodes: int, seed: int = 0) -> Iterator[Json]:
    kinds, rng = (
        sorted(json.loads((DATA / "gavel" / "v100.json").read_bytes())),
        random.Random(seed),
    )
    for number in range(nodes):
        yield node(f"gpu-{number}", {"cpu": "8", "memory": "61Gi", "pods": "110"})
    for number in range(nodes * 9 // 5):
        kind = rng.choice(kinds)
        yield replica(f"job-{number}", {"cpu": "1"}, kind, {"category": kind})


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["openb" | "openb-shared" as name]:
            objects = openb(shared=name == "openb-shared")
        case ["vbp", name]:
            objects = vbp(DATA / "vbp" / f"{name}.vbp")
        case ["rasa"]:
            objects = rasa()
        case ["gavel", size]:
            objects = gavel(int(size))
        case _:
            sys.exit(__doc__)
    json.dump({"apiVersion": "v1", "kind": "List", "items": list(objects)}, sys.stdout)
