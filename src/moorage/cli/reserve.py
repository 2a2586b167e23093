"""`moorage reserve`"""

from typing import Annotated, Literal

import typer

from moorage.cli.configuration import Config, as_promised, configuration
from moorage.cli.connection import Context, Files, Kubeconfig, Source
from moorage.cli.offline import prepare_process, print_bytes, warn
from moorage.kube.errors import BadValue, InputError

_MOST_NODES = 5000


def reserve(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Its Reservations are NAME-0, ...")],
    start: Annotated[
        str, typer.Option("--from", metavar="TIME", help="Such as 2030-01-07T09:00:00Z.")
    ],
    length: Annotated[str, typer.Option("--for", metavar="DURATION", help="Such as 8h.")],
    owner: Annotated[
        list[str],
        typer.Option(metavar="KEY=VALUE", help="Pods with this label may use it. Repeatable."),
    ],
    nodes: Annotated[int, typer.Option(metavar="N", min=1, max=_MOST_NODES)] = 1,
    gpus: Annotated[int, typer.Option(metavar="N", min=0, max=2**31, help="On each node.")] = 0,
    cpu: Annotated[str | None, typer.Option(metavar="AMOUNT", help="On each node.")] = None,
    memory: Annotated[str | None, typer.Option(metavar="AMOUNT", help="On each node.")] = None,
    node_selector: Annotated[
        list[str] | None, typer.Option(metavar="SELECTOR", help="Such as pool=gpu. Repeatable.")
    ] = None,
    topology: Annotated[
        str | None, typer.Option(metavar="LABEL", help="All its nodes share this label's value.")
    ] = None,
    tolerate: Annotated[
        list[str] | None, typer.Option(metavar="KEY", help="A taint's key. Repeatable.")
    ] = None,
    namespace: Annotated[
        str | None,
        typer.Option("--namespace", "-n", metavar="NAME", help="Of its owners and its queue."),
    ] = None,
    queue: Annotated[
        str | None, typer.Option(metavar="NAME", help="A LocalQueue whose quota it keeps too.")
    ] = None,
    priority_class: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Lower pods may run there, and are evicted in time."),
    ] = None,
    scheduler_name: Annotated[str, typer.Option(metavar="NAME")] = "moorage",
    output: Annotated[Literal["yaml", "json"], typer.Option("--output", "-o")] = "yaml",
    fail_on_pending: Annotated[
        bool, typer.Option("--fail-on-pending", help="If it has no room, print none and exit 1.")
    ] = False,
    files: Files = None,
    config: Config = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Print a booking's manifests, and say whether it fits. Writes nothing."""
    prepare_process()
    from moorage.report.manifests import json_list, yaml_list
    from moorage.reserving.draft import BookingDraft
    from moorage.reserving.trial import try_booking

    source = Source(files, kubeconfig, context)
    draft = BookingDraft(
        name=name,
        nodes=nodes,
        start=start,
        length=length,
        owners=owner,
        gpus=gpus,
        cpu=cpu,
        memory=memory,
        node_selector=",".join(node_selector or ()),
        topology=topology,
        tolerated=tolerate or (),
        namespace=namespace,
        queue=queue,
        priority_class=priority_class,
        scheduler_name=scheduler_name,
    )
    try:
        manifests = draft.manifests()
        settings = configuration(config or [])
        verdict = try_booking(draft, as_promised([*settings, *source.read(settings)]), source.now)
    except BadValue as fault:
        raise InputError(str(fault)) from None
    warn(verdict.message)
    if fail_on_pending and not verdict.is_honoured:
        raise typer.Exit(1)
    print_bytes((json_list if output == "json" else yaml_list)(manifests))
