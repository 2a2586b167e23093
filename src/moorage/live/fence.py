"""Asks whether a request may leave at the last moment before it does, and notes that it left.

Connecting can take seconds, and a step of the engine can run between connecting and writing.
aiohttp holds a request's headers back until it writes the body, so a write is fenced in its body.
A read has no body, and leaves as soon as it has a connection, so it is fenced in the connector.
"""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import aiohttp
from aiohttp.abc import AbstractStreamWriter


class Withheld(Exception):
    """The request was stopped here. The message says why."""


@dataclass(slots=True)
class Attempt:
    """One try at a request: whether it may leave, and whether it has."""

    may_send: Callable[[], bool] | None
    is_sent: bool = False

    def begin(self) -> None:
        if self.may_send and not self.may_send():
            raise Withheld("this replica no longer leads")
        self.is_sent = True


current_read: ContextVar[Attempt] = ContextVar("current_read")


class FencedConnector(aiohttp.TCPConnector):
    """Fences each GET by the `current_read` of its task."""

    async def connect(
        self, req: aiohttp.ClientRequest, *args: Any, **kwargs: Any
    ) -> aiohttp.connector.Connection:
        connection = await super().connect(req, *args, **kwargs)
        if req.method == "GET":
            try:
                current_read.get().begin()
            except Withheld:
                connection.close()
                raise
        return connection


class FencedBody(aiohttp.BytesPayload):
    """The body of a write, which leaves at most once, and only if its attempt may."""

    def __init__(self, data: bytes, content_type: str, attempt: Attempt) -> None:
        super().__init__(data, content_type=content_type)
        self._data = data
        self._attempt = attempt

    async def write_with_length(
        self, writer: AbstractStreamWriter, content_length: int | None
    ) -> None:
        # aiohttp repeats a PUT or DELETE whose connection broke. If the first had landed, the
        # second's 409 or 404 would pass for a certain refusal.
        if self._attempt.is_sent:
            raise Withheld("the connection broke")
        self._attempt.begin()
        await writer.write(self._data)
