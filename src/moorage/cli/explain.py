"""`moorage explain`"""

import gc
import time
from itertools import chain
from typing import Annotated, Literal

import typer

from moorage.cli.configuration import Config, ProtectAfter, Scoring, configuration, protected
from moorage.cli.connection import Context, Files, Kubeconfig, check_one_source, read_cluster
from moorage.cli.offline import prepare_process, print_bytes, print_lines, warn
from moorage.kube.document import Document

Format = Literal["table", "json"]

_MOST_PODS_IN_FULL = 5


def explain(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="KIND/NAME",
            help="A pod, job, deployment, workload, podgroup, reservation or provreq.  "
            "[default: judge all pending pods]",
        ),
    ] = None,
    files: Files = None,
    namespace: Annotated[
        str | None,
        typer.Option(
            "--namespace", "-n", metavar="NAME", help="Look only here.  [default: in all]"
        ),
    ] = None,
    output: Annotated[Format, typer.Option("--output", "-o")] = "table",
    scoring: Scoring = "spread",
    config: Config = None,
    protect_after: ProtectAfter = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Say why something waits, what would start it, and when. With no -f, read the cluster."""
    prepare_process()
    from moorage.reading import read_paths
    from moorage.reading.objects import collector_paused

    check_one_source(files, kubeconfig, context)
    settings = configuration(config or [])
    # Nearly all that is made lives to the end, so looking for garbage only costs time.
    with collector_paused():
        objects = (
            read_paths(files, may_skim=True)
            if files
            else read_cluster(kubeconfig, context, settings)
        )
        documents = protected([*settings, *objects], protect_after)
        now = None if files else time.time()
        if names:
            _follow(documents, names, namespace, output, scoring, now)
        else:
            _judge_all(documents, namespace, output, scoring)
        gc.freeze()


def _follow(
    documents: list[Document],
    names: list[str],
    namespace: str | None,
    output: Format,
    scoring: str,
    now: float | None,
) -> None:
    from moorage.explaining.inquiry import Inquiry
    from moorage.explaining.output import answer_lines, items
    from moorage.explaining.subjects import with_kinds
    from moorage.report.manifests import json_array

    inquiry = Inquiry(documents, scoring, now)
    named = with_kinds(names, inquiry.simulation.server.job_kinds)
    answers = inquiry.answers(named, None if output == "json" else 1, namespace)
    for note in inquiry.simulation.notes:
        warn(f"not modelled: {note}")
    if output == "json":
        print_bytes(chain(json_array(items(answers), batch=1), [b"\n"]))
        return
    for index, answer in enumerate(answers):
        print_lines(chain([""] if index else [], answer_lines(answer)))


def _judge_all(
    documents: list[Document], namespace: str | None, output: Format, scoring: str
) -> None:
    from moorage.report.explanation import explanation, explanation_lines
    from moorage.report.manifests import json_array
    from moorage.report.requests import request_lines
    from moorage.simulation.snapshot import snapshot

    simulation = snapshot(documents, scoring)
    engine = simulation.engine
    pods, requests = engine.pending_pods(), engine.requests
    assert requests is not None
    for note in simulation.notes:
        warn(f"not modelled: {note}")
    waiting = requests.refs(waiting_only=True)
    if namespace:
        pods = [each for each in pods if each.metadata.namespace == namespace]
        waiting = [each for each in waiting if each.namespace == namespace]
    judgements = map(engine.explain, pods)
    if output == "json":
        print_bytes(chain(json_array(map(explanation, judgements), batch=1), [b"\n"]))
    elif pods or waiting:
        print_lines(explanation_lines(judgements, with_nodes=len(pods) <= _MOST_PODS_IN_FULL))
        print_lines(request_lines(map(requests.judge, waiting)))
    else:
        print_lines(["No pod is pending. For a queued Job, give job/NAME or run moorage queues."])
