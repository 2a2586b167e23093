"""Plays Cluster API and the cloud behind it: `replicas` become Machines, and those become Nodes."""

import asyncio
import logging
import secrets
import time
from collections import Counter
from typing import TypeVar

from moorage.kube.cluster_api import (
    PAUSED,
    Machine,
    MachineDeployment,
    MachinePool,
    MachineSet,
    Scalable,
    WorkloadCluster,
)
from moorage.kube.errors import BadValue
from moorage.kube.meta import ApiObject, Json, Kind, Ref
from moorage.kube.node import Node
from moorage.live.client import Client, RequestFailed
from moorage.live.parsing import parse_object
from moorage.live.resources import Discovery, path_of
from moorage.live.watch import Watch, list_pages
from moorage.sandbox.acting import RETRY_SECONDS, keep_up, write
from moorage.sandbox.device_drivers import publish_slices
from moorage.simulation.cloud.machine_sets import (
    current_set,
    is_set_of,
    plan_machines,
    set_manifest,
)
from moorage.simulation.cloud.machine_types import MachineType, group_of, machine_manifest

log = logging.getLogger(__name__)

T = TypeVar("T", bound=ApiObject)


class Machines:
    """Keeps each node group's Machines at its `replicas`, and boots each into a Node."""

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
            for each in (MachineDeployment, MachinePool, MachineSet, Machine, WorkloadCluster)
        )
        await asyncio.gather(*watches, keep_up(self._changed, self._work))

    def _observe(self, seen: ApiObject) -> None:
        if isinstance(seen, Scalable):
            self._groups[seen.metadata.uid] = seen
        self._changed.set()

    def _forget(self, ref: Ref) -> None:
        self._groups.pop(ref.uid, None)
        self._ordered_at.pop(ref.uid, None)
        self._changed.set()

    async def _work(self) -> list[float]:
        pauses: list[float] = []
        for group in list(self._groups.values()):
            try:
                pauses += await self._reconcile(group)
            except BadValue as fault:
                log.warning("%s %s makes no nodes: %s", group.KIND.name, group.ref, fault)
            except RequestFailed as failure:
                log.warning("cannot scale %s, trying again: %s", group.ref, failure)
                pauses.append(RETRY_SECONDS)
        return pauses

    async def _reconcile(self, group: Scalable) -> list[float]:
        """Returns how long each booting Machine still needs."""
        type_, key = MachineType.of(group, None), (group.ref.namespace, group.ref.name)
        machines = [each for each in await self._list(Machine, group) if group_of(each) == key]
        if group.spec.replicas is not None and not await self._is_paused(group):
            machines = await self._resize(group, machines, group.spec.replicas)
        due = group.spec.rollout_at or 0
        pauses = [due - time.time()] if due > time.time() else []
        for machine in machines:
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

    async def _resize(self, group: Scalable, machines: list[Machine], size: int) -> list[Machine]:
        """Make and delete Machines, and return those of the given ones that stay."""
        sets = [each for each in await self._list(MachineSet, group) if is_set_of(group, each)]
        current = current_set(group, sets, machines, time.time())
        if current is None and isinstance(group, MachineDeployment):
            await self._send("POST", MachineSet.KIND, group.ref, "", set_manifest(group, sets))
            return machines
        plan = plan_machines(group, sets, current, machines, size)
        staying = [each for each in machines if each not in plan.to_delete]
        sizes = Counter(each.set_name for each in staying)
        for each in sets:
            wanted = sizes[each.metadata.name] + (plan.to_make if each is current else 0)
            if each.spec.replicas != wanted:
                scaled = {"spec": {"replicas": wanted}}
                await self._send("PATCH", MachineSet.KIND, group.ref, each.metadata.name, scaled)
        for machine in plan.to_delete:
            if node := machine.status.node_ref.name:
                await self._send("DELETE", Node.KIND, group.ref, node)
            await self._send("DELETE", Machine.KIND, group.ref, machine.metadata.name)
        for _ in range(plan.to_make):
            made = machine_manifest(group, f"{group.ref.name}-{secrets.token_hex(4)}", current)
            await self._send("POST", Machine.KIND, group.ref, "", made)
        return staying

    async def _is_paused(self, group: Scalable) -> bool:
        return PAUSED in group.metadata.annotations or any(
            each.spec.paused and each.metadata.name == group.spec.cluster_name
            for each in await self._list(WorkloadCluster, group)
        )

    async def _list(self, type_: type[T], beside: Scalable) -> list[T]:
        """Listed afresh: the watch may not yet show what we have just made."""
        version = await self._discovery.version_of(type_.KIND)
        if version is None:
            return []
        found: dict[str, T] = {}
        path = path_of(type_.KIND, beside.metadata.namespace, version=version)
        async for page in list_pages(self._client, path):
            for item in (page.items if page else None) or ():
                if parsed := parse_object(type_, item, version):
                    found[parsed.metadata.uid] = parsed
        return list(found.values())

    async def _boot(self, machine: Machine, type_: MachineType) -> None:
        name = machine.metadata.name
        await self._send("POST", Node.KIND, machine.ref, "", type_.node(machine.ref, time.time()))
        await publish_slices(self._client, name, type_, siblings=())
        status = {"status": {"nodeRef": {"name": name}}}
        await self._send("PATCH", Machine.KIND, machine.ref, name, status)

    async def _send(
        self, method: str, kind: Kind, beside: Ref, name: str, body: Json | None = None
    ) -> None:
        version = await self._discovery.version_of(kind) or ""
        path = path_of(kind, beside.namespace, name, version=version)
        path += "/status" if method == "PATCH" and body and "status" in body else ""
        await write(self._client, method, path, body)
