"""`/healthz`, `/readyz` and Prometheus' `/metrics`."""

import logging
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from typing import NamedTuple

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector
from prometheus_client import generate_latest as render
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from moorage.kube.errors import InputError

log = logging.getLogger(__name__)


class Address(NamedTuple):
    """Where to listen. An empty host means every interface."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


DEFAULT_ADDRESS = Address("127.0.0.1", 10280)


def counter(
    name: str, meaning: str, labels: tuple[str, ...], values: Mapping[tuple[str, ...], float]
) -> Metric:
    family = CounterMetricFamily(f"moorage_{name}", meaning, labels=labels)
    for key, value in sorted(values.items()):
        family.add_metric(key, value)
    return family


def gauge(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"moorage_{name}", meaning, labels=[label])
    for key, value in sorted(values.items()):
        family.add_metric([key], value)
    return family


class Monitor(Collector):
    """What the endpoints tell. Figures are gathered when asked for, so they cost nothing else."""

    def __init__(self) -> None:
        self.why_unready: Callable[[], str] = lambda: "starting"
        self.sources: list[Callable[[], Iterable[Metric]]] = []
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)

    def collect(self) -> Iterable[Metric]:
        return [metric for source in self.sources for metric in source()]

    @asynccontextmanager
    async def serving(self, chosen: Address | None) -> AsyncIterator[None]:
        runner = web.ServerRunner(web.Server(self._answer, access_log=None), shutdown_timeout=1)
        await runner.setup()
        try:
            await _listen(runner, chosen)
            yield
        finally:
            await runner.cleanup()

    async def _answer(self, request: web.BaseRequest) -> web.Response:
        match request.path:
            case "/healthz":
                return web.Response(text="ok\n")
            case "/readyz":
                why = self.why_unready()
                return web.Response(text=f"{why or 'ok'}\n", status=503 if why else 200)
            case "/metrics":
                headers = {"Content-Type": CONTENT_TYPE_LATEST}
                return web.Response(body=render(self.registry), headers=headers)
        return web.Response(text="try /healthz, /readyz or /metrics\n", status=404)


async def _listen(runner: web.ServerRunner, chosen: Address | None) -> None:
    address = chosen or DEFAULT_ADDRESS
    try:
        await web.TCPSite(runner, address.host or None, address.port).start()
    except OSError as error:
        problem = f"cannot serve health and metrics on {address}: {error.strerror}"
        if chosen:
            raise InputError(f"{problem}; give --listen another address") from None
        log.warning("%s; running without them (--listen takes another address)", problem)
    else:
        log.info("serving health and metrics on http://%s", Address(*runner.addresses[0][:2]))
