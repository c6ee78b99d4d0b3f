"""The arguments and options that commands share. The API checks their values."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from kubeplace.models.config import Options
from kubeplace.models.errors import InputError
from kubeplace.optimizer.inputs.files.writing import check_writable

Format = Literal["table", "json", "yaml"]

TIME_LIMIT_SECONDS = Options.time_limit_seconds

_NOT_KEYWORDS = {"paths", "output", "report", "yes", "kubeconfig", "context"}


def keywords(command: typer.Context) -> dict[str, Any]:
    """Return the command's options as the API's keywords, which have the same names.

    A command's parameters declare its options to typer, and reach the API through this.
    """
    return {
        name: value
        for name, value in command.params.items()
        if name not in _NOT_KEYWORDS and value is not None
    }


def _number_of(unit: str) -> Callable[[str], float]:
    """Take a number with or without its unit, as kubectl's users write both 30 and 30s."""

    def parse(value: str) -> float:
        try:
            return float(str(value).removesuffix(unit))
        except ValueError:
            raise typer.BadParameter(f"{value!r} is not a number such as 10 or 10{unit}.") from None

    return parse


def _checked_report(path: Path | None) -> Path | None:
    if path is not None:
        path = check_writable(path)
        # `--report cluster.yaml`, with the page's name forgotten, must not cost the user a file.
        if path.is_file() and path.stat().st_size and path.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"--report {path}: this would overwrite that file. Name a FILE.html.")
    return path


Paths = Annotated[
    list[str] | None,
    Argument(
        metavar="PATH",
        show_default=False,
        help="YAML or JSON files, folders, or - for stdin. With none, the live cluster.",
    ),
]
Kubeconfig = Annotated[
    Path | None,
    Option("--kubeconfig", metavar="FILE", help="For the live cluster. Default: as kubectl."),
]
Context = Annotated[
    str | None, Option("--context", metavar="NAME", help="The kubeconfig context to use.")
]
Output = Annotated[Format, Option("--output", "-o", help="How to print the result.")]
Report = Annotated[
    Path | None,
    Option(
        "--report",
        metavar="FILE.html",
        callback=_checked_report,
        help="Also write the result as one self-contained page.",
    ),
]
Config = Annotated[
    Path | None,
    Option(
        "--config",
        metavar="FILE",
        help="A kubeplace Configuration or a KubeSchedulerConfiguration.",
    ),
]
Enable = Annotated[
    list[str] | None, Option("--enable", metavar="PLUGIN", help="Switch a plugin on. Repeatable.")
]
Disable = Annotated[
    list[str] | None, Option("--disable", metavar="PLUGIN", help="Switch a plugin off. Repeatable.")
]
Catalog = Annotated[
    Path | None,
    Option("--catalog", metavar="CSV", help="Prices by instance type, for nodes that state none."),
]
TimeLimit = Annotated[
    float | None,
    Option(
        "--time-limit",
        metavar="SECONDS",
        parser=_number_of("s"),
        show_default=False,
        help=f"For all work between reading and printing. Default: {TIME_LIMIT_SECONDS}.",
    ),
]
Iterations = Annotated[
    int | None,
    Option("--iterations", metavar="N", help="Limit work in place of time, for a repeatable run."),
]
Seed = Annotated[int, Option("--seed", metavar="N", help="Seeds the search.")]
Workers = Annotated[
    int | None, Option("--workers", metavar="N", help="Cores to use. Default: all usable ones.")
]
MaxMoves = Annotated[int | None, Option("--max-moves", metavar="N", help="At most N move steps.")]
Drain = Annotated[
    list[str] | None,
    Option("--drain", metavar="NODE", help="Empty this node, by moves alone. Repeatable."),
]
Headroom = Annotated[
    float,
    Option(
        "--headroom",
        metavar="PERCENT",
        parser=_number_of("%"),
        help="Put no pod where less than this share of cpu or memory would stay free.",
    ),
]
Replicas = Annotated[
    Literal["min", "current", "max"],
    Option("--replicas", help="How many pods a manifest with an HPA stands for."),
]

# Of the commands that change a cluster.
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask first.")]
DryRun = Annotated[bool, Option("--dry-run", help="Check every step, and change nothing.")]
Parallel = Annotated[
    int, Option("--parallel", metavar="N", help="How many steps may be under way at once.")
]
Timeout = Annotated[
    float,
    Option(
        "--timeout",
        metavar="SECONDS",
        parser=_number_of("s"),
        help="To wait for a pod to be Ready, or for a budget.",
    ),
]
Cordon = Annotated[bool, Option("--cordon", help="Cordon the nodes that the steps have emptied.")]
BestEffort = Annotated[
    bool, Option("--best-effort", help="Without the fence, evict anyway. Pods may land anywhere.")
]
