"""Reads a scenario file, and unfolds each grid into single runs."""

import math
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from pydantic.alias_generators import to_camel

from kubeplace.models.errors import InputError
from kubeplace.models.options import OPTIONS, options_of, written_type
from kubeplace.models.snapshot import Snapshot
from kubeplace.models.sweep import Command, Scenario, ScenarioOptions, Scenarios, SweepRow
from kubeplace.optimizer.inputs import read_document, validated
from kubeplace.optimizer.inputs.files.documents import FilePath, name_of
from kubeplace.optimizer.inputs.files.fields import shown

MAX_ROWS = 10_000


@dataclass(frozen=True)
class Point:
    """One run. Its paths are as this process can open them."""

    scenario: str
    command: Command
    inputs: tuple[str | Snapshot, ...]
    settings: dict[str, Any]  # its values from the grid, as they were written
    options: dict[str, Any]  # keyword arguments

    def row(self, **figures: Any) -> SweepRow:
        return SweepRow(
            scenario=self.scenario, command=self.command, settings=self.settings, **figures
        )

    def failed(self, error: object) -> SweepRow:
        # Only an InputError's message stands on its own.
        unexpected = isinstance(error, BaseException) and not isinstance(error, InputError)
        return self.row(status="error", error=f"{type(error).__name__}: " * unexpected + str(error))


def read_points(source: FilePath | Mapping[str, Any]) -> list[Point]:
    if isinstance(source, Mapping):
        data, origin, folder = dict(source), "scenarios", Path()
    else:
        data, origin = read_document(source, "a scenario file"), name_of(source)
        folder = Path(source).parent
    file = validated(Scenarios, _without_nulls(data), origin)
    for name, count in Counter(scenario.name for scenario in file.scenarios).items():
        if count > 1:
            raise InputError(f"{origin}: {count} scenarios are named {shown(name)}. Rename one.")
    rows = sum(math.prod(map(len, scenario.grid.values())) for scenario in file.scenarios)
    if rows > MAX_ROWS:
        raise InputError(
            f"{origin}: the grids make {rows:,} rows, above the limit of {MAX_ROWS:,}."
        )
    return [
        point
        for scenario in file.scenarios
        for point in _unfold(scenario, file.defaults, folder, f"{origin}: {shown(scenario.name)}")
    ]


def _without_nulls(data: dict[str, Any]) -> dict[str, Any]:
    """A key with nothing after it, as when its lines are commented out, takes its default."""
    data = {key: value for key, value in data.items() if value is not None}
    if isinstance(scenarios := data.get("scenarios"), list):
        data["scenarios"] = [
            {k: v for k, v in one.items() if v is not None} if isinstance(one, dict) else one
            for one in scenarios
        ]
    return data


def _given(options: ScenarioOptions) -> dict[str, Any]:
    return options.model_dump(by_alias=False, exclude_unset=True)


def _unfold(
    scenario: Scenario, defaults: ScenarioOptions, folder: Path, where: str
) -> Iterator[Point]:
    def resolved(path: str) -> str:
        # Unlike Path's, this expanduser leaves an unknown user's name alone.
        return path and str(folder / os.path.expanduser(path))  # noqa: PTH111

    foreign = OPTIONS.keys() - options_of(scenario.command) - {"scale"}  # the worker scales a plan
    shared = {key: value for key, value in _given(defaults).items() if key not in foreign}
    if scenario.command == "capacity":  # where it means something else than a move budget
        shared.pop("max_moves", None)
    for values in product(*scenario.grid.values()):
        chosen = validated(
            ScenarioOptions, dict(zip(scenario.grid, values, strict=True)), f"{where}: grid"
        )
        own = _given(scenario.options) | _given(chosen)
        if wrong := sorted(foreign & own.keys()):
            raise InputError(f"{where}: {scenario.command} has no option {to_camel(wrong[0])}.")
        options = {key: value for key, value in (shared | own).items() if value is not None}
        options = {k: v for k, v in options.items() if v != "none" or written_type(k) is str}
        options |= {key: resolved(options[key]) for key in options if OPTIONS[key].file}
        written = chosen.model_dump(exclude_unset=True)
        keys = (key if key in written else to_camel(key) for key in scenario.grid)
        settings = {key: written[key] for key in keys}
        inputs = tuple(resolved(one) if isinstance(one, str) else one for one in scenario.inputs)
        yield Point(scenario.name, scenario.command, inputs, settings, options)
