"""The default and maximum time limits that a ClusterQueue's annotations set."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from moorage.kube.errors import BadValue, shown
from moorage.kube.times import format_duration, parse_duration

DEFAULT_TIME_LIMIT = "moorage.dev/default-time-limit"
MAX_TIME_LIMIT = "moorage.dev/max-time-limit"

_MOST_SECONDS = 2**31 - 1
"""What a Workload's `maximumExecutionTimeSeconds` can hold."""


class TimeLimits(NamedTuple):
    """How long a ClusterQueue lets its Workloads run."""

    default_seconds: int | None = None
    most_seconds: int | None = None
    faults: tuple[str, ...] = ()
    """Why an annotation is not honoured."""


def time_limits(annotations: Mapping[str, str]) -> TimeLimits:
    """Read a ClusterQueue's limits. An annotation that does not parse counts as absent."""
    seconds: dict[str, int] = {}
    faults = []
    for key in (DEFAULT_TIME_LIMIT, MAX_TIME_LIMIT):
        try:
            if key in annotations:
                seconds[key] = _seconds(annotations[key])
        except BadValue as fault:
            faults.append(str(fault.under(f"metadata.annotations.{key}")))
    most = seconds.get(MAX_TIME_LIMIT)
    default = seconds.get(DEFAULT_TIME_LIMIT, most)
    if default and most and default > most:
        default = most
        faults.append(
            f"{DEFAULT_TIME_LIMIT} is above {MAX_TIME_LIMIT}, so {format_duration(most)} is used; "
            "lower the default"
        )
    return TimeLimits(default, most, tuple(faults))


def _seconds(text: str) -> int:
    seconds = parse_duration(text)
    if not 1 <= seconds <= _MOST_SECONDS:
        raise BadValue(f"{shown(text)} is out of range; choose from 1s to 68 years, or remove it")
    return math.ceil(seconds)
