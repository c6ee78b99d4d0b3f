"""Checks that the steps of one wave pass in every order, not only as listed."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import combinations

from kubeplace.models.placement import Placement
from kubeplace.models.results import Fault
from kubeplace.optimizer.rules import Refusal, Rules
from kubeplace.optimizer.verifying.steps import MALFORMED, Resolved
from kubeplace.plugins.base import Plugin

_MOST_LINKED = 11  # each step is tried after every subset of these


def other_orders(rules: Rules, state: Placement, wave: Sequence[Resolved]) -> Iterator[Fault]:
    """`state` has the whole wave applied, and is left so."""
    arrivals = [step for step in wave if step.target is not None]
    yield from _before_departures(rules, state, wave, arrivals)
    writers: dict[Hashable, list[Resolved]] = defaultdict(list)
    for step in wave:
        for key in rules.links(step.group).writes:
            writers[key].append(step)
    for step in arrivals:
        linked = {other for key in rules.links(step.group).reads for other in writers.get(key, ())}
        if linked := linked - {step}:
            yield from _after_subsets(rules, state, step, sorted(linked))


def _refusals(
    rules: Rules, state: Placement, step: Resolved, plugins: Sequence[Plugin]
) -> list[Refusal]:
    """Judge a step that `state` has applied."""
    assert step.target is not None
    state.add(step.group, step.target, -1)
    refusals = rules.refusals(state, step.group, step.target, plugins)
    state.add(step.group, step.target)
    return refusals


def _fault(rules: Rules, step: Resolved, refusal: Refusal) -> Fault:
    assert step.target is not None
    node = rules.cluster.nodes[step.target].name
    return step.fault(
        refusal.plugin.name, f"{node}, in another order of its wave: {refusal.reason}"
    )


def _before_departures(
    rules: Rules, state: Placement, wave: Sequence[Resolved], arrivals: list[Resolved]
) -> list[Fault]:
    """Under a rule that departures only ease, the worst order has all other arrivals first."""
    departures = [(step.group, step.source) for step in wave if step.source is not None]
    binds = {step.group: step.target for step in arrivals if step.source is None}
    for group, node in departures:
        state.add(group, node)
    faults = []
    for step in arrivals:
        plugins = [p for p in rules.refusers(step.group) if not p.links(step.group).reads]
        lifted = {} if step.source is None else {(step.group, step.source): -1}
        state.apply(lifted)
        refusals = _refusals(rules, state, step, plugins)
        # A nominated pod keeps its room here until its own bind has run.
        nominees = rules.cluster.nominated.get(-1 if step.target is None else step.target, ())
        unbound = {
            (g, n): -1 for g in nominees if g != step.group and (n := binds.get(g)) is not None
        }
        if unbound and not refusals:
            state.apply(unbound)
            refusals = _refusals(rules, state, step, plugins)
            state.apply(unbound, -1)
        state.apply(lifted, -1)
        faults += [_fault(rules, step, refusal) for refusal in refusals]
    for group, node in departures:
        state.add(group, node, -1)
    return faults


def _after_subsets(
    rules: Rules, state: Placement, step: Resolved, linked: list[Resolved]
) -> list[Fault]:
    plugins = [plugin for plugin in rules.refusers(step.group) if plugin.links(step.group).reads]
    if len(linked) > _MOST_LINKED:
        reason = (
            f"{len(linked)} steps of its wave bear on its {plugins[0].name} rule, too many "
            f"to check in every order. Split the wave so that at most {_MOST_LINKED} do."
        )
        return [step.fault(MALFORMED, reason)]
    for size in range(len(linked) + 1):
        for later in combinations(linked, size):
            for other in later:
                state.apply(other.change(), -1)
            refusals = _refusals(rules, state, step, plugins)
            for other in later:
                state.apply(other.change())
            if refusals:
                return [_fault(rules, step, refusal) for refusal in refusals]
    return []
