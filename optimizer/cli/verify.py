"""`kubeplace verify`."""

from typing import Annotated

import typer
from typer import Option

from kubeplace import optimizer
from kubeplace.models.errors import InputError
from kubeplace.optimizer.cli import options
from kubeplace.optimizer.cli.inputs import read_input
from kubeplace.optimizer.cli.output import print_notices, print_result
from kubeplace.optimizer.report.plan_table import verification_table


def verify(
    command: typer.Context,
    plan: Annotated[str, Option(metavar="FILE", help="From plan -o json or yaml; - is stdin.")],
    paths: options.Paths = None,
    output: options.Output = "table",
    config: options.Config = None,
    enable: options.Enable = None,
    disable: options.Disable = None,
    catalog: options.Catalog = None,
    max_moves: options.MaxMoves = None,
    drain: options.Drain = None,
    headroom: options.Headroom = 0,
    replicas: options.Replicas = "current",
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Replay a plan, and check that every step is safe.

    Give the --config, --enable, --disable and --replicas that it was made with. Exits with 1 if it
    is not safe.
    """
    if plan == "-" and "-" in (paths or ()):
        raise InputError("stdin can hold the cluster or the plan, but not both. Name a file.")
    cluster, _ = read_input(paths, kubeconfig, context)
    print_notices(cluster.notices)
    result = optimizer.verify(cluster, **options.keywords(command))
    print_result(result, output, verification_table, ok=result.valid)
