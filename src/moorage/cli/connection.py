"""The flags of every command that talks to a cluster."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from moorage.kube.document import Document
from moorage.kube.errors import InputError

Kubeconfig = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", help="[default: $KUBECONFIG, ~/.kube/config, or the pod's account]"
    ),
]
Context = Annotated[
    str | None, typer.Option(metavar="NAME", help="The kubeconfig's context to use.")
]
Files = Annotated[
    list[str] | None,
    typer.Option("--filename", "-f", metavar="PATH", help="A file, a folder or -. Repeatable."),
]
"""To read in place of the cluster."""


def check_one_source(files: list[str] | None, kubeconfig: Path | None, context: str | None) -> None:
    if files and (kubeconfig or context):
        raise InputError("with -f no cluster is read; drop it, or --kubeconfig and --context")


def read_cluster(
    kubeconfig: Path | None, context: str | None, config: Iterable[Document] = ()
) -> list[Document]:
    """The kinds that `config` describes are read too."""
    from moorage.job_kinds import JobKinds
    from moorage.live.client import run_async
    from moorage.live.dump import dump
    from moorage.live.kubeconfig import find_access

    return run_async(dump(find_access(kubeconfig, context), JobKinds(config).added_types))
