"""The one record of jobs, from which summaries, usage, metrics and pages are made."""

from collections.abc import Callable, Iterable

from moorage.feature import Core
from moorage.kube.pod import Pod
from moorage.kube.workload import Workload
from moorage.status.history import JobEvent, JobHistory
from moorage.status.parts import JobBook, LiveJob
from moorage.status.queued import QueuedWork
from moorage.status.unqueued import UnqueuedWork


class JobRecord:
    """Every job's submission, starts, evictions and end, as the engine's store tells of them.

    Times are those that the objects state, so work from before the record began is recalled
    from the objects that are still there. Nothing of a finished pod or Workload is kept.
    """

    def __init__(
        self,
        core: Core,
        pods_of: Callable[[Workload], Iterable[Pod]],
        *,
        since: float,
        label: str,
        keeps_ended: bool,
    ) -> None:
        self._clock = core.cluster.clock
        self._pods = core.cluster.store[Pod]
        self._book = book = JobBook(self._clock, since, keeps_ended=keeps_ended)
        self._queued = QueuedWork(core, book, label, pods_of)
        self._unqueued = UnqueuedWork(core, book, label, self._queued)
        self.since = since
        """Use before this time is not counted."""
        self.listeners: list[Callable[[JobEvent], object]] = book.listeners

    @property
    def now(self) -> float:
        return self._clock.now

    def catch_up(self) -> None:
        """Take in what has changed. The engine does so after each step."""
        self._queued.catch_up()
        self._unqueued.catch_up()

    def note_eviction(self, pod: Pod) -> None:
        """Take a pod with its `DisruptionTarget`, from a driver whose watch may skip that state."""
        if self._pods.find(pod.ref) is not None:
            self._unqueued.evicted[pod.metadata.uid] = pod

    def alive(self) -> list[LiveJob]:
        """List the jobs that have not ended, with their totals as of now."""
        self.catch_up()
        book, now = self._book, self.now
        for job in book.alive.values():
            book.note_reason(job, job.told, now)
            for part in job.parts.values():
                if part.start is not None:
                    book.count(part, now)
        return list(book.alive.values())

    def jobs(self) -> list[JobHistory]:
        """List every job as of now, in the order in which they were seen."""
        self.alive()
        return list(self._book.histories)
