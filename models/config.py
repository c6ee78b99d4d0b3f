"""kubeplace's configuration file."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel
from pydantic.json_schema import SkipJsonSchema

Policy = Literal["safe", "dense"]


class Settings(BaseModel):
    """Base of all that users write by hand: keys are camelCase, and a misspelt one is an error."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
    )


class PluginSettings(Settings):
    enabled: bool = True
    weight: float = Field(
        default=1, ge=0, le=10_000, description="Multiplies its cost; 0 drops it."
    )
    args: dict[str, Any] = {}


class Movable(Settings):
    """Lets pods move that are otherwise only ever victims."""

    owner_kinds: tuple[str, ...] = Field(default=(), description="Further kinds, such as Job.")
    local_storage: bool = Field(default=False, description="Move pods though local data is lost.")
    scratch_volumes: tuple[str, ...] = Field(
        default=(), description="Names of emptyDir volumes that hold no data, such as cache-*."
    )
    multi_arch: bool = Field(default=False, description="Every image runs on every architecture.")


class PoolSize(Settings):
    min: int | None = Field(default=None, ge=0)
    max: int | None = Field(default=None, ge=0)

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.max is not None and (self.min or 0) > self.max:
            raise ValueError(f"min {self.min} is above max {self.max}")
        return self


class NodeRequirement(Settings):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _has_values(self) -> Self:
        if not self.values and self.operator not in ("Exists", "DoesNotExist"):
            raise ValueError(f"{self.operator} needs values")
        return self


class NodeSelectorTerm(Settings):
    match_expressions: tuple[NodeRequirement, ...] = ()
    match_fields: tuple[NodeRequirement, ...] = ()


class Config(Settings):
    api_version: Literal["kubeplace/v1"] = "kubeplace/v1"
    kind: Literal["Configuration"] = "Configuration"
    policy: Policy | None = Field(default=None, description="safe adds the guards to dense.")
    move_cost: float = Field(default=0.001, ge=0, le=10_000, description="An hour, like prices.")
    plugins: dict[str, PluginSettings] = {}
    movable: Movable = Movable()
    scheduler_names: tuple[str, ...] = Field(
        default=("default-scheduler", "gke.io/optimize-utilization-scheduler"),
        description="Schedulers that run kube-scheduler's filters. Pods of others are not placed.",
    )
    added_affinity: dict[str, tuple[NodeSelectorTerm, ...]] = Field(
        default={}, description="By scheduler name, the only nodes on which it places pods."
    )
    node_pools: dict[str, PoolSize] = Field(default={}, description="Limits on nodes, by pool.")
    # What a KubeSchedulerConfiguration asked for that kubeplace does not do.
    notices: SkipJsonSchema[tuple[str, ...]] = Field(default=(), exclude=True)
