"""`kubeplace preempt`."""

from typing import Annotated, Literal

import typer
from typer import Option

from kubeplace import optimizer
from kubeplace.optimizer.cli import options
from kubeplace.optimizer.cli.inputs import read_input
from kubeplace.optimizer.cli.output import Exit, print_result
from kubeplace.optimizer.cli.watching import watching
from kubeplace.optimizer.inputs import expand
from kubeplace.optimizer.report.page import write_report
from kubeplace.optimizer.report.plan_table import preemption_table


def preempt(
    command: typer.Context,
    pod: Annotated[str, Option(metavar="NS/NAME", help="The pending pod to make room for.")],
    paths: options.Paths = None,
    solver: Annotated[
        Literal["cpsat", "dfs"], Option(help="dfs is an exhaustive baseline for small clusters.")
    ] = "cpsat",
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
    """Find the pods to evict for a pending pod.

    Victims may be on any nodes, and no pod is moved. Changes nothing. Exits with 1 if there is
    no way.
    """
    cluster, hold = read_input(paths, kubeconfig, context)
    with watching(time_limit, iterations) as watch:
        result = optimizer.preempt(
            cluster,
            **options.keywords(command),
            hold=hold,
            progress=watch.progress,
            stop=watch.stop,
        )
    print_result(result, output, preemption_table)
    if report:
        write_report(report, result, expand(cluster, replicas=replicas), kind="Preemption")
    if not any(step.action == "bind" for step in result.steps):
        raise typer.Exit(Exit.NO)
