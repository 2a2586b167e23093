"""`moorage explain`"""

from collections.abc import Iterable
from itertools import chain
from typing import Annotated, Literal

import typer

from moorage.cli.configuration import Config, Scoring, configuration
from moorage.cli.connection import Context, Kubeconfig, read_cluster
from moorage.cli.offline import prepare_process, print_bytes, print_lines, warn
from moorage.kube.document import Document
from moorage.kube.errors import InputError

Format = Literal["table", "json"]

_MOST_PODS_IN_FULL = 5


def explain(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="NAME", help="Pods, workloads or provreq/NAME.  [default: all pending]"
        ),
    ] = None,
    files: Annotated[
        list[str] | None,
        typer.Option("--filename", "-f", metavar="PATH", help="A file, a folder or -. Repeatable."),
    ] = None,
    output: Annotated[Format, typer.Option("--output", "-o")] = "table",
    scoring: Scoring = "spread",
    config: Config = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Judge pending pods, each alone, against every node. With no -f, read the cluster."""
    prepare_process()
    from moorage.reading import read_paths

    if files and (kubeconfig or context):
        raise InputError("with -f no cluster is read; drop it, or --kubeconfig and --context")
    settings = configuration(config or [])
    objects = read_paths(files) if files else read_cluster(kubeconfig, context)
    _explain([*settings, *objects], names or [], output, scoring)


def _explain(documents: Iterable[Document], names: list[str], output: Format, scoring: str) -> None:
    from moorage.kube.pod import Pod
    from moorage.report.explanation import explanation, explanation_lines, pods_named
    from moorage.report.manifests import json_array
    from moorage.report.requests import request_explanation, request_lines, requests_named
    from moorage.simulation.snapshot import snapshot

    simulation = snapshot(documents, scoring)
    engine, every = simulation.engine, (each.view for each in simulation.server[Pod])
    pending, requests = engine.pending_pods(), engine.requests
    assert requests is not None
    taken = {name for pod in pending for name in (pod.metadata.name, str(pod.ref))}
    named, rest = requests_named(names, requests.refs(waiting_only=False), taken)
    pods = pods_named(rest, pending, every) if rest or not names else []
    if not names and output == "table":
        named = requests.refs(waiting_only=True)
    for note in simulation.notes:
        warn(f"not modelled: {note}")
    judgements = map(engine.explain, pods)
    if output == "json":
        of_requests = map(request_explanation, map(requests.judge, named))
        items = chain(map(explanation, judgements), of_requests)
        print_bytes(chain(json_array(items, batch=1), [b"\n"]))
    elif pods or named:
        print_lines(explanation_lines(judgements, with_nodes=len(pods) <= _MOST_PODS_IN_FULL))
        print_lines(request_lines(map(requests.judge, named)))
    else:
        print_lines(["No pod is pending."])
