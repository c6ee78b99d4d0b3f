"""Checks of the options that the live commands take."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

from kubeplace.models.catalog import Catalog
from kubeplace.models.config import Config
from kubeplace.models.errors import InputError
from kubeplace.models.snapshot import Json
from kubeplace.optimizer.inputs import read_catalog, read_config
from kubeplace.optimizer.inputs.files.documents import FilePath

_NAMESPACE = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
_MAX_PARALLEL = 50
_MAX_TIMEOUT_SECONDS = 86_400


def strings(option: str, values: Iterable[str]) -> list[str]:
    """Return the values as a list. One string is one value, not a list of letters."""
    listed = [values] if isinstance(values, str) else list(values)
    if not all(isinstance(value, str) for value in listed):
        raise InputError(f"{option} takes strings, not {listed!r}.")
    return listed


def namespace_names(option: str, values: Iterable[str]) -> list[str]:
    names = list(dict.fromkeys(strings(option, values)))
    for name in names:
        if not _NAMESPACE.fullmatch(name):
            raise InputError(
                f"{option} {name!r} is not the name of a namespace. Give one name each time, in"
                " lower-case letters, digits and hyphens."
            )
    return names


def within(option: str, value: float, low: float, high: float = math.inf) -> None:
    if not isinstance(value, int | float) or not low <= value <= high:
        limits = f"from {low:g} to {high:g}" if high < math.inf else f"of {low:g} or more"
        raise InputError(f"{option} {value!r}: give a number {limits}.")


def check_pace(parallel: int, timeout: float) -> None:
    within("--parallel", parallel, 1, _MAX_PARALLEL)
    within("--timeout", timeout, 1, _MAX_TIMEOUT_SECONDS)


def read_rules(
    config: Config | FilePath | Json | None,
    enable: Iterable[str],
    disable: Iterable[str],
    plugins: Iterable[Any],
    catalog: Catalog | FilePath | None,
) -> dict[str, Any]:
    """Return arguments for `plan` and `verify` that can be used again, as a pipe cannot."""
    return {
        "config": None if config is None else read_config(config),
        "enable": strings("--enable", enable),
        "disable": strings("--disable", disable),
        "plugins": tuple(plugins),
        "catalog": catalog if isinstance(catalog, Mapping | None) else read_catalog(catalog),
    }
