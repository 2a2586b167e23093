"""`moorage sandbox`"""

from pathlib import Path
from typing import Annotated

import typer

from moorage.kube.errors import InputError


def sandbox(
    nodes: Annotated[
        int, typer.Option(metavar="N", min=0, max=5000, help="How many fake nodes.")
    ] = 4,
    gpus: Annotated[
        int, typer.Option(metavar="N", min=0, max=64, help="How many GPUs each node has.")
    ] = 8,
    scheduler: Annotated[
        bool, typer.Option(help="Run moorage, with every feature, as the default scheduler.")
    ] = True,
    config: Annotated[
        list[Path] | None,
        typer.Option(exists=True, metavar="FILE", help="A configuration file for it. Repeatable."),
    ] = None,
    extended_resource_toleration: Annotated[
        bool,
        typer.Option(
            "--extended-resource-toleration", help="Turn on the admission plugin of that name."
        ),
    ] = False,
) -> None:
    """Run a real local control plane with fake nodes, until Ctrl-C."""
    from moorage.sandbox.nodes import fake_nodes
    from moorage.sandbox.session import run_sandbox

    if config and not scheduler:
        raise InputError("--config is for the sandbox's scheduler; drop it or --no-scheduler")
    plugins = ["ExtendedResourceToleration"] if extended_resource_toleration else []
    run_sandbox(
        fake_nodes(nodes, gpus), config or (), with_scheduler=scheduler, admission_plugins=plugins
    )
