"""Label selectors and node selectors."""

import re
from collections.abc import Mapping
from typing import NamedTuple

Labels = Mapping[str, str]

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")


class Requirement(NamedTuple):
    key: str
    operator: str  # In, NotIn, Exists or DoesNotExist; in node selectors also Gt or Lt
    values: tuple[str, ...] = ()

    def accepts(self, value: str | None) -> bool:
        """Judge the label's value, which is None where the label is absent."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        limit = self.values[0]
        if value is None or not _INTEGER.fullmatch(value) or not _INTEGER.fullmatch(limit):
            return False
        return int(value) > int(limit) if self.operator == "Gt" else int(value) < int(limit)

    def __str__(self) -> str:
        if self.operator == "In" and len(self.values) == 1:
            return f"{self.key}={self.values[0]}"
        values = f" ({', '.join(self.values)})" if self.values else ""
        return f"{self.key} {self.operator}{values}"


class Selector(NamedTuple):
    """All requirements hold, so the empty selector matches all. An absent selector is None."""

    requirements: tuple[Requirement, ...] = ()

    def matches(self, labels: Labels) -> bool:
        return all(rule.accepts(labels.get(rule.key)) for rule in self.requirements)

    def __str__(self) -> str:
        return ", ".join(map(str, self.requirements)) or "any labels"


class NodeTerm(NamedTuple):
    """One of a node affinity's alternatives. A term with no requirement matches no node."""

    labels: Selector = Selector()
    fields: Selector = Selector()  # knows only the key metadata.name

    def __str__(self) -> str:
        return ", ".join(map(str, self.labels.requirements + self.fields.requirements)) or "no node"
