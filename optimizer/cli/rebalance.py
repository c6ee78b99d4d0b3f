"""`kubeplace rebalance`."""

from typing import Annotated

import typer
from typer import Option

from kubeplace import optimizer
from kubeplace.optimizer.cli import options
from kubeplace.optimizer.cli.output import print_result
from kubeplace.optimizer.cli.supervising import (
    confirmation,
    log_outcome,
    logging_to_stderr,
    stop_on_signals,
)


def rebalance(
    command: typer.Context,
    yes: options.Yes = False,
    dry_run: options.DryRun = False,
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
    parallel: options.Parallel = 8,
    timeout: options.Timeout = 300,
    cordon: options.Cordon = False,
    best_effort: options.BestEffort = False,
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
    from kubeplace.optimizer.kube.kubeconfig import connect
    from kubeplace.optimizer.report.apply_table import rebalance_table

    connection = connect(kubeconfig, context)
    with logging_to_stderr(), stop_on_signals() as stop:
        result = optimizer.rebalance(
            connection.client,
            **options.keywords(command),
            report=report,
            confirm=confirmation(str(connection), yes),
            progress=None if dry_run else log_outcome,
            stop=stop,
        )
    print_result(result, output, rebalance_table, ok=result.ok)
