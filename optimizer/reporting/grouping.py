"""Folds reasons that differ only in amounts or numbered names, so that long lists stay short."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from kubeplace.optimizer.reading.quantities import parse_millis

# An amount such as 1.5Gi is one word, and so is a name such as shop/web-7.
_WORD = re.compile(r"([\w%](?:[\w./%-]|,(?=\d))*(?<![.-]))")


class Group(NamedTuple):
    plugin: str
    reason: str  # where the members differ, it gives their range: "needs 2 cpu, 0.1..1.5 free"
    subjects: list[str]


def grouped(entries: Iterable[tuple[str, str, str]]) -> list[Group]:
    """Group (subject, plugin, reason) by plugin and by the reason's shape, largest group first."""
    members: dict[tuple[str, ...], list[tuple[str, list[str]]]] = defaultdict(list)
    for subject, plugin, reason in entries:
        parts = _WORD.split(reason)
        shape = ("0" if any(map(str.isdigit, part)) else part for part in parts)
        members[(plugin, *shape)].append((subject, parts))
    groups = [
        Group(
            plugin,
            "".join(map(_span, zip(*(parts for _, parts in alike), strict=True))),
            list(dict.fromkeys(subject for subject, _ in alike)),
        )
        for (plugin, *_), alike in members.items()
    ]
    return sorted(groups, key=lambda group: -len(group.subjects))


def _span(words: Iterable[str]) -> str:
    low, *higher = sorted(set(words), key=_magnitude)
    return f"{low}..{higher[-1]}" if higher else low


def _magnitude(word: str) -> tuple[int, str]:
    amount = parse_millis(word.replace(",", "").rstrip("%B"))
    return len(word) if amount is None else amount, word  # by length, n9 comes before n10
