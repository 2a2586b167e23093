"""Runs the simulator's players of JobSet, Kubeflow, Ray and the rest against the API server."""

import asyncio
import logging
import time
from collections.abc import Iterable
from functools import partial
from typing import Any

from moorage.job_kinds import JobKinds
from moorage.kube.job_objects import JobObject
from moorage.kube.meta import ApiObject, Json, Kind, Ref
from moorage.kube.times import format_time
from moorage.live.client import Answer, Client, Rejected, RequestFailed
from moorage.live.resources import Discovery, path_of
from moorage.live.watch import Watch
from moorage.sandbox.acting import write
from moorage.simulation.kinds import EVENT
from moorage.simulation.operators import play, played_types
from moorage.simulation.operators.app_wrapper import CHILD_KINDS
from moorage.simulation.operators.scene import Families, Scene
from moorage.simulation.shelf import Stored

log = logging.getLogger(__name__)

_RETRY_SECONDS = 2.0


class Operators:
    """Plays each job whenever it, one of its children, or what it builds on has changed."""

    def __init__(self, client: Client, job_kinds: JobKinds) -> None:
        self._client, self._job_kinds = client, job_kinds
        self._discovery = Discovery(client)
        self._families = Families(job_kinds)
        self._played = {each.KIND for each in played_types(job_kinds)}
        self._objects: dict[Ref, Stored[Any]] = {}
        self._obstacles: dict[Ref, str] = {}
        self._due: dict[Ref, None] = {}
        self._changed = asyncio.Event()

    async def run(self) -> None:
        read = (type_ for kind in self._job_kinds for type_ in kind.reads)
        types: Iterable[type[Any]] = dict.fromkeys(
            (*played_types(self._job_kinds), *read, *map(_whole_type, CHILD_KINDS))
        )
        watches = [
            Watch(self._client, each, self._observe, self._forget, discovery=self._discovery)
            for each in types
        ]
        await asyncio.gather(*(each.run() for each in watches), self._work(watches))

    def _observe(self, seen: JobObject) -> None:
        metadata = {"annotations": seen.metadata.annotations}
        body = {"metadata": metadata, "spec": seen.spec, "status": seen.status}
        key, new = seen.ref._replace(uid=""), Stored(seen.KIND, body, seen, 0)
        self._wake(self._families.file(self._objects.get(key), new))
        self._objects[key] = new
        if seen.KIND in self._played:
            self._wake(key)
        elif seen.KIND.is_operated:
            for waiting in self._obstacles:
                self._wake(waiting)

    def _forget(self, ref: Ref) -> None:
        key = ref._replace(uid="")
        if (old := self._objects.get(key)) is not None and old.ref.uid == ref.uid:
            del self._objects[key]
            self._obstacles.pop(key, None)
            self._wake(self._families.file(old, None))

    def _wake(self, job: Ref | None) -> None:
        if job is not None:
            self._due[job] = None
            self._changed.set()

    def _wake_after(self, seconds: float, job: Ref) -> None:
        asyncio.get_running_loop().call_later(seconds, partial(self._wake, job))

    def _lookup(self, type_: type[ApiObject], name: str, namespace: str) -> ApiObject | None:
        found = self._objects.get(Ref(type_.KIND, namespace, name))
        return found.view if found else None

    async def _work(self, watches: list[Watch[Any]]) -> None:
        for watch in watches:
            await watch.listed.wait()
        while await self._changed.wait():
            self._changed.clear()
            due, self._due = self._due, {}
            for key in due:
                try:
                    await self._play(key)
                except RequestFailed as failure:
                    log.warning("cannot play %s %s, trying again: %s", key.kind.name, key, failure)
                    self._wake_after(_RETRY_SECONDS, key)

    async def _play(self, key: Ref) -> None:
        if (job := self._objects.get(key)) is None:
            return
        scene = Scene(job, self._job_kinds, self._families.of(key), self._lookup, time.time())
        play(scene)
        try:
            await self._carry_out(scene)
        except Rejected as refusal:
            if refusal.code != 422:
                raise
            scene.obstacle = f"what its operator makes is refused: {refusal}"
        if scene.wake_at is not None:
            self._wake_after(scene.wake_at - scene.now, key)
        if not scene.obstacle:
            self._obstacles.pop(key, None)
        elif self._obstacles.get(key) != scene.obstacle:
            self._obstacles[key] = scene.obstacle
            await self._send("POST", Ref(EVENT, key.namespace, ""), _event(scene))

    async def _carry_out(self, scene: Scene) -> None:
        job = scene.job
        if scene.status != job.status:
            # First and with the version, so that nothing is done for a job that has moved on.
            patch = {"status": _changes(job.status, scene.status)}
            patch["metadata"] = {"resourceVersion": job.metadata.resource_version}
            answer = await self._send("PATCH", job.ref, patch, "/status")
            if answer.code == 404:
                answer = await self._send("PATCH", job.ref, patch)
            if not answer.is_ok:
                return
        for child in scene.to_delete.values():
            options = {"propagationPolicy": "Background", "preconditions": {"uid": child.ref.uid}}
            await self._send("DELETE", child.ref, options)
        for child, changes in scene.to_patch:
            await self._send("PATCH", child.ref, changes)
        for kind, body in scene.to_create:
            version = await self._discovery.version_of(kind) or ""
            served = {**body, "apiVersion": kind.api_version(version)}
            await self._send("POST", Ref(kind, job.metadata.namespace, ""), served)

    async def _send(self, method: str, ref: Ref, body: Json, suffix: str = "") -> Answer:
        version = await self._discovery.version_of(ref.kind) or ""
        path = path_of(ref.kind, ref.namespace, ref.name, version=version) + suffix
        return await write(self._client, method, path, body)


def _whole_type(kind: Kind) -> type[JobObject]:
    """Return a type that keeps this kind's spec and status as JSON, which players read."""

    class Whole(JobObject, frozen=True):
        KIND = kind

    return Whole


def _changes(old: object, new: Json) -> Json:
    """Return the merge patch from one status to the next."""
    before = old if isinstance(old, dict) else {}
    inner = {k: _changes(before.get(k), v) if isinstance(v, dict) else v for k, v in new.items()}
    return dict.fromkeys(before) | inner


def _event(scene: Scene) -> Json:
    job, ref = scene.job, scene.job.ref
    about = {"apiVersion": job.api_version, "kind": ref.kind.name, "uid": ref.uid}
    return {
        "metadata": {"generateName": f"{ref.name}-"},
        "involvedObject": about | {"namespace": ref.namespace, "name": ref.name},
        "type": "Warning",
        "reason": "Rejected" if scene.layout.rejected else "NoPods",
        "message": scene.obstacle,
        "source": {"component": "operator"},
        "lastTimestamp": format_time(scene.now),
    }
