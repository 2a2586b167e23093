"""Go durations and RFC 3339 times, as seconds."""

import re
from datetime import UTC, datetime
from functools import lru_cache

from moorage.kube.errors import BadValue, shown

_UNIT_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_PART = re.compile(r"(\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})(ns|us|µs|ms|s|m|h)", re.ASCII)
_DURATION = re.compile(f"(?:{_PART.pattern}){{1,8}}", re.ASCII)
_COUNT = r"(\d{1,20}(?:\.\d{1,20})?)"
_DAYS = re.compile(f"(?:{_COUNT}w)?(?:{_COUNT}d)?(.*)", re.ASCII | re.DOTALL)
_LONGEST_SECONDS = 2**63 / 1e9  # Go's own limit: 292 years.
_LAST_SECOND = 253402300799  # RFC 3339 has four digits for the year.


@lru_cache(maxsize=1024)
def parse_duration(text: str) -> float:
    bare = text.strip()
    if bare == "0":
        return 0.0
    if not _DURATION.fullmatch(bare):
        raise BadValue(f"{shown(text)} is not a duration; write it like 90s, 10m or 1h30m")
    seconds = sum(float(number) * _UNIT_SECONDS[unit] for number, unit in _PART.findall(bare))
    return _within_limit(seconds, text)


def parse_span(text: str) -> float:
    """Read a duration as a flag takes it: Go's form, which may start with weeks and days."""
    found = _DAYS.fullmatch(text.strip())
    assert found is not None
    weeks, days, rest = found.groups()
    if not (weeks or days):
        weeks, days, rest = "0", "0", text
    elif not rest:
        rest = "0"
    if rest.strip() != "0" and not _DURATION.fullmatch(rest.strip()):
        raise BadValue(f"{shown(text)} is not a duration; write it like 90s, 10m, 1h30m or 7d")
    seconds = (float(weeks or 0) * 7 + float(days or 0)) * 86400 + parse_duration(rest)
    return _within_limit(seconds, text)


def _within_limit(seconds: float, text: str) -> float:
    if seconds > _LONGEST_SECONDS:
        raise BadValue(f"{shown(text)} is longer than 292 years; check its unit")
    return seconds


def format_duration(seconds: float) -> str:
    """Whole seconds in Go's form, such as 1h30m."""
    minutes, second = divmod(round(seconds), 60)
    hour, minute = divmod(minutes, 60)
    parts = ((hour, "h"), (minute, "m"), (second, "s"))
    return "".join(f"{count}{unit}" for count, unit in parts if count) or "0s"


def parse_time(text: str) -> float:
    try:
        return seconds_of(datetime.fromisoformat(text.strip()))
    except ValueError:
        raise BadValue(f"{shown(text)} is not a time; write it like 2030-01-01T00:00:00Z") from None


def parse_zoned_time(text: str) -> float:
    """Like `parse_time`, where a guess at the zone could be hours off what the user meant."""
    seconds = parse_time(text)
    if datetime.fromisoformat(text.strip()).tzinfo is None:
        raise BadValue(f"{shown(text)} has no time zone; write it like 2030-01-01T00:00:00Z")
    return seconds


@lru_cache(maxsize=1024)
def seconds_of(moment: datetime) -> float:
    # A time with no zone must not depend on the machine's.
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


@lru_cache(maxsize=64)
def moment_of(seconds: float) -> datetime:
    """In whole seconds, as the API server keeps times."""
    return datetime.fromtimestamp(min(int(seconds), _LAST_SECOND), UTC)


@lru_cache(maxsize=1024)
def format_time(seconds: float) -> str:
    return moment_of(seconds).isoformat().replace("+00:00", "Z")
