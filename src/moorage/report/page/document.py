"""Puts the data, the scripts and the chart library into one file."""

import base64
import gzip
import hashlib
import json
from importlib import resources
from string import Template

from plotly.offline import get_plotlyjs

from moorage.kube.meta import Json
from moorage.report.page.listing import halved

_SCRIPTS = ("text.js", "drawing.js", "charts.js", "map.js", "lists.js", "main.js")
_LISTS = ("pending", "timeline")
_MOST_PLAIN_BYTES = 1_000_000
"""Less data than this stays readable, for whoever wants to check what they share."""
_MOST_DATA_BYTES = 4_500_000
"""The chart library is nearly 5 MB, and the page stays under 10."""


def document(data: Json) -> str:
    own = "\n".join(_asset(name) for name in _SCRIPTS)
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


def _fitted(data: Json) -> tuple[str, str]:
    while True:
        encoding, text = _encoded(data)
        longest = max(_LISTS, key=lambda name: len(data[name]["rows"]))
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
