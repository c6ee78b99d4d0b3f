"""`kubeplace manifests`."""

from typing import Annotated, Any

import typer
from pydantic import RootModel
from typer import Argument, Option

from kubeplace import optimizer
from kubeplace.optimizer.cli.output import write_stdout
from kubeplace.optimizer.cli.rebalance import rebalance
from kubeplace.optimizer.inputs.files.formats import to_yaml


def manifests(
    args: Annotated[
        list[str] | None,
        Argument(metavar="[-- ARG...]", help="Further arguments for the CronJob's rebalance."),
    ] = None,
    image: Annotated[
        str | None, Option("--image", metavar="IMAGE", help="Add a CronJob that runs this image.")
    ] = None,
    schedule: Annotated[
        str | None, Option(metavar="CRON", help="When the CronJob runs. Default: hourly.")
    ] = None,
    namespace: Annotated[
        str, Option("--namespace", "-n", metavar="NAME", help="For the account and the CronJob.")
    ] = "kubeplace",
    restrict_to: Annotated[
        list[str] | None,
        Option(metavar="NAMESPACE", help="Let the account touch pods only here. Repeatable."),
    ] = None,
    cordon: Annotated[
        bool, Option("--cordon", help="Let the account cordon nodes, and the CronJob do so.")
    ] = False,
) -> None:
    """Print what apply needs installed, for `kubectl apply -f -`."""
    if args:
        # Now, and not in a Job's log an hour from now.
        app = typer.Typer(add_completion=False, rich_markup_mode=None)
        app.command()(rebalance)
        typer.main.get_command(app).make_context("kubeplace rebalance", list(args))
    objects = optimizer.manifests(
        image=image,
        schedule=schedule,
        namespace=namespace,
        restrict_to=restrict_to or (),
        cordon=cordon,
        args=args or (),
    )
    write_stdout("---\n".join(to_yaml(RootModel[Any](obj)) for obj in objects))
