"""A server on loopback that answers as scripted, for faults that a real one gives too rarely."""

import asyncio
import functools
import inspect
import json
from collections import deque
from contextlib import asynccontextmanager
from typing import NamedTuple

from aiohttp import web

from moorage.live.client import Client, run_async
from moorage.live.kubeconfig import Access, Server, User


class Seen(NamedTuple):
    method: str
    path: str
    query: dict
    headers: dict
    body: object


class Mock:
    def __init__(self):
        self.seen = []
        self._script = deque()

    def will(self, *answers):
        """One for each request, in order. After the last, requests are left hanging."""
        self._script += answers

    async def answer(self, request):
        body = await request.json() if request.can_read_body else None
        self.seen.append(
            Seen(request.method, request.path, dict(request.query), dict(request.headers), body)
        )
        return await (self._script.popleft() if self._script else hang)(request)


@asynccontextmanager
async def serving(handler, tls=None):
    """Yields the URL."""
    server = web.Server(handler, access_log=None, handler_cancellation=True)
    runner = web.ServerRunner(server, shutdown_timeout=0.01)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    try:
        yield f"{'https' if tls else 'http'}://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


def client_of(url, **options):
    return Client(Access(Server(server=url), User(), "", "the test"), **options)


def mocked(test):
    """Runs an async test whose first two arguments are a `Mock` and a client of it."""

    async def main(**fixtures):
        mock = Mock()
        async with serving(mock.answer) as url, client_of(url) as client, asyncio.timeout(30):
            await test(mock, client, **fixtures)

    @functools.wraps(test)
    def run(**fixtures):
        run_async(main(**fixtures))

    run.__signature__ = inspect.Signature([*inspect.signature(test).parameters.values()][2:])
    return run


async def until(probe):
    while not probe():  # noqa: ASYNC110
        await asyncio.sleep(0.005)


def reply(body, code=200, **headers):
    async def answer(_):
        named = {key.replace("_", "-"): value for key, value in headers.items()}
        return web.json_response(body, status=code, headers=named)

    return answer


def failure(code, message="no", **headers):
    return reply({"kind": "Status", "code": code, "message": message}, code, **headers)


def listing(*items, version="1", more=""):
    return reply({"metadata": {"resourceVersion": version, "continue": more}, "items": items})


def stream(*changes, then=None, chunk_bytes=10_000):
    """`changes` are (type, object). The stream ends cleanly unless `then` does something else."""

    async def answer(request):
        response = web.StreamResponse()
        await response.prepare(request)
        data = "".join(json.dumps({"type": t, "object": o}) + "\n" for t, o in changes).encode()
        for start in range(0, len(data), chunk_bytes):
            await response.write(data[start : start + chunk_bytes])
            await asyncio.sleep(0.001)
        if then:
            await then(request)
        return response

    return answer


async def hang(_):
    await asyncio.Future()


async def cut(request):
    request.transport.abort()
    return web.Response()
