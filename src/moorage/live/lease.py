"""Leader election on a Lease.

A Lease does not fence writes, so safety rests on time, as each replica measures it alone:

- A leader sends nothing later than the renew deadline after it began its last good renewal.
- Another takes over only when it has seen the Lease unchanged for the whole, longer, duration.
- It then waits 10 s, by when the last write of the old leader has landed or timed out. A leader
  whose writes may take longer adds the difference to the duration that it records, so a successor
  of any version and with any flags waits long enough.
- A leader resigns, which spares its successor both waits, only once no write can land any more.
"""

import asyncio
import logging
import math
import secrets
import socket
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NoReturn

from prometheus_client.core import Metric

from moorage.kube.meta import Json, Kind
from moorage.kube.pools import SCHEDULER_NAMES, SELECTOR, SchedulerPool
from moorage.kube.writes import SERVER_TIMEOUT_SECONDS
from moorage.live.client import Answer, Client, RequestFailed
from moorage.live.logs import warn_sparingly
from moorage.live.monitoring import gauge
from moorage.live.pacing import jittered, micro_time, uptime
from moorage.live.parsing import parse_answer
from moorage.live.resources import path_of

log = logging.getLogger(__name__)

LEASE = Kind("coordination.k8s.io", "Lease", "leases")


class LeadershipLost(Exception):
    """This process must stop: what it knows may be out of date, and another may be leading."""


@dataclass(frozen=True, slots=True)
class LeaseTerms:
    """Which Lease to take, and the times that leader election goes by."""

    name: str
    namespace: str
    duration_seconds: float
    write_seconds: float = SERVER_TIMEOUT_SECONDS
    pool: SchedulerPool | None = None
    """The leader writes it on the Lease, for `explain` and `ui`."""

    @property
    def recorded_seconds(self) -> int:
        """The Lease's `leaseDurationSeconds`, which covers writes that outlast the usual wait."""
        return math.ceil(self.duration_seconds + self.write_seconds - SERVER_TIMEOUT_SECONDS)

    @property
    def renew_deadline_seconds(self) -> float:
        return self.duration_seconds * 2 / 3


class Lease:
    """One replica's part in the election: it takes, renews and resigns the Lease."""

    def __init__(self, client: Client, terms: LeaseTerms) -> None:
        self.identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self.holder: str | None = None
        """Who was last seen to hold it: nobody is "", and None is not yet known."""
        self._client, self._terms = client, terms
        self._label = f"the Lease {terms.namespace}/{terms.name}"
        self._path = path_of(LEASE, terms.namespace, terms.name)
        self._retry_seconds = terms.renew_deadline_seconds / 5
        self._stored: Json | None = None
        self._free_at = self._held_until = self._calm_at = -math.inf
        self._is_inherited = False

    def is_held(self) -> bool:
        return uptime() < self._held_until

    def why_unready(self) -> str:
        """Say why the replica is not ready. A standby is, or a rollout would wait for ever."""
        return "taking the Lease" if self.holder in (None, "", self.identity) else ""

    def metrics(self) -> Iterable[Metric]:
        held = {self._terms.name: self.is_held()}
        yield gauge("leader", "1 while this replica leads.", "lease", held)

    async def acquire(self) -> None:
        while True:
            try:
                await self._read()
                if self.holder == self.identity or uptime() >= self._free_at:
                    self._is_inherited |= self.holder not in ("", self.identity)
                    if await self._claim():
                        break
            except RequestFailed as failure:
                warn_sparingly(log, f"cannot take {self._label}, trying again: {failure}")
            await asyncio.sleep(jittered(min(self._retry_seconds, 1)))
        self._calm_at = uptime() + SERVER_TIMEOUT_SECONDS * self._is_inherited
        log.info("leading as %s, on %s", self.identity, self._label)

    async def outwait_predecessor(self) -> None:
        if (seconds := self._calm_at - uptime()) > 0:
            log.info("the last leader did not resign; waiting %.0f s for its writes", seconds)
            await asyncio.sleep(seconds)

    async def keep(self) -> NoReturn:
        pause = self._retry_seconds
        while True:
            await asyncio.sleep(min(pause, max(0, self._held_until - uptime())))
            if not self.is_held():
                raise LeadershipLost(f"could not renew {self._label} in time")
            try:
                await self._renew()
                pause = self._retry_seconds
            except RequestFailed as failure:
                warn_sparingly(log, f"cannot renew {self._label}, trying again: {failure}")
                pause = jittered(self._retry_seconds / 4)

    async def resign(self) -> None:
        """Give up the Lease. Call this only when none of our own writes can land any more."""
        if not self.is_held() or uptime() < self._calm_at:
            return
        try:
            # A renewal that was cut short may have landed.
            await self._read()
            if self.holder == self.identity and await self._write({"holderIdentity": ""}):
                log.info("resigned")
        except RequestFailed as failure:
            log.warning("could not resign, so the next leader must wait: %s", failure)
        self._held_until = -math.inf

    async def _renew(self) -> None:
        if not await self._claim():
            await self._read()
            if self.holder != self.identity or self._stored is None:
                self._held_until = -math.inf
                raise LeadershipLost(f"{self._label} was taken or deleted")
            await self._claim()

    async def _read(self) -> None:
        answer = await self._send("GET", self._path)
        if answer.code == 404:
            # Deleting a Lease does not stop its holder, whose time must still run out.
            self._stored, self.holder = None, self.holder or ""
            return
        stored = parse_answer(Json, answer)
        spec = stored.get("spec", {})
        holder = spec.get("holderIdentity") or ""
        if self._stored is None or spec != self._stored.get("spec", {}):
            duration = spec.get("leaseDurationSeconds") or self._terms.recorded_seconds
            self._free_at = uptime() + duration if holder else -math.inf
        if holder not in ("", self.holder, self.identity):
            log.info("standing by: %s holds %s", holder, self._label)
        self._stored, self.holder = stored, holder

    async def _claim(self) -> bool:
        began_at, now = uptime(), micro_time(time.time())
        changes: Json = {
            "holderIdentity": self.identity,
            "leaseDurationSeconds": self._terms.recorded_seconds,
            "renewTime": now,
        }
        if self.holder != self.identity:
            before = self._stored.get("spec", {}).get("leaseTransitions", 0) if self._stored else -1
            changes |= {"acquireTime": now, "leaseTransitions": before + 1}
        if not await self._write(changes):
            return False
        self.holder = self.identity
        self._held_until = began_at + self._terms.renew_deadline_seconds
        return True

    async def _write(self, changes: Json) -> bool:
        """False if the Lease is no longer as we last saw it."""
        if self._stored is None:
            body = {"metadata": self._with_pool({"name": self._terms.name}), "spec": changes}
            answer = await self._send("POST", path_of(LEASE, self._terms.namespace), body)
        else:
            body = self._stored | {"spec": self._stored.get("spec", {}) | changes}
            body["metadata"] = self._with_pool(body["metadata"])
            answer = await self._send("PUT", self._path, body)
        if answer.code == 409:
            return False
        self._stored = parse_answer(Json, answer)
        return True

    def _with_pool(self, metadata: Json) -> Json:
        given, pool = metadata.get("annotations") or {}, self._terms.pool
        others = {key: given[key] for key in given if key not in (SELECTOR, SCHEDULER_NAMES)}
        return metadata | {"annotations": others | (pool.annotations if pool else {})}

    async def _send(self, method: str, path: str, body: Json | None = None) -> Answer:
        # One dead connection must leave time for another try.
        seconds = self._terms.renew_deadline_seconds / 2
        return await self._client.send(
            method,
            f"{path}?timeout={seconds:.3f}s",
            body,
            seconds=seconds,
            may_send=self.is_held if self._held_until > -math.inf else None,
            urgent=True,
        )
