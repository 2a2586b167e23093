"""A driver that only reads: its engine follows the cluster, and decides and writes nothing."""

import asyncio
import gc
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import NoReturn

from moorage.engine import Engine, Settings
from moorage.kube.meta import ApiObject, Ref
from moorage.kube.planning import PLANNED_START
from moorage.kube.pod import SHARE, Pod
from moorage.kube.provisioning import ProvisioningRequest
from moorage.kube.reservation import NOMINATED
from moorage.kube.writes import Outcome, Result
from moorage.live.client import Client
from moorage.live.logs import survive
from moorage.live.preflight import check_reading, check_server, explained_failures
from moorage.live.resources import Discovery
from moorage.live.tasks import beside
from moorage.live.watches import Watches

_TICK_SECONDS = 0.5
_REST_PER_REBUILD = 10
"""How many times as long as a rebuild took it rests before the next."""
_OBJECTS_PER_TURN = 1000


class Onlooker:
    """Keeps an engine up to date with a cluster that another process schedules.

    An engine reads nominations, plans and requests' slots back only when it starts. So when such
    a record changes, a new engine is fed from the old one's objects and takes its place.
    """

    def __init__(self, client: Client, settings: Settings) -> None:
        self._client, self._discovery = client, Discovery(client)
        self._settings = replace(settings, on_fault=survive)
        self.engine = Engine(self._settings, time.time())
        self.changes = 0
        """Rises whenever the engine has heard anything."""
        self._watches = Watches(client, self._discovery, self.engine, self._observe, self._forget)
        self._is_outdated = False
        self._missed: list[ApiObject | Ref] | None = None
        """What has come and gone while a new engine is being fed."""

    @property
    def is_current(self) -> bool:
        """Whether changes to pods and nodes are arriving."""
        return self._watches.knows_the_room

    @asynccontextmanager
    async def following(self) -> AsyncIterator[None]:
        """Entered once the cluster is listed. Raises `InputError` if it cannot be."""
        with explained_failures(self._client):
            await check_server(self._client)
            await check_reading(self._client, self._discovery, (t.KIND for t in self.engine.types))
        async with self._watches.following():
            self.catch_up()
            async with beside(self._keep_up()):
                yield

    def catch_up(self) -> None:
        """Let the engine take in the news and the time. Call it before reading the engine."""
        engine = self.engine
        engine.advance(time.time())
        engine.take_in()
        for write in engine.step(may_bind=False):
            engine.settle(write, Outcome(Result.SKIPPED))

    async def _keep_up(self) -> NoReturn:
        rebuild_at = 0.0
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            if self._is_outdated and (began_at := time.monotonic()) >= rebuild_at:
                await self._rebuild()
                rebuild_at = began_at + _REST_PER_REBUILD * (time.monotonic() - began_at)
            self.catch_up()

    async def _rebuild(self) -> None:
        self._is_outdated, self._missed = False, []
        new, store = Engine(self._settings, time.time()), self.engine.core.cluster.store
        for count, each in enumerate([each for type_ in new.types for each in store[type_]]):
            new.observe(each)
            if count % _OBJECTS_PER_TURN == 0:
                await asyncio.sleep(0)
        for news in self._missed:
            if isinstance(news, Ref):
                new.forget(news)
            else:
                new.observe(news)
        self.engine, self._missed = new, None
        self.changes += 1
        # The first engine was put out of the collector's reach.
        gc.unfreeze()

    def _observe(self, seen: ApiObject) -> None:
        self._note(seen.ref, seen)
        self.engine.observe(seen)

    def _forget(self, ref: Ref) -> None:
        self._note(ref, None)
        self.engine.forget(ref)

    def _note(self, ref: Ref, new: ApiObject | None) -> None:
        self.changes += 1
        if self._missed is not None:
            self._missed.append(new or ref)
        if self._watches.is_listed:
            self.engine.advance(time.time())
            old = self.engine.core.cluster.store.find(ref)
            self._is_outdated |= _records_in(old) != _records_in(new)


def _records_in(of: ApiObject | None) -> list[object]:
    """Return what an object records of holds that an engine reads back only at its start."""
    if of is None:
        return []
    found: list[object] = [*map(of.metadata.annotations.get, (PLANNED_START, NOMINATED, SHARE))]
    if isinstance(of, Pod):
        found = [] if of.spec.node_name else [*found, of.status.nominated_node_name]
    elif isinstance(of, ProvisioningRequest):
        found.append(of.status)
    return [each for each in found if each]
