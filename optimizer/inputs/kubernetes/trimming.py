"""Cutting an object down to named fields, and its annotations to those that are plain marks."""

import json
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, TypeAlias

# None keeps a value whole, a mapping keeps the fields that it names, and a function decides.
Shape: TypeAlias = "Mapping[str, Shape] | Callable[[Any], object] | None"

# Placement reads these, whatever their values look like.
_READ = re.compile(
    r"(kubeplace|karpenter\.sh|cluster-autoscaler\.kubernetes\.io"
    r"|descheduler\.alpha\.kubernetes\.io)/"
    r"|(scheduler\.alpha\.kubernetes|openshift)\.io/node-selector$"
)
ISTIO_STATUS = "sidecar.istio.io/status"
_SENSITIVE_KEY = re.compile(
    r"secret|token|passw|pwd|credential|auth|private|key\b|cert|licen[cs]e|dsn|webhook"
    r"|env(?!iron|oy)|args?\b|command|cmd|change-cause|applied|original",
    re.IGNORECASE,
)
# Words, numbers and names. Documents, URLs, assignments and command lines need other characters.
_PLAIN_VALUE = re.compile(r"(?!.*://)[\w.,:/%+-]{0,253}", re.ASCII)


def fields(whole: str = "", **shaped: Shape) -> dict[str, Shape]:
    """Return the shape that keeps the space-separated fields whole, and the others as given."""
    return dict.fromkeys(whole.split()) | shaped


def trim(value: Any, shape: Shape) -> Any:
    """Return the part of `value` that `shape` names. A list's shape is that of its elements."""
    if shape is None or value is None:
        return value
    if callable(shape):
        return shape(value)
    if isinstance(value, list):
        return [trim(item, shape) for item in value]
    return {key: trim(item, shape[key]) for key, item in value.items() if key in shape}


def plain_annotations(annotations: Mapping[str, object]) -> dict[str, object]:
    """Keep marks that a plugin may read, and drop what could hold env, args or a secret."""
    kept = {
        key: value
        for key, value in annotations.items()
        if _READ.match(key)
        or (_PLAIN_VALUE.fullmatch(str(value)) and not _SENSITIVE_KEY.search(key))
    }
    if ISTIO_STATUS in annotations:  # the rest of it names Secrets
        kept[ISTIO_STATUS] = json.dumps({"volumes": istio_volumes(str(annotations[ISTIO_STATUS]))})
    return kept


@lru_cache(maxsize=256)
def istio_volumes(status: str) -> tuple[str, ...]:
    """Return the names of the volumes that Istio says it has injected."""
    try:
        return tuple(map(str, json.loads(status)["volumes"]))
    except (ValueError, TypeError, KeyError, RecursionError):
        return ()
