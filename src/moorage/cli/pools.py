"""The flags by which a command that only reads learns of a scheduler's node pool."""

from pathlib import Path
from typing import Annotated

import typer

from moorage.kube.errors import BadValue, InputError
from moorage.kube.pools import SchedulerPool
from moorage.kube.selectors import parse_selector

NodeSelector = Annotated[
    str,
    typer.Option(
        metavar="SELECTOR", help="As `run` has it.  [default: as the scheduler's Lease says]"
    ),
]
SchedulerNames = Annotated[
    list[str] | None,
    typer.Option(
        "--scheduler-name",
        metavar="NAME",
        help="Whose pods --node-selector is for. Repeatable.  [default: moorage]",
    ),
]


def given_pools(node_selector: str, scheduler_names: list[str] | None) -> list[SchedulerPool]:
    if not node_selector:
        if scheduler_names:
            raise InputError("--scheduler-name says whose pods --node-selector is for; give both")
        return []
    try:
        parse_selector(node_selector)
    except BadValue as fault:
        raise InputError(f"--node-selector: {fault}") from None
    return [SchedulerPool(frozenset(scheduler_names or ["moorage"]), node_selector)]


def read_pools(kubeconfig: Path | None, context: str | None) -> list[SchedulerPool]:
    from moorage.live.client import run_async
    from moorage.live.kubeconfig import find_access
    from moorage.live.pools import running_pools

    return run_async(running_pools(find_access(kubeconfig, context)))
