"""Plays Cluster API and the cloud behind it: `replicas` become Machines, and those become Nodes."""

import asyncio
import logging
import secrets
import time
from collections import Counter
from contextlib import suppress

from moorage.kube.cluster_api import Machine, MachineDeployment, MachinePool, Scalable
from moorage.kube.errors import BadValue
from moorage.kube.meta import ApiObject, Json, Kind, Ref
from moorage.kube.node import Node
from moorage.live.client import MERGE_PATCH, Client, RequestFailed
from moorage.live.parsing import parse_object
from moorage.live.resources import Discovery, path_of
from moorage.live.watch import Watch, list_pages
from moorage.simulation.machine_types import MachineType, machine_manifest

log = logging.getLogger(__name__)

_RETRY_SECONDS = 1.0


class Machines:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._discovery = Discovery(client)
        self._groups: dict[str, Scalable] = {}
        self._changed = asyncio.Event()
        self._ordered_at: dict[str, float] = {}
        self._delivered: Counter[str] = Counter()

    async def run(self) -> None:
        watches = (
            Watch(self._client, each, self._observe, self._forget, discovery=self._discovery).run()
            for each in (MachineDeployment, MachinePool, Machine)
        )
        await asyncio.gather(*watches, self._work())

    def _observe(self, seen: ApiObject) -> None:
        if isinstance(seen, Scalable):
            self._groups[seen.metadata.uid] = seen
        self._changed.set()

    def _forget(self, ref: Ref) -> None:
        self._groups.pop(ref.uid, None)
        self._ordered_at.pop(ref.uid, None)
        self._changed.set()

    async def _work(self) -> None:
        pauses: list[float] = []
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(min(pauses, default=None)):
                    await self._changed.wait()
            self._changed.clear()
            pauses = []
            for group in list(self._groups.values()):
                try:
                    pauses += await self._reconcile(group)
                except BadValue as fault:
                    log.warning("%s %s makes no nodes: %s", group.KIND.name, group.ref, fault)
                except RequestFailed as failure:
                    log.warning("cannot scale %s, trying again: %s", group.ref, failure)
                    pauses.append(_RETRY_SECONDS)

    async def _reconcile(self, group: Scalable) -> list[float]:
        """Returns how long each booting Machine still needs."""
        type_, machines = MachineType.of(group, None), await self._machines_of(group)
        size = len(machines) if group.spec.replicas is None else group.spec.replicas
        for _ in range(size - len(machines)):
            name = f"{group.metadata.name}-{secrets.token_hex(4)}"
            await self._send("POST", Machine.KIND, group.ref, "", machine_manifest(group, name))
        # As in Cluster API, a busy Machine goes if no marked or booting one is left.
        machines.sort(key=lambda each: (each.is_marked, not each.status.node_ref.name))
        for machine in machines[size:]:
            if node := machine.status.node_ref.name:
                await self._send("DELETE", Node.KIND, group.ref, node)
            await self._send("DELETE", Machine.KIND, group.ref, machine.metadata.name)
        pauses = []
        for machine in machines[:size]:
            if machine.status.node_ref.name or self._delivered[group.metadata.uid] >= type_.stock:
                continue
            now = time.time()
            due = self._ordered_at.setdefault(machine.metadata.uid, now) + type_.boot_seconds
            if due > now:
                pauses.append(due - now)
            else:
                await self._boot(machine, type_)
                self._delivered[group.metadata.uid] += 1
        return pauses

    async def _machines_of(self, group: Scalable) -> list[Machine]:
        """Listed afresh: the watch may not yet show what we have just made."""
        version = await self._discovery.version_of(Machine.KIND)
        if version is None:
            raise RequestFailed("the cluster has no Machine kind")
        found: dict[str, Machine] = {}
        path = path_of(Machine.KIND, group.metadata.namespace, version=version)
        async for page in list_pages(self._client, path):
            for item in (page.items if page else None) or ():
                machine = parse_object(Machine, item, version)
                if (
                    machine
                    and (owner := machine.metadata.controller)
                    and owner.uid == group.ref.uid
                ):
                    found[machine.metadata.uid] = machine
        return list(found.values())

    async def _boot(self, machine: Machine, type_: MachineType) -> None:
        name = machine.metadata.name
        await self._send("POST", Node.KIND, machine.ref, "", type_.node(machine.ref, time.time()))
        status = {"status": {"nodeRef": {"name": name}}}
        await self._send("PATCH", Machine.KIND, machine.ref, name, status)

    async def _send(
        self, method: str, kind: Kind, beside: Ref, name: str, body: Json | None = None
    ) -> None:
        version = await self._discovery.version_of(kind) or ""
        path = path_of(kind, beside.namespace, name, version=version)
        if method == "PATCH":
            answer = await self._client.send(
                method, f"{path}/status", body, content_type=MERGE_PATCH
            )
        else:
            answer = await self._client.send(method, path, body)
        if answer.code not in (404, 409):
            answer.checked()
