"""Serves the live page on loopback, to its own origin only."""

import asyncio
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from subprocess import DEVNULL, PIPE, STDOUT
from typing import NoReturn

import msgspec
from aiohttp import web

from moorage.engine import Settings
from moorage.kube.document import Document
from moorage.kube.errors import InputError
from moorage.live.client import Client
from moorage.live.kubeconfig import Access
from moorage.live.onlooker import Onlooker
from moorage.live.tasks import beside
from moorage.report.page.document import live_document
from moorage.ui.feed import Feed
from moorage.ui.views import View

_LOOPBACK = "127.0.0.1"
_FEATURES = frozenset({"queueing", "provisioning"})
_EXPLAIN = (sys.executable, "-m", "moorage.cli.kubectl", "explain")
"""The plugin's entrance, as that takes kubectl's flags too."""
_EXPLAIN_SECONDS = 300

_Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


@asynccontextmanager
async def serving(
    access: Access,
    *,
    port: int,
    config: Sequence[Document],
    explain_flags: Sequence[str],
    is_lazy: bool = False,
) -> AsyncIterator[str]:
    """Serve the page while the block runs, and give its address. Raises `InputError`.

    The block is entered once the cluster is listed; with `is_lazy`, at once, and the cluster is
    not read until a browser comes. `explain_flags` point `moorage explain` at the same cluster.
    """
    async with Client(access) as client:
        onlooker = Onlooker(client, Settings(None, _FEATURES, tuple(config)))
        feed, is_listed = Feed(onlooker, client.server), asyncio.Event()

        async def follow() -> NoReturn:
            if is_lazy:
                await feed.is_wanted.wait()
            async with onlooker.following():
                is_listed.set()
                await feed.run()

        site = _Site(feed, explain_flags)
        async with site.listening(port) as address, beside(follow()):
            if not is_lazy:
                await is_listed.wait()
            yield address


class _Site:
    """The page, the stream of changes that it reads, and the explanation of one job."""

    def __init__(self, feed: Feed, explain_flags: Sequence[str]) -> None:
        self._feed, self._explain_flags = feed, explain_flags
        self._html, script = live_document()
        self._hosts: tuple[str, ...] = ()
        self._one_explanation = asyncio.Lock()
        self._headers = {
            "Content-Security-Policy": (
                f"default-src 'none'; script-src {script}; style-src 'unsafe-inline'; "
                "img-src data:; connect-src 'self'; frame-ancestors 'none'; base-uri 'none'"
            ),
            "Cache-Control": "no-store",
            "Cross-Origin-Resource-Policy": "same-origin",
            "X-Content-Type-Options": "nosniff",
        }

    @asynccontextmanager
    async def listening(self, port: int) -> AsyncIterator[str]:
        app = web.Application(middlewares=[self._only_its_own_origin])
        app.router.add_get("/", self._page)
        app.router.add_get("/changes", self._changes, allow_head=False)
        app.router.add_get("/explain", self._explain, allow_head=False)
        runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1
        )
        await runner.setup()
        try:
            try:
                await web.TCPSite(runner, _LOOPBACK, port).start()
            except OSError as error:
                problem = f"cannot serve on {_LOOPBACK}:{port}: {error.strerror}"
                raise InputError(f"{problem}; give another --port, or 0 for any") from None
            port = runner.addresses[0][1]
            self._hosts = (f"{_LOOPBACK}:{port}", f"localhost:{port}")
            yield f"http://{self._hosts[0]}/"
        finally:
            await runner.cleanup()

    @web.middleware
    async def _only_its_own_origin(
        self, request: web.Request, handler: _Handler
    ) -> web.StreamResponse:
        """Refuse other sites, which could reach loopback through the user's browser."""
        host, headers = request.headers.get("Host", "").lower(), request.headers
        is_own = host in self._hosts and headers.get("Origin", f"http://{host}") == f"http://{host}"
        # A link may lead to the page, but only the page itself may ask for data.
        is_foreign = headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
        if not is_own or (is_foreign and request.path != "/"):
            return self._text(f"this server answers only to http://{self._hosts[0]}/\n", 403)
        return await handler(request)

    async def _page(self, _: web.Request) -> web.Response:
        return web.Response(text=self._html, content_type="text/html", headers=self._headers)

    async def _changes(self, request: web.Request) -> web.StreamResponse:
        """Send the whole view as one server-sent event, and then each change as another."""
        stream = web.StreamResponse(headers=self._headers | {"Content-Type": "text/event-stream"})
        await stream.prepare(request)
        sent: View | None = None
        with suppress(ConnectionError):
            await stream.write(b"retry: 1000\n\n")
            async with aclosing(self._feed.views()) as views:
                async for view in views:
                    if changes := view.since(sent):
                        body = msgspec.json.encode(changes | {"isWhole": sent is None})
                        await stream.write(b"data: " + body + b"\n\n")
                    sent = view
        return stream

    async def _explain(self, request: web.Request) -> web.Response:
        """Run `moorage explain` in a process of its own, as its trials can take many seconds."""
        view = self._feed.view
        if view is None or (job := view.jobs.get(request.query.get("job", ""))) is None:
            return self._text("That job has ended, or has been replaced.\n", 404)
        command = (*_EXPLAIN, *self._explain_flags, "--", job.subject)
        async with self._one_explanation:
            child = await asyncio.create_subprocess_exec(
                *command, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT
            )
            try:
                async with asyncio.timeout(_EXPLAIN_SECONDS):
                    told, _ = await child.communicate()
            except TimeoutError:
                return self._text(f"It took too long; run moorage explain {job.subject}\n", 504)
            finally:
                with suppress(ProcessLookupError):
                    child.kill()
        return self._text(told.decode(errors="replace"), 200)

    def _text(self, text: str, status: int) -> web.Response:
        return web.Response(text=text, status=status, headers=self._headers)
