"""Keeps the Lease on a thread of its own, so that no step of the engine delays a renewal."""

import asyncio
import logging
import os
import sys
import threading
import traceback
from collections.abc import AsyncIterator, Coroutine
from concurrent.futures import Future
from contextlib import asynccontextmanager
from typing import Any, NoReturn, TypeVar

from moorage.live.client import Client
from moorage.live.kubeconfig import Access
from moorage.live.lease import LeadershipLost, Lease, LeaseTerms
from moorage.live.tasks import beside

T = TypeVar("T")

log = logging.getLogger(__name__)

STUCK_SECONDS = 45
"""A leader whose engine gives no sign of life for this long exits, and so gives up the Lease."""
_PULSE_SECONDS = 1


class Leadership:
    """Takes, keeps and resigns the Lease from another thread, and watches over the engine's."""

    def __init__(self, access: Access, terms: LeaseTerms) -> None:
        self._client = Client(access)
        self.lease = Lease(self._client, terms)
        """Only its `is_held`, `why_unready` and `metrics` are for the engine's thread."""
        self._terms = terms
        self._loop: Future[asyncio.AbstractEventLoop] = Future()
        self._closing = asyncio.Event()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Run the thread for the length of the block."""
        thread = threading.Thread(target=asyncio.run, args=[self._serve()], daemon=True)
        thread.start()
        loop = self._loop.result()
        try:
            yield
        finally:
            loop.call_soon_threadsafe(self._closing.set)
            await asyncio.to_thread(thread.join)

    @asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        """Enter once this replica may write. The block ends with `LeadershipLost` if it may not."""
        await self._on_thread(self.lease.acquire())
        keeping = self._on_thread(self._keep(asyncio.get_running_loop()))

        async def until_lost() -> None:
            await keeping

        async with beside(until_lost()):
            await self.lease.outwait_predecessor()
            yield

    async def resign(self) -> None:
        await self._on_thread(self.lease.resign())

    def _on_thread(self, job: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(job, self._loop.result()))

    async def _serve(self) -> None:
        async with self._client:
            self._loop.set_result(asyncio.get_running_loop())
            await self._closing.wait()

    async def _keep(self, engine_loop: asyncio.AbstractEventLoop) -> None:
        try:
            async with beside(_watch_over(engine_loop)):
                await self.lease.keep()
        except LeadershipLost as why:
            # A write that has passed the fence may sit in a buffer until the step ends, and must
            # not leave once a successor can have begun to wait for it.
            spare_seconds = self._terms.duration_seconds - self._terms.renew_deadline_seconds
            if not await _answers(engine_loop, within_seconds=spare_seconds / 2):
                _exit_now(f"no longer the leader, so exiting: {why}")
            raise


async def _watch_over(engine_loop: asyncio.AbstractEventLoop) -> NoReturn:
    while await _answers(engine_loop, within_seconds=STUCK_SECONDS):  # noqa: ASYNC110
        await asyncio.sleep(_PULSE_SECONDS)
    frame = sys._current_frames()[threading.main_thread().ident or 0]
    calls = traceback.extract_stack(frame, limit=12)
    place = ", ".join(f"{each.filename}:{each.lineno} in {each.name}" for each in calls)
    _exit_now(
        f"stuck for {STUCK_SECONDS} s, so exiting to let another replica lead; "
        f"please report this fault, at {place}"
    )


async def _answers(loop: asyncio.AbstractEventLoop, *, within_seconds: float) -> bool:
    """Tell whether another thread's event loop gets round to a new task in time."""
    answer = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(asyncio.sleep(0), loop))
    done, _ = await asyncio.wait([answer], timeout=within_seconds)
    return bool(done)


def _exit_now(why: str) -> NoReturn:
    """End the process without the engine's thread, which is as safe as any crash."""
    log.error("%s", why)
    os._exit(1)
