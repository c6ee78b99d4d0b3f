"""The scenario file that `sweep` reads, and what it returns. Both are `kubeplace/v1` formats."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, JsonValue

from kubeplace.models.config import Settings
from kubeplace.models.results import Record, Result

Command = Literal["plan", "capacity"]


def _as_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


Names = Annotated[list[str], BeforeValidator(_as_list, json_schema_input_type=str | list[str])]
Values = Annotated[list[Any], Field(min_length=1), BeforeValidator(_as_list)]


class _Typed(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)  # a zone or a scenario may be named 1


class ScenarioOptions(_Typed):
    """The options of `plan` and `capacity`. One that is absent or null has its usual default."""

    catalog: str | None = None
    config: str | None = None
    enable: Names | None = None
    disable: Names | None = None
    scale: float | None = None
    replicas: Literal["min", "current", "max"] | None = None
    headroom: float | None = None
    time_limit: float | None = None
    iterations: int | None = None
    seed: int | None = None
    max_moves: int | None = Field(default=None, description="In `defaults`, only for plan.")
    drain: Names | None = Field(default=None, description="Only for plan.")
    zones: Names | None = Field(default=None, description="This and the rest: only for capacity.")
    types: Names | None = None
    arch: Names | None = None
    survive: Literal["none", "node", "zone"] | None = None
    keep_nodes: bool | None = None
    node_fee: float | None = None
    max_types: int | None = None


class Scenario(_Typed):
    name: str = Field(min_length=1)
    command: Command
    inputs: Names = Field(min_length=1, description="Paths, from the scenario file's folder.")
    options: ScenarioOptions = ScenarioOptions()
    grid: dict[str, Values] = Field(default={}, description="Each combination is one row.")


class Scenarios(Settings):
    api_version: Literal["kubeplace/v1"] = "kubeplace/v1"
    kind: Literal["Scenarios"] = "Scenarios"
    defaults: ScenarioOptions = Field(
        default=ScenarioOptions(), description="For every scenario whose command has the option."
    )
    scenarios: list[Scenario] = Field(min_length=1)


class SweepRow(Record):
    scenario: str
    command: Command
    settings: dict[str, JsonValue] = Field(default={}, description="Its values from the grid.")
    status: Literal["optimal", "feasible", "error"]
    ok: bool = Field(default=False, description="Whether the command would have exited with 0.")
    hourly: float | None = Field(default=None, description="After the plan, or of the new nodes.")
    lower_bound: float | None = None
    today: float | None = Field(default=None, description="Of the nodes in the input.")
    nodes: int | None = Field(default=None, description="Left after the plan, or bought.")
    moves: int | None = None
    unplaced: int | None = Field(default=None, description="With those stranded by some loss.")
    seconds: float | None = None
    error: str | None = None


class Sweep(Result):
    kind: Literal["Sweep"] = "Sweep"
    rows: list[SweepRow]
    notices: list[str] = Field(default=[])
