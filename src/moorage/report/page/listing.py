"""A long list for the page. Each message is kept once, however many rows have it."""

from collections.abc import Iterable
from typing import NamedTuple

from moorage.kube.meta import Json
from moorage.kube.text import printable

_LONGEST_TEXT = 2000


class Item(NamedTuple):
    """One row of a list."""

    seconds: float
    kind: str
    name: str
    message: str


def listing(items: Iterable[Item]) -> Json:
    kinds: dict[str, int] = {}
    messages: dict[str, int] = {}
    rows = [
        (
            round(item.seconds),
            kinds.setdefault(item.kind, len(kinds)),
            shown_text(item.name),
            messages.setdefault(item.message, len(messages)),
        )
        for item in items
    ]
    texts = [shown_text(each) for each in messages]
    return {"total": len(rows), "kinds": list(kinds), "messages": texts, "rows": rows}


def halved(listed: Json) -> Json:
    """Keep a list's first half. `total` stays, so that the page can say what is left out."""
    rows = listed["rows"][: len(listed["rows"]) // 2]
    used = max((row[3] for row in rows), default=-1) + 1
    return {**listed, "rows": rows, "messages": listed["messages"][:used]}


def shown_text(text: str) -> str:
    return printable(text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]} ...")
