"""One line for each message on standard error, as text or JSON."""

import logging
import time
from typing import Literal

import msgspec

from moorage.kube.text import printable
from moorage.live.pacing import micro_time

LogFormat = Literal["text", "json"]

_QUIET_SECONDS = 30
_said_at: dict[str, float] = {}


def log_to_stderr(log_format: LogFormat) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if log_format == "json" else _Text())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("moorage").setLevel(logging.INFO)
    logging.captureWarnings(True)


def warn_sparingly(log: logging.Logger, message: str, topic: str = "") -> None:
    """An outage fails thousands of requests alike, and one line for each topic tells it."""
    now, topic = time.monotonic(), topic or message
    while _said_at and next(iter(_said_at.values())) < now - _QUIET_SECONDS:
        del _said_at[next(iter(_said_at))]
    if topic not in _said_at:
        _said_at[topic] = now
        log.warning("%s", message)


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
