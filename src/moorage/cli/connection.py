"""The flags of every command that talks to a cluster, and the choice between it and files."""

import time
from collections.abc import Callable, Coroutine, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from moorage.kube.document import Document
from moorage.kube.errors import InputError

if TYPE_CHECKING:
    from moorage.live.kubeconfig import Access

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
Namespace = Annotated[
    str | None,
    typer.Option("--namespace", "-n", metavar="NAME", help="Look only here.  [default: in all]"),
]
Lister = Callable[["Access"], Coroutine[Any, Any, list[Document]]]


@dataclass(frozen=True, slots=True)
class Source:
    """Where a command's objects come from: the files if there are any, and else the cluster."""

    files: list[str] | None
    kubeconfig: Path | None
    context: str | None

    def __post_init__(self) -> None:
        if self.files and (self.kubeconfig or self.context):
            raise InputError("with -f no cluster is read; drop it, or --kubeconfig and --context")

    @property
    def now(self) -> float | None:
        """The time to judge by. `None` stands for the newest in the files."""
        return None if self.files else time.time()

    def access(self) -> "Access":
        from moorage.live.kubeconfig import find_access

        return find_access(self.kubeconfig, self.context)

    def read(
        self,
        config: Iterable[Document] = (),
        *,
        may_skim: bool = False,
        lister: Lister | None = None,
    ) -> list[Document]:
        """Read the objects. Of a cluster, the kinds that `config` describes are read too."""
        from moorage.reading import read_paths

        if self.files:
            return read_paths(self.files, may_skim=may_skim)
        from moorage.job_kinds import JobKinds
        from moorage.live.client import run_async
        from moorage.live.dump import dump

        access = self.access()
        return run_async(lister(access) if lister else dump(access, JobKinds(config).added_types))
