"""What stands in for a real cluster's machines and operators. Actors meet in the API server."""

import asyncio
from pathlib import Path

from moorage.job_kinds import JobKinds
from moorage.live.client import Client
from moorage.live.kubeconfig import find_access
from moorage.sandbox.kubelets import Kubelets
from moorage.sandbox.machines import Machines
from moorage.sandbox.node_claims import NodeClaims
from moorage.sandbox.operators import Operators

ACTORS = (Kubelets, Machines, NodeClaims)


async def act(kubeconfig: Path, job_kinds: JobKinds | None = None) -> None:
    """Run every actor until cancelled."""
    async with Client(find_access(kubeconfig)) as client:
        operators = Operators(client, job_kinds or JobKinds())
        await asyncio.gather(operators.run(), *(actor(client).run() for actor in ACTORS))
