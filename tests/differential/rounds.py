"""Puts the same questions to kubeplace and to the real kube-scheduler."""

import copy
import random
import time
from collections import Counter
from dataclasses import dataclass, field

from kubeplace.optimizer import explain, load, plan, preempt
from tests.random_clusters import FEATURES, HARD_RULES, random_cluster

_ALWAYS = {"pending", "broken", "priorities"}
_FOCUS = (
    *("", "volumes", "spread selectors taints", "affinity namespaces", "ports daemons"),
    *("", "volumes", "spread terminating", "anti-affinity namespaces", "resources resized"),
    *("nominated spread anti-affinity", "volumes", "selectors taints lifecycle"),
)
_SETTLE_SECONDS = 0.3  # storage objects reach the scheduler a moment after they are written


def key_of(obj):
    return f"{obj['metadata'].get('namespace', 'default')}/{obj['metadata']['name']}"


def pods_of(objects):
    return {key_of(obj): obj for obj in objects if obj["kind"] == "Pod"}


def cluster_for(seed):
    """With all rules at once one refusal hides another, so most clusters have only a few."""
    rng, focus = random.Random(seed), _FOCUS[seed % len(_FOCUS)]
    if not focus:
        return random_cluster(seed, FEATURES, nodes=(4, 8), workloads=(4, 8))
    features = _ALWAYS | set(focus.split()) | set(rng.sample(sorted(HARD_RULES), 2))
    return random_cluster(seed, features, nodes=(4, 8), replicas=(1, 4), density=0.5)


def our_answer(snapshot, pod):
    # The spot rule is ours alone. A hold changes no verdict, and spares the search for a remedy.
    return explain(snapshot, pod=pod, disable=["OndemandSpotBalancer"], hold=lambda _: "is held")


def agreement(nodes, pod):
    """Return the test that the scheduler's feasible nodes have to pass."""
    return frozenset(nodes).issubset if meets_upstream_defect(pod) else frozenset(nodes).__eq__


def meets_upstream_defect(pod):
    """Whether 1.34 misreads a namespaceSelector in the pod's required affinity.

    kubeplace then admits the pod only where both readings would.
    """
    affinity = pod["spec"].get("affinity", {}).get("podAffinity", {})
    selectors = (
        term.get("namespaceSelector") or {}
        for term in affinity.get("requiredDuringSchedulingIgnoredDuringExecution", [])
    )
    return any(
        selector
        and not selector.get("matchLabels")
        and all(e["operator"] in ("NotIn", "DoesNotExist") for e in selector["matchExpressions"])
        for selector in selectors
    )


def lifted(objects, pod):
    """Return the objects without the pod, and the pod that its owner would create in its place."""
    objects = [obj for obj in objects if obj is not pod]
    for volume in pod["spec"].get("volumes", []) if pod["spec"].get("nodeName") else ():
        if "ephemeral" in volume:
            name = f"{pod['metadata']['name']}-{volume['name']}"
            metadata = {"name": name, "namespace": pod["metadata"]["namespace"]}
            claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata}
            claim["spec"] = volume["ephemeral"]["volumeClaimTemplate"]["spec"]
            objects = [
                o for o in objects if (o["kind"], key_of(o)) != (claim["kind"], key_of(claim))
            ]
            objects.append(claim)
    fresh = copy.deepcopy(pod) | {"status": {}}
    fresh["spec"].pop("nodeName", None)
    fresh["metadata"].pop("deletionTimestamp", None)
    return objects, fresh


def renamed(pod):
    """Return the old pod of a surge, whose replacement takes over its name in a plan."""
    return pod | {"metadata": pod["metadata"] | {"name": f"{pod['metadata']['name']}-old"}}


def running_on(pod, node):
    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    return pod | {"spec": pod["spec"] | {"nodeName": node}, "status": status}


def carried_out(objects, steps):
    """Return the cluster after these steps. Victims are gone."""
    for step in steps:
        objects, pod = lifted(objects, pods_of(objects)[step.pod])
        objects += [running_on(pod, step.to)] if step.to else []
    return objects


@dataclass
class Round:
    oracle: object
    counts: Counter = field(default_factory=Counter)
    faults: list = field(default_factory=list)
    answers: list = field(default_factory=list)  # snapshot, pod and the scheduler's nodes

    def scheduler_says(self, objects, pod, expected):
        """Ask again if the answer is not as `expected`, in case the scheduler was behind."""
        self.oracle.load(objects)
        (verdict,) = self.oracle.ask([pod])
        if not expected(verdict.nodes):
            time.sleep(_SETTLE_SECONDS)
            (verdict,) = self.oracle.ask([pod])
        return verdict

    def ask(self, label, objects, running=4):
        """Ask about every pending pod, and about a few others as if taken off their nodes."""
        pods, snapshot = pods_of(objects), load(objects)
        pending = [key for key, pod in pods.items() if not pod["spec"].get("nodeName")]
        others = sorted(pods.keys() - set(pending))
        for key in pending + random.Random(0).sample(others, min(running, len(others))):
            ours = our_answer(snapshot, key)
            nodes, agrees = set(ours.feasible_nodes), agreement(ours.feasible_nodes, pods[key])
            verdict = self.scheduler_says(*lifted(objects, pods[key]), agrees)
            self.answers.append((snapshot, pods[key], verdict.nodes))
            self.counts.update(questions=1, feasible=len(nodes), rejected=len(ours.rejected))
            for reasons in ours.rejected.values():
                self.counts[f"only {reasons[0].plugin}"] += len(reasons) == 1
            if not agrees(verdict.nodes):
                reasons = {node: ours.rejected.get(node) for node in nodes ^ verdict.nodes}
                self.faults.append(f"{label}: {key}: we say {reasons}; it says {verdict.message}")
            elif nodes != verdict.nodes:
                self.counts["upstream defect"] += 1

    def replay(self, label, objects, steps):
        """The scheduler has to accept each step at its turn."""
        self.counts["plans"] += bool(steps)
        for step in steps:
            old = pods_of(objects)[step.pod]
            objects, pod = lifted(objects, old)
            self.counts["surge" if step.surge else step.action] += 1
            if step.to:
                beside = [renamed(old)] if step.surge else []
                verdict = self.scheduler_says(objects + beside, pod, {step.to}.issubset)
                if step.to not in verdict.nodes:
                    self.faults.append(f"{label}: refused {step}: {verdict.message}")
                objects.append(running_on(pod, step.to))

    def plan(self, label, objects, **options):
        self.replay(label, objects, plan(objects, workers=1, **options).steps)

    def preempt(self, label, objects, **options):
        """Replay the first preemption that has victims, if there is any."""
        snapshot = load(objects)
        for pod in sorted(snapshot.pods, key=lambda pod: -pod.spec.priority):
            if not pod.node and not pod.finished:
                steps = preempt(snapshot, pod.key, workers=1, **options).steps
                if len(steps) > 1:
                    self.counts["preemptions"] += 1
                    self.replay(f"{label}, preempt {pod.key}", objects, steps)
                    return
