"""What is kept of each job: its name, its runs and its totals."""

from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from moorage.kube.meta import ObjectName
from moorage.kube.workload import Workload


class JobName(ObjectName):
    """The object that a user submitted: the topmost controller, else the gang or the pod."""

    __slots__ = ()


class JobRun(NamedTuple):
    """One stretch in which a job ran."""

    start: float
    end: float | None = None
    eviction: str = ""
    """The reason, if an eviction ended the run."""


@dataclass(slots=True, eq=False)
class JobHistory:
    """One job from its submission on: a Workload, or the unqueued pods of one controller.

    A Workload runs while it is admitted, and unqueued pods run while they are bound.
    """

    name: JobName
    submitted: float
    queue: str = ""
    """The ClusterQueue; empty for work in no queue."""
    label: str = ""
    """The value of the label that the record was asked to keep."""
    gpus: float = 0
    """The most that the job has asked for at once."""
    runs: tuple[JobRun, ...] = ()
    ended: float | None = None
    cause: str = ""
    """The reason that stood longest before the first start, if one was ever written."""
    gpu_seconds: float = 0
    cpu_seconds: float = 0
    lost_gpu_seconds: float = 0
    """The part of `gpu_seconds` that was used by pods which were then evicted."""
    evictions: int = 0

    @property
    def started(self) -> float | None:
        return self.runs[0].start if self.runs else None

    @property
    def is_running(self) -> bool:
        return bool(self.runs) and self.runs[-1].end is None

    @property
    def since(self) -> float:
        """When the present run or wait began."""
        if not self.runs:
            return self.submitted
        last = self.runs[-1]
        return last.start if last.end is None else last.end

    def wait(self, now: float) -> float:
        """Return the seconds from submission to the first start, or so far if none has come."""
        until = self.runs[0].start if self.runs else now if self.ended is None else self.ended
        return max(0, until - self.submitted)

    def wait_after_evictions(self, now: float) -> float:
        """Return the seconds that the job has spent back in the queue."""
        last = now if self.ended is None else self.ended
        restarts = (*(each.start for each in self.runs[1:]), last)
        return sum(
            max(0, restart - run.end)
            for run, restart in zip(self.runs, restarts, strict=False)
            if run.end is not None and run.eviction
        )


class Milestone(Enum):
    """What can happen to a job."""

    SUBMITTED = "submitted"
    RESERVED = "reserved"
    """Its Workload got quota."""
    STARTED = "started"
    EVICTED = "evicted"
    ENDED = "ended"


class JobEvent(NamedTuple):
    """One milestone of one job, as the record's listeners hear of it."""

    milestone: Milestone
    at: float
    job: JobHistory
    workload: Workload | None
    """As it stands; `None` for unqueued pods."""
