"""One line for each message on standard error, as text or JSON."""

import logging
import time
import traceback
from collections import Counter
from typing import Literal

import msgspec

from moorage.kube.text import printable
from moorage.live.pacing import micro_time

LogFormat = Literal["text", "json"]

_QUIET_SECONDS = 30
_said_at: dict[str, float] = {}

faults: Counter[tuple[str, ...]] = Counter({(): 0})
"""How many `survive` has seen, in the form of a metric with no labels."""


def log_to_stderr(log_format: LogFormat) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if log_format == "json" else _Text())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("moorage").setLevel(logging.INFO)
    logging.captureWarnings(True)


def warn_sparingly(log: logging.Logger, message: str, topic: str = "") -> None:
    """Warn of a topic at most every 30 s, as an outage fails thousands of requests alike."""
    if _is_news(topic or message):
        log.warning("%s", message)


def survive(doing: str, error: Exception) -> None:
    """Log and count a fault in moorage's own code, and go on.

    To stop would not help: the object that set it off would be there after the restart too.
    """
    faults[()] += 1
    lines = [(frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    if _is_news(repr(lines[-1:])):
        log = logging.getLogger("moorage")
        log.error("cannot %s; please report this fault", doing, exc_info=error)


def _is_news(topic: str) -> bool:
    now = time.monotonic()
    while _said_at and next(iter(_said_at.values())) < now - _QUIET_SECONDS:
        del _said_at[next(iter(_said_at))]
    if topic in _said_at:
        return False
    _said_at[topic] = now
    return True


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = f"{micro_time(record.created)} {record.levelname} {printable(record.getMessage())}"
        if record.exc_info:
            line += "\n" + printable(self.formatException(record.exc_info), keep_lines=True)
        return line


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": micro_time(record.created),
            "level": record.levelname.lower(),
            "message": printable(record.getMessage()),
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return msgspec.json.encode(entry).decode()
