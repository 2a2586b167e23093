"""Kept-alive HTTP/1.1 connections for writes.

Each pod costs two writes, and through aiohttp they take more CPU than everything else together.
Lists, watches and whatever passes a proxy do go through aiohttp.
"""

import asyncio
import socket
import ssl
import time
from functools import lru_cache
from typing import NamedTuple, cast

import httptools
from yarl import URL

from moorage.live.credentials import Identity

CONNECT_SECONDS = 10
IDLE_SECONDS = 60
"""Less than the API server's 90, or it might close a connection just as we write to it."""


class Reply(NamedTuple):
    code: int
    body: bytes
    retry_after: str


class Connection(asyncio.Protocol):
    """The `on_` methods are the parser's callbacks."""

    def __init__(self, tls: ssl.SSLContext) -> None:
        self.tls = tls
        self.is_open = True
        self.used_at = 0.0
        self._parser = httptools.HttpResponseParser(self)
        self._reply: asyncio.Future[Reply] | None = None
        self._parts: list[bytes] = []
        self._retry_after = ""

    async def exchange(self, request: bytes, seconds: float) -> Reply:
        loop = asyncio.get_running_loop()
        self._parts, self._retry_after = [], ""
        self._reply = loop.create_future()
        alarm = loop.call_later(seconds, self.close, TimeoutError)
        try:
            self._transport.write(request)
            return await self._reply
        except asyncio.CancelledError:
            # A late answer must not be taken for that of the next request.
            self.close()
            raise
        finally:
            alarm.cancel()

    def close(self, error: type[OSError] = ConnectionError) -> None:
        if self._reply is not None and not self._reply.done():
            self._reply.set_exception(error)
        if self.is_open:
            self.is_open = False
            self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        keep_probing(transport.get_extra_info("socket"))

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.close()

    def eof_received(self) -> None:
        self.close()

    def connection_lost(self, exc: Exception | None) -> None:
        self.is_open = False
        self.close()

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() == b"retry-after":
            self._retry_after = value.decode("latin-1")

    def on_body(self, part: bytes) -> None:
        self._parts.append(part)

    def on_message_complete(self) -> None:
        if (code := self._parser.get_status_code()) < 200:
            return
        if self._reply is not None and not self._reply.done():
            self._reply.set_result(Reply(code, b"".join(self._parts), self._retry_after))
            if self._parser.should_keep_alive():
                return
        self.close()


class Pool:
    """Its methods raise `OSError`. Only `exchange` sends anything."""

    def __init__(self, server: str, tls_server_name: str) -> None:
        self._url = URL(server)
        self._tls_server_name = tls_server_name
        self._prefix = self._url.raw_path.rstrip("/")
        self._host = (("Host", self._url.host_port_subcomponent or ""),)
        self._idle: list[Connection] = []

    def request(
        self, method: str, path: str, headers: tuple[tuple[str, str], ...], data: bytes
    ) -> bytes:
        line = _one_line(f"{method} {self._prefix}{path} HTTP/1.1")
        head = _head(self._host + headers)
        return b"%b%bContent-Length: %d\r\n\r\n%b" % (line, head, len(data), data)

    async def take(self, identity: Identity) -> Connection:
        while self._idle:
            kept = self._idle.pop()
            is_fresh = time.monotonic() - kept.used_at < IDLE_SECONDS
            if kept.is_open and is_fresh and kept.tls is identity.tls:
                return kept
            kept.close()
        host, has_tls = self._url.raw_host or "", self._url.scheme == "https"
        async with asyncio.timeout(CONNECT_SECONDS):
            _, opened = await asyncio.get_running_loop().create_connection(
                lambda: Connection(identity.tls),
                host,
                self._url.port or 0,
                ssl=identity.tls if has_tls else None,
                server_hostname=(self._tls_server_name or host) if has_tls else None,
            )
        if not opened.is_open:
            raise ConnectionError
        return opened

    async def exchange(self, taken: Connection, request: bytes, seconds: float) -> Reply:
        try:
            reply = await taken.exchange(request, seconds)
        except TimeoutError:
            # If the server's machine has vanished, all the others are as dead.
            self.close()
            raise
        taken.used_at = time.monotonic()
        self._idle.append(taken)
        return reply

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()


def keep_probing(opened: socket.socket) -> None:
    """Notice within half a minute that the peer has vanished."""
    opened.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in (("TCP_KEEPIDLE", 15), ("TCP_KEEPINTVL", 5), ("TCP_KEEPCNT", 3)):
        if hasattr(socket, option):
            opened.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)


@lru_cache(maxsize=8)
def _head(headers: tuple[tuple[str, str], ...]) -> bytes:
    return b"".join(_one_line(f"{name}: {value}") for name, value in headers)


def _one_line(text: str) -> bytes:
    if not text.isprintable():
        raise OSError("a path or header holds a control character")
    return f"{text}\r\n".encode()
