"""`kubeplace snapshot`, `apply`, `rebalance` and `manifests`."""

import logging
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Event
from typing import Annotated, Any, Literal

import typer
from pydantic import RootModel
from rich.console import Console, Group
from typer import Argument, Option

from kubeplace import optimizer
from kubeplace.models.errors import InputError
from kubeplace.models.outcomes import StepOutcome
from kubeplace.models.results import Plan
from kubeplace.optimizer.cli import options
from kubeplace.optimizer.cli.output import print_result, write_stdout
from kubeplace.optimizer.reporting.formats import to_json, to_yaml
from kubeplace.optimizer.reporting.plan_table import plan_table
from kubeplace.optimizer.reporting.wording import counted, printable

log = logging.getLogger(__name__)

Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask first.")]
DryRun = Annotated[bool, Option("--dry-run", help="Check every step, and change nothing.")]
Parallel = Annotated[
    int, Option("--parallel", metavar="N", help="How many steps may be under way at once.")
]
Timeout = Annotated[
    float,
    Option("--timeout", metavar="SECONDS", help="To wait for a pod to be Ready, or for a budget."),
]
Cordon = Annotated[bool, Option("--cordon", help="Cordon the nodes that the steps have emptied.")]
BestEffort = Annotated[
    bool, Option("--best-effort", help="Without the fence, evict anyway. Pods may land anywhere.")
]


def snapshot(
    output: Annotated[
        Literal["json", "yaml"], Option("--output", "-o", help="How to print it.")
    ] = "json",
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Print the live cluster as a file that the other commands read.

    It keeps only what planning needs: no env, args, images or secrets.
    """
    from kubeplace.optimizer.live.connection import connect
    from kubeplace.optimizer.live.listing import as_list, list_objects
    from kubeplace.optimizer.live.transport import Api

    # Not loaded first: a cluster that kubeplace cannot load is just what a bug report needs.
    listed = RootModel[Any](as_list(list_objects(Api(connect(kubeconfig, context).client))))
    write_stdout(to_json(listed) if output == "json" else to_yaml(listed))


def apply(
    plan: Annotated[Path, Option(metavar="FILE", help="What plan -o json or -o yaml printed.")],
    yes: Yes = False,
    dry_run: DryRun = False,
    output: options.Output = "table",
    parallel: Parallel = 8,
    timeout: Timeout = 300,
    cordon: Cordon = False,
    best_effort: BestEffort = False,
    config: options.Config = None,
    enable: options.Enable = None,
    disable: options.Disable = None,
    catalog: options.Catalog = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Carry a plan out on the live cluster.

    Give the --config, --enable and --disable that it was made with. Exits with 1 unless every step
    was done.
    """
    from kubeplace.optimizer.live.connection import connect
    from kubeplace.optimizer.live.tables import apply_table
    from kubeplace.optimizer.reading import read_plan

    steps, connection = read_plan(plan), connect(kubeconfig, context)
    with _logging(), _stop_on_signals() as stop:
        result = optimizer.apply(
            connection.client,
            steps,
            dry_run=dry_run,
            parallel=parallel,
            timeout=timeout,
            cordon=cordon,
            best_effort=best_effort,
            config=config,
            enable=enable or (),
            disable=disable or (),
            catalog=catalog,
            confirm=_confirmation(str(connection), yes),
            progress=None if dry_run else _log_outcome,
            stop=stop,
        )
    print_result(result, output, apply_table, ok=result.status == "complete")


def rebalance(
    yes: Yes = False,
    dry_run: DryRun = False,
    output: options.Output = "table",
    max_moves: options.MaxMoves = 10,
    min_saving: Annotated[
        float, Option(metavar="PRICE", help="Do nothing for less than this an hour.")
    ] = 0.01,
    namespace: Annotated[
        list[str] | None,
        Option("--namespace", "-n", metavar="NAME", help="Touch pods only here. Repeatable."),
    ] = None,
    exclude_namespace: Annotated[
        list[str] | None, Option(metavar="NAME", help="Touch no pods here. Repeatable.")
    ] = None,
    selector: Annotated[
        str | None,
        Option("--selector", "-l", metavar="QUERY", help="Touch only pods with these labels."),
    ] = None,
    parallel: Parallel = 8,
    timeout: Timeout = 300,
    cordon: Cordon = False,
    best_effort: BestEffort = False,
    report: options.Report = None,
    config: options.Config = None,
    enable: options.Enable = None,
    disable: options.Disable = None,
    catalog: options.Catalog = None,
    drain: options.Drain = None,
    headroom: options.Headroom = 0,
    time_limit: options.TimeLimit = None,
    iterations: options.Iterations = None,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Snapshot, plan and apply in one run, as a batch job.

    Exits with 1 if the run stopped early or a --drain node was not emptied.
    """
    from kubeplace.optimizer.live.connection import connect
    from kubeplace.optimizer.live.tables import rebalance_table

    connection = connect(kubeconfig, context)
    with _logging(), _stop_on_signals() as stop:
        result = optimizer.rebalance(
            connection.client,
            max_moves=max_moves,
            min_saving=min_saving,
            namespace=namespace or (),
            exclude_namespace=exclude_namespace or (),
            selector=selector,
            report=report,
            config=config,
            enable=enable or (),
            disable=disable or (),
            catalog=catalog,
            drain=drain or (),
            headroom=headroom,
            time_limit=time_limit,
            iterations=iterations,
            seed=seed,
            workers=workers,
            dry_run=dry_run,
            parallel=parallel,
            timeout=timeout,
            cordon=cordon,
            best_effort=best_effort,
            confirm=_confirmation(str(connection), yes),
            progress=None if dry_run else _log_outcome,
            stop=stop,
        )
    print_result(result, output, rebalance_table, ok=result.ok)


def manifests(
    args: Annotated[
        list[str] | None,
        Argument(metavar="[-- ARG...]", help="Further arguments for the CronJob's rebalance."),
    ] = None,
    image: Annotated[
        str | None, Option("--image", metavar="IMAGE", help="Add a CronJob that runs this image.")
    ] = None,
    schedule: Annotated[
        str | None, Option(metavar="CRON", help="When the CronJob runs. Default: hourly.")
    ] = None,
    namespace: Annotated[
        str, Option("--namespace", "-n", metavar="NAME", help="For the account and the CronJob.")
    ] = "kubeplace",
    restrict_to: Annotated[
        list[str] | None,
        Option(metavar="NAMESPACE", help="Let the account touch pods only here. Repeatable."),
    ] = None,
    cordon: Annotated[
        bool, Option("--cordon", help="Let the account cordon nodes, and the CronJob do so.")
    ] = False,
) -> None:
    """Print what apply needs installed, for `kubectl apply -f -`."""
    if args:
        # Now, and not in a Job's log an hour from now.
        app = typer.Typer(add_completion=False, rich_markup_mode=None)
        app.command()(rebalance)
        typer.main.get_command(app).make_context("kubeplace rebalance", list(args))
    objects = optimizer.manifests(
        image=image,
        schedule=schedule,
        namespace=namespace,
        restrict_to=restrict_to or (),
        cordon=cordon,
        args=args or (),
    )
    write_stdout("---\n".join(to_yaml(RootModel[Any](obj)) for obj in objects))


def _confirmation(cluster: str, yes: bool) -> Callable[[Plan], bool]:
    def confirm(plan: Plan) -> bool:
        steps = counted(len(plan.steps), "step")
        if not yes:
            Console(stderr=True).print(Group(*plan_table(plan), ""))
            typer.echo(printable(f"Apply {steps} to {cluster}? [y/N] "), err=True, nl=False)
            with _handling(signal.SIG_DFL):  # there is nothing to clean up yet
                answer = sys.stdin.readline()
            if not answer:
                typer.echo(err=True)
                raise InputError("there is no one to ask. Pass --yes to go ahead, or --dry-run.")
            if answer.strip().lower() not in ("y", "yes"):
                return False
        log.info("applying %s to %s", steps, printable(cluster))
        return True

    return confirm


def _log_outcome(step: StepOutcome) -> None:
    from kubeplace.optimizer.live.tables import outcome_line

    level = logging.INFO if step.outcome == "done" else logging.WARNING
    log.log(level, "%s", printable(outcome_line(step)))


@contextmanager
def _logging() -> Iterator[None]:
    formatter = logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%SZ")
    formatter.converter = time.gmtime
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(formatter)
    logger = logging.getLogger("kubeplace")
    logger.setLevel(logging.INFO)
    logger.propagate = False  # the Kubernetes client may have set up the root logger
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.propagate = True


@contextmanager
def _handling(handler: Callable[[int, Any], None] | signal.Handlers) -> Iterator[None]:
    previous = {
        number: signal.signal(number, handler) for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)


@contextmanager
def _stop_on_signals() -> Iterator[Event]:
    """The first signal ends the run in good order. A second kills it, and its fences time out."""
    stop, parent = Event(), os.getpid()

    def handle(number: int, _: object) -> None:
        forked = os.getpid() != parent
        if forked and number == signal.SIGINT:
            return  # the search that started this worker ends it
        if forked or stop.is_set():
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        stop.set()

    with _handling(handle):
        yield stop
