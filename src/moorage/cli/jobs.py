"""`moorage jobs`"""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from moorage.cli.configuration import Config, as_promised, configuration
from moorage.cli.connection import Context, Files, Kubeconfig, Namespace, Source
from moorage.cli.offline import prepare_process, print_json, print_lines
from moorage.kube.errors import InputError, shown

if TYPE_CHECKING:
    from moorage.status import ClusterStatus

Format = Literal["table", "json"]


def jobs(
    namespace: Namespace = None,
    all_namespaces: Annotated[
        bool, typer.Option("--all-namespaces", "-A", help="As without --namespace.")
    ] = False,
    queue: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this ClusterQueue or LocalQueue.")
    ] = None,
    files: Files = None,
    output: Annotated[Format, typer.Option("--output", "-o")] = "table",
    config: Config = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """List the jobs that wait, the longest first, and those that run. With no -f, the cluster's."""
    source = Source(files, kubeconfig, context)
    settings = configuration(config or [])
    namespace = None if all_namespaces else namespace or None
    prepare_process()
    from moorage.report.answers.listed import chosen, job_json, jobs_lines
    from moorage.report.queues import as_it_stands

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
