"""`moorage queues`"""

from typing import Annotated, Literal

import typer

from moorage.cli.configuration import Config, as_promised, configuration
from moorage.cli.connection import Context, Files, Kubeconfig, Source
from moorage.cli.offline import prepare_process, print_json, print_lines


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

    from moorage.report.queues import queues_json, queues_lines, survey
    from moorage.simulation.snapshot import as_it_stands
    from moorage.status.naming import with_job_names

    source = Source(files, kubeconfig, context)
    settings = configuration(config or [])
    simulation = as_it_stands(as_promised([*settings, *source.read(settings)]), source.now)
    found, waiting = survey(simulation, names or [])
    if output == "json":
        print_json(queues_json(found, waiting))
    else:
        lines = queues_lines(found, waiting, in_full=bool(names))
        print_lines(with_job_names(simulation.engine.core, each) for each in lines)
