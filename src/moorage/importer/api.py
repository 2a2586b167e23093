"""Requests that outlast a short outage, and lists that outlast a long import."""

from collections.abc import AsyncIterator
from urllib.parse import urlencode

import msgspec

from moorage.kube.meta import Json
from moorage.live.client import JSON, MERGE_PATCH, Answer, Client, NoAnswer, NotSent, Rejected
from moorage.live.pacing import Backoff
from moorage.live.parsing import parse_answer, parse_envelope
from moorage.live.watch import Page

ATTEMPTS = 5
PAGE_SIZE = 100
UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
"""The field selector of the pods that have not ended."""
NOT_FOUND = 404

_EXPIRED = 410


async def send(client: Client, method: str, path: str, body: Json | None = None) -> Answer:
    """Raises `RequestFailed`. Only for requests that do no harm when they are repeated."""
    content_type, backoff = MERGE_PATCH if method == "PATCH" else JSON, Backoff()
    for _ in range(ATTEMPTS - 1):
        try:
            answer = await client.send(method, path, body, content_type=content_type)
        except (NotSent, NoAnswer):
            pass
        else:
            if answer.code < 500:
                return answer
        await backoff.wait()
    return await client.send(method, path, body, content_type=content_type)


async def items(client: Client, path: str, **query: str) -> AsyncIterator[msgspec.Raw]:
    """Each object once, a page at a time. Raises `RequestFailed`."""
    query["limit"] = str(PAGE_SIZE)
    while True:
        answer = await send(client, "GET", f"{path}?{urlencode(query)}")
        if answer.code == _EXPIRED:
            # The server forgets a list after about five minutes, but says where to go on from.
            token = parse_envelope(Page, answer.body).metadata.next_page
            if token in ("", query.get("continue")):
                raise Rejected(answer.code, answer.message)
        else:
            page = parse_answer(Page, answer)
            for item in page.items or ():
                yield item
            if not (token := page.metadata.next_page):
                return
        query["continue"] = token
