"""`moorage check`"""

from typing import Annotated, Literal

import typer

from moorage.cli.configuration import Config, configuration
from moorage.cli.connection import Context, Files, Kubeconfig, Source
from moorage.cli.offline import prepare_process, print_json, print_lines, warn
from moorage.kube.document import Document
from moorage.kube.pod import DEFAULT_SCHEDULER


def check(
    files: Files = None,
    output: Annotated[Literal["table", "json"], typer.Option("--output", "-o")] = "table",
    config: Config = None,
    scheduler_name: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="A name that moorage will serve. Repeatable.  "
            "[default: moorage and default-scheduler]",
        ),
    ] = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """List what moorage would refuse, ignore or not charge. With no -f, read the cluster."""
    prepare_process()

    from moorage.checking.cluster import read_cluster
    from moorage.checking.findings import Finding, findings_json, findings_lines, in_order
    from moorage.checking.objects import findings_in
    from moorage.live.kubeconfig import Access

    source = Source(files, kubeconfig, context)
    settings = configuration(config or [])
    found: list[Finding] = []

    async def lister(access: Access) -> list[Document]:
        objects, of_cluster = await read_cluster(access, settings)
        found.extend(of_cluster)
        return objects

    objects = source.read(lister=lister)
    names = frozenset(scheduler_name or ("moorage", DEFAULT_SCHEDULER))
    of_objects, advice = findings_in([*settings, *objects], names)
    found = in_order([*found, *of_objects])
    if advice:
        warn(advice)
    if output == "json":
        print_json(findings_json(found))
    else:
        print_lines(findings_lines(found))
    raise typer.Exit(1 if found else 0)
