"""`kubeplace uncordon`."""

from typing import Annotated

from typer import Argument, Option

from kubeplace import optimizer
from kubeplace.optimizer.cli import options
from kubeplace.optimizer.cli.output import print_result


def uncordon(
    nodes: Annotated[
        list[str] | None, Argument(metavar="NODE", show_default=False, help="Default: all.")
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Name the nodes, and change nothing.")
    ] = False,
    output: options.Output = "table",
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Lift the cordons that kubeplace has set. Those of others stay."""
    from kubeplace.optimizer.kube.kubeconfig import connect
    from kubeplace.optimizer.report.apply_table import uncordon_table

    result = optimizer.uncordon(connect(kubeconfig, context).client, nodes or (), dry_run=dry_run)
    print_result(result, output, uncordon_table)
