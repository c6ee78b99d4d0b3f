"""`kubeplace snapshot`."""

from typing import Annotated, Any, Literal

from pydantic import RootModel
from typer import Option

from kubeplace.optimizer.cli import options
from kubeplace.optimizer.cli.output import write_stdout
from kubeplace.optimizer.inputs.files.formats import to_json, to_yaml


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
    from kubeplace.optimizer.kube.client import Api
    from kubeplace.optimizer.kube.kubeconfig import connect
    from kubeplace.optimizer.kube.snapshot import as_list, list_objects

    # Not loaded first: a cluster that kubeplace cannot load is just what a bug report needs.
    listed = RootModel[Any](as_list(list_objects(Api(connect(kubeconfig, context).client))))
    write_stdout(to_json(listed) if output == "json" else to_yaml(listed))
