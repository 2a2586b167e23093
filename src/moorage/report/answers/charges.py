"""Who used how much in a span of time, as a table, JSON or CSV."""

import csv
import io
from collections.abc import Callable, Iterator
from typing import NamedTuple

from moorage.kube.meta import Json
from moorage.kube.text import printable
from moorage.kube.times import format_duration, format_time
from moorage.report.answers.waits import HOUR, NO_QUEUE
from moorage.report.text import rounded_number, table
from moorage.status.history import JobHistory
from moorage.status.record import JobRecord
from moorage.status.totals import JobTotals, total_of, totals_by

BUILT_IN_KEYS: dict[str, Callable[[JobHistory], str]] = {
    "queue": lambda job: job.queue or NO_QUEUE,
    "namespace": lambda job: job.name.namespace,
}
_COLUMNS = ("name", "jobs", "gpuHours", "lostGpuHours", "cpuHours")


class Charges(NamedTuple):
    """Use between two times, by group and the largest first."""

    by: str
    since: float
    until: float
    groups: list[JobTotals]
    whole: JobTotals
    oldest: float | None
    """The first start of any job that is on record."""
    oldest_end: float | None
    """The first end of any. What ended before that may have been deleted."""


def charges_of(record: JobRecord, by: str, namespace: str | None) -> Charges:
    now, key = record.now, BUILT_IN_KEYS.get(by, lambda job: job.label or "(none)")
    known = [it for it in record.jobs() if it.runs and namespace in (None, it.name.namespace)]
    jobs = [it for it in known if (end := it.runs[-1].end) is None or end > record.since]
    return Charges(
        by=by,
        since=record.since,
        until=now,
        groups=sorted(totals_by(jobs, now, key), key=lambda it: (-it.gpu_seconds, -it.cpu_seconds)),
        whole=total_of("total", jobs, now),
        oldest=min((it.runs[0].start for it in known), default=None),
        oldest_end=min((it.ended for it in known if it.ended is not None), default=None),
    )


def reach_of(charges: Charges) -> str:
    """Say how far back the data reaches."""
    if charges.oldest is None:
        return "There is no data: of the Workloads and pods that are there, none has run."
    ago = format_duration(charges.until - charges.oldest)
    told = f"The data reaches back to {format_time(charges.oldest)} ({ago})"
    if charges.oldest > charges.since:
        told += ", which is less than was asked for"
    if charges.oldest_end is None:
        return f"{told}. It has no finished job: deleted jobs are not counted."
    first = format_time(charges.oldest_end)
    return f"{told}. Deleted jobs are not counted; the oldest finished one ended at {first}."


def charges_lines(charges: Charges) -> Iterator[str]:
    yield f"Use from {format_time(charges.since)} to {format_time(charges.until)}"
    rows = [(charges.by, "jobs", "GPU-hours", "share", "lost", "CPU-hours")]
    for each in (*charges.groups, charges.whole):
        share = each.gpu_seconds / (charges.whole.gpu_seconds or 1)
        used, lost, cpus = (rounded_number(it) for it in _hours(each))
        rows.append((each.name, f"{each.jobs:,}", used, f"{share:.0%}", lost, cpus))
    yield from table(rows, "<>>>>>")
    yield reach_of(charges)


def charges_json(charges: Charges) -> Json:
    oldest, end = charges.oldest, charges.oldest_end
    return {
        "by": charges.by,
        "since": format_time(charges.since),
        "until": format_time(charges.until),
        "dataSince": None if oldest is None else format_time(oldest),
        "oldestFinished": None if end is None else format_time(end),
        "usage": [dict(zip(_COLUMNS, _cells(each), strict=True)) for each in charges.groups],
    }


def charges_csv(charges: Charges) -> str:
    text, span = io.StringIO(), (format_time(charges.since), format_time(charges.until))
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow((_as_text(charges.by), *_COLUMNS[1:], "since", "until"))
    writer.writerows((_as_text(each.name), *_cells(each)[1:], *span) for each in charges.groups)
    return text.getvalue()


def _as_text(name: str) -> str:
    """Keep a name from driving a terminal, or from being a formula to a spreadsheet."""
    name = printable(name)
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name


def _cells(total: JobTotals) -> tuple[object, ...]:
    return total.name, total.jobs, *(round(each, 6) for each in _hours(total))


def _hours(total: JobTotals) -> tuple[float, float, float]:
    return total.gpu_seconds / HOUR, total.lost_gpu_seconds / HOUR, total.cpu_seconds / HOUR
