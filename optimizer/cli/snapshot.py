"""`kubeplace snapshot`."""

from typing import Annotated, Any, Literal

from pydantic import RootModel
from typer import Option

from kubeplace.optimizer.cli import options
from kubeplace.optimizer.cli.output import write_stdout
from kubeplace.optimizer.reporting.formats import to_json, to_yaml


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
