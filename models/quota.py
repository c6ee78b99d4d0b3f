"""ResourceQuotas, and what they count of a pod."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from kubeplace.models.selectors import Requirement

# By a quota's own keys, such as limits.cpu, in thousandths of a unit.
QuotaAmounts = tuple[tuple[str, int], ...]


class QuotaUse(NamedTuple):
    held: QuotaAmounts  # by the pod as it is
    needed: QuotaAmounts  # by a copy of it, which gets today's LimitRange defaults
    unstated: tuple[str, ...]  # keys of cpu and memory that a container of that copy leaves open
    scopes: tuple[tuple[str, str], ...]  # those that it is in; only PriorityClass has a value


@dataclass(frozen=True, slots=True, eq=False)
class Quota:
    namespace: str
    name: str
    hard: Mapping[str, int]
    used: Mapping[str, int]  # empty without a status
    scopes: tuple[Requirement, ...] = ()

    def covers(self, use: QuotaUse) -> bool:
        scopes = dict(use.scopes)
        return all(rule.accepts(scopes.get(rule.key)) for rule in self.scopes)
