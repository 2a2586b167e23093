"""`moorage queues`"""

from typing import Annotated, Literal

import typer

from moorage.cli.configuration import Config, configuration
from moorage.cli.connection import Context, Files, Kubeconfig, check_one_source, read_cluster
from moorage.cli.offline import prepare_process, print_bytes, print_lines


def queues(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="NAME", help="ClusterQueues to show in full.  [default: all]"),
    ] = None,
    files: Files = None,
    output: Annotated[Literal["table", "json"], typer.Option("--output", "-o")] = "table",
    config: Config = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show each queue's quota, use and borrowing, and who waits. With no -f, read the cluster."""
    prepare_process()
    import msgspec

    from moorage.reading import read_paths
    from moorage.report.queues import queues_json, queues_lines, survey

    check_one_source(files, kubeconfig, context)
    settings = configuration(config or [])
    objects = read_paths(files) if files else read_cluster(kubeconfig, context)
    found, waiting = survey([*settings, *objects], names or [])
    if output == "json":
        encoded = msgspec.json.encode(queues_json(found, waiting))
        print_bytes([msgspec.json.format(encoded), b"\n"])
    else:
        print_lines(queues_lines(found, waiting, in_full=bool(names)))
