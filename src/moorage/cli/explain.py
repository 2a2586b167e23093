"""`moorage explain`"""

import gc
from itertools import chain
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from moorage.cli.configuration import Config, ProtectAfter, Scoring, as_promised, configuration
from moorage.cli.connection import Context, Files, Kubeconfig, Namespace, Source
from moorage.cli.offline import prepare_process, print_bytes, print_lines, warn
from moorage.cli.pools import NodeSelector, SchedulerNames, given_pools, read_pools
from moorage.kube.document import Document
from moorage.kube.pools import SchedulerPool

if TYPE_CHECKING:
    from moorage.explaining.everything import Everything

Format = Literal["table", "json"]


def explain(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="KIND/NAME",
            help="A pod, job, deployment, workload, podgroup, reservation or provreq.  "
            "[default: all pending pods and queued jobs]",
        ),
    ] = None,
    files: Files = None,
    namespace: Namespace = None,
    output: Annotated[Format, typer.Option("--output", "-o")] = "table",
    scoring: Scoring = "spread",
    config: Config = None,
    protect_after: ProtectAfter = None,
    node_selector: NodeSelector = "",
    scheduler_name: SchedulerNames = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Say why something waits, what would start it, and when. With no -f, read the cluster."""
    prepare_process()
    from moorage.explaining.everything import Everything
    from moorage.reading.objects import collector_paused

    source = Source(files, kubeconfig, context)
    settings = configuration(config or [])
    given = given_pools(node_selector, scheduler_name)
    # Nearly all that is made lives to the end, so looking for garbage only costs time.
    with collector_paused():
        documents = as_promised([*settings, *source.read(settings, may_skim=True)], protect_after)
        now = source.now
        pools = given if given or files else read_pools(kubeconfig, context)
        if names:
            _follow(documents, names, namespace, output, scoring, now, pools)
        else:
            _judge_all(Everything(documents, scoring, now, namespace, pools), output)
        gc.freeze()


def _follow(
    documents: list[Document],
    names: list[str],
    namespace: str | None,
    output: Format,
    scoring: str,
    now: float | None,
    pools: list[SchedulerPool],
) -> None:
    from moorage.explaining.directory import with_kinds
    from moorage.explaining.inquiry import Inquiry
    from moorage.explaining.output import answer_lines, items
    from moorage.report.manifests import json_array

    inquiry = Inquiry(documents, scoring, now)
    named = with_kinds(names, inquiry.simulation.server.job_kinds)
    answers = inquiry.answers(named, None if output == "json" else 1, namespace, pools)
    for note in inquiry.simulation.notes:
        warn(f"not modelled: {note}")
    if output == "json":
        print_bytes(chain(json_array(items(answers), batch=1), [b"\n"]))
        return
    for index, answer in enumerate(answers):
        print_lines(chain([""] if index else [], answer_lines(answer)))


def _judge_all(everything: "Everything", output: Format) -> None:
    from moorage.report.explanation import explanation
    from moorage.report.manifests import json_array

    for note in everything.simulation.notes:
        warn(f"not modelled: {note}")
    if output == "json":
        print_bytes(chain(json_array(map(explanation, everything.judgements()), batch=1), [b"\n"]))
    else:
        print_lines(everything.lines())
