"""The flags of every command that talks to a cluster."""

from pathlib import Path
from typing import Annotated

import typer

from moorage.kube.document import Document

Kubeconfig = Annotated[
    Path | None, typer.Option(help="[default: $KUBECONFIG, ~/.kube/config, or the pod's account]")
]
Context = Annotated[str | None, typer.Option(help="The kubeconfig's context to use.")]


def read_cluster(kubeconfig: Path | None, context: str | None) -> list[Document]:
    from moorage.live.client import run_async
    from moorage.live.dump import dump
    from moorage.live.kubeconfig import find_access

    return run_async(dump(find_access(kubeconfig, context)))
