"""Seeded clusters, with options to plan them under."""

import random

from tests import builders as b
from tests.random_clusters import FEATURES, random_cluster
from tests.random_rules import RACK

ALL_PLUGINS = ["NodeResourcesAllocatable", "SocketQuadPlugin"]
_TAME = {"pending", "priorities", "budgets", "spot", "categories", "spread", "anti-affinity"}


def _crowd(objects, rng, share):
    """Make pods pending, and fill their room with others, so that victims are needed."""
    pods = [item for item in objects if item["kind"] == "Pod" and "nodeName" in item["spec"]]
    for node in (item for item in objects if item["kind"] == "Node"):
        node["status"]["allocatable"]["cpu"] = str(rng.choice([1, 2, 2, 3]))
    for pod in pods:
        if pod["spec"].get("priority", 0) > 0 and rng.random() < share:
            del pod["spec"]["nodeName"]
            pod["metadata"].pop("deletionTimestamp", None)
            pod["status"] = {"phase": "Pending"}


def sample(seed, most_pods, limits=True, crowded=None, **sizes):
    """Return a cluster's objects and the keywords for `plan`."""
    rng = random.Random(f"sample {seed}")
    features = rng.choice([FEATURES, FEATURES, _TAME, _TAME | {"broken", "affinity", "soft"}])
    density = rng.choice([0.1, 0.25, 0.4])
    objects = random_cluster(seed, features, density=density, **sizes)
    pods = [item for item in objects if item["kind"] == "Pod"]
    for pod in pods[most_pods:]:
        objects.remove(pod)
    if rng.random() < 0.3 if crowded is None else crowded:
        _crowd(objects, rng, 0.6)
    names = [item["metadata"]["name"] for item in objects if item["kind"] == "Node"]
    options = {"enable": ALL_PLUGINS if rng.random() < 0.6 else [], "workers": 1}
    options["policy"] = "dense" if seed % 3 else "safe"
    if limits:
        options |= b.present(
            drain=[rng.choice(names)] if rng.random() < 0.25 else None,
            headroom=rng.choice([10, 30]) if rng.random() < 0.15 else None,
            max_moves=rng.choice([0, 1, 2, 4]) if rng.random() < 0.15 else None,
        )
    return objects, options


def tiny(seed, **choices):
    return sample(seed, 7, nodes=(3, 3), workloads=(3, 5), replicas=(1, 3), **choices)


def small(seed, **choices):
    return sample(seed, 20, nodes=(3, 6), workloads=(4, 9), replicas=(1, 4), **choices)


def largest(seed):
    """Six nodes, twenty pods and all four plugins: the most for which a proof is promised."""
    shape = [
        {"workloads": (20, 20), "replicas": (1, 1)},
        {"workloads": (9, 10), "replicas": (1, 4)},
    ]
    objects, options = sample(seed, 20, nodes=(6, 6), **shape[seed % 2])
    return objects, options | {"enable": ALL_PLUGINS}


def preemption(seed):
    """Also return the pending pod to place, which often has a rule about its zone or rack."""
    rng = random.Random(f"preemption {seed}")
    sizes = {"nodes": (3, 5), "workloads": (4, 7), "replicas": (1, 3)}
    objects, options = sample(seed, 8, limits=False, crowded=rng.random() < 0.3, **sizes)
    nodes = [item["metadata"]["name"] for item in objects if item["kind"] == "Node"]
    for item in objects if rng.random() < 0.7 else ():
        if item["kind"] == "Node":  # few domains, so that none is free of blockers
            item["metadata"]["labels"] |= {b.ZONE: rng.choice("aab"), RACK: "r1"}
    for number in range(rng.randint(0, 5)):
        facts = {"labels": {"tier": "front"}, "priority": rng.choice([-5, 0, 5, 10])}
        objects.append(b.pod(f"filler-{number}", rng.choice(nodes), "500m", **facts))
    tier = {"labelSelector": {"matchLabels": {"tier": rng.choice(["front", "back"])}}}
    anyone = {"labelSelector": {"matchExpressions": [b.expression("tier", "Exists")]}}
    term = rng.choice([tier, anyone, anyone]) | {"topologyKey": rng.choice([b.ZONE, b.ZONE, RACK])}
    spread = b.spread("", minDomains=rng.choice([1, 4])) | term
    rule = rng.choice(
        [{}]
        + [{"topologySpreadConstraints": [spread]}] * 2
        + [{"affinity": b.affinity("podAntiAffinity", term)}] * 3
    )
    labels = {"tier": "front", "category": "catB"}
    urgent = b.pod("urgent", None, rng.choice([1, 2, 3]), priority=200, labels=labels, **rule)
    others = [
        "{namespace}/{name}".format(**item["metadata"])
        for item in objects
        if item["kind"] == "Pod" and "nodeName" not in item["spec"]
    ]
    pod = rng.choice(others) if others and rng.random() < 0.35 else "default/urgent"
    return [*objects, urgent], pod, options | {"headroom": rng.choice([0, 0, 0, 20])}
