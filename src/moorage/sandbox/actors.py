"""What stands in for the machines of a real cluster. Actors meet only in the API server."""

import asyncio
from pathlib import Path

from moorage.live.client import Client
from moorage.live.kubeconfig import find_access
from moorage.sandbox.kubelets import Kubelets
from moorage.sandbox.machines import Machines

ACTORS = (Kubelets, Machines)


async def act(kubeconfig: Path) -> None:
    """Run every actor until cancelled."""
    async with Client(find_access(kubeconfig)) as client:
        await asyncio.gather(*(actor(client).run() for actor in ACTORS))
