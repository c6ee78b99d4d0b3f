"""kubeplace and the real kube-scheduler agree, and would not if a rule were wrong."""

import pytest

from kubeplace.models.node import Taint
from kubeplace.optimizer import Step
from kubeplace.optimizer.problem.rules import Rules
from kubeplace.plugins.filters import node_ports
from kubeplace.plugins.filters.node_volume_limits import NodeVolumeLimits
from kubeplace.plugins.filters.pod_affinity import PodAffinity
from kubeplace.plugins.filters.pod_topology_spread import PodTopologySpread
from kubeplace.plugins.filters.volume_binding import VolumeBinding
from kubeplace.plugins.registry import FILTERS
from tests import builders as b
from tests.differential.rounds import Round, agreement, cluster_for, key_of, our_answer
from tests.random_clusters import random_cluster
from tests.tools.oracle import Oracle

SEEDS = range(39)


@pytest.fixture(scope="module")
def oracle(k8s_bin):
    with Oracle() as oracle:
        yield oracle


@pytest.fixture(scope="module")
def asked(oracle):
    trial = Round(oracle)
    for seed in SEEDS:
        trial.ask(f"seed {seed}", cluster_for(seed), running=3)
    # Too rare to decide anything in so few clusters.
    leftover = [b.attach_limit("n1", 1), b.volume("old"), b.attachment("n1", "old")]
    db = [*b.bound_claim("data"), b.pod("db", claims=["data"])]
    trial.ask("a leftover attachment", [b.node("n1"), b.node("n2"), *leftover, *db])
    return trial


def test_explain_gives_the_schedulers_feasible_nodes(asked):
    assert asked.faults == []
    assert min(asked.counts[kind] for kind in ("questions", "feasible", "rejected")) > 250
    deciding = {kind.removeprefix("only ") for kind, count in asked.counts.items() if count}
    assert deciding >= {plugin.name for plugin in FILTERS}


def test_nominated_pods_count_just_where_the_scheduler_counts_them(oracle):
    apart = b.affinity("podAntiAffinity", b.term("plain"), b.term("choosy"))
    nominee = b.pod("nominee", affinity=apart, claims=["data"], status={"nominatedNodeName": "n1"})
    pods = [
        b.pod("plain"),
        b.pod("choosy", affinity=b.affinity("podAntiAffinity", b.term("nobody"))),
        b.pod("claimant", claims=["data"]),
        b.pod("spreader", topologySpreadConstraints=[b.spread("", b.HOSTNAME, labelSelector={})]),
    ]
    objects = [b.node("n1"), b.node("n2"), *b.bound_claim("data", ["ReadWriteOncePod"]), nominee]
    trial = Round(oracle)
    trial.ask("nominated", objects + pods)
    assert trial.faults == []
    barred = {pod["metadata"]["name"] for _, pod, nodes in trial.answers if "n1" not in nodes}
    assert barred == {"choosy", "spreader"}
    assert list(our_answer(objects + pods, "plain").avoided) == ["n1"]


def test_the_scheduler_accepts_every_step(oracle):
    trial = Round(oracle)
    for seed in range(100, 120):
        objects = cluster_for(seed)
        options = {"drain": ["n0"] * (seed % 2), "policy": "safe" if seed % 3 else "dense"}
        trial.plan(f"seed {seed}", objects, iterations=20, **options)
        trial.preempt(f"seed {seed}", objects, iterations=20)
    assert trial.faults == []
    assert all(trial.counts[kind] for kind in ("move", "bind", "evict", "preemptions"))


def test_the_scheduler_accepts_every_replacement_beside_its_old_pod(oracle):
    trial, features = Round(oracle), {"spread", "affinity", "anti-affinity", "ports", "budgets"}
    for seed in range(12):
        objects = random_cluster(seed, features, replicas=(1, 2), density=0.5)
        trial.plan(f"seed {seed}", objects, iterations=20)
    assert trial.faults == []
    assert trial.counts["surge"] >= 5


def test_a_surge_that_forgets_its_old_pod_is_refused(oracle):
    apart = b.affinity("podAntiAffinity", b.term("api", b.ZONE))
    objects = [b.node("a1", zone="a"), b.node("a2", zone="a"), b.pod("api-0", "a1", affinity=apart)]
    step = Step(wave=1, action="move", pod="default/api-0", from_="a1", to="a2")
    trial = Round(oracle)
    trial.replay("plain", objects, [step])
    trial.replay("surge", objects, [step.model_copy(update={"surge": True})])
    assert [fault.partition(":")[0] for fault in trial.faults] == ["surge"]


def _tolerates_any_value(self, tolerations):
    return any(t.key in ("", self.key) and t.effect in ("", self.effect) for t in tolerations)


def _needs_a_partner(self, placement, rule, node, itself):
    return all(placement.counts(t).get(t.topology.domain[node], 0) > itself for t in rule.partners)


def _smallest_occupied(self, rule, counts):
    return min(counts.values(), default=0)


MISTAKES = {
    "a toleration's value is ignored": (Taint, "tolerated_by", _tolerates_any_value),
    "0.0.0.0 is an ordinary address": (node_ports, "_ANY_ADDRESS", "*"),
    "no first-pod exception": (PodAffinity, "_content", _needs_a_partner),
    "empty domains do not count": (PodTopologySpread, "_smallest", _smallest_occupied),
    "nominated pods take no room": (Rules, "_nominees", lambda *_: []),
    "leftover attachments are free": (NodeVolumeLimits, "_leftovers", lambda self: {}),
    "a class provisions anywhere": (
        VolumeBinding,
        "_provisionable",
        lambda self, spec: self.cluster.index.all,
    ),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_wrong_rule_gives_a_wrong_answer(asked, monkeypatch, mistake):
    assert asked.faults == []  # or any mistake would seem to be noticed
    monkeypatch.setattr(*MISTAKES[mistake])
    assert any(
        not agreement(our_answer(snapshot, key_of(pod)).feasible_nodes, pod)(nodes)
        for snapshot, pod, nodes in asked.answers
    )


def test_a_wrong_rule_gives_a_refused_step(oracle):
    pods = b.replicas("proxy", ["n1", "n2"], ports=[b.host_port(80)])
    trial = Round(oracle)
    objects = [b.node("n1"), b.node("n2"), *pods]
    trial.plan("ports off", objects, disable=["NodePorts"], policy="dense")
    assert len(trial.faults) == 1
    assert "didn't have free ports" in trial.faults[0]
