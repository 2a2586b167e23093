"""HTTP to the API server. Every failure says whether the request can have reached it."""

import asyncio
import socket
import ssl
import urllib.request
from collections.abc import AsyncGenerator, Callable, Coroutine
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeVar

import aiohttp
import msgspec
from yarl import URL

from moorage.kube.meta import Json
from moorage.live.connections import CONNECT_SECONDS, IDLE_SECONDS, Pool, Reply, keep_probing
from moorage.live.credentials import CredentialError, Credentials, Identity
from moorage.live.kubeconfig import Access
from moorage.live.pacing import RateLimit, jittered

T = TypeVar("T")

JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"

_HEADERS = (("User-Agent", "moorage"), ("Accept", JSON))
_THROTTLED_TRIES = 6
_LONGEST_RETRY_AFTER_SECONDS = 30
_TRANSPORT_ERRORS = (aiohttp.ClientError, OSError)


class RequestFailed(Exception):
    """There was no answer, or not the one needed."""


class NotSent(RequestFailed):
    """No byte of the request left this process."""


class NoAnswer(RequestFailed):
    """The request may have been carried out."""


class Rejected(RequestFailed):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(f"{message} (HTTP {code})")
        self.code = code


class Answer(NamedTuple):
    code: int
    body: bytes

    @property
    def is_ok(self) -> bool:
        return 200 <= self.code < 300

    @property
    def message(self) -> str:
        """What a `Status` says, or else the start of the text."""
        content = self.decoded()
        said = content.get("message", "") if isinstance(content, dict) else str(content)[:200]
        return str(said).strip()

    def decoded(self) -> Any:
        try:
            return msgspec.json.decode(self.body)
        except (msgspec.DecodeError, UnicodeDecodeError):
            return self.body.decode(errors="replace")

    def checked(self) -> bytes:
        if not self.is_ok:
            raise Rejected(self.code, self.message)
        return self.body


class _Request(NamedTuple):
    method: str
    path: str
    identity: Identity
    data: bytes | None = None
    content_type: str = JSON


@dataclass(slots=True)
class _Attempt:
    may_send: Callable[[], bool] | None
    seconds: float = 0
    is_sent: bool = False

    def begin(self, hang_up: Callable[[], None]) -> None:
        """Connecting can take seconds, so the fence is asked only once that is done."""
        if self.may_send and not self.may_send():
            hang_up()
            raise ConnectionAbortedError("this replica no longer leads")
        self.is_sent = True


_attempt: ContextVar[_Attempt] = ContextVar("attempt")


class _Connector(aiohttp.TCPConnector):
    async def connect(self, *args: Any, **kwargs: Any) -> aiohttp.connector.Connection:
        connection = await super().connect(*args, **kwargs)
        _attempt.get().begin(connection.close)
        return connection


class Client:
    """Use it with `async with`. Paths must be quoted already, as `resources.path_of` does."""

    def __init__(self, access: Access, *, qps: float = 0, burst: int = 0) -> None:
        self.access = access
        self.server = access.server.server
        self._credentials = Credentials(access)
        self._pool = Pool(self.server, access.server.tls_server_name)
        self._limit = RateLimit(qps, burst) if qps else None
        host = URL(self.server).host or ""
        is_local = host in ("localhost", "::1") or host.startswith("127.")
        self._proxy = access.server.proxy_url or (None if is_local else _proxy_for(self.server))
        self._encoding = "identity" if is_local or access.server.disable_compression else "gzip"

    async def __aenter__(self) -> Self:
        self._session = aiohttp.ClientSession(
            connector=_Connector(
                limit=0, keepalive_timeout=IDLE_SECONDS, socket_factory=_probed_socket
            ),
            headers=(*_HEADERS, ("Accept-Encoding", self._encoding)),
            cookie_jar=aiohttp.DummyCookieJar(),
            read_bufsize=2**18,
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        self._pool.close()
        await self._session.close()

    async def request(
        self, method: str, path: str, body: Json | None = None, *, content_type: str = JSON
    ) -> tuple[int, Any]:
        """Return the HTTP status and the decoded answer."""
        answer = await self.send(method, path, body, content_type=content_type)
        return answer.code, answer.decoded()

    async def send(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        *,
        content_type: str = JSON,
        seconds: float = 70,
        may_send: Callable[[], bool] | None = None,
        urgent: bool = False,
    ) -> Answer:
        """Raises `NotSent` or `NoAnswer`. Repeats only what the server certainly did not do.

        An `urgent` request waits neither for the rate limit nor for a `Retry-After`.
        """
        data = None if body is None else msgspec.json.encode(body)
        carry = self._by_aiohttp if method == "GET" or self._proxy else self._by_pool
        tries = 0
        while True:
            tries += 1
            if self._limit and not urgent:
                await self._limit.wait()
            identity = await self._identity()
            attempt = _Attempt(may_send, seconds)
            try:
                reply = await carry(_Request(method, path, identity, data, content_type), attempt)
            except _TRANSPORT_ERRORS as error:
                raise (NoAnswer if attempt.is_sent else NotSent)(_described(error)) from None
            answer = Answer(reply.code, reply.body)
            if answer.code == 401 and tries == 1 and await self._renewed(identity):
                continue
            if urgent or tries == _THROTTLED_TRIES or not _is_throttled(answer):
                return answer
            await _wait_as_asked(reply.retry_after)

    async def lines(self, path: str, silence_seconds: float) -> AsyncGenerator[list[bytes], None]:
        """The lines of a stream, in batches as they arrive. The first, empty, means it is open."""
        timeout = aiohttp.ClientTimeout(connect=CONNECT_SECONDS, sock_read=silence_seconds)
        identity = await self._identity()
        _attempt.set(_Attempt(None))
        try:
            async with self._open(_Request("GET", path, identity), timeout) as reply:
                if reply.status == 401:
                    await self._renewed(identity)
                elif reply.status == 429:
                    await _wait_as_asked(reply.headers.get("Retry-After", ""))
                if reply.status != 200:
                    raise Rejected(reply.status, Answer(reply.status, await reply.read()).message)
                yield []
                rest = b""
                async for chunk in reply.content.iter_any():
                    *lines, rest = (rest + chunk).split(b"\n")
                    yield lines
        except _TRANSPORT_ERRORS as error:
            raise NoAnswer(_described(error)) from None

    async def _by_pool(self, request: _Request, attempt: _Attempt) -> Reply:
        headers = (*_HEADERS, *request.identity.headers, ("Content-Type", request.content_type))
        text = self._pool.request(request.method, request.path, headers, request.data or b"")
        connection = await self._pool.take(request.identity)
        attempt.begin(connection.close)
        return await self._pool.exchange(connection, text, attempt.seconds)

    async def _by_aiohttp(self, request: _Request, attempt: _Attempt) -> Reply:
        _attempt.set(attempt)
        timeout = aiohttp.ClientTimeout(total=attempt.seconds, connect=CONNECT_SECONDS)
        async with self._open(request, timeout) as reply:
            return Reply(reply.status, await reply.read(), reply.headers.get("Retry-After", ""))

    def _open(
        self, request: _Request, timeout: aiohttp.ClientTimeout
    ) -> "aiohttp.client._RequestContextManager":
        method, path, identity, data, content_type = request
        return self._session.request(
            method,
            URL(self.server + path, encoded=True),
            data=data,
            headers=(*identity.headers, ("Content-Type", content_type)),
            ssl=identity.tls,
            server_hostname=self.access.server.tls_server_name or None,
            proxy=self._proxy,
            timeout=timeout,
            allow_redirects=False,
        )

    async def _identity(self) -> Identity:
        try:
            return await self._credentials.current()
        except CredentialError as error:
            raise NotSent(str(error)) from error

    async def _renewed(self, rejected: Identity) -> bool:
        try:
            return await self._credentials.renew(rejected)
        except CredentialError as error:
            raise NotSent(str(error)) from error


def run_async(main: Coroutine[Any, Any, T]) -> T:
    """Like `asyncio.run`, on uvloop where it exists."""
    try:
        import uvloop
    except ImportError:
        return asyncio.run(_with_quiet_connections(main))
    return uvloop.run(_with_quiet_connections(main))


async def _with_quiet_connections(main: Coroutine[Any, Any, T]) -> T:
    asyncio.get_running_loop().set_exception_handler(_on_loop_error)
    return await main


def _on_loop_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """After a pause, TLS answers the farewell of a connection that the server has closed long
    since, and raises. Any request on it fails by itself, and says so."""
    transport = context.get("transport")
    if transport is None or not transport.is_closing():
        loop.default_exception_handler(context)


def _is_throttled(answer: Answer) -> bool:
    # The Eviction API also says 429, and means "no".
    return answer.code == 429 and b"disruption budget" not in answer.body


async def _wait_as_asked(asked: str) -> None:
    seconds = int(asked) if asked.isdecimal() and len(asked) < 10 else 1
    await asyncio.sleep(min(seconds, _LONGEST_RETRY_AFTER_SECONDS) + jittered(0.2))


def _described(error: BaseException) -> str:
    """aiohttp's own texts can quote a proxy's password or a request's headers."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return f"its certificate is not trusted: {error.certificate_error}"
    if isinstance(error, aiohttp.ClientConnectorError):
        return error.os_error.strerror or type(error.os_error).__name__
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered {error.status}"
    if isinstance(error, TimeoutError):
        return "no answer in time"
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted: {error}"
    return (isinstance(error, OSError) and str(error)) or "the connection broke"


def _proxy_for(server: str) -> str | None:
    url = URL(server)
    bypassed = urllib.request.proxy_bypass(url.host or "")
    proxy = None if bypassed else urllib.request.getproxies().get(url.scheme)
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def _probed_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    opened = socket.socket(*address[:3])
    keep_probing(opened)
    return opened
