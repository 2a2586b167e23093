"""One process of `moorage run`, from its first request until it is told to stop."""

import asyncio
import gc
import logging
import signal
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace

from prometheus_client.core import Metric

from moorage.engine import Engine, Settings
from moorage.kube import kinds, rbac
from moorage.live.client import Client
from moorage.live.driver import Driver
from moorage.live.kubeconfig import Access
from moorage.live.leadership import Leadership
from moorage.live.lease import LeaseTerms
from moorage.live.leftovers import warn_of_leftovers
from moorage.live.logs import LogFormat, faults, survive
from moorage.live.monitoring import Address, Monitor, counter
from moorage.live.preflight import (
    check_permissions,
    check_reading,
    check_server,
    explained_failures,
    permissions_of,
    warn_of_a_newer_server,
)
from moorage.live.resources import Discovery
from moorage.live.shadow.shadow import Shadow

log = logging.getLogger(__name__)

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_ALLOCATIONS_PER_COLLECTION = 50_000


@dataclass(frozen=True, slots=True)
class Options:
    """The flags of `moorage run` that concern the process and not the engine."""

    shadow: bool
    lease: LeaseTerms | None
    qps: float
    listen: Address | None
    log_format: LogFormat
    management: Access | None = None
    """The cluster that has Cluster API's objects, if that is another."""
    job_metrics: Callable[[Engine], Callable[[], Iterable[Metric]]] = lambda _: tuple
    """Begins to follow an engine's jobs, and returns the source of their metrics."""


class Replica:
    """Checks the cluster, and then shadows it, or waits for the Lease and drives an engine."""

    def __init__(self, access: Access, settings: Settings, options: Options) -> None:
        self._settings, self._options = settings, options
        self._is_stopping = False
        self._client = Client(access, qps=options.qps)
        self._management = (
            Client(options.management, qps=options.qps) if options.management else None
        )
        self._discovery = Discovery(self._client, self._management)
        self._monitor = Monitor()
        self._monitor.sources.append(lambda: [counter("faults", "Faults in moorage.", (), faults)])
        self._leadership = Leadership(access, options.lease) if options.lease else None
        self._build(held_up={})

    async def run(self) -> None:
        """Until SIGTERM or Ctrl-C. Raises `InputError` at the start, or `LeadershipLost`."""
        gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
        management = self._management or nullcontext()
        leadership = self._leadership.running() if self._leadership else nullcontext()
        async with (
            self._client,
            management,
            leadership,
            self._monitor.serving(self._options.listen),
        ):
            work = asyncio.create_task(self._shadow() if self._options.shadow else self._lead())
            for each in _STOP_SIGNALS:
                asyncio.get_running_loop().add_signal_handler(each, self._stop, work)
            with suppress(asyncio.CancelledError):
                await work
            if self._leadership:
                await self._leadership.resign()

    def _build(self, held_up: Mapping[str, str]) -> None:
        settings = replace(self._settings, on_fault=survive, held_up=held_up)
        self._engine = Engine(settings, time.time())
        may_send = self._leadership.lease.is_held if self._leadership else lambda: True
        self._driver = Driver(self._engine, self._client, self._discovery, may_send)

    async def _drive(self) -> None:
        """Run one engine after another, each without the features that are held up by then.

        A new engine lists the cluster and restores every hold, exactly as after a restart.
        """
        self._monitor.why_unready = lambda: self._driver.why_unready()
        self._monitor.sources.append(lambda: self._driver.metrics())
        await self._run_engine()
        while not self._is_stopping:
            self._build(self._driver.held_up)
            await self._run_engine()

    async def _run_engine(self) -> None:
        # A standby's engine is as old as its process, and the leader has counted that time.
        self._engine.advance(time.time())
        of_jobs = self._options.job_metrics(self._engine)

        def once_listed() -> Iterable[Metric]:
            return of_jobs() if self._driver.has_begun else ()

        self._monitor.sources.append(once_listed)
        try:
            await self._driver.run()
        finally:
            self._monitor.sources.remove(once_listed)

    def _stop(self, work: asyncio.Task[None]) -> None:
        log.info("stopping")
        self._is_stopping = True
        for each in _STOP_SIGNALS:
            # A second signal ends the process at once, which is as safe as any crash.
            signal.signal(each, signal.SIG_DFL)
        if self._driver.has_begun:
            self._driver.stop()
        else:
            work.cancel()

    async def _shadow(self) -> None:
        with explained_failures(self._client):
            await check_server(self._client)
            await warn_of_a_newer_server(self._client)
            await check_reading(self._client, self._discovery, (t.KIND for t in self._engine.types))
        names, log_format = self._settings.scheduler_names, self._options.log_format
        shadow = Shadow(self._engine, self._client, self._discovery, names, log_format)
        await shadow.run(self._monitor)

    async def _lead(self) -> None:
        await self._check_permissions()
        names = ", ".join(sorted(self._settings.scheduler_names or ()))
        log.info("connected to %s, for pods with the schedulerName %s", self._client.server, names)
        is_queueing = "queueing" in self._settings.features
        await warn_of_leftovers(self._client, self._discovery, is_queueing=is_queueing)
        if self._leadership is None:
            await self._drive()
            return
        self._monitor.why_unready = self._leadership.lease.why_unready
        self._monitor.sources.append(self._leadership.lease.metrics)
        async with self._leadership.held():
            await self._drive()

    async def _check_permissions(self) -> None:
        needed = permissions_of(rbac.needed_rules(self._settings.features & rbac.FEATURES.keys()))
        if terms := self._options.lease:
            needed += permissions_of(rbac.lease_rules(), terms.namespace)
        if self._management is not None:
            with explained_failures(self._management):
                await check_server(self._management)
        with explained_failures(self._client):
            await check_server(self._client)
            await warn_of_a_newer_server(self._client)
            known = (each.KIND for each in kinds.TYPES)
            await check_permissions(self._discovery, known, needed)
