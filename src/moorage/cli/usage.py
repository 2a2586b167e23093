"""`moorage usage`"""

from typing import Annotated, Literal

import typer

from moorage.cli.configuration import Config, configuration
from moorage.cli.connection import Context, Files, Kubeconfig, Namespace, Source
from moorage.cli.offline import prepare_process, print_bytes, print_json, print_lines, warn
from moorage.kube.errors import BadValue, InputError, shown


def usage(
    since: Annotated[
        str, typer.Option(metavar="DURATION|TIME", help="Such as 36h, 7d or 2030-01-01.")
    ] = "7d",
    by: Annotated[
        str,
        typer.Option(
            metavar="queue|namespace|LABEL",
            help="A label is taken from the job, else its pods, else its namespace.",
        ),
    ] = "queue",
    namespace: Namespace = None,
    files: Files = None,
    output: Annotated[Literal["table", "json", "csv"], typer.Option("--output", "-o")] = "table",
    config: Config = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show who used how many GPU-hours. With no -f, read the cluster."""
    prepare_process()
    from moorage.kube.times import format_time
    from moorage.report.answers import charges as told
    from moorage.simulation.snapshot import snapshot

    source = Source(files, kubeconfig, context)
    ago, moment = _parsed(since)
    if not by:
        raise InputError("--by is empty; give queue, namespace or the key of a label")
    settings = configuration(config or [])
    simulation = snapshot([*settings, *source.read(settings)], now=source.now)
    now = simulation.now
    start = max(0, now - ago) if moment is None else moment
    if start > now:
        raise InputError(f"--since: {shown(since)} is after {format_time(now)}; give a past time")
    label = "" if by in told.BUILT_IN_KEYS else by
    record = simulation.engine.status().keep_record(start, label=label)
    charges = told.charges_of(record, by, namespace or None)
    if label and charges.groups and not any(each.label for each in record.jobs()):
        warn(f"no job, pod or namespace has the label {shown(label)}; --by also takes queue")
    if output == "json":
        print_json(told.charges_json(charges))
    elif output == "csv":
        print_bytes([told.charges_csv(charges).encode()])
        warn(told.reach_of(charges))
    else:
        print_lines(told.charges_lines(charges))


def _parsed(since: str) -> tuple[float, float | None]:
    """Return how long ago the span begins, or else when."""
    from moorage.kube.times import parse_span, parse_time

    try:
        return (0, max(0, parse_time(since))) if "-" in since[1:] else (parse_span(since), None)
    except BadValue as fault:
        raise InputError(f"--since: {fault}") from None
