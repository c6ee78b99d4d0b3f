"""Builds values from libyaml's events, within the limits.

PyYAML's own loaders recurse in C, so that deep nesting kills the process; they cannot bound what
aliases expand to; and they keep a node graph many times the size of the file.
"""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from kubeplace.optimizer.inputs.files.fields import shown
from kubeplace.optimizer.inputs.files.limits import (
    MAX_ALIASED_CHARACTERS,
    MAX_ALIASED_VALUES,
    MAX_DEPTH,
)

_Parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_WORDS: dict[str, Any] = dict.fromkeys(("", "~", "null", "Null", "NULL")) | {
    "true": True,
    "false": False,
}
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,30}")
_FLOAT = re.compile(r"[+-]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][+-]?[0-9]+)?")
_NO_KEY: Any = object()


def _resolve(text: str, verbatim: bool) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if _INTEGER.fullmatch(text):
        return int(text)
    if _FLOAT.fullmatch(text) and not (verbatim and repr(float(text)) != text):
        return float(text)
    if not verbatim and text.lower() in ("true", "false"):
        return text.lower() == "true"
    return text


def _refusal(problem: str, event: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)


class _Anchors:
    """Remembers anchored values, and charges each alias with all that it stands for."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self._count = self._characters = 0

    def follow(self, event: Any, depth: int) -> Any:
        if event.anchor not in self.values:
            raise _refusal(f"the alias *{event.anchor} names no complete, earlier anchor", event)
        level = [self.values[event.anchor]]
        while level:
            self._count += len(level)
            self._characters += sum(len(item) for item in level if type(item) is str)
            if self._count > MAX_ALIASED_VALUES or self._characters > MAX_ALIASED_CHARACTERS:
                limit = f"{MAX_ALIASED_VALUES:,} values or {MAX_ALIASED_CHARACTERS >> 20} MiB"
                raise _refusal(f"aliases expand past the limit of {limit}", event)
            if depth > MAX_DEPTH:
                raise _refusal(f"nested deeper than the limit of {MAX_DEPTH} levels", event)
            below: list[Any] = []
            for item in level:
                if type(item) is dict:
                    self._characters += sum(map(len, item))
                    below += item.values()
                elif type(item) is list:
                    below += item
            level, depth = below, depth + 1
        return self.values[event.anchor]


def _merge(mapping: dict[str, Any], event: Any) -> None:
    sources = mapping.pop("<<")
    for source in sources if isinstance(sources, list) else [sources]:
        if not isinstance(source, dict):
            raise _refusal('"<<" merges only mappings', event)
        for key, value in source.items():
            mapping.setdefault(key, value)


def yaml_documents(text: str, *, verbatim: bool) -> Iterator[Any]:
    """Yield each document. Keys and timestamps are always text.

    `verbatim` is for Kubernetes objects. An unquoted scalar then becomes a number or a boolean only
    if it prints as it was written, so the label values 1.10, 007 and no survive.
    """
    next_event = _Parser(text).get_event
    anchors = _Anchors()
    # A dump repeats few distinct scalars very often: resolve and store each once.
    strings: dict[str, str] = {}
    resolved: dict[str, Any] = {}
    stack: list[tuple[Any, Any, str | None]] = []
    parent: Any = None
    key = _NO_KEY
    while (event := next_event()) is not None:
        kind = type(event)
        if kind is yaml.ScalarEvent:
            value = event.value
            if key is _NO_KEY and type(parent) is dict:
                key = strings.setdefault(value, value)
                if key in parent and (len(stack) == 1 or not verbatim):
                    if not (verbatim and key in ("apiVersion", "kind") and "kind" in parent):
                        raise _refusal(f"the key {shown(key)} appears twice", event)
                    # `kubectl get -o yaml >> file` puts no "---" between its lists.
                    yield parent
                    parent = {}
                if event.anchor:
                    anchors.values[event.anchor] = key
                continue
            if not event.implicit[0] and (event.tag or "!").endswith(("!", ":str")):
                value = strings.setdefault(value, value)
            elif value in resolved:
                value = resolved[value]
            else:
                value = resolved.setdefault(value, _resolve(value, verbatim))
            anchor = event.anchor
        elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            if key is _NO_KEY and type(parent) is dict:
                raise _refusal("a key must be text, not a mapping or a list", event)
            if len(stack) == MAX_DEPTH:
                raise _refusal(f"nested deeper than the limit of {MAX_DEPTH} levels", event)
            stack.append((parent, key, event.anchor))
            parent, key = {} if kind is yaml.MappingStartEvent else [], _NO_KEY
            continue
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            value = parent
            if kind is yaml.MappingEndEvent and "<<" in value:
                _merge(value, event)
            parent, key, anchor = stack.pop()
        elif kind is yaml.AliasEvent:
            value, anchor = anchors.follow(event, len(stack)), None
            if key is _NO_KEY and type(parent) is dict:
                if not isinstance(value, str):
                    raise _refusal("a key must be text", event)
                key = value
                continue
        else:
            continue
        if anchor:
            anchors.values[anchor] = value
        if key is not _NO_KEY:
            parent[key], key = value, _NO_KEY
        elif parent is None:
            yield value
        else:
            parent.append(value)
