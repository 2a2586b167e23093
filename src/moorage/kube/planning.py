"""The annotations and the configuration of plans."""

import math
from typing import Literal

from moorage.kube.errors import BadValue, in_field
from moorage.kube.meta import ApiObject, Json, Strict
from moorage.kube.times import format_time, parse_duration, parse_time

KIND = "PlanningConfiguration"
PROTECT_AFTER = "moorage.dev/protect-after"
PLANNED_START = "moorage.dev/planned-start"
UNKNOWN = "unknown"


class PlanningConfiguration(Strict, frozen=True):
    """How long a unit waits before it gets a plan."""

    api_version: Literal["moorage.dev/v1alpha1"] = "moorage.dev/v1alpha1"
    kind: str = KIND
    metadata: Json | None = None
    protect_after: str | None = None
    """`None` leaves protection off, but in the ClusterQueues that ask for it."""

    def seconds(self) -> float | None:
        """Return `protectAfter` in seconds. Raises `BadValue`."""
        with in_field("protectAfter"):
            return None if self.protect_after is None else parse_duration(self.protect_after)


def format_start(start: float) -> str:
    """Write a planned start, rounded up so that the promise holds. Infinity is `unknown`."""
    return UNKNOWN if start == math.inf else format_time(math.ceil(start))


def planned_start(of: ApiObject) -> float | None:
    """Read an object's planned start: infinity if unknown, `None` if absent or unreadable."""
    if (text := of.metadata.annotations.get(PLANNED_START)) is None:
        return None
    try:
        return math.inf if text == UNKNOWN else parse_time(text)
    except BadValue:
        return None
