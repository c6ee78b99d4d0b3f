"""The keywords of each API function, for editors and type checkers.

Generated from `Options` by `python -m tests.tools.make_keywords > models/keywords.py`.
"""

from collections.abc import Callable, Iterable, Mapping
from os import PathLike
from threading import Event
from typing import Any, Literal, TypedDict

from kubeplace.models.catalog import Catalog
from kubeplace.models.config import Config
from kubeplace.models.pod import Pod


class SweepKeywords(TypedDict, total=False):
    plugins: Iterable[Any] | None
    workers: int | None
    scheduler: str | None
    progress: Callable[..., Any] | None
    stop: Event | None
    report: str | PathLike[str] | None
    plot: str | PathLike[str] | None


class SimulateKeywords(TypedDict, total=False):
    config: str | PathLike[str] | Mapping[str, Any] | Config | None
    enable: Iterable[str] | None
    disable: Iterable[str] | None
    plugins: Iterable[Any] | None
    catalog: str | PathLike[str] | Catalog | None
    max_moves: int | None
    drain: Iterable[str] | None
    headroom: float | None
    replicas: Literal["min", "current", "max"] | None
    hold: Callable[[Pod], str | None] | None


class VerifyKeywords(SimulateKeywords, total=False):
    pass


class ApplyKeywords(TypedDict, total=False):
    config: str | PathLike[str] | Mapping[str, Any] | Config | None
    enable: Iterable[str] | None
    disable: Iterable[str] | None
    plugins: Iterable[Any] | None
    catalog: str | PathLike[str] | Catalog | None
    hold: Callable[[Pod], str | None] | None
    dry_run: bool | None
    parallel: int | None
    timeout: float | None
    cordon: bool | None
    best_effort: bool | None
    confirm: Callable[..., Any] | None
    progress: Callable[..., Any] | None
    stop: Event | None


class ExplainKeywords(SimulateKeywords, total=False):
    time_limit: float | None
    iterations: int | None
    seed: int | None
    workers: int | None
    progress: Callable[..., Any] | None
    stop: Event | None


class FindCandidatesKeywords(ExplainKeywords, total=False):
    pass


class PlanKeywords(ExplainKeywords, total=False):
    report: str | PathLike[str] | None


class PreemptKeywords(PlanKeywords, total=False):
    solver: Literal["cpsat", "dfs"] | None


class CapacityKeywords(TypedDict, total=False):
    config: str | PathLike[str] | Mapping[str, Any] | Config | None
    enable: Iterable[str] | None
    disable: Iterable[str] | None
    plugins: Iterable[Any] | None
    catalog: str | PathLike[str] | Catalog | None
    max_moves: int | None
    headroom: float | None
    replicas: Literal["min", "current", "max"] | None
    zones: Iterable[str] | None
    types: Iterable[str] | None
    arch: Iterable[str] | None
    survive: Literal["node", "zone"] | None
    keep_nodes: bool | None
    scale: float | None
    node_fee: float | None
    max_types: int | None
    time_limit: float | None
    iterations: int | None
    seed: int | None
    workers: int | None
    progress: Callable[..., Any] | None
    stop: Event | None
    report: str | PathLike[str] | None
    write_cluster: str | PathLike[str] | None


class RebalanceKeywords(TypedDict, total=False):
    config: str | PathLike[str] | Mapping[str, Any] | Config | None
    enable: Iterable[str] | None
    disable: Iterable[str] | None
    plugins: Iterable[Any] | None
    catalog: str | PathLike[str] | Catalog | None
    max_moves: int | None
    drain: Iterable[str] | None
    headroom: float | None
    namespace: Iterable[str] | None
    exclude_namespace: Iterable[str] | None
    selector: str | None
    min_saving: float | None
    dry_run: bool | None
    parallel: int | None
    timeout: float | None
    cordon: bool | None
    best_effort: bool | None
    confirm: Callable[..., Any] | None
    time_limit: float | None
    iterations: int | None
    seed: int | None
    workers: int | None
    progress: Callable[..., Any] | None
    stop: Event | None
    report: str | PathLike[str] | None
