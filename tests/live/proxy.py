"""Stands between moorage and the real API server, to see its requests and to spoil some."""

import asyncio
import json
import ssl
import threading
from contextlib import contextmanager

import aiohttp
from aiohttp import web

from moorage.live.kubeconfig import find_access
from moorage.sandbox.credentials import write_private
from tests.live.mock import cut, serving


class Proxy:
    """Requests go on as `user`. A test may set `meddle` to an async function of the request."""

    def __init__(self, plane, user):
        self.requests = []
        self.meddle = self.forward
        self.rewrite = None
        """A function of each line of an answer, if it is to be changed."""
        self.kubeconfig = plane.folder / "proxy.kubeconfig"
        self._url = plane.url
        self._token = find_access(plane.kubeconfig(user)).user.token
        self._tls = ssl.create_default_context(cafile=plane.folder / "ca.crt")
        self._watches = []
        self._answers = {}

    def count(self, method, ending):
        return sum(m == method and path.endswith(ending) for m, path in self.requests)

    def cut_watches(self, plural):
        for request in self._watches:
            if request.path.endswith(f"/{plural}") and request.transport:
                self._loop.call_soon_threadsafe(request.transport.abort)

    async def forward(self, request):
        if "watch" in request.query:
            self._watches.append(request)
        try:
            async with await self._sending(request) as answer:
                response = web.StreamResponse(status=answer.status)
                await response.prepare(request)
                async for chunk in answer.content if self.rewrite else answer.content.iter_any():
                    await response.write(self.rewrite(chunk) if self.rewrite else chunk)
        except aiohttp.ClientError:
            return await cut(request)
        return response

    async def forward_once(self, request):
        """A request that has been made before gets the answer that it got then."""
        if (key := (request.path_qs, await request.read())) not in self._answers:
            async with await self._sending(request) as answer:
                self._answers[key] = answer.status, await answer.read()
        status, body = self._answers[key]
        return web.Response(status=status, body=body, content_type="application/json")

    async def _sending(self, request):
        headers = {
            "Authorization": f"Bearer {self._token}",
            "Content-Type": request.headers.get("Content-Type", "application/json"),
        }
        url, data = self._url + request.path_qs, await request.read()
        return self._session.request(request.method, url, data=data, headers=headers, ssl=self._tls)

    @contextmanager
    def running(self):
        ready = threading.Event()
        thread = threading.Thread(target=asyncio.run, args=[self._serve(ready)], daemon=True)
        thread.start()
        assert ready.wait(30)
        try:
            yield self
        finally:
            self._loop.call_soon_threadsafe(self._stop.set)
            thread.join()

    async def _serve(self, ready):
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        async with aiohttp.ClientSession() as self._session, serving(self._answer) as url:
            config = {
                "current-context": "proxy",
                "contexts": [{"name": "proxy", "context": {"cluster": "proxy"}}],
                "clusters": [{"name": "proxy", "cluster": {"server": url}}],
            }
            write_private(self.kubeconfig, json.dumps(config))
            ready.set()
            await self._stop.wait()

    async def _answer(self, request):
        self.requests.append((request.method, request.path))
        return await self.meddle(request)
