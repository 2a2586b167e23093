"""The flags of every command that talks to a cluster."""

from pathlib import Path
from typing import Annotated

import typer

Kubeconfig = Annotated[
    Path | None, typer.Option(help="[default: $KUBECONFIG, ~/.kube/config, or the pod's account]")
]
Context = Annotated[str | None, typer.Option(help="The kubeconfig's context to use.")]
