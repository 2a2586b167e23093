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
    dra: Annotated[
        bool,
        typer.Option("--dra", help="Offer the GPUs in ResourceSlices, as NVIDIA's driver does."),
    ] = False,
    mig: Annotated[
        bool, typer.Option("--mig", help="Like --dra, with every MIG placement of each GPU too.")
    ] = False,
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
    from moorage.sandbox.nodes import fake_nodes, fake_nodes_with_slices
    from moorage.sandbox.session import run_sandbox

    if config and not scheduler:
        raise InputError("--config is for the sandbox's scheduler; drop it or --no-scheduler")
    plugins = ["ExtendedResourceToleration"] if extended_resource_toleration else []
    with_dra = dra or mig
    run_sandbox(
        fake_nodes_with_slices(nodes, gpus, with_mig=mig) if with_dra else fake_nodes(nodes, gpus),
        config or (),
        with_scheduler=scheduler,
        admission_plugins=plugins,
        with_device_features=with_dra,
    )
