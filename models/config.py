"""kubeplace's configuration file."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel
from pydantic.json_schema import SkipJsonSchema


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


class Config(Settings):
    api_version: Literal["kubeplace/v1"] = "kubeplace/v1"
    kind: Literal["Configuration"] = "Configuration"
    move_cost: float = Field(default=0.001, ge=0, le=10_000, description="An hour, like prices.")
    plugins: dict[str, PluginSettings] = {}
    movable: Movable = Movable()
    scheduler_names: tuple[str, ...] = Field(
        default=("default-scheduler", "gke.io/optimize-utilization-scheduler"),
        description="Schedulers that run kube-scheduler's filters. Pods of others are not placed.",
    )
    # What a KubeSchedulerConfiguration asked for that kubeplace does not do.
    notices: SkipJsonSchema[tuple[str, ...]] = Field(default=(), exclude=True)
