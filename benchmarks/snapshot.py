"""Time `kubeplace snapshot` beside `kubectl get -o json`, on a real API server.

    K8S_BIN=DIR python -m benchmarks.snapshot [--nodes 1000] [--pods 15000] [--runs 3]

Both list the same kinds as the ServiceAccount of `kubeplace manifests`, and write to a file. They
take turns, so that a busy machine slows both. Exits with 1 if the ratio of the median times is
above 1.5.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from kubeplace.optimizer.inputs.kubernetes.kinds import KINDS
from tests.tools.controlplane import ControlPlane, find_binary, node

KUBEPLACE = [sys.executable, "-m", "kubeplace.optimizer.cli"]
TARGET = 1.5


def pod(number, nodes):
    """A pod with the env, probes and volumes that make real ones a few kilobytes each."""
    app = f"app-{number // 10}"
    probe = {"httpGet": {"path": "/healthz", "port": 8080}}
    container = {
        "name": "main",
        "image": f"example/{app}:1.0",
        "args": [f"--option-{i}=value" for i in range(4)],
        "env": [{"name": f"SETTING_{i}", "value": f"value-of-setting-{i}"} for i in range(10)],
        "ports": [{"containerPort": 8080}],
        "resources": {"requests": {"cpu": "250m", "memory": "512Mi"}},
        "livenessProbe": probe,
        "readinessProbe": probe,
        "volumeMounts": [{"name": "config", "mountPath": "/etc/app"}],
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": f"{app}-{number}", "labels": {"app": app, "tier": "web"}},
        "spec": {
            "nodeName": f"node-{number % nodes}",
            "containers": [container],
            "volumes": [{"name": "config", "configMap": {"name": app}}],
        },
    }


def timed(command, path):
    """Return the seconds that the command took to write its output to `path`."""
    with path.open("wb") as output:
        started = time.perf_counter()
        subprocess.run(command, stdout=output, check=True)
        return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--pods", type=int, default=15_000)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    kubectl = find_binary("kubectl")

    with ControlPlane(scheduler=False, controller_manager=False, kubelet=False) as plane:
        subprocess.run(
            [kubectl, "--kubeconfig", plane.kubeconfig, "create", "-f", "-"],
            input=subprocess.check_output([*KUBEPLACE, "manifests"]),
            stdout=subprocess.DEVNULL,
            check=True,
        )
        objects = [node(f"node-{i}", zone=f"zone-{i % 3}") for i in range(args.nodes)]
        objects += [pod(i, args.nodes) for i in range(args.pods)]
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(plane.api.create, objects))

        account = ["--kubeconfig", plane.kubeconfig_for("kubeplace", "kubeplace")]
        kinds = ",".join(kind.resource for kind in KINDS)
        cache = f"--cache-dir={plane.dir / 'cache'}"
        commands = {
            "kubectl": [kubectl, *account, cache, "get", kinds, "-A", "-o", "json"],
            "kubeplace": [*KUBEPLACE, "snapshot", *account],
        }
        times = {name: [] for name in commands}
        for _ in range(args.runs):
            for name, command in commands.items():
                times[name].append(timed(command, plane.dir / name))
        for name, seconds in times.items():
            printed = (plane.dir / name).read_bytes()
            listed = [item["kind"] for item in json.loads(printed)["items"]]
            assert (listed.count("Node"), listed.count("Pod")) == (args.nodes, args.pods)
            runs = ", ".join(f"{one:.1f}" for one in seconds)
            median = statistics.median(seconds)
            print(f"{name:10} {median:5.1f} s (runs: {runs}), {len(printed) / 1e6:.0f} MB")

    ratio = statistics.median(times["kubeplace"]) / statistics.median(times["kubectl"])
    print(f"ratio {ratio:.2f}, target at most {TARGET}")
    return 0 if ratio <= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
