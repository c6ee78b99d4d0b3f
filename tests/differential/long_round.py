"""A long comparison with the real kube-scheduler. It needs K8S_BIN, and exits 1 on a difference.

python -m tests.differential.long_round --questions 5000 --plans 300 --dumps ../data/dumps
"""

import argparse
import itertools
import json
import random
import sys
from pathlib import Path

from kubeplace.optimizer import load, plan
from tests.differential.rounds import Round, cluster_for, pods_of
from tests.tools.oracle import Oracle


def read_dump(folder):
    """Return a dump's objects. The items of a typed list do not repeat their kind."""
    objects = []
    for path in sorted(folder.glob("*.json")):
        listing = json.loads(path.read_bytes())
        implied = {
            "apiVersion": listing["apiVersion"],
            "kind": listing["kind"].removesuffix("List"),
        }
        objects += [implied | item for item in listing["items"]]
    return objects


def try_dump(trial, folder, time_limit):
    """Besides the plain plan, drain each node: real clusters leave little else to move."""
    objects = read_dump(folder)
    snapshot = load(objects)
    trial.ask(folder.name, objects, running=len(pods_of(objects)))
    for drain in [(), *((node.name,) for node in snapshot.nodes)]:
        steps = plan(snapshot, drain=drain, time_limit=time_limit, workers=1).steps
        trial.replay(f"{folder.name}, drain {drain}", objects, steps)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--questions", type=int, default=5000)
    parser.add_argument("--plans", type=int, default=300, help="that have steps")
    parser.add_argument("--dumps", type=Path, help="a folder with one folder of JSON for each")
    parser.add_argument("--seed", type=int, default=1000, help="of the first cluster")
    parser.add_argument("--time-limit", type=float, default=2, help="for each plan")
    args = parser.parse_args()
    seeds, trials = itertools.count(args.seed), {}
    with Oracle() as oracle:

        def start(name):
            trials[name] = Round(oracle)
            return trials[name]

        trial = start("questions")
        while trial.counts["questions"] < args.questions:
            trial.ask(f"seed {(seed := next(seeds))}", cluster_for(seed))
        trial = start("plans")
        while trial.counts["plans"] < args.plans:
            objects = cluster_for(seed := next(seeds))
            drain = random.Random(seed).choice([(), (), ("n0",)])
            trial.plan(f"seed {seed}", objects, drain=drain, time_limit=args.time_limit)
            trial.preempt(f"seed {seed}", objects, time_limit=args.time_limit)
        for folder in sorted(args.dumps.glob("*/")) if args.dumps else ():
            try_dump(start(folder.name), folder, args.time_limit)
    for name, trial in trials.items():
        print(f"{name}: {len(trial.faults)} differences in {dict(sorted(trial.counts.items()))}")
        for fault in trial.faults:
            print(f"  {fault}")
    return any(trial.faults for trial in trials.values())


if __name__ == "__main__":
    sys.exit(main())
