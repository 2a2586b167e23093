"""How many pods and Workloads wait, and how long each job and queue has waited."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache

from moorage.kube.meta import Json
from moorage.kube.pod import Pod
from moorage.kube.text import printable
from moorage.kube.times import format_duration
from moorage.kube.workload import Workload
from moorage.report.answers.waits import HOUR
from moorage.report.page.listing import Item, listing
from moorage.report.usage import Usage
from moorage.simulation.driver import Simulation
from moorage.simulation.shelf import Stored
from moorage.status.history import JobHistory
from moorage.status.totals import spread_of, totals_by

_BOUNDS_SECONDS = (0, 10, 60, 300, 900, 3600, 4 * 3600, 24 * 3600)
_BANDS = ("none", *(f"≤ {format_duration(each)}" for each in _BOUNDS_SECONDS[1:]), "longer")


class Waits:
    """Records the waits of pods and Workloads as a simulation runs."""

    def __init__(self, simulation: Simulation, usage: Usage) -> None:
        self._simulation = simulation
        self._usage = usage
        self.pending_pods = 0
        self._queued_at: dict[str, float] = {}
        self._admission_waits: list[float] = []
        simulation.server[Pod].listen(self._on_pod)
        simulation.server[Workload].listen(self._on_workload)

    @property
    def pending_workloads(self) -> int:
        return len(self._queued_at)

    def json(self) -> Json:
        return {
            "bands": _BANDS,
            "pods": _spread(self._usage.waits),
            "workloads": _spread(self._admission_waits),
        }

    def _on_pod(self, old: Stored[Pod] | None, new: Stored[Pod] | None) -> None:
        self.pending_pods += _is_pending(new) - _is_pending(old)

    def _on_workload(self, old: Stored[Workload] | None, new: Stored[Workload] | None) -> None:
        now = self._simulation.now
        if new is not None and not (new.view.has("Admitted") or new.view.has("Finished")):
            self._queued_at.setdefault(new.view.metadata.uid, now)
        elif old is not None:
            since = self._queued_at.pop(old.view.metadata.uid, None)
            if since is not None and new is not None and new.view.has("Admitted"):
                self._admission_waits.append(now - since)


def by_queue(jobs: Sequence[JobHistory], now: float) -> list[Json]:
    return [
        {
            "queue": printable(each.name),
            "jobs": each.jobs,
            "waits": each.waits,
            "longest": printable(str(each.longest.name)) if each.longest and each.waits.max else "",
            "gpuHours": each.gpu_seconds / HOUR,
            "lostGpuHours": each.lost_gpu_seconds / HOUR,
        }
        for each in totals_by(jobs, now)
    ]


def by_job(jobs: Sequence[JobHistory], now: float, translate: Callable[[str], str]) -> Json:
    """List the jobs that had to wait, the longest first. Each item's kind is its queue."""
    waited = sorted((each for each in jobs if each.wait(now) >= 1), key=lambda it: -it.wait(now))
    told = cache(translate)
    return listing(
        Item(
            each.wait(now), printable(each.queue), str(each.name), _outcome(each) + told(each.cause)
        )
        for each in waited
    )


def _outcome(job: JobHistory) -> str:
    return "" if job.runs else "Still waits. " if job.ended is None else "Never started. "


def _is_pending(stored: Stored[Pod] | None) -> bool:
    return stored is not None and stored.view.is_pending


def _spread(seconds: Sequence[float]) -> Json | None:
    if not seconds:
        return None
    median, high, longest = spread_of(seconds)
    counts = Counter(bisect_left(_BOUNDS_SECONDS, each) for each in seconds)
    return {
        "counts": [counts[band] for band in range(len(_BANDS))],
        "median": median,
        "high": high,
        "longest": longest,
    }
