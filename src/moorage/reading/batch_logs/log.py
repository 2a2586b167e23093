"""What a batch log says, whichever its format, and the machines that its jobs imply."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from moorage.kube.errors import BadValue
from moorage.reading import limits
from moorage.reading.faults import BadText

_NOT_IN_A_NAME = re.compile(r"[^a-z0-9]+")
_LONGEST_NAME = 50


class Size(NamedTuple):
    """What a machine has, or a job takes of each of its machines."""

    cpu_milli: int
    memory_mib: int = 0
    gpus: int = 0


class LoggedJob(NamedTuple):
    """One job of a log. Times are seconds on the log's own clock."""

    id: str
    line: int
    submitted: float
    started: float | None
    """On the machine that wrote the log, if the log says."""
    run_seconds: float
    limit_seconds: int | None
    nodes: int
    size: Size
    user: str = ""
    account: str = ""
    hosts: tuple[str, ...] = ()

    @property
    def allowed_seconds(self) -> float:
        """The run time, cut at the limit. Logs count a killed job's cleanup as running."""
        return min(self.run_seconds, self.limit_seconds or self.run_seconds)


class BatchLog(NamedTuple):
    """The jobs that ran, and the machines by name."""

    jobs: list[LoggedJob]
    machines: dict[str, Size]
    idle_lines: Sequence[int] = ()
    """Those of the jobs that never ran."""


def object_name(text: str) -> str:
    """Turn a log's name for a job, account or host into one that Kubernetes takes."""
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return _NOT_IN_A_NAME.sub("-", plain.lower())[:_LONGEST_NAME].strip("-")


def checked_seconds(seconds: float, field: str) -> float:
    if seconds > limits.MOST_LOGGED_SECONDS:
        raise BadValue(f"{seconds:,.0f} seconds are more than 68 years; check the unit", field)
    return seconds


def like_machines(count: int, size: Size) -> dict[str, Size]:
    _check_count(count)
    return {f"node-{number:0{len(str(count))}}": size for number in range(1, count + 1)}


def implied_machines(jobs: list[LoggedJob]) -> dict[str, Size]:
    """Work out the least machines on which the jobs could have run as the log says they did."""
    if not jobs:
        return {}
    if all(job.hosts for job in jobs):
        by_host = defaultdict(list)
        for job in jobs:
            for host in job.hosts:
                by_host[host].append((job, 1))
            _check_count(len(by_host))
        return {host: _peak(by_host[host]) for host in sorted(by_host)}
    largest = Size(*map(max, zip(*(job.size for job in jobs), strict=True)))
    peak = _peak((job, job.nodes) for job in jobs)
    needed = (-(-used // each) for used, each in zip(peak, largest, strict=True) if each)
    return like_machines(max(*needed, *(job.nodes for job in jobs)), largest)


def _peak(uses: Iterable[tuple[LoggedJob, int]]) -> Size:
    """Return the most of each resource that was in use at once, given each job's count of nodes."""
    changes: list[tuple[float, int, Size]] = []
    for job, count in uses:
        start = job.submitted if job.started is None else job.started
        changes += (start, count, job.size), (start + job.run_seconds, -count, job.size)
    used = peak = [0] * len(Size._fields)
    for _, count, size in sorted(changes):
        used = [before + count * each for before, each in zip(used, size, strict=True)]
        peak = list(map(max, peak, used))
    return Size(*peak)


def _check_count(machines: int) -> None:
    if machines > limits.MOST_LOGGED_NODES:
        raise BadText(
            f"the log implies more than {limits.MOST_LOGGED_NODES:,} nodes, which is the limit; "
            "replay one partition or, in SWF, set MaxNodes in the header"
        )
