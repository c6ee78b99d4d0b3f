"""Damaged input gives a plan or an InputError, and never anything else."""

import json
import random
from collections import Counter
from pathlib import Path

import pytest
import yaml

from kubeplace.optimizer import InputError, plan, verify
from kubeplace.optimizer.inputs import expand, load, read_documents
from tests.inputs.mutations import with_wrong_bytes, with_wrong_values

(CLUSTER,) = read_documents(Path(__file__).with_name("everything.yaml"), verbatim=True)
CATALOG = b"name,arch,cpu,memory,price,labels,taints\nm,arm64,2,8Gi,0.096,a=b,a=b:NoSchedule\n"
CONFIG = {
    "moveCost": 0.002,
    "movable": {"ownerKinds": ["Job"], "localStorage": True},
    "plugins": {"NodeResourcesAllocatable": {"weight": 2, "args": {"mode": "Most"}}},
}
SCHEDULER = yaml.safe_load("""
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
- plugins:
    score: {disabled: [{name: "*"}], enabled: [{name: NodeResourcesAllocatable, weight: 2}]}
  pluginConfig: [{name: NodeResourcesAllocatable, args: {resources: [{name: cpu, weight: 1}]}}]
""")
PLAN = {"steps": [{"wave": 1, "action": "move", "pod": "shop/db-0", "from": "n1", "to": "n2"}]}


def quick_plan(cluster=CLUSTER, **options):
    return plan(load(cluster), time_limit=0.05, workers=1, **options)


@pytest.mark.parametrize(
    ("valid", "run", "rounds"),
    [
        pytest.param(CLUSTER, lambda path: expand(load(path), scale=2), 500, id="load"),
        pytest.param(CLUSTER, quick_plan, 150, id="cluster"),
        pytest.param(CATALOG, lambda path: quick_plan(catalog=path), 60, id="catalog"),
        pytest.param(CONFIG, lambda path: quick_plan(config=path), 100, id="config"),
        pytest.param(SCHEDULER, lambda path: quick_plan(config=path), 100, id="scheduler"),
        pytest.param(PLAN, lambda path: verify(load(CLUSTER), path), 100, id="plan"),
    ],
)
def test_a_result_or_an_input_error(tmp_path, valid, run, rounds):
    rng, path, outcomes = random.Random(7), tmp_path / "input", Counter()
    texts = [valid] if valid is CATALOG else [f(valid).encode() for f in (json.dumps, yaml.dump)]
    for _ in range(rounds):
        if valid is CATALOG or rng.random() < 0.3:
            path.write_bytes(with_wrong_bytes(rng.choice(texts), rng))
        else:
            path.write_text(json.dumps(with_wrong_values(valid, rng)))
        try:
            run(path)
            outcomes["result"] += 1
        except InputError:
            outcomes["refusal"] += 1
    # Both must occur, or the damage would be too slight or too gross to show anything.
    assert outcomes.keys() == {"result", "refusal"}
