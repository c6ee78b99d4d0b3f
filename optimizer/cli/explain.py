"""`kubeplace explain`."""

from typing import Annotated, Any

from typer import Option

from kubeplace import optimizer
from kubeplace.models.errors import InputError
from kubeplace.models.results import Explanation
from kubeplace.optimizer.cli import options
from kubeplace.optimizer.cli.inputs import read_input
from kubeplace.optimizer.cli.output import print_result
from kubeplace.optimizer.report.explanation_table import (
    explanation_table,
    node_explanation_table,
)


@options.with_flags
def explain(
    paths: options.Paths = None,
    pod: Annotated[
        str | None, Option(metavar="NS/NAME", help="Where may it run, and why not elsewhere?")
    ] = None,
    node: Annotated[str | None, Option(metavar="NAME", help="What keeps it in use?")] = None,
    output: options.Output = "table",
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    **keywords: Any,
) -> None:
    """Say where a pod may run, or what keeps a node in use."""
    if (pod is None) == (node is None):
        raise InputError("explain needs either --pod NS/NAME or --node NAME.")
    cluster, hold = read_input(paths, kubeconfig, context)
    result = optimizer.explain(cluster, pod=pod, node=node, **keywords, hold=hold)
    if isinstance(result, Explanation):
        print_result(result, output, explanation_table)
    else:
        print_result(result, output, node_explanation_table)
