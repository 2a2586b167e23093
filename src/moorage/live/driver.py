"""Feeds the engine from the watches, steps it, and hands its writes to the writer."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Mapping

from prometheus_client.core import Metric

from moorage.engine import Engine
from moorage.kube.meta import ApiObject, Ref
from moorage.kube.writes import Create, Outcome, Write
from moorage.live.client import Client
from moorage.live.monitoring import counter, gauge
from moorage.live.pacing import SteadyClock, uptime
from moorage.live.resources import Discovery
from moorage.live.sender import Sender
from moorage.live.watches import Watches
from moorage.live.writer import Writer

log = logging.getLogger(__name__)

_DRAIN_SECONDS = 5
_LONGEST_PAUSE_SECONDS = 60.0
_GATHERING_SECONDS = 0.02
"""While writes wait for their turn anyway, one step takes in many answers rather than each."""
_POLL_SECONDS = 0.1
"""How often to look again at what wakes nobody: a watch that reopens, an Event that was sent."""


class Driver:
    """Runs one engine against a real cluster, until it is stopped or outdated."""

    def __init__(
        self, engine: Engine, client: Client, discovery: Discovery, may_send: Callable[[], bool]
    ) -> None:
        self._engine = engine
        self._clock = SteadyClock()
        self._news = asyncio.Event()
        self._is_stopping = False
        self._writing = asyncio.TaskGroup()
        self._watches = Watches(
            client, discovery, engine, self._observe, self._forget, on_outdated=self.stop
        )
        self._sender = Sender(
            client, discovery, engine.types, may_send, engine.core.settings.write_seconds
        )
        self._writer = Writer(self._writing, self._sender, self._settle)

    @property
    def has_begun(self) -> bool:
        """Whether the cluster is listed. Until then `run` writes nothing, and may be cancelled."""
        return self._watches.is_listed

    @property
    def held_up(self) -> Mapping[str, str]:
        """The features that the next engine must do without, with the cause for each."""
        return self._watches.held_up

    def why_unready(self) -> str:
        return self._watches.why_unready()

    def metrics(self) -> Iterable[Metric]:
        return [*self._engine_metrics(), *self._watches.metrics(), *self._writer.metrics()]

    async def run(self) -> None:
        """Drive the engine until `stop`, or until `held_up` names other features.

        It returns only once no write of ours can land any more.
        """
        loop = asyncio.get_running_loop()
        self._engine.on_plugin_input(lambda: loop.call_soon_threadsafe(self._news.set))
        async with self._watches.following(), self._writing:
            while not self._is_stopping:
                may_bind = self._writer.has_room and self._watches.knows_the_room
                self._step(may_bind=may_bind)
                await self._pause(may_bind=may_bind)
            if self.has_begun:
                await self._drain()
        if (seconds := self._sender.calm_at - uptime()) > 0:
            log.info("a write is in doubt; waiting %.0f s until it can no longer land", seconds)
            await asyncio.sleep(seconds)

    def stop(self) -> None:
        self._is_stopping = True
        self._news.set()

    async def _drain(self) -> None:
        """Go on with what is under way, such as a gang's binds, but place nothing more."""
        deadline = uptime() + _DRAIN_SECONDS
        self._step(may_bind=False)
        while uptime() < deadline and not self._writer.is_idle:
            await self._pause(may_bind=False)
            self._step(may_bind=False)
        await self._writer.close()

    def _step(self, *, may_bind: bool) -> None:
        self._news.clear()
        self._engine.advance(self._clock.now())
        self._writer.submit(self._engine.step(may_bind=may_bind))

    async def _pause(self, *, may_bind: bool) -> None:
        if may_bind and self._engine.is_busy:
            await asyncio.sleep(0)
            return
        wake_at = self._engine.wake_at
        pause = _LONGEST_PAUSE_SECONDS if may_bind else _POLL_SECONDS
        if wake_at is not None:
            pause = min(pause, max(0, wake_at - self._clock.now()))
        alarm = asyncio.get_running_loop().call_later(pause, self._news.set)
        await self._news.wait()
        alarm.cancel()
        if self._writer.is_backed_up:
            await asyncio.sleep(_GATHERING_SECONDS)

    def _observe(self, seen: ApiObject) -> None:
        self._prepare()
        self._engine.observe(seen)

    def _forget(self, ref: Ref) -> None:
        self._prepare()
        self._engine.forget(ref)

    def _settle(self, write: Write, outcome: Outcome) -> None:
        if isinstance(write, Create) and outcome.stored is not None:
            self._watches.note(outcome.stored.ref)
        self._prepare()
        self._engine.settle(write, outcome)

    def _prepare(self) -> None:
        self._engine.advance(self._clock.now())
        self._news.set()

    def _engine_metrics(self) -> Iterable[Metric]:
        yield gauge("queued", "Units that wait.", "queue", self._engine.status().queue_sizes)
        by_name: dict[str, dict[tuple[str, ...], float]] = {}
        for (name, result), count in sorted(self._engine.counters.items()):
            by_name.setdefault(name, {})[result,] = count
        for name, values in by_name.items():
            yield counter(name, f"The engine's {name}, by result.", ("result",), values)
