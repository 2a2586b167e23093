"""Waits and use, summed over groups of jobs."""

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import NamedTuple

from moorage.status.history import JobHistory


class WaitSpread(NamedTuple):
    """The median, the 95th percentile and the longest of some waits, in seconds."""

    p50: float = 0
    p95: float = 0
    max: float = 0


class JobTotals(NamedTuple):
    """What a group of jobs, such as a queue's, has waited and used."""

    name: str
    jobs: int = 0
    unstarted: int = 0
    """How many still wait for their first start. Their waits so far count."""
    waits: WaitSpread = WaitSpread()
    longest: JobHistory | None = None
    """Whose wait is the longest."""
    gpu_seconds: float = 0
    cpu_seconds: float = 0
    lost_gpu_seconds: float = 0
    evictions: int = 0
    longest_after_evictions: float = 0
    """The most seconds that one job has spent back in the queue."""


def spread_of(waits: Iterable[float]) -> WaitSpread:
    """Return the percentiles. Each is one of the waits: of two, the median is the longer."""
    ranked = sorted(waits) or [0]
    return WaitSpread(ranked[len(ranked) // 2], ranked[len(ranked) * 95 // 100], ranked[-1])


def totals_by(
    jobs: Iterable[JobHistory],
    now: float,
    key: Callable[[JobHistory], str] = attrgetter("queue"),
    names: Iterable[str] = (),
) -> list[JobTotals]:
    """Sum up by group, in order of name with the nameless last. `names` count even if empty."""
    groups: dict[str, list[JobHistory]] = {name: [] for name in names}
    for job in jobs:
        groups.setdefault(key(job), []).append(job)
    return [total_of(name, groups[name], now) for name in sorted(groups, key=lambda n: (not n, n))]


def total_of(name: str, jobs: Sequence[JobHistory], now: float) -> JobTotals:
    return JobTotals(
        name=name,
        jobs=len(jobs),
        unstarted=sum(not each.runs and each.ended is None for each in jobs),
        waits=spread_of(each.wait(now) for each in jobs),
        longest=max(jobs, key=lambda each: each.wait(now), default=None),
        gpu_seconds=sum(each.gpu_seconds for each in jobs),
        cpu_seconds=sum(each.cpu_seconds for each in jobs),
        lost_gpu_seconds=sum(each.lost_gpu_seconds for each in jobs),
        evictions=sum(each.evictions for each in jobs),
        longest_after_evictions=max(
            (each.wait_after_evictions(now) for each in jobs if each.evictions), default=0
        ),
    )
