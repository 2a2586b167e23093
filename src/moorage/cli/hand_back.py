"""`moorage hand-back`"""

from typing import Annotated

import typer

from moorage.cli.connection import Context, Kubeconfig
from moorage.cli.offline import print_lines, show_warnings


def hand_back(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count.")] = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Prepare queued work for Kueue, stopping nothing. Turn moorage's queueing off first."""
    show_warnings()
    from moorage.importer import hand_back as handing
    from moorage.live.client import Client, run_async
    from moorage.live.kubeconfig import find_access

    client = Client(find_access(kubeconfig, context), qps=50, burst=50)
    is_clean = run_async(handing.hand_back(client, print_lines, is_dry_run=dry_run))
    raise typer.Exit(0 if is_clean else 1)
