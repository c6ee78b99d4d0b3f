"""The clusters that are measured, as lists of raw objects."""

import csv
import json
import random
from collections import Counter

from benchmarks.preemption import PRIORITIES
from benchmarks.problem import key_of, of_kind
from tests.tools import convert
from tests.tools.make_cluster import READY, make_cluster

CATEGORIES = ("catA", "catB", "catC", "catD")


class Missing(Exception):
    """A row needs data or a program that is not there, and is skipped."""


def generated(family, nodes, seed):
    return make_cluster(family, nodes, seed)["items"]


def on_node(pod, node):
    """Return a copy of the pod that runs on the node, or is pending if that is None."""
    spec = {key: value for key, value in pod["spec"].items() if key != "nodeName"}
    if node is None:
        return pod | {"spec": spec, "status": {"phase": "Pending"}}
    status = {"phase": "Running", "conditions": READY}
    return pod | {"spec": spec | {"nodeName": node}, "status": status}


def assignment_of(items):
    return {key_of(pod): pod["spec"].get("nodeName") for pod in of_kind(items, "Pod")}


def after(items, plan):
    """Return the cluster that the plan's steps leave. Emptied nodes stay, and victims are gone."""
    last = {step.pod: step.to for step in plan.steps}
    left = []
    for item in items:
        if item["kind"] != "Pod" or key_of(item) not in last:
            left.append(item)
        elif node := last[key_of(item)]:
            left.append(on_node(item, node))
    return left


def all_pending(items):
    return [on_node(item, None) if item["kind"] == "Pod" else item for item in items]


def unlike(items):
    """Give each pod a memory request of its own, a few bytes below its workload's."""
    for number, pod in enumerate(of_kind(items, "Pod"), 1):
        (container,) = pod["spec"]["containers"]
        requests = container["resources"]["requests"]
        memory = int(requests["memory"].removesuffix("Mi")) * 2**20 - number
        resources = {"requests": requests | {"memory": str(memory)}}
        pod["spec"] = pod["spec"] | {"containers": [container | {"resources": resources}]}
    # With their templates in the input, the replacements of moved pods would be alike again.
    return [item for item in items if item["kind"] not in ("Deployment", "ReplicaSet")]


def with_priorities_and_categories(items, seed):
    """Give each workload a priority, and a category to workloads with a tenth of the pods."""
    rng = random.Random(seed)
    pods = [pod for pod in of_kind(items, "Pod") if pod["metadata"]["namespace"] == "default"]
    sizes = Counter(pod["metadata"]["labels"]["app"] for pod in pods)
    priorities = {app: rng.choice(PRIORITIES) for app in sizes}
    categories, left = {}, len(pods) // 10
    for app in rng.sample(list(sizes), len(sizes)):
        if sizes[app] <= left:
            categories[app], left = {"category": rng.choice(CATEGORIES)}, left - sizes[app]
    for pod in pods:
        labels = pod["metadata"]["labels"]
        pod["spec"] = pod["spec"] | {"priority": priorities[labels["app"]]}
        labels.update(categories.get(labels["app"], {}))
    return items


def data(*parts):
    if not (path := convert.DATA.joinpath(*parts)).exists():
        raise Missing(f"{'/'.join(parts)} is not in the folder that KUBEPLACE_DATA names")
    return path


def openb(shared):
    data("openb")
    return list(convert.openb(shared))


def vbp_instances():
    """Yield each instance's name, its objects and the bins of its best published heuristic."""
    for row in csv.DictReader(data("vbp", "known.csv").read_text().splitlines()):
        items = list(convert.vbp(data("vbp", f"{row['instance']}.vbp")))
        yield row["instance"], items, int(row["best_published_heuristic"])


def openshift(pods):
    """Repeat the dump, each time with nodes and namespaces of its own, up to this many pods."""
    items = []
    for name in ("nodes", "pods", "pdbs"):
        listed = json.loads(data("dumps", "openshift-aws", f"{name}.json").read_bytes())
        kind = {"apiVersion": listed["apiVersion"], "kind": listed["kind"].removesuffix("List")}
        items += [kind | item for item in listed["items"]]
    text = json.dumps(items)
    # The first part of a node's name is also in its hostname label and its daemons' affinity.
    hosts = [node["metadata"]["name"].partition(".")[0] for node in of_kind(items, "Node")]
    repeated = []
    for number in range(-(-pods // len(of_kind(items, "Pod")))):
        copy = text.replace('"uid": "', f'"uid": "c{number}-')
        for host in hosts:
            copy = copy.replace(host, f"c{number}-{host}")
        for item in json.loads(copy):
            if "namespace" in item["metadata"]:
                item["metadata"]["namespace"] += f"-c{number}"
            repeated.append(item)
    return repeated
