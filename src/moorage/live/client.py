"""HTTP to the API server. Every failure says whether the request can have reached it."""

import asyncio
import math
import socket
from collections.abc import AsyncGenerator, Callable, Coroutine
from functools import lru_cache
from typing import Any, NamedTuple, Self, TypeVar

import aiohttp
import msgspec
from yarl import URL

from moorage.kube.meta import Json
from moorage.live.credentials import CredentialError, Credentials, Identity
from moorage.live.fence import Attempt, FencedBody, FencedConnector, Withheld, current_read
from moorage.live.kubeconfig import Access
from moorage.live.pacing import RateLimit, jittered
from moorage.live.proxies import is_loopback, proxy_for

T = TypeVar("T")

JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"

_CONNECT_SECONDS = 10
_IDLE_SECONDS = 60
"""Less than the API server's 90, or it might close a connection just as we write to it."""
_THROTTLED_TRIES = 6
_LONGEST_RETRY_AFTER_SECONDS = 30
# aiohttp raises ValueError for a header that holds a control character.
_TRANSPORT_ERRORS = (aiohttp.ClientError, OSError, ValueError, Withheld)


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


class Client:
    """Use it with `async with`. Paths must be quoted already, as `resources.path_of` does."""

    def __init__(self, access: Access, *, qps: float = 0, burst: int = 0) -> None:
        self.access = access
        self.server = access.server.server
        self._credentials = Credentials(access)
        self._limit = RateLimit(qps, burst) if qps else None
        is_local = is_loopback(URL(self.server))
        self._proxy = access.server.proxy_url or proxy_for(URL(self.server))
        self._encoding = "identity" if is_local or access.server.disable_compression else "gzip"

    async def __aenter__(self) -> Self:
        self._session = self._new_session()
        # If the server's machine vanishes, every idle connection is dead. A Lease that had to
        # time out on each of them in turn would run out, so urgent requests keep their own.
        self._urgent_session = self._new_session()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()
        await self._urgent_session.close()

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
        accept: str = JSON,
    ) -> Answer:
        """Raises `NotSent` or `NoAnswer`. Repeats only what the server certainly did not do.

        An `urgent` request waits neither for the rate limit nor for a `Retry-After`.
        """
        if not path.isprintable():
            raise NotSent("the path holds a control character")
        data = b"" if body is None else msgspec.json.encode(body)
        session = self._urgent_session if urgent else self._session
        timeout = _timeout_of(seconds)
        tries = 0
        while True:
            tries += 1
            if self._limit and not urgent:
                await self._limit.wait()
            identity = await self._identity()
            attempt, payload = Attempt(may_send), None
            if method == "GET":
                current_read.set(attempt)
            else:
                payload = FencedBody(data, content_type, attempt)
            try:
                # `read` gives the connection back, or closes it if it fails.
                reply = await self._open(session, method, path, identity, timeout, payload, accept)
                answer = Answer(reply.status, await reply.read())
            except _TRANSPORT_ERRORS as error:
                raise (NoAnswer if attempt.is_sent else NotSent)(_described(error)) from None
            if answer.code == 401 and tries == 1 and await self._renewed(identity):
                continue
            if urgent or tries == _THROTTLED_TRIES or not _is_throttled(answer):
                return answer
            await _wait_as_asked(reply.headers.get("Retry-After", ""))

    async def lines(self, path: str, silence_seconds: float) -> AsyncGenerator[list[bytes], None]:
        """The lines of a stream, in batches as they arrive. The first, empty, means it is open."""
        timeout = aiohttp.ClientTimeout(connect=_CONNECT_SECONDS, sock_read=silence_seconds)
        identity = await self._identity()
        current_read.set(Attempt(None))
        try:
            async with self._open(self._session, "GET", path, identity, timeout) as reply:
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

    def _new_session(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=FencedConnector(
                limit=0, keepalive_timeout=_IDLE_SECONDS, socket_factory=_probed_socket
            ),
            cookie_jar=aiohttp.DummyCookieJar(),
            read_bufsize=2**18,
        )

    def _open(
        self,
        session: aiohttp.ClientSession,
        method: str,
        path: str,
        identity: Identity,
        timeout: aiohttp.ClientTimeout,
        payload: FencedBody | None = None,
        accept: str = JSON,
    ) -> "aiohttp.client._RequestContextManager":
        return session.request(
            method,
            URL(self.server + path, encoded=True),
            data=payload,
            headers=_headers_of(identity, self._encoding, accept),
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
    # uvloop does not call a transport closing that it has shut outright.
    is_shut = "the handler is closed" in str(context.get("exception"))
    if transport is None or not (is_shut or transport.is_closing()):
        loop.default_exception_handler(context)


@lru_cache(maxsize=8)
def _headers_of(identity: Identity, encoding: str, accept: str) -> tuple[tuple[str, str], ...]:
    common = (("User-Agent", "moorage"), ("Accept", accept), ("Accept-Encoding", encoding))
    return (*common, *identity.headers)


@lru_cache(maxsize=8)
def _timeout_of(seconds: float) -> aiohttp.ClientTimeout:
    # By default aiohttp rounds a timeout up to a whole second, which a Lease cannot spare.
    return aiohttp.ClientTimeout(total=seconds, connect=_CONNECT_SECONDS, ceil_threshold=math.inf)


def _is_throttled(answer: Answer) -> bool:
    # The Eviction API also says 429, and means "no".
    return answer.code == 429 and b"disruption budget" not in answer.body


async def _wait_as_asked(asked: str) -> None:
    seconds = int(asked) if asked.isdecimal() and len(asked) < 10 else 1
    await asyncio.sleep(min(seconds, _LONGEST_RETRY_AFTER_SECONDS) + jittered(0.2))


def _described(error: BaseException) -> str:
    """aiohttp's own texts can quote a proxy's password or a request's headers."""
    for cause in error, error.__cause__:
        if isinstance(cause, Withheld):
            return str(cause)
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return f"its certificate is not trusted: {error.certificate_error}"
    if isinstance(error, aiohttp.ClientConnectorError):
        return error.os_error.strerror or type(error.os_error).__name__
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered {error.status}"
    if isinstance(error, TimeoutError):
        return "no answer in time"
    if type(error) is ValueError:
        return "a header holds a control character"
    return (isinstance(error, OSError) and str(error)) or "the connection broke"


def _probed_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """Open a socket that notices within half a minute that its peer has vanished."""
    opened = socket.socket(*address[:3])
    opened.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in (("TCP_KEEPIDLE", 15), ("TCP_KEEPINTVL", 5), ("TCP_KEEPCNT", 3)):
        if hasattr(socket, option):
            opened.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
    return opened
