"""The jobs that run and wait, as a table or JSON."""

import math
from collections.abc import Iterable, Iterator, Sequence

from moorage.kube.meta import Json
from moorage.kube.planning import format_start
from moorage.kube.times import format_duration, format_time
from moorage.kube.workload import Workload
from moorage.queueing.workloads.refusal import differ_only_in_amounts
from moorage.report.text import rounded_number, table
from moorage.status.history import JobName
from moorage.status.listing import ListedJob

_TITLES = ("NAMESPACE", "JOB", "QUEUE", "STATE", "FOR", "GPUS", "AGE", "PROMISED", "REASON")
_ALIGN = "<<<<>>><<"


def chosen(jobs: Iterable[ListedJob], namespace: str | None, queue: str | None) -> list[ListedJob]:
    """Keep the jobs of one namespace, and of one ClusterQueue or LocalQueue."""
    return [
        each
        for each in jobs
        if namespace in (None, each.history.name.namespace)
        and queue in (None, each.history.queue, each.local_queue)
    ]


def jobs_lines(jobs: Sequence[ListedJob], now: float) -> Iterator[str]:
    return (line[2:] for line in table([_TITLES, *(_row(each, now) for each in jobs)], _ALIGN))


def _typed(job: JobName) -> str:
    """Return the name as kubectl and `explain` take it, such as job.batch.volcano.sh/train."""
    group, _, kind = job.kind.lower().rpartition(" ")
    return f"{kind}.{group}/{job.name}" if group else f"{kind}/{job.name}"


def _row(job: ListedJob, now: float) -> tuple[str, ...]:
    history, start = job.history, job.planned_start
    return (
        history.name.namespace,
        _typed(history.name),
        history.queue or job.local_queue or "-",
        job.state,
        _age(now - job.since),
        rounded_number(history.gpus),
        _age(now - history.submitted),
        format_start(start) if start else "-",
        job.reason,
    )


def _age(seconds: float) -> str:
    """Return the two largest units, as kubectl does."""
    days, rest = divmod(max(0, int(seconds)), 86400)
    if days:
        return f"{days}d{rest // 3600}h".removesuffix("0h" if rest < 3600 else "")
    return format_duration(rest if rest < 3600 else rest - rest % 60)


def job_json(job: ListedJob, now: float) -> Json:
    history, start = job.history, job.planned_start
    return history.name._asdict() | {
        "queue": history.queue or None,
        "localQueue": job.local_queue or None,
        "state": job.state,
        "since": format_time(job.since),
        "gpus": history.gpus,
        "submitted": format_time(history.submitted),
        "ageSeconds": math.floor(max(0, now - history.submitted)),
        "waitSeconds": math.floor(history.wait(now)),
        "evictions": history.evictions,
        "position": job.waiting.position if job.waiting else None,
        "reason": job.reason,
        "plannedStart": format_start(start) if start else None,
    }


class JobChanges:
    """Picks out of one list after another the jobs of which there is news."""

    def __init__(self) -> None:
        self._known: dict[tuple[JobName, str], ListedJob] = {}
        self._widest: tuple[str, ...] | None = None

    def among(self, jobs: list[ListedJob], now: float) -> list[ListedJob]:
        known, self._known = self._known, {_key_of(each): each for each in jobs}
        ended = [
            ListedJob(it.history, "Ended", it.history.ended or now, it.subject, it.local_queue)
            for key, it in known.items()
            if key not in self._known
        ]
        return ended + [it for key, it in self._known.items() if _is_news(known.get(key), it)]

    def lines(self, news: list[ListedJob], now: float) -> list[str]:
        """Return the titles the first time, and rows whose columns are no narrower than before."""
        rows = [_row(each, now) for each in news]
        first = _TITLES if self._widest is None else self._widest
        lines = [line[2:] for line in table([first, *rows], _ALIGN)][self._widest is not None :]
        self._widest = tuple(max(column, key=len) for column in zip(first, *rows, strict=True))
        return lines


def _key_of(job: ListedJob) -> tuple[JobName, str]:
    # A history lasts only as long as its engine, and one job may have many Workloads.
    return job.history.name, job.subject.uid if job.subject.kind is Workload.KIND else ""


def _is_news(old: ListedJob | None, new: ListedJob) -> bool:
    if old is None or (old.state, old.planned_start) != (new.state, new.planned_start):
        return True
    return not differ_only_in_amounts(old.reason, new.reason)
