"""When a simulation starts and stops, and how it scores."""

from datetime import datetime, timedelta
from typing import NamedTuple

from moorage.kube.errors import BadValue, InputError, in_field, shown
from moorage.kube.times import parse_span, parse_time, seconds_of

LATEST_START = parse_time("9000-01-01T00:00:00Z")


class Options(NamedTuple):
    """What the command line or a caller may set for a run."""

    start: float | None = None
    """By default, the newest time in the input."""
    until_seconds: float | None = None
    """By default, until all arrivals, finishes, boots and grace periods are over."""
    scoring: str = "spread"
    runs_for_seconds: float | None = None
    """The run time of the jobs that declare none."""


def options_from(
    start: datetime | str | None,
    until: timedelta | str | None,
    scoring: str,
    lead: str = "",
    *,
    runs_for: str | None = None,
) -> Options:
    """Parse the options. Raises `InputError`, with `lead` before the name of the option."""
    try:
        if scoring not in ("spread", "pack"):
            raise BadValue(f"{shown(scoring)} is not known; choose spread or pack", "scoring")
        return Options(_start(start), _span(until, "until"), scoring, _span(runs_for, "runs-for"))
    except BadValue as fault:
        raise InputError(f"{lead}{fault}") from None


def _start(given: datetime | str | None) -> float | None:
    if given is None:
        return None
    with in_field("start"):
        seconds = seconds_of(given) if isinstance(given, datetime) else parse_time(str(given))
    if not 0 <= seconds <= LATEST_START:
        raise BadValue(f"{shown(given)} is out of range; choose a year from 1970 to 9000", "start")
    return seconds


def _span(given: timedelta | str | None, option: str) -> float | None:
    if given is None:
        return None
    with in_field(option):
        text = f"{given.total_seconds():f}s" if isinstance(given, timedelta) else str(given)
        return parse_span(text)
