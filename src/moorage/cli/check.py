"""`moorage check`"""

from typing import Annotated, Literal

import typer

from moorage.cli.configuration import Config, configuration
from moorage.cli.connection import Context, Files, Kubeconfig, check_one_source
from moorage.cli.offline import prepare_process, print_bytes, print_lines, warn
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
    import msgspec

    from moorage.checking.cluster import read_cluster
    from moorage.checking.findings import Finding, findings_json, findings_lines, in_order
    from moorage.checking.objects import findings_in
    from moorage.live.client import run_async
    from moorage.live.kubeconfig import find_access
    from moorage.reading import read_paths

    check_one_source(files, kubeconfig, context)
    settings = configuration(config or [])
    found: list[Finding] = []
    if files:
        objects = read_paths(files)
    else:
        objects, found = run_async(read_cluster(find_access(kubeconfig, context), settings))
    names = frozenset(scheduler_name or ("moorage", DEFAULT_SCHEDULER))
    of_objects, advice = findings_in([*settings, *objects], names)
    found = in_order([*found, *of_objects])
    if advice:
        warn(advice)
    if output == "json":
        print_bytes([msgspec.json.format(msgspec.json.encode(findings_json(found))), b"\n"])
    else:
        print_lines(findings_lines(found))
    raise typer.Exit(1 if found else 0)
