#!/usr/bin/env python3
"""Print a public benchmark as a Kubernetes List (JSON), all pods pending.

    convert.py openb            whole GPUs as nvidia.com/gpu: demand is 120% of supply
    convert.py openb-shared     thousandths of a GPU, pooled per node: demand is 98% of supply
    convert.py vbp NAME         one vector bin packing instance; every node costs 1 an hour

The data sets are read from the folder that KUBEPLACE_DATA names.
"""

import csv
import json
import os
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


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["openb" | "openb-shared" as name]:
            objects = openb(shared=name == "openb-shared")
        case ["vbp", name]:
            objects = vbp(DATA / "vbp" / f"{name}.vbp")
        case _:
            sys.exit(__doc__)
    json.dump({"apiVersion": "v1", "kind": "List", "items": list(objects)}, sys.stdout)
