"""Finds the node pools of the schedulers that run in a cluster, from their Leases."""

from moorage.kube.meta import Json
from moorage.kube.pools import SchedulerPool, recorded_pool
from moorage.live.client import Client, Rejected
from moorage.live.kubeconfig import Access
from moorage.live.lease import LEASE
from moorage.live.parsing import parse_answer
from moorage.live.preflight import explained_failures
from moorage.live.resources import path_of

_NOT_OF_NODES = "fieldSelector=metadata.namespace!%3Dkube-node-lease"


async def running_pools(access: Access) -> list[SchedulerPool]:
    """List the pools whose Leases are held. To a user who may not list Leases there are none."""
    async with Client(access) as client:
        with explained_failures(client):
            try:
                answer = await client.send("GET", f"{path_of(LEASE)}?{_NOT_OF_NODES}")
                leases = parse_answer(Json, answer).get("items") or ()
            except Rejected as failure:
                if failure.code != 403:
                    raise
                return []
    held = (each for each in leases if each.get("spec", {}).get("holderIdentity"))
    newest_first = sorted(held, key=lambda each: each["spec"].get("renewTime", ""), reverse=True)
    found = (recorded_pool(each["metadata"].get("annotations", {})) for each in newest_first)
    return [each for each in found if each is not None]
