"""The jobs that are alive, each with the Workloads or pods that are its parts."""

from collections.abc import Callable
from dataclasses import dataclass, field

from moorage.cluster.clock import Clock
from moorage.kube.conditions import Condition, find_condition
from moorage.kube.gpu import FULL
from moorage.kube.pod import Pod
from moorage.kube.times import seconds_of
from moorage.kube.workload import Workload
from moorage.status.history import JobEvent, JobHistory, JobRun, Milestone
from moorage.status.sizes import NO_SIZE, ComputeSize


@dataclass(slots=True, eq=False)
class LiveJob:
    """A job that has not ended, with what is only needed until it does."""

    history: JobHistory
    parts: dict[str, "JobPart"] = field(default_factory=dict)
    running: int = 0
    """How many of its parts run."""
    asked_percent: int = 0
    told: str = ""
    """The reason for its first wait that was written last, and `told_at` when."""
    told_at: float = 0
    cause_seconds: float = -1


@dataclass(slots=True, eq=False)
class JobPart:
    """One Workload or unqueued pod of a job that is alive."""

    job: LiveJob
    subject: Pod | Workload
    start: float | None = None
    """Of its present run."""
    size: ComputeSize = NO_SIZE
    """What it uses now."""
    counted_to: float = 0
    gpu_seconds: float = 0
    """What its present run has used, and that has not been counted as lost."""


class JobBook:
    """Keeps the jobs' histories as their parts come, start, stop and go."""

    def __init__(self, clock: Clock, since: float, *, keeps_ended: bool) -> None:
        self._clock = clock
        self.since = since
        self.keeps_ended = keeps_ended
        self.histories: dict[JobHistory, None] = {}
        self.alive: dict[JobHistory, LiveJob] = {}
        self.listeners: list[Callable[[JobEvent], object]] = []

    def time_of(self, stamp: float) -> float:
        """Return the time that an object states, unless it states none or one still to come."""
        return min(stamp, self._clock.now) if stamp else self._clock.now

    def open(self, history: JobHistory, workload: Workload | None) -> LiveJob:
        """Begin to follow a job, which may be one that had seemed to be over."""
        job = self.alive[history] = LiveJob(history, told_at=history.submitted)
        self.histories[history] = None
        if history.ended is None:
            self.tell(Milestone.SUBMITTED, history.submitted, history, workload)
        history.ended = None
        return job

    def close(self, job: LiveJob, at: float, workload: Workload | None) -> None:
        history = job.history
        del self.alive[history]
        self.note_reason(job, "", at)
        if history.ended is None:
            history.ended = max(at, (history.runs and history.runs[-1].end) or history.submitted)
        if not self.keeps_ended:
            del self.histories[history]
        self.tell(Milestone.ENDED, history.ended, history, workload)

    def discard(self, job: LiveJob) -> None:
        """Forget pods that turn out to be a Workload's, before they have run."""
        del self.alive[job.history], self.histories[job.history]

    def start(self, part: JobPart, at: float, size: ComputeSize) -> None:
        job, history = part.job, part.job.history
        part.start, part.size, part.gpu_seconds = at, size, 0
        part.counted_to = max(at, self.since)
        self.note_reason(job, "", at)
        job.running += 1
        if history.runs and not history.runs[-1].eviction:
            history.runs = (*history.runs[:-1], JobRun(min(at, history.runs[-1].start)))
        else:
            history.runs += (JobRun(at),)
            self.tell(Milestone.STARTED, at, history, _workload_of(part))

    def resize(self, part: JobPart, at: float, size: ComputeSize) -> None:
        self.count(part, at)
        part.size = size

    def stop(self, part: JobPart, at: float, eviction: str = "") -> None:
        assert part.start is not None
        job, history, at = part.job, part.job.history, max(at, part.start)
        self.resize(part, at, NO_SIZE)
        part.start = None
        job.running -= 1
        if not job.running:
            history.runs = (*history.runs[:-1], JobRun(history.runs[-1].start, at, eviction))

    def count(self, part: JobPart, until: float) -> None:
        """Add a running part's use up to a time, or take back what was counted beyond it."""
        until, history = max(until, self.since), part.job.history
        seconds, part.counted_to = until - part.counted_to, until
        used = seconds * part.size.gpu_percent / FULL
        part.gpu_seconds += used
        history.gpu_seconds += used
        history.cpu_seconds += seconds * part.size.cpu_milli / 1000

    def lose(self, part: JobPart, gpu_seconds: float) -> None:
        lost = max(0, min(gpu_seconds, part.gpu_seconds))
        part.gpu_seconds -= lost
        part.job.history.lost_gpu_seconds += lost

    def note_reason(self, job: LiveJob, reason: str, at: float) -> None:
        """Keep, of the reasons for a job's first wait, the one that has stood longest."""
        history = job.history
        if history.runs:
            return
        if job.told and at - job.told_at >= job.cause_seconds:
            history.cause, job.cause_seconds = job.told, at - job.told_at
        if reason != job.told:
            job.told, job.told_at = reason, at

    def tell(
        self, milestone: Milestone, at: float, history: JobHistory, workload: Workload | None
    ) -> None:
        for listener in self.listeners:
            listener(JobEvent(milestone, at, history, workload))


def _workload_of(part: JobPart) -> Workload | None:
    return part.subject if isinstance(part.subject, Workload) else None


def bound_at(pod: Pod) -> float:
    """Return when a pod with a node got it, as nearly as its object says."""
    status = pod.status
    scheduled = find_condition(status.conditions, "PodScheduled") or Condition()
    started = seconds_of(status.start_time) if status.start_time else 0
    stated = (scheduled.changed_at if scheduled.status == "True" else 0, started)
    return min(filter(None, stated), default=pod.metadata.created_at)


def finished_at(pod: Pod) -> float:
    """Return when a finished pod's last container ended; 0 if its object does not say."""
    ends = (each.state.terminated for each in pod.status.container_statuses)
    times = [seconds_of(each.finished_at) for each in ends if each and each.finished_at]
    ready = find_condition(pod.status.conditions, "Ready")
    return max(times, default=ready.changed_at if ready and ready.status == "False" else 0)
