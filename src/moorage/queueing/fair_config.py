"""The sections of Kueue's `Configuration` that turn fair sharing on."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

from moorage.kube.errors import BadValue, in_field
from moorage.kube.meta import Strict
from moorage.kube.times import parse_duration

FairStrategy = Literal["LessThanOrEqualToFinalShare", "LessThanInitialShare"]
FINAL_SHARE: FairStrategy = "LessThanOrEqualToFinalShare"
INITIAL_SHARE: FairStrategy = "LessThanInitialShare"
_BOTH = (FINAL_SHARE, INITIAL_SHARE)
_Weight = Annotated[float, Meta(ge=0, le=1e18)]


@dataclass(frozen=True, slots=True)
class FairSharingPolicy:
    """How the ClusterQueues of a cohort divide what they borrow."""

    strategies: tuple[FairStrategy, ...] = _BOTH
    minimum_run_seconds: float = 0
    past_usage_weight: float = 0
    """What past borrowing counts for in the order of admission, where present borrowing is 1."""


@dataclass(frozen=True, slots=True)
class PastUsagePolicy:
    """How the past usage of LocalQueues is measured."""

    half_life_seconds: float
    interval_seconds: float
    resource_weights: Mapping[str, float]

    def decay(self, seconds: float) -> float:
        """Return the part of a moving average that is replaced in this time."""
        half_life = self.half_life_seconds
        return -math.expm1(-math.log(2) * seconds / half_life) if half_life else 0.0


class FairSharingSection(Strict, frozen=True):
    """`fairSharing`, as written."""

    enable: bool | None = None
    preemption_strategies: tuple[FairStrategy, ...] = ()
    minimum_run_time: str = "0"
    past_usage_weight: _Weight = 0

    def policy(self, *, has_past_usage: bool) -> FairSharingPolicy:
        strategies = self.preemption_strategies or _BOTH
        if len(strategies) > 1 and strategies != _BOTH:
            raise BadValue(
                f"list {FINAL_SHARE}, {INITIAL_SHARE}, or both in that order",
                "fairSharing.preemptionStrategies",
            )
        if self.past_usage_weight and not has_past_usage:
            raise BadValue(
                "no past usage is measured; add admissionFairSharing.usageHalfLifeTime",
                "fairSharing.pastUsageWeight",
            )
        with in_field("fairSharing.minimumRunTime"):
            seconds = parse_duration(self.minimum_run_time)
        return FairSharingPolicy(strategies, seconds, self.past_usage_weight)


class PastUsageSection(Strict, frozen=True):
    """`admissionFairSharing`, as written."""

    usage_half_life_time: str = "0"
    usage_sampling_interval: str = "0"
    resource_weights: dict[str, _Weight] | None = None

    def policy(self) -> PastUsagePolicy:
        with in_field("admissionFairSharing.usageHalfLifeTime"):
            half_life = parse_duration(self.usage_half_life_time)
        with in_field("admissionFairSharing.usageSamplingInterval"):
            interval = parse_duration(self.usage_sampling_interval) or 300
            if interval < 1:
                raise BadValue("each sample writes every LocalQueue's status; use 1s or more")
        return PastUsagePolicy(half_life, interval, self.resource_weights or {})
