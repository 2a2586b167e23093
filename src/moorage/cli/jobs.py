"""`moorage jobs`"""

import time
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from moorage.cli.configuration import Config, as_promised, configuration
from moorage.cli.connection import Context, Files, Kubeconfig, Namespace, Source
from moorage.cli.offline import (
    has_reader,
    prepare_process,
    print_json,
    print_lines,
    show_warnings,
)
from moorage.kube.document import Document
from moorage.kube.errors import InputError, shown

if TYPE_CHECKING:
    from moorage.status import ClusterStatus

Format = Literal["table", "json"]

_PAUSE_SECONDS = 0.5


def jobs(
    namespace: Namespace = None,
    all_namespaces: Annotated[
        bool, typer.Option("--all-namespaces", "-A", help="As without --namespace.")
    ] = False,
    queue: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this ClusterQueue or LocalQueue.")
    ] = None,
    watch: Annotated[
        bool, typer.Option("--watch", "-w", help="Go on, and print each job that changes.")
    ] = False,
    files: Files = None,
    output: Annotated[Format, typer.Option("--output", "-o")] = "table",
    config: Config = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """List the jobs that wait and run. The longest wait is first. With no -f, the cluster's."""
    source = Source(files, kubeconfig, context)
    if watch and files:
        raise InputError("--watch follows a cluster; drop it, or -f")
    settings = configuration(config or [])
    namespace = None if all_namespaces else namespace or None
    if watch:
        from moorage.live.client import run_async

        show_warnings()
        with suppress(KeyboardInterrupt):
            run_async(_watch(source, settings, namespace, queue, output))
        return
    prepare_process()
    from moorage.report.answers.listed import chosen, job_json, jobs_lines
    from moorage.simulation.snapshot import as_it_stands

    simulation = as_it_stands(as_promised([*settings, *source.read(settings)]), source.now)
    status, now = simulation.engine.status(), simulation.now
    listed = chosen(status.jobs(), namespace, queue)
    if queue is not None and not listed:
        _check_queue(status, queue)
    if output == "json":
        print_json({"jobs": [job_json(each, now) for each in listed]})
    else:
        print_lines(jobs_lines(listed, now) if listed else ["No job runs or waits."])


def _check_queue(status: "ClusterStatus", name: str) -> None:
    from moorage.report.text import some_of

    if name not in (known := status.queue_names):
        remedy = f"there are {some_of(known, 10)}" if known else "there are none"
        raise InputError(f"there is no ClusterQueue or LocalQueue {shown(name)}; {remedy}")


async def _watch(
    source: Source,
    settings: tuple[Document, ...],
    namespace: str | None,
    queue: str | None,
    output: Format,
) -> None:
    import asyncio

    from moorage.engine import Settings
    from moorage.live.client import Client
    from moorage.live.onlooker import Onlooker
    from moorage.report.answers.listed import JobChanges, chosen, job_json

    changes, shown_at = JobChanges(), None
    async with Client(source.access()) as client:
        onlooker = Onlooker(
            client, Settings(None, frozenset({"queueing", "provisioning"}), settings)
        )
        async with onlooker.following():
            if queue is not None:
                _check_queue(onlooker.engine.status(), queue)
            while has_reader():
                began = time.monotonic()
                if shown_at != onlooker.changes:
                    onlooker.catch_up()
                    status, shown_at = onlooker.engine.status(), onlooker.changes
                    now = status.keep_record(keeps_ended=False).now
                    news = changes.among(chosen(status.jobs(), namespace, queue), now)
                    if output == "json":
                        for each in news:
                            print_json(job_json(each, now), on_one_line=True)
                    else:
                        print_lines(changes.lines(news, now))
                # A long list takes a while, and the watches need most of the time.
                await asyncio.sleep(max(_PAUSE_SECONDS, 3 * (time.monotonic() - began)))
