"""Label selectors and node selectors."""

import re
from collections.abc import Mapping
from typing import NamedTuple

Labels = Mapping[str, str]

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")
_TERM = re.compile(
    r"(?P<not>!\s*)?(?P<key>\w[\w./-]*)"
    r"(?:\s*(?P<sign>==?|!=|[<>](?=\s*\d+$))\s*(?P<value>[\w.-]*)"
    r"|\s+(?P<set>in|notin)\s*\((?P<values>[\w.,\s-]*)\))?",
    re.ASCII,
)
_OPERATORS = {"=": "In", "==": "In", "!=": "NotIn", ">": "Gt", "<": "Lt"}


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


def parse_selector(query: str) -> Selector:
    """Read a label selector as kubectl's --selector takes it, or raise ValueError."""
    requirements = []
    for term in re.split(r",(?![^(]*\))", query):
        found = _TERM.fullmatch(term.strip())
        if not found or (found["not"] and (found["sign"] or found["set"])):
            raise ValueError(
                f"{query!r}: {term.strip()!r} is no condition on a label. Write conditions such as "
                "app=web, app!=web, 'tier in (a,b)', tier or '!tier', with commas between."
            )
        if found["set"]:
            operator = "In" if found["set"] == "in" else "NotIn"
            values = tuple(value.strip() for value in found["values"].split(","))
        elif found["sign"]:
            operator, values = _OPERATORS[found["sign"]], (found["value"],)
        else:
            operator, values = "DoesNotExist" if found["not"] else "Exists", ()
        requirements.append(Requirement(found["key"], operator, values))
    return Selector(tuple(requirements))
