"""`moorage explain`"""

from collections.abc import Iterable
from itertools import chain
from typing import Annotated, Literal

import typer

from moorage.cli.configuration import Config, Scoring, configuration
from moorage.cli.offline import prepare_process, print_bytes, print_lines, warn
from moorage.kube.document import Document
from moorage.kube.errors import InputError

Format = Literal["table", "json"]

_MOST_PODS_IN_FULL = 5


def explain(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME]...", help="Pods or their workloads.  [default: all pending]"
        ),
    ] = None,
    files: Annotated[
        list[str] | None,
        typer.Option("--file", "-f", metavar="PATH", help="A file, a folder or -. Repeatable."),
    ] = None,
    output: Annotated[Format, typer.Option("--output", "-o")] = "table",
    scoring: Scoring = "spread",
    config: Config = None,
) -> None:
    """Judge pending pods, each alone, against every node."""
    prepare_process()
    from moorage.reading import read_paths

    if not files:
        raise InputError("there is nothing to read; give manifests with -f PATH")
    _explain([*configuration(config or []), *read_paths(files)], names or [], output, scoring)


def _explain(documents: Iterable[Document], names: list[str], output: Format, scoring: str) -> None:
    from moorage.kube.pod import Pod
    from moorage.report.explanation import explanation, explanation_lines, pods_named
    from moorage.report.manifests import json_array
    from moorage.simulation.snapshot import snapshot

    simulation = snapshot(documents, scoring)
    engine, every = simulation.engine, (each.view for each in simulation.server[Pod])
    pods = pods_named(names, engine.pending_pods(), every)
    for note in simulation.notes:
        warn(f"not modelled: {note}")
    judgements = map(engine.explain, pods)
    if output == "json":
        print_bytes(chain(json_array(map(explanation, judgements), batch=1), [b"\n"]))
    elif pods:
        print_lines(explanation_lines(judgements, with_nodes=len(pods) <= _MOST_PODS_IN_FULL))
    else:
        print_lines(["No pod is pending."])
