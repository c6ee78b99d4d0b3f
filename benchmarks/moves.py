"""Measure `rebalance` and `apply` on a real control plane, as the ServiceAccount.

    K8S_BIN=DIR python -m benchmarks.moves churn|interrupt [--catalog CSV] [--seed 1] [--no-cordon]
    K8S_BIN=DIR python -m benchmarks.moves speed [--moves 1000] [--parallel 8]

`churn` rolls six workloads of a production cluster and scales three down while it is rebalanced.
`interrupt` sends SIGTERM when half of the steps are done. `speed` counts moves a minute, and API
calls a move in the API server's audit log. Exits with 1 if a target is missed.
"""

import argparse
import json
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from tests.live.world import KUBEPLACE, eventually, is_released, key, pod_spec
from tests.tools.controlplane import ControlPlane, find_binary, node, object_path
from tests.tools.load_cluster import load
from tests.tools.make_production import build
from tests.tools.ready_watch import ReadyWatch, is_up

TARGET = 0.85  # of the saving, and of the evictions
ACCOUNT = "system:serviceaccount:kubeplace:kubeplace"
ROLLED, SCALED = 6, 3
PODS_A_NODE, PODS_A_WORKLOAD = 10, 5


class Cluster:
    """A control plane with kubeplace installed, and a log of the account's calls."""

    def __init__(self, plane, audit_log):
        self.plane, self.api, self._audit_log = plane, plane.api, audit_log
        subprocess.run(
            [find_binary("kubectl"), "--kubeconfig", plane.kubeconfig, "create", "-f", "-"],
            input=subprocess.check_output([*KUBEPLACE, "manifests", "--cordon"]),
            stdout=subprocess.DEVNULL,
            check=True,
        )
        self._kubeconfig = plane.kubeconfig_for("kubeplace", "kubeplace")

    def pods(self):
        return self.api.get("/api/v1/pods")["items"]

    def calls(self):
        return [json.loads(line) for line in self._audit_log.read_text().splitlines()]

    def nodes_in_use(self):
        return {
            pod["spec"].get("nodeName")
            for pod in self.pods()
            if "deletionTimestamp" not in pod["metadata"]
            and all(o["kind"] != "DaemonSet" for o in pod["metadata"].get("ownerReferences", ()))
        }

    def run(self, *arguments, on_done=lambda process, count: None):
        """Return the exit status and the result. `on_done` is called as each step is logged."""
        command = [*KUBEPLACE, *arguments, "--kubeconfig", self._kubeconfig, "-o", "json"]
        with (
            tempfile.TemporaryFile() as output,
            subprocess.Popen(command, stdout=output, stderr=subprocess.PIPE, text=True) as process,
        ):
            done = 0
            for line in process.stderr:
                print(line, end="", file=sys.stderr, flush=True)
                if ": done" in line:
                    on_done(process, done := done + 1)
            process.wait()
            output.seek(0)
            return process.returncode, json.load(output)


@contextmanager
def started():
    rules = [{"level": "Metadata", "users": [ACCOUNT]}]
    policy = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"]}
    with tempfile.TemporaryDirectory() as folder:
        policy_file, audit_log = Path(folder, "policy.json"), Path(folder, "audit.log")
        policy_file.write_text(json.dumps(policy | {"rules": rules}))
        flags = [f"--audit-policy-file={policy_file}", f"--audit-log-path={audit_log}"]
        with ControlPlane(scheduler=False, apiserver_args=flags) as plane:
            yield Cluster(plane, audit_log)


def settled(cluster):
    """Wait until every workload is at strength and every budget knows it."""

    def probe():
        time.sleep(1)
        workloads = [
            *cluster.api.get("/apis/apps/v1/replicasets")["items"],
            *cluster.api.get("/apis/apps/v1/statefulsets")["items"],
        ]
        short = any(w["status"].get("readyReplicas", 0) != w["spec"]["replicas"] for w in workloads)
        return not short and all(map(is_up, cluster.pods()))

    eventually(probe, seconds=600)


def production(cluster, args):
    """Load the cluster. Return the options of `rebalance`, and its result when nothing changes."""
    load(cluster.plane, build(args.seed), args.start_seconds)
    settled(cluster)
    options = ["rebalance", "--yes", "--max-moves=1000", f"--time-limit={args.time_limit}"]
    options += [f"--catalog={args.catalog}"] if args.catalog else []
    options += [] if args.no_cordon else ["--cordon"]
    _, quiet = cluster.run(*options, "--dry-run")
    return options, quiet


def churn(cluster, args):
    options, quiet = production(cluster, args)
    steps = quiet["plan"]["steps"]
    apps = {key(pod): pod["metadata"]["labels"]["app"] for pod in cluster.pods()}
    moved = {apps[step["pod"]] for step in steps}
    deployments = [
        {"apiVersion": "apps/v1", "kind": "Deployment", **item}
        for item in cluster.api.get("/apis/apps/v1/deployments")["items"]
        if item["metadata"]["name"] in moved
    ]
    rng = random.Random(args.seed)
    scaled = rng.sample([one for one in deployments if one["spec"]["replicas"] > 1], SCALED)
    rolled = rng.sample([one for one in deployments if one not in scaled], ROLLED)
    changes = [(one, {"replicas": one["spec"]["replicas"] // 2}) for one in scaled]
    changes += [(one, {"template": {"metadata": {"annotations": {"v": "2"}}}}) for one in rolled]
    rng.shuffle(changes)
    every = max(1, len(steps) // (2 * len(changes)))  # all fall into the first half of the run

    def change(_, done):
        if changes and done % every == 0:
            deployment, spec = changes.pop()
            cluster.api.patch(object_path(deployment), {"spec": spec})

    watch, before, began = ReadyWatch(cluster.api), cluster.nodes_in_use(), time.monotonic()
    status, result = cluster.run(*options, on_done=change)
    seconds = time.monotonic() - began
    settled(cluster)
    # Judged once the rollouts are over, by a plan that may move nothing.
    _, after = cluster.run(*options, "--dry-run", "--max-moves=0")
    price = quiet["plan"]["cost"]["after"] + quiet["plannedSaving"]
    share = (price - after["plan"]["cost"]["after"]) / quiet["plannedSaving"]
    released = list(map(key, filter(is_released, cluster.pods())))
    outcomes = Counter(step["outcome"] for step in result["applied"]["steps"])
    surges = sum(bool(s.get("surge")) for s in result["applied"]["steps"] if s["outcome"] == "done")
    print(f"quiet: {len(steps)} steps save {quiet['plannedSaving']:.3f} of {price:.3f} an hour")
    print(f"exit status {status} after {seconds:.0f} s and {1 + len(result['replans'])} plans")
    print(f"steps: {dict(outcomes)}, {surges} by surge; changes left unmade: {len(changes)}")
    print(f"nodes in use: {len(before)}, then {len(cluster.nodes_in_use())}")
    print(f"realised {share:.1%} of that saving; it reports {result['realisedSaving']:.3f}")
    print(f"ever without a Ready pod: {watch.outages()}; left released: {released}")
    return share >= TARGET and not (status or changes or released or watch.outages())


def interrupt(cluster, args):
    options, quiet = production(cluster, args)
    half = len(quiet["plan"]["steps"]) // 2
    watch, before = ReadyWatch(cluster.api), cluster.nodes_in_use()
    _, result = cluster.run(
        *options, on_done=lambda process, done: done == half and process.send_signal(signal.SIGTERM)
    )
    settled(cluster)
    emptied = before - cluster.nodes_in_use()
    evicted = {
        f"{call['objectRef']['namespace']}/{call['objectRef']['name']}"
        for call in cluster.calls()
        if call["requestURI"].endswith("/eviction") and call["responseStatus"]["code"] < 300
    }
    steps = [step for step in result["applied"]["steps"] if step["pod"] in evicted]
    emptying = [step for step in steps if step["from"] in emptied]
    filled = {step["to"] for step in emptying}
    making_room = [step for step in steps if step["from"] in filled - emptied]
    share = (len(emptying) + len(making_room)) / len(evicted)
    released = list(map(key, filter(is_released, cluster.pods())))
    print(f"SIGTERM after {half} of {len(result['plan']['steps'])} steps: {len(evicted)} evictions")
    print(
        f"{len(emptying)} emptied {len(emptied)} nodes, {len(making_room)} made room: {share:.1%}"
    )
    print(f"ever without a Ready pod: {watch.outages()}; left released: {released}")
    return share >= TARGET and not (released or watch.outages())


def speed(cluster, args):
    """Move all pods of some nodes, in workloads of five, to as many nodes that are empty."""
    nodes = max(1, args.moves // PODS_A_NODE)
    for number in range(nodes):
        cluster.api.create(node(f"old-{number}", pods=PODS_A_NODE))
    for number in range(nodes * PODS_A_NODE // PODS_A_WORKLOAD):
        labels = {"app": f"app-{number}"}
        template = {"metadata": {"labels": labels}, "spec": pod_spec("100m")}
        spec = {"replicas": PODS_A_WORKLOAD, "selector": {"matchLabels": labels}}
        deployment = {
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": labels["app"]},
        }
        cluster.api.create(deployment | {"spec": spec | {"template": template}})
    cluster.plane.start_scheduler()
    eventually(cluster.pods)
    settled(cluster)
    for number in range(nodes):
        cluster.api.create(node(f"new-{number}"))
    eventually(
        lambda: not any(n["spec"].get("taints") for n in cluster.api.get("/api/v1/nodes")["items"])
    )
    sources = {key(pod): pod["spec"]["nodeName"] for pod in cluster.pods()}
    steps = [
        {"wave": 1, "action": "move", "pod": pod, "from": old, "to": old.replace("old", "new")}
        for pod, old in sources.items()
    ]
    file = cluster.plane.dir / "plan.json"
    file.write_text(json.dumps({"steps": steps, "emptiedNodes": sorted(set(sources.values()))}))
    began = time.monotonic()
    status, result = cluster.run("apply", "--yes", f"--plan={file}", f"--parallel={args.parallel}")
    minutes = (time.monotonic() - began) / 60
    done = sum(step["outcome"] == "done" for step in result["steps"])
    calls = Counter(
        f"{call['verb']} {call.get('objectRef', {}).get('resource')}" for call in cluster.calls()
    )
    print(f"{done} of {len(steps)} moves in {60 * minutes:.0f} s, {args.parallel} at once")
    print(f"{done / minutes:.0f} moves a minute, {calls.total() / done:.1f} API calls a move")
    print(", ".join(f"{name} {count / done:.1f}" for name, count in calls.most_common(10)))
    return status == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    runs = {run.__name__: run for run in (churn, interrupt, speed)}
    parser.add_argument("run", choices=runs)
    parser.add_argument("--catalog", type=Path, help="without it, prices are estimates")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--time-limit", type=float, default=20, help="for each plan")
    parser.add_argument("--start-seconds", type=int, default=2, help="until a new pod is Ready")
    parser.add_argument("--no-cordon", action="store_true")
    parser.add_argument("--moves", type=int, default=1000)
    parser.add_argument("--parallel", type=int, default=8)
    args = parser.parse_args()
    with started() as cluster:
        return 0 if runs[args.run](cluster, args) else 1


if __name__ == "__main__":
    sys.exit(main())
