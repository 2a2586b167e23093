"""How each of the sandbox's actors writes, and when it looks again."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NoReturn

from moorage.kube.meta import Json
from moorage.live.client import JSON, MERGE_PATCH, Answer, Client

RETRY_SECONDS = 1.0


async def write(
    client: Client, method: str, path: str, body: Json | None = None, patch_type: str = MERGE_PATCH
) -> Answer:
    """Send one write. Raises `RequestFailed`, unless the object has come, gone or changed.

    Those three need no retry, as the actor's watch is about to tell of them.
    """
    content_type = patch_type if method == "PATCH" else JSON
    answer = await client.send(method, path, body, content_type=content_type)
    if answer.code not in (404, 409):
        answer.checked()
    return answer


async def keep_up(changed: asyncio.Event, work: Callable[[], Awaitable[list[float]]]) -> NoReturn:
    """Call `work` whenever `changed` is set, and after the shortest pause that it returns."""
    pauses: list[float] = []
    while True:
        with suppress(TimeoutError):
            async with asyncio.timeout(min(pauses, default=None)):
                await changed.wait()
        changed.clear()
        pauses = await work()
