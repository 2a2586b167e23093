"""Puts a page's markup, style, scripts and data into one file."""

import base64
import gzip
import hashlib
import json
from importlib import resources
from string import Template

from moorage.kube.meta import Json
from moorage.report.page.listing import halved

_SHARED = ("text.js", "drawing.js", "lists.js", "tiles.js", "map.js", "sections.js")
_LISTS = ("pending", "timeline", "jobs")
_MOST_PLAIN_BYTES = 1_000_000
"""Less data than this stays readable, for whoever wants to check what they share."""
_MOST_DATA_BYTES = 4_500_000
"""The chart library is nearly 5 MB, and the page stays under 10."""


def document(data: Json) -> str:
    """Return the report of a simulation."""
    # It takes a second to import, and the live page does without it.
    from plotly.offline import get_plotlyjs

    own = _script("charts.js", "main.js")
    library = get_plotlyjs()
    encoding, text = _fitted(data)
    return Template(_asset("page.html")).substitute(
        hashes=" ".join(_hash(script) for script in (library, own)),
        style=_asset("page.css"),
        library=library,
        script=own,
        encoding=encoding,
        data=text,
    )


def live_document() -> tuple[str, str]:
    """Return the page of `moorage ui`, and its script's hash for a security policy."""
    own = _script("live.js")
    page = Template(_asset("live.html")).substitute(style=_asset("page.css"), script=own)
    return page, _hash(own)


def _script(*own: str) -> str:
    return "\n".join(map(_asset, (*_SHARED, *own)))


def _fitted(data: Json) -> tuple[str, str]:
    while True:
        encoding, text = _encoded(data)
        longest = max(filter(data.__contains__, _LISTS), key=lambda name: len(data[name]["rows"]))
        if len(text) <= _MOST_DATA_BYTES or not data[longest]["rows"]:
            return encoding, text
        data = {**data, longest: halved(data[longest])}


def _encoded(data: Json) -> tuple[str, str]:
    text = json.dumps(data, separators=(",", ":"))
    # With no "<" in it, nothing can end the script element that it stands in.
    if len(plain := text.replace("<", "\\u003c")) <= _MOST_PLAIN_BYTES:
        return "json", plain
    return "gzip", base64.b64encode(gzip.compress(text.encode(), 6, mtime=0)).decode()


def _asset(name: str) -> str:
    return (resources.files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _hash(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
