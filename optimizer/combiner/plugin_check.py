"""The property test that holds a plugin's twin and its fragment together."""

from collections import Counter
from collections.abc import Collection, Mapping
from itertools import product
from random import Random
from typing import Any

from kubeplace.models.errors import InputError
from kubeplace.optimizer.combiner.agreement import Agreement
from kubeplace.optimizer.combiner.subproblem import Subproblem
from kubeplace.optimizer.inputs.files.documents import FilePath
from kubeplace.optimizer.problem.call import Call
from kubeplace.optimizer.problem.rules import Rules
from kubeplace.plugins.base import Plugin

_MOST_NODES, _MOST_GROUPS = 8, 24  # of one model, which is then solved in milliseconds
_SAMPLES = 10  # for each model
_PART = 0.75  # the share of them that every other model opens, so that the rest is `fixed`


def check_plugin(
    plugin: Plugin | type[Plugin],
    cluster: object,
    *,
    config: FilePath | Mapping[str, Any] | None = None,
    models: int = 20,
    seed: int = 0,
) -> None:
    """Raise AssertionError if the twin and the fragment differ on random changes to a cluster.

    Each of `models` covers a few nodes. The cluster needs movable pods that the plugin concerns.
    """
    call = Call.start("plan", {"plugins": [plugin], "config": config})
    chosen = [(one, 1.0) for one, _ in call.plugins() if one.name == plugin.name]
    rules = Rules.compile(call.snapshot(cluster), chosen, call.options)
    if not compare(rules, rules.plugins, Random(seed), models, _SAMPLES, lenient=False).total():
        raise InputError(
            f"check_plugin: nothing was compared, as {plugin.name} is off or concerns no pod that "
            "may move. Give a cluster with such pods."
        )


def compare(
    rules: Rules,
    suspects: Collection[Plugin],
    rng: Random,
    models: int,
    samples: int,
    lenient: bool,
) -> Counter[str]:
    """Raise AssertionError where the two differ. Return the kinds of case that came up."""
    cluster, start, seen = rules.cluster, rules.origin, Counter[str]()
    open_groups = {n for n, group in enumerate(cluster.groups) if group.movable or group.evictable}
    wanted = {group for group in open_groups if any(p.concerns(group) for p in suspects)}
    hosts = {node for group in wanted for node in cluster.groups[group].origin}
    for turn in range(models):
        share = _PART if turn % 2 else 1
        order = rng.sample(range(len(cluster.nodes)), len(cluster.nodes))
        busy = [node for node in order if node in hosts][: _MOST_NODES // 2]
        nodes = [n for n in list(dict.fromkeys(busy + order))[:_MOST_NODES] if rng.random() < share]
        near = {g for node in nodes for g in start.groups_on[node]} | start.unassigned.keys()
        groups = sorted(near & open_groups, key=lambda g: (g not in wanted, rng.random()))
        groups = [group for group in groups[:_MOST_GROUPS] if rng.random() < share]
        agreement = Agreement(Subproblem(rules, start, product(groups, nodes)), start)
        for nth in range(samples if wanted.intersection(groups) and nodes else 0):
            end = agreement.sample(rng) if nth % 2 else agreement.valid_sample(rng)
            if fault := agreement.fault(end, suspects, lenient):
                raise AssertionError(fault)
            # The next model starts from a placement that a search could have come to.
            change = dict(end.differences(rules.origin))
            if agreement.evaluator.score(end) and agreement.evaluator.admissible(end, change):
                start = end
        seen += agreement.seen
    return seen
