"""Results as JSON and YAML."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain

import yaml
from pydantic import BaseModel, JsonValue

# Quoted besides what PyYAML itself would misread: Go's parsers take y and n for booleans, and
# YAML 1.2 takes 1e3 and 0o7 for numbers.
_AMBIGUOUS = re.compile(r"[yYnN]|[-+.\d][-+.\w]*")
_RESOLVER = yaml.resolver.Resolver()
_REPRESENTER = yaml.representer.SafeRepresenter()


def to_json(result: BaseModel) -> str:
    return result.model_dump_json(indent=2) + "\n"


def to_yaml(result: BaseModel) -> str:
    # Events go straight to the C emitter: yaml.dump builds a tree in Python, several times slower.
    events = chain(
        (yaml.StreamStartEvent(), yaml.DocumentStartEvent()),
        _events(result.model_dump(mode="json")),
        (yaml.DocumentEndEvent(), yaml.StreamEndEvent()),
    )
    return str(yaml.emit(events, Dumper=yaml.CSafeDumper, width=-1))


def _events(value: JsonValue) -> Iterator[yaml.Event]:
    if isinstance(value, dict):
        yield yaml.MappingStartEvent(None, None, True)
        for key, item in value.items():
            yield _scalar(key)
            yield from _events(item)
        yield yaml.MappingEndEvent()
    elif isinstance(value, list):
        yield yaml.SequenceStartEvent(None, None, True)
        for item in value:
            yield from _events(item)
        yield yaml.SequenceEndEvent()
    else:
        yield _scalar(value)


@lru_cache(maxsize=16_384, typed=True)
def _scalar(value: str | float | None) -> yaml.ScalarEvent:
    if not isinstance(value, str):
        return yaml.ScalarEvent(None, None, (True, False), _REPRESENTER.represent_data(value).value)
    tag = _RESOLVER.resolve(yaml.ScalarNode, value, (True, False))  # type: ignore[no-untyped-call]
    plain = tag == _RESOLVER.DEFAULT_SCALAR_TAG and not _AMBIGUOUS.fullmatch(value)
    return yaml.ScalarEvent(None, None, (plain, True), value)
