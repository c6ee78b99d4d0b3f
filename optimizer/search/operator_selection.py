"""Shares time among search methods, giving most to those that have been paying."""

from collections.abc import Mapping
from dataclasses import dataclass, field

_MEMORY = 0.6  # how much of a method's past each new turn leaves standing
_BENEFIT_OF_DOUBT = 0.15  # the share that a method with no gain keeps, next to the best one's 1
_LEAST_SECONDS = 0.02  # charged for a turn, lest a method that does nothing take them all


@dataclass
class _Record:
    due: float  # the method with the earliest goes next
    seconds: float = 0
    gain: float = 0

    @property
    def rate(self) -> float:
        return self.gain / max(1e-3, self.seconds)


@dataclass
class OperatorSelection:
    records: dict[str, _Record] = field(default_factory=dict)
    now: float = 0

    def next(self, shares: Mapping[str, float]) -> str:
        """Choose among the methods on offer. Ties go to the first."""
        name = min(shares, key=lambda name: self.records.setdefault(name, _Record(self.now)).due)
        self.now = max(self.now, self.records[name].due)
        return name

    def report(self, name: str, shares: Mapping[str, float], seconds: float, gain: float) -> None:
        record = self.records[name]
        record.gain = _MEMORY * record.gain + gain
        record.seconds = _MEMORY * record.seconds + seconds
        merit = record.rate / max(1e-9, *(self.records[other].rate for other in shares))
        share = shares[name] * (_BENEFIT_OF_DOUBT + merit)
        record.due = self.now + max(seconds, _LEAST_SECONDS) / share
