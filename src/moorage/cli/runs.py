"""The flags and the input of the commands that play a simulation through time."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from moorage.cli.configuration import configuration, protected
from moorage.cli.connection import Source
from moorage.cli.offline import warn
from moorage.kube.document import Document
from moorage.kube.errors import InputError

if TYPE_CHECKING:
    from moorage.simulation.options import Options

Paths = Annotated[
    list[str] | None, typer.Argument(metavar="PATH", help="Files or folders; - is standard input.")
]
Start = Annotated[
    str | None, typer.Option(metavar="TIME", help="[default: the newest timestamp in the input]")
]
Until = Annotated[
    str | None,
    typer.Option(metavar="DURATION", help="Such as 10m or 7d.  [default: until nothing is due]"),
]
RunsFor = Annotated[
    str | None,
    typer.Option(
        metavar="DURATION", help="The run time of jobs that declare none.  [default: for ever]"
    ),
]
FromCluster = Annotated[
    bool, typer.Option("--from-cluster", help="Start from a live cluster, which is only read.")
]
Replay = Annotated[
    bool, typer.Option("--replay", help="Submit the finished Workloads again, as the load.")
]
ReportFile = Annotated[
    str | None, typer.Option("--report", metavar="FILE", help="Also write an HTML page.")
]


def cluster_to_start_from(
    paths: list[str], kubeconfig: Path | None, context: str | None, *, from_cluster: bool
) -> Source | None:
    if not from_cluster and not paths:
        raise InputError("there is nothing to simulate; give a PATH, or --from-cluster")
    if not from_cluster and (kubeconfig or context):
        raise InputError("--kubeconfig and --context need --from-cluster; add it, or drop them")
    return Source(None, kubeconfig, context) if from_cluster else None


def read_input(
    cluster: Source | None, paths: list[str], config: list[Path] | None, protect_after: str | None
) -> list[Document]:
    """Return the cluster's objects, with the configuration and the files on top."""
    from moorage.reading import read_paths

    given = [*configuration(config or []), *(read_paths(paths) if paths else ())]
    given = protected(given, protect_after)
    return [*(cluster.read(given) if cluster else ()), *given]


def replayed(documents: list[Document], options: "Options") -> tuple[list[Document], "Options"]:
    from moorage.kube.times import format_time
    from moorage.report.text import counted
    from moorage.simulation.what_if.replay import replay_of

    replay = replay_of(documents)
    told = f"{counted(replay.replayed, 'finished Workload')} from {format_time(replay.start)}"
    if replay.left_out:
        told += f", and leaving out {replay.left_out:,} that did not finish or never ran"
    warn(f"replaying {told}")
    start = replay.start if options.start is None else options.start
    return replay.documents, options._replace(start=start)
