"""Writes in lanes, so that what matters most never queues behind what matters less."""

import asyncio
import logging
import time
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Any, Generic, TypeVar

from prometheus_client.core import Metric

from moorage.kube.device_claims import ResourceClaim
from moorage.kube.writes import (
    Bind,
    Call,
    Create,
    Event,
    Outcome,
    Patch,
    Result,
    Write,
)
from moorage.live.logs import survive, warn_sparingly
from moorage.live.monitoring import counter, gauge
from moorage.live.pacing import jittered, uptime
from moorage.live.sender import Direct, Sender

T = TypeVar("T")

log = logging.getLogger(__name__)

MOST_ACTS = 256
"""Placement pauses at this many unanswered binds and other acts, until half are answered."""
MOST_HUNG_BINDS = 10_000
"""Binds that hang, as on a webhook, pause nothing until this many wait."""
_HUNG_SECONDS = 1
_BACKED_UP = 32
MOST_EVENTS = 50_000
_EVENT_TRICKLE_SECONDS = 1
_EVENT_TRIES = 5


class _Lane(Generic[T]):
    """First in, first out, with at most `width` items under way."""

    def __init__(
        self, tasks: asyncio.TaskGroup, width: int, carry: Callable[[T], Awaitable[None]]
    ) -> None:
        self.waiting: deque[T] = deque()
        self.idle = asyncio.Event()
        self.idle.set()
        self._tasks, self._width, self._carry = tasks, width, carry
        self._workers: dict[asyncio.Task[None], float] = {}
        """With the `uptime` at which each took up its present item."""

    def __len__(self) -> int:
        return len(self.waiting) + len(self._workers)

    @property
    def is_hung(self) -> bool:
        """Whether most of the items under way have had no answer for unusually long."""
        long_ago = uptime() - _HUNG_SECONDS
        return 2 * sum(at < long_ago for at in self._workers.values()) > len(self._workers)

    def add(self, item: T) -> None:
        if len(self._workers) < self._width:
            self.idle.clear()
            self._workers[self._tasks.create_task(self._work(item))] = uptime()
        else:
            self.waiting.append(item)

    def cancel(self) -> None:
        for worker in self._workers:
            worker.cancel()

    async def _work(self, first: T) -> None:
        worker = asyncio.current_task()
        assert worker is not None
        try:
            await self._carry(first)
            # A plugin may swallow its cancellation, and a deposed leader must still end.
            while self.waiting and not worker.cancelling():
                self._workers[worker] = uptime()
                await self._carry(self.waiting.popleft())
        finally:
            del self._workers[worker]
            if not self._workers:
                self.idle.set()


class Writer:
    def __init__(
        self,
        tasks: asyncio.TaskGroup,
        sender: Sender,
        settle: Callable[[Write, Outcome], None],
    ) -> None:
        self._results: Counter[tuple[str, ...]] = Counter()
        self._sender, self._settle = sender, settle
        self._is_full = False
        self._binds = _Lane(tasks, 64, self._send)
        self._acts = _Lane(tasks, 32, self._send)
        self._status = _Lane(tasks, 8, self._send)
        self._refusals = _Lane(tasks, 8, self._send)
        self._calls = _Lane(tasks, 128, self._call)
        self._events = _Lane(tasks, 16, self._record)
        self._lanes: dict[str, _Lane[Any]] = {
            "binds": self._binds,
            "acts": self._acts,
            "status": self._status,
            "refusals": self._refusals,
            "calls": self._calls,
            "events": self._events,
        }

    @property
    def has_room(self) -> bool:
        backlog = len(self._acts) + len(self._calls)
        if len(self._binds) >= MOST_HUNG_BINDS or not self._binds.is_hung:
            backlog += len(self._binds)
        self._is_full = backlog >= (MOST_ACTS // 2 if self._is_full else MOST_ACTS)
        return not self._is_full

    @property
    def is_backed_up(self) -> bool:
        """Whether the API server has work enough from us for the next moments."""
        return any(len(e.waiting) > _BACKED_UP and not e.is_hung for e in (self._binds, self._acts))

    @property
    def is_idle(self) -> bool:
        return not any(self._lanes.values())

    def metrics(self) -> Iterable[Metric]:
        backlogs = {name: len(lane) for name, lane in self._lanes.items()}
        yield gauge("writes_waiting", "Writes not yet answered.", "lane", backlogs)
        yield counter("writes", "Writes, by how they ended.", ("verb", "result"), self._results)

    def submit(self, writes: Iterable[Write]) -> None:
        for write in writes:
            if isinstance(write, Event):
                if len(self._events) < MOST_EVENTS:
                    self._events.add((write, time.time()))
                else:
                    self._results["event", "dropped"] += 1
            elif isinstance(write, Bind):
                self._binds.add(write)
            elif isinstance(write, Call):
                self._calls.add(write)
            elif isinstance(write, Patch) and _only_reports(write):
                (self._refusals if _only_refuses_a_pod(write) else self._status).add(write)
            else:
                self._acts.add(write)

    async def close(self) -> None:
        """Drop what has not been sent, and await the answers to the rest."""
        for lane in self._lanes.values():
            lane.waiting.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(self._sender.write_seconds):
                for lane in self._binds, self._acts, self._calls, self._status, self._refusals:
                    await lane.idle.wait()
        for lane in self._lanes.values():
            lane.cancel()

    async def _send(self, write: Direct) -> None:
        try:
            outcome = await self._sender.send(write)
        except Exception as error:
            survive(f"send a {type(write).__name__}", error)
            outcome = Outcome(Result.IN_DOUBT, "a fault in moorage")
        self._count(write, outcome)
        self._settle(write, outcome)

    async def _call(self, write: Call) -> None:
        outcome = await self._sender.call(write)
        self._count(write, outcome)
        self._settle(write, outcome)

    async def _record(self, timed: tuple[Event, float]) -> None:
        # An Event costs the API server as much as a bind, so under a backlog they only trickle.
        if busy := [
            lane for lane in (self._binds, self._acts) if lane.waiting and not lane.is_hung
        ]:
            with suppress(TimeoutError):
                async with asyncio.timeout(_EVENT_TRICKLE_SECONDS):
                    await busy[0].idle.wait()
        for tries in range(1, _EVENT_TRIES + 1):
            try:
                outcome = await self._sender.record(*timed)
            except Exception as error:
                survive("send an Event", error)
                return
            was_never_sent = outcome.result is Result.REFUSED and not outcome.code
            if not was_never_sent or tries == _EVENT_TRIES:
                break
            await asyncio.sleep(jittered(2**tries))
        self._count(timed[0], outcome)

    def _count(self, write: Write, outcome: Outcome) -> None:
        verb, result = type(write).__name__.lower(), outcome.result
        self._results[verb, result.value] += 1
        if result in (Result.REFUSED, Result.IN_DOUBT):
            kind = write.kind if isinstance(write, Create) else write.target.kind
            what = kind.name if isinstance(write, Create) else f"{kind.name} {write.target}"
            message = f"{verb} for {what} is {result.value}: {outcome.message}"
            warn_sparingly(log, message, topic=f"{verb} {kind.name} {result} {outcome.code}")


def _only_reports(patch: Patch) -> bool:
    """A claim's status is no report: it allocates devices, and a Bind waits for it."""
    return patch.subresource == "status" and patch.target.kind is not ResourceClaim.KIND


def _only_refuses_a_pod(patch: Patch) -> bool:
    """There can be thousands of these at once, and no decision waits for any of them."""
    status = patch.body.get("status", {})
    types = [each.get("type") for each in status.get("conditions") or ()]
    return types == ["PodScheduled"] and not status.get("nominatedNodeName")
