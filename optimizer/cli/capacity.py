"""`kubeplace capacity`."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

from kubeplace.models.errors import InputError
from kubeplace.optimizer.cli import options
from kubeplace.optimizer.cli.inputs import read_input
from kubeplace.optimizer.cli.output import Exit, print_result
from kubeplace.optimizer.cli.watching import watching
from kubeplace.optimizer.inputs.files.writing import check_writable
from kubeplace.optimizer.report.fleet_table import fleet_table
from kubeplace.optimizer.report.page import write_report

_Catalog = Annotated[
    Path, Option("--catalog", metavar="CSV", help="The types that can be bought, with prices.")
]
_Zones = Annotated[
    list[str] | None,
    Option("--zones", metavar="A,B,C", help="Where to buy. Default: the input's zones, else one."),
]
_Types = Annotated[
    list[str] | None,
    Option("--types", metavar="GLOB", help="Buy only types that match, such as 'm6*'. Repeatable."),
]
_Arch = Annotated[
    list[str] | None,
    Option("--arch", metavar="A,B", help="What the images run on. Default: amd64."),
]
_Survive = Annotated[
    Literal["node", "zone"] | None,
    Option("--survive", help="Every pod keeps a place after the loss of any one of these."),
]
_MaxMoves = Annotated[
    int | None,
    Option("--max-moves", metavar="0", help="After a loss, the other pods must stay in place."),
]
_KeepNodes = Annotated[bool, Option("--keep-nodes", help="Say what to add to the input's nodes.")]
_Scale = Annotated[
    float, Option("--scale", metavar="FACTOR", help="Multiply each workload's replicas.")
]
_NodeFee = Annotated[
    float, Option("--node-fee", metavar="PRICE", help="What each node costs an hour besides.")
]
_MaxTypes = Annotated[
    int | None, Option("--max-types", metavar="N", help="Buy at most N different types.")
]
_WriteCluster = Annotated[
    Path | None,
    Option("--write-cluster", metavar="FILE", help="Also write the fleet as a cluster file."),
]


def capacity(
    paths: options.Paths = None,
    *,
    catalog: _Catalog,
    output: options.Output = "table",
    report: options.Report = None,
    write_cluster: _WriteCluster = None,
    zones: _Zones = None,
    types: _Types = None,
    arch: _Arch = None,
    survive: _Survive = None,
    max_moves: _MaxMoves = None,
    keep_nodes: _KeepNodes = False,
    scale: _Scale = 1,
    node_fee: _NodeFee = 0,
    max_types: _MaxTypes = None,
    headroom: options.Headroom = 0,
    replicas: options.Replicas = "current",
    config: options.Config = None,
    enable: options.Enable = None,
    disable: options.Disable = None,
    time_limit: options.TimeLimit = None,
    iterations: options.Iterations = None,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Find the cheapest fleet for some workloads.

    Exits with 1 if a pod has no place, or none after a loss.
    """
    from kubeplace.optimizer.capacity_planning.cluster_file import write_cluster_file
    from kubeplace.optimizer.capacity_planning.size import CapacityOptions, size

    if write_cluster:
        check_writable(write_cluster)
        for given in filter(None, (*(paths or ()), catalog, config)):
            if write_cluster.exists() and Path(given).exists() and write_cluster.samefile(given):
                raise InputError(
                    f"--write-cluster {write_cluster}: is an input. Name another file."
                )
    cluster = read_input(paths, kubeconfig, context).cluster
    with watching(time_limit, iterations) as watch:
        result, fleet = size(
            cluster,
            CapacityOptions(zones, types, arch, survive, keep_nodes, scale, node_fee, max_types),
            {
                "catalog": catalog,
                "config": config,
                "enable": enable or (),
                "disable": disable or (),
                "max_moves": max_moves,
                "headroom": headroom,
                "replicas": replicas,
                "time_limit": time_limit,
                "iterations": iterations,
                "seed": seed,
                "workers": workers,
                "progress": watch.progress,
                "stop": watch.stop,
            },
        )
    print_result(result, output, fleet_table)
    # After the result, which a full disk must not cost.
    if write_cluster:
        write_cluster_file(write_cluster, result, fleet)
    if report:
        write_report(report, result, fleet)
    if not result.ok:
        raise typer.Exit(Exit.NO)
