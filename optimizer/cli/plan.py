"""`kubeplace plan`."""

from kubeplace import optimizer
from kubeplace.optimizer.cli import options
from kubeplace.optimizer.cli.inputs import read_input
from kubeplace.optimizer.cli.output import print_result
from kubeplace.optimizer.cli.watching import watching
from kubeplace.optimizer.reporting.plan_table import plan_table


def plan(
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
    time_limit: options.TimeLimit = options.TIME_LIMIT_SECONDS,
    iterations: options.Iterations = None,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Find the steps that make a cluster cheapest and rule-abiding.

    Changes nothing. Exits with 1 if a --drain node cannot be emptied.
    """
    cluster, hold = read_input(paths, kubeconfig, context)
    with watching(time_limit) as watch:
        result = optimizer.plan(
            cluster,
            config=config,
            enable=enable or (),
            disable=disable or (),
            catalog=catalog,
            max_moves=max_moves,
            drain=drain or (),
            headroom=headroom,
            replicas=replicas,
            time_limit=time_limit,
            iterations=iterations,
            seed=seed,
            workers=workers,
            report=report,
            hold=hold,
            progress=watch.progress,
            stop=watch.stop,
        )
    drained = all(violation.plugin != "Drain" for violation in result.violations)
    print_result(result, output, plan_table, ok=drained)
