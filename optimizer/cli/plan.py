"""`kubeplace plan`."""

import typer

from kubeplace import optimizer
from kubeplace.optimizer.cli import options
from kubeplace.optimizer.cli.inputs import read_input
from kubeplace.optimizer.cli.output import Exit, print_result
from kubeplace.optimizer.cli.watching import watching
from kubeplace.optimizer.inputs import expand
from kubeplace.optimizer.report.page import write_report
from kubeplace.optimizer.report.plan_table import plan_table


def plan(
    command: typer.Context,
    paths: options.Paths = None,
    output: options.Output = "table",
    report: options.Report = None,
    config: options.Config = None,
    enable: options.Enable = None,
    disable: options.Disable = None,
    catalog: options.Catalog = None,
    max_moves: options.MaxMoves = None,
    drain: options.Drain = None,
    headroom: options.Headroom = 0,
    replicas: options.Replicas = "current",
    time_limit: options.TimeLimit = None,
    iterations: options.Iterations = None,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Find the steps to a cheaper, rule-abiding cluster.

    Changes nothing. Exits with 1 if a --drain node cannot be emptied.
    """
    cluster, hold = read_input(paths, kubeconfig, context)
    with watching(time_limit, iterations) as watch:
        result = optimizer.plan(
            cluster,
            **options.keywords(command),
            hold=hold,
            progress=watch.progress,
            stop=watch.stop,
        )
    print_result(result, output, plan_table)
    if report:  # after the result, which a full disk must not cost
        write_report(report, result, expand(cluster, replicas=replicas))
    if any(violation.plugin == "Drain" for violation in result.violations):
        raise typer.Exit(Exit.NO)
