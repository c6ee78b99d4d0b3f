"""`kubeplace capacity`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from kubeplace.models.errors import InputError
from kubeplace.optimizer.cli import options
from kubeplace.optimizer.cli.inputs import read_input
from kubeplace.optimizer.cli.output import Exit, print_result
from kubeplace.optimizer.cli.progress import search_progress
from kubeplace.optimizer.inputs.files.writing import check_writable
from kubeplace.optimizer.report.fleet_table import fleet_table
from kubeplace.optimizer.report.page import write_report

_Catalog = Annotated[
    Path, Option("--catalog", metavar="CSV", help="The types that can be bought, with prices.")
]


@options.with_flags
def capacity(
    paths: options.Paths = None,
    *,
    catalog: _Catalog,
    output: options.Output = "table",
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    **keywords: Any,
) -> None:
    """Find the cheapest fleet for some workloads.

    Exits with 1 if a pod has no place, or none after a loss.
    """
    from kubeplace.optimizer.capacity_planning.cluster_file import write_cluster_file
    from kubeplace.optimizer.capacity_planning.size import size
    from kubeplace.optimizer.inputs.options import read_options

    report, write_cluster = keywords.get("report"), keywords.get("write_cluster")
    if write_cluster:
        check_writable(write_cluster)
        for given in filter(None, (*(paths or ()), catalog, keywords.get("config"))):
            if write_cluster.exists() and Path(given).exists() and write_cluster.samefile(given):
                raise InputError(
                    f"--write-cluster {write_cluster}: is an input. Name another file."
                )
    cluster = read_input(paths, kubeconfig, context).cluster
    with search_progress(keywords) as callbacks:
        asked = read_options("capacity", keywords | callbacks | {"catalog": catalog})
        result, fleet = size(cluster, asked)
    print_result(result, output, fleet_table)
    # After the result, which a full disk must not cost.
    if write_cluster:
        write_cluster_file(write_cluster, result, fleet)
    if report:
        write_report(report, result, fleet)
    if not result.ok:
        raise typer.Exit(Exit.NO)
