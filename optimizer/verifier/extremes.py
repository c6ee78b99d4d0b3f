"""A quick proof that a step passes in every order: it passes at counts that no order exceeds."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import product

from kubeplace.models.cluster import Tally
from kubeplace.models.placement import Counts, Placement
from kubeplace.models.step import Action, CompiledStep
from kubeplace.optimizer.problem.rules import Rules
from kubeplace.plugins.base import Plugin


class Extremes:
    """`state` has the whole wave applied."""

    def __init__(self, rules: Rules, state: Placement, wave: Sequence[CompiledStep]) -> None:
        self.rules, self.state = rules, state
        self._steps: dict[int, list[CompiledStep]] = defaultdict(list)
        for step in wave:
            self._steps[step.group].append(step)
        self._bounds: dict[Tally, tuple[Counts, Counts]] = {}
        self._assumed: dict[Tally, Counts] = {}
        self._view = state.assuming(self._assumed)

    def pass_all(self, step: CompiledStep, plugin: Plugin) -> bool:
        """False proves nothing: no order need reach the extremes of all domains at once."""
        hints = self.rules.hints[plugin]
        if hints.counted is None or step.target in self.rules.cluster.nominated:
            return False
        tallies = list(dict.fromkeys(hints.counted(step.group)))
        leaves_first = step.action is Action.MOVE or (step.leaves and hints.ignores_surge)
        for sides in product((0, 1), repeat=len(tallies)):
            saved = [
                entry
                for tally, side in zip(tallies, sides, strict=True)
                for entry in self._assume(tally, side, step, leaves_first)
            ]
            refusal = plugin.refusal(self._view, step.group, step.target)
            for counts, domain, count in saved:
                _put(counts, domain, count)
            if refusal:
                return False
        return True

    def _assume(
        self, tally: Tally, side: int, step: CompiledStep, leaves_first: bool
    ) -> Iterator[tuple[Counts, int, int]]:
        """Take the step's domain to one bound and the rest to the other. Yield what was there."""
        bounds, domains = self._bounds_of(tally), tally.topology.domain
        counts = self._assumed[tally] = bounds[side]
        here, source = domains[step.target], domains[step.source] if step.leaves else -1
        counted = step.group in tally.groups
        gained, lost = _crossing(tally, step) if counted else (-1, -1)
        for domain in {here, source} - {-1}:
            upper = side != (domain == here)
            count = bounds[upper].get(domain, 0)
            count += -(domain == gained) if upper else domain == lost  # the step has yet to run
            yield counts, domain, counts.get(domain, 0)
            _put(counts, domain, count - (counted and leaves_first and domain == source))

    def _bounds_of(self, tally: Tally) -> tuple[Counts, Counts]:
        """Return the lowest and the highest count of each domain."""
        if tally not in self._bounds:
            lowest, highest = Counter(self.state.counts(tally)), Counter(self.state.counts(tally))
            for group in self._steps.keys() & tally.groups:
                for step in self._steps[group]:
                    gained, lost = _crossing(tally, step)
                    lowest[gained] -= gained >= 0
                    highest[lost] += lost >= 0
            self._bounds[tally] = dict(+lowest), dict(+highest)
        return self._bounds[tally]


def _crossing(tally: Tally, step: CompiledStep) -> tuple[int, int]:
    """Return the domain that gains a pod by the step and the one that loses it, or -1."""
    domains = tally.topology.domain
    gained = domains[step.target] if step.arrives else -1
    lost = domains[step.source] if step.leaves else -1
    return (-1, -1) if gained == lost and step.action is Action.MOVE else (gained, lost)


def _put(counts: Counts, domain: int, count: int) -> None:
    if count:
        counts[domain] = count
    else:
        counts.pop(domain, None)
