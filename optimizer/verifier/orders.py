"""Checks that the steps of one wave pass in every order, not only as listed."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import product

from kubeplace.models.cluster import Tally
from kubeplace.models.placement import Placement
from kubeplace.models.results import Fault
from kubeplace.optimizer.problem.rules import Refusal, Rules
from kubeplace.optimizer.verifier.steps import MALFORMED, Resolved, Shift
from kubeplace.plugins.base import Plugin

_MOST_ORDERS = 2**12  # for one step, under a rule that does not say what it counts


def other_orders(rules: Rules, state: Placement, wave: Sequence[Resolved]) -> Iterator[Fault]:
    """`state` has the whole wave applied, and is left so."""
    # Equal steps fare alike, so the first speaks for all.
    firsts = {step.shift: step for step in reversed(wave) if step.target is not None}
    arrivals = sorted(firsts.values())
    yield from _before_departures(rules, state, wave, arrivals)
    sizes = Counter(step.shift for step in wave)
    writers: dict[Hashable, list[Shift]] = defaultdict(list)
    for shift in sizes:
        for key in rules.links(shift.group).writes:
            writers[key].append(shift)
    for step in arrivals:
        for plugin in rules.refusers(step.group):
            keys = plugin.links(step.group).reads
            linked = {
                shift: count
                for key in keys
                for shift in writers.get((plugin, key), ())
                if (count := sizes[shift] - (shift == step.shift))
            }
            if linked and (fault := _among_linked(rules, state, step, plugin, linked)):
                yield fault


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


def _nominees(rules: Rules, step: Resolved) -> list[int]:
    """Return the pods that keep their room on the step's node until their own bind has run."""
    assert step.target is not None
    groups = rules.cluster.groups
    return [
        nominee
        for nominee in rules.cluster.nominated.get(step.target, ())
        if nominee != step.group and groups[nominee].priority >= groups[step.group].priority
    ]


def _before_departures(
    rules: Rules, state: Placement, wave: Sequence[Resolved], arrivals: list[Resolved]
) -> list[Fault]:
    """Under a rule that departures only ease, the worst order has all other arrivals first."""
    departures = [(step.group, step.source) for step in wave if step.source is not None]
    binds = {step.group: step.shift for step in arrivals if step.source is None}
    for group, node in departures:
        state.add(group, node)
    faults = []
    for step in arrivals:
        plugins = [p for p in rules.refusers(step.group) if not p.links(step.group).reads]
        lifted = {} if step.source is None else {(step.group, step.source): -1}
        state.apply(lifted)
        with _postponed(state, {binds[g]: 1 for g in _nominees(rules, step) if g in binds}):
            faults += [_fault(rules, step, r) for r in _refusals(rules, state, step, plugins)]
        state.apply(lifted, -1)
    for group, node in departures:
        state.add(group, node, -1)
    return faults


@contextmanager
def _postponed(state: Placement, steps: Mapping[Shift, int]) -> Iterator[None]:
    for shift, count in steps.items():
        state.apply(shift.change(), -count)
    yield
    for shift, count in steps.items():
        state.apply(shift.change(), count)


def _among_linked(
    rules: Rules, state: Placement, step: Resolved, plugin: Plugin, linked: Mapping[Shift, int]
) -> Fault | None:
    assert step.target is not None
    tallies, nominees = plugin.watched(step.group), _nominees(rules, step)
    tried = [shift for shift in linked if tallies is None or shift.group in nominees]
    if math.prod(linked[shift] + 1 for shift in tried) > _MOST_ORDERS:
        reason = (
            f"{sum(linked.values())} steps of its wave bear on its {plugin.name} rule, too many "
            "to check in every order. Split the wave."
        )
        return step.fault(MALFORMED, reason)
    rest = {shift: count for shift, count in linked.items() if shift not in tried}
    refusals: list[Refusal] = []
    for counts in product(*(range(linked[shift] + 1) for shift in tried)):
        with _postponed(state, dict(zip(tried, counts, strict=True))):
            for later in _worst_orders(state, step.target, tallies or (), rest) or [{}]:
                with _postponed(state, later):
                    refusals += _refusals(rules, state, step, [plugin])
        if refusals:
            return _fault(rules, step, refusals[0])
    return None


def _worst_orders(
    state: Placement, node: int, tallies: Sequence[Tally], steps: Mapping[Shift, int]
) -> list[dict[Shift, int]]:
    """Return sets of steps to postpone, which between them take each tally to its extremes."""
    effects = [{shift: _effect(tally, shift) for shift in steps} for tally in tallies]
    added = {shift: sum(sum(of[shift].values()) for of in effects) for shift in steps}
    orders = []
    for tally, of in zip(tallies, effects, strict=True):
        here = tally.topology.domain[node]
        # For each other domain, how far below this one the steps can take it, but for a constant.
        gaps = {d: -state.counts(tally).get(d, 0) for s in steps for d in of[s] if d != here}
        for shift, count in steps.items():
            gain = of[shift].get(here, 0)
            for domain, replicas in of[shift].items():
                if domain != here:
                    gaps[domain] += count * (replicas + max(0, gain - replicas) - max(0, gain))
        emptiest = max(gaps, key=gaps.__getitem__, default=-1)
        orders += [
            [s for s in steps if of[s].get(here, 0) <= 0],
            [s for s in steps if of[s].get(here, 0) <= of[s].get(emptiest, 0)],
            [s for s in steps if (of[s].get(here, 0), -added[s]) >= (0, 0)],
        ]
    return [{shift: steps[shift] for shift in later} for later in orders]


def _effect(tally: Tally, shift: Shift) -> dict[int, int]:
    """Return what one such step adds to the tally, by domain."""
    effect: dict[int, int] = {}
    for (group, node), replicas in shift.change().items():
        if group in tally.groups and (domain := tally.topology.domain[node]) >= 0:
            effect[domain] = effect.get(domain, 0) + replicas
    return effect
