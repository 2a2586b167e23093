"""Plays Karpenter and the cloud behind it: a NodeClaim becomes a Node, and the two go together."""

import asyncio
import logging
import time
from collections import Counter

from moorage.kube.errors import BadValue
from moorage.kube.karpenter import NODE_POOL, NodeClaim, NodePool
from moorage.kube.meta import ApiObject, Json, Kind, Ref
from moorage.kube.node import Node
from moorage.live.client import Client, RequestFailed
from moorage.live.resources import Discovery, path_of
from moorage.live.watch import Watch
from moorage.sandbox.acting import RETRY_SECONDS, keep_up, write
from moorage.sandbox.device_drivers import publish_slices
from moorage.simulation.cloud.claim_launches import Launch

log = logging.getLogger(__name__)


class NodeClaims:
    """Launches each NodeClaim, makes its Node after the boot time, and deletes the two together."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._pools: dict[str, NodePool] = {}
        self._claims: dict[str, NodeClaim] = {}
        self._nodes: dict[str, Node] = {}
        self._changed = asyncio.Event()
        self._launched_at: dict[str, float] = {}
        self._launches: Counter[tuple[str, str]] = Counter()
        self._settled: set[str] = set()
        """The UIDs of the claims that have been given a Node, or found no stock."""
        self._to_delete: dict[tuple[Kind, str], None] = {}

    async def run(self) -> None:
        discovery = Discovery(self._client)
        watches = (
            Watch(self._client, each, self._observe, self._forget, discovery=discovery).run()
            for each in (NodePool, NodeClaim, Node)
        )
        await asyncio.gather(*watches, keep_up(self._changed, self._work))

    def _observe(self, seen: ApiObject) -> None:
        if isinstance(seen, NodePool):
            self._pools[seen.metadata.name] = seen
        elif isinstance(seen, NodeClaim):
            self._claims[seen.metadata.name] = seen
        elif isinstance(seen, Node) and NODE_POOL in seen.metadata.labels:
            self._nodes[seen.metadata.name] = seen
        self._changed.set()

    def _forget(self, ref: Ref) -> None:
        if ref.kind is NodePool.KIND:
            self._pools.pop(ref.name, None)
        elif ref.kind is NodeClaim.KIND and ref.name in self._claims:
            claim = self._claims.pop(ref.name)
            # A claim may go between the making of its Node and the write that names that.
            if claim.status.node_name or ref.uid in self._launched_at:
                self._to_delete[Node.KIND, claim.status.node_name or ref.name] = None
            self._launched_at.pop(ref.uid, None)
            self._settled.discard(ref.uid)
        elif ref.kind is Node.KIND and ref.name in self._nodes:
            del self._nodes[ref.name]
            for name, each in self._claims.items():
                if each.status.node_name == ref.name:
                    self._to_delete[NodeClaim.KIND, name] = None
        self._changed.set()

    async def _work(self) -> list[float]:
        pauses: list[float] = []
        try:
            for claim in list(self._claims.values()):
                pauses += await self._reconcile(claim)
            for kind, name in list(self._to_delete):
                await write(self._client, "DELETE", path_of(kind, "", name))
                del self._to_delete[kind, name]
        except RequestFailed as failure:
            log.warning("cannot serve a NodeClaim, trying again: %s", failure)
            pauses.append(RETRY_SECONDS)
        return pauses

    async def _reconcile(self, claim: NodeClaim) -> list[float]:
        """Returns how long the claim's machine still needs, if it is booting."""
        uid = claim.metadata.uid
        if claim.status.node_name or claim.is_leaving or uid in self._settled:
            return []
        try:
            launch = Launch.of(claim, self._pools.get(claim.pool))
        except BadValue as fault:
            log.warning("NodeClaim %s gets no node: %s", claim.ref, fault)
            return []
        if uid not in self._launched_at:
            if self._launches[launch.stock_key] >= launch.stock:
                self._settled.add(uid)
                self._to_delete[NodeClaim.KIND, claim.metadata.name] = None
                return []
            await self._write_status(claim, launch.launched(time.time()))
            self._launches[launch.stock_key] += 1
            self._launched_at[uid] = time.time()
        left = self._launched_at[uid] + launch.boot_seconds - time.time()
        if left > 0:
            return [left]
        if claim.metadata.name in self._claims:
            examples = launch.examples_among(self._nodes.values())
            node = launch.node(examples, time.time())
            await write(self._client, "POST", path_of(Node.KIND), node)
            siblings = (each.metadata.name for each in examples)
            await publish_slices(self._client, claim.metadata.name, launch.machine_type, siblings)
            await self._write_status(claim, launch.registered(time.time()))
            self._settled.add(uid)
        return []

    async def _write_status(self, claim: NodeClaim, status: Json) -> None:
        path = f"{path_of(claim.KIND, '', claim.metadata.name)}/status"
        await write(self._client, "PATCH", path, {"status": status})
