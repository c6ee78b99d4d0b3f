"""Checks the keyword arguments that the API's functions share, and compiles with them."""

import math
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from threading import Event
from typing import Any, Literal, TypedDict

from kubeplace.models.catalog import Catalog
from kubeplace.models.config import Config, Options
from kubeplace.models.errors import InputError
from kubeplace.models.pod import Pod
from kubeplace.models.progress import Progress
from kubeplace.models.snapshot import Snapshot
from kubeplace.optimizer.inputs import expand, load, read_catalog, read_config
from kubeplace.optimizer.inputs.files.documents import FilePath
from kubeplace.optimizer.inputs.files.writing import check_writable
from kubeplace.optimizer.problem.clock import Clock
from kubeplace.optimizer.problem.rules import Rules
from kubeplace.plugins.base import Plugin
from kubeplace.plugins.registry import FILTERS, select_plugins

ITERATION_SECONDS = 0.05  # the counted work of one iteration: about one small CP-SAT model
_MOST_WORKERS = 256


class Keywords(TypedDict, total=False):
    """Each command-line option is the keyword of the same name."""

    config: FilePath | Mapping[str, Any] | Config | None
    enable: Iterable[str]
    disable: Iterable[str]
    plugins: Iterable[Plugin | type[Plugin]]
    catalog: FilePath | Catalog | None
    time_limit: float | None
    iterations: int | None
    seed: int
    workers: int | None
    max_moves: int | None
    drain: Iterable[str]
    headroom: float
    replicas: Literal["min", "current", "max"]
    report: FilePath | None
    hold: Callable[[Pod], str | None] | None  # why a pod is out of this run's reach
    progress: Callable[[Progress], None] | None
    stop: Event | None  # once set, the best result so far is returned


@dataclass(frozen=True)
class Run:
    """One call's options, checked. Its clock starts when it is made."""

    options: Options
    clock: Clock
    keywords: Keywords

    @classmethod
    def start(cls, keywords: Keywords) -> "Run":
        if unknown := keywords.keys() - Keywords.__optional_keys__:
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        keywords = keywords | {
            "enable": _names(keywords.get("enable")),
            "disable": _names(keywords.get("disable")),
            "plugins": list(keywords.get("plugins") or ()),
        }
        options = _options(keywords)
        if report := keywords.get("report"):
            check_writable(report)
        stop = keywords.get("stop") or Event()
        clock = Clock(options.time_limit_seconds, stopped=stop.is_set)
        if options.iterations is not None:
            real = clock
            clock = Clock(options.iterations * ITERATION_SECONDS, True, lambda: not real.left)
        return cls(options, clock, keywords)

    def snapshot(self, cluster: object) -> Snapshot:
        """Load the input if need be, and give its manifests their pods."""
        snapshot = cluster if isinstance(cluster, Snapshot) else load(cluster)
        return expand(snapshot, replicas=self.keywords.get("replicas", "current"))

    def rules(self, snapshot: Snapshot, alone: Collection[str] = ()) -> Rules:
        """Compile with fresh plugins. The pods named in `alone` each get a group of their own."""
        keywords = self.keywords
        plugins = select_plugins(
            self.options.config, [*keywords["enable"]], [*keywords["disable"]], keywords["plugins"]
        )
        rules = Rules.compile(snapshot, plugins, self.options, alone)
        if off := {plugin.name for plugin in FILTERS} - {plugin.name for plugin, _ in plugins}:
            rules.cluster.notices.append(
                f"With {', '.join(sorted(off))} off, kube-scheduler may refuse these steps."
            )
        return rules


def _names(names: Iterable[str] | None) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(dict.fromkeys(names or ()))


def _check(
    option: str, value: object, least: int, below: float = math.inf, whole: bool = True
) -> None:
    kind = int if whole else int | float
    if value is not None and not (isinstance(value, kind) and least <= value < below):
        wanted = "a whole number" if whole else "a number"
        upto = f"and below {below}" if below < math.inf else "up"
        raise InputError(f"--{option}: {value!r} is not {wanted} from {least} {upto}.")


def _options(keywords: Keywords) -> Options:
    limit, iterations = keywords.get("time_limit"), keywords.get("iterations")
    _check("time-limit", limit, 0, whole=False)
    _check("iterations", iterations, 1)
    _check("seed", keywords.get("seed"), 0)
    _check("workers", keywords.get("workers"), 1, _MOST_WORKERS + 1)
    _check("max-moves", keywords.get("max_moves"), 0, 2**31)
    _check("headroom", keywords.get("headroom"), 0, 100, whole=False)
    if limit == 0:
        raise InputError(
            "--time-limit: 0 leaves no time to plan. Give a number of seconds above 0."
        )
    if limit is None:  # a default must not cut a repeatable run short on a slow machine
        limit = Options.time_limit_seconds if iterations is None else math.inf
    config, catalog = keywords.get("config"), keywords.get("catalog") or {}
    return Options(
        config=Config() if config is None else read_config(config),
        catalog=catalog if isinstance(catalog, Mapping) else read_catalog(catalog),
        time_limit_seconds=limit,
        iterations=iterations,
        seed=keywords.get("seed") or 0,
        workers=keywords.get("workers") or _usable_cores(),
        max_moves=keywords.get("max_moves"),
        drain=_names(keywords.get("drain")),
        headroom_percent=keywords.get("headroom") or 0,
        hold=keywords.get("hold"),
    )


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
