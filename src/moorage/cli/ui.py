"""`moorage ui`"""

from contextlib import suppress
from typing import Annotated

import typer

from moorage.cli.configuration import Config, ProtectAfter, configuration, protected
from moorage.cli.connection import Context, Kubeconfig
from moorage.cli.offline import warn

_DEFAULT_PORT = 10281


def ui(
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="On 127.0.0.1; 0 is any free one.")
    ] = _DEFAULT_PORT,
    config: Config = None,
    protect_after: ProtectAfter = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Serve a live page of queues, jobs and GPUs. It only reads, and runs until Ctrl-C."""
    import asyncio
    import signal

    from moorage.live.client import run_async
    from moorage.live.kubeconfig import OVERRIDES, find_access
    from moorage.live.logs import log_to_stderr
    from moorage.ui.server import serving

    log_to_stderr("text")
    documents = protected(configuration(config or []), protect_after)
    access = find_access(kubeconfig, context)
    given = {"kubeconfig": kubeconfig, "context": context, "protect-after": protect_after}
    flags = [f"--{name}={value}" for name, value in given.items() if value]
    flags += [f"--config={path}" for path in config or ()]
    flags += overrides.flags if (overrides := OVERRIDES.get()) else ()

    async def serve() -> None:
        async with serving(access, port=port, config=documents, explain_flags=flags) as address:
            stop = asyncio.Event()
            for each in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(each, stop.set)
            warn("open this address in a browser; Ctrl-C ends it")
            print(address, flush=True)
            await stop.wait()

    with suppress(KeyboardInterrupt):
        run_async(serve())
