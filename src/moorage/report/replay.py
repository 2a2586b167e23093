"""How the jobs of a batch log fared, in the measures by which batch schedulers are compared."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from moorage.kube.job import Job
from moorage.kube.times import format_duration, parse_time
from moorage.reading.batch_logs.manifests import LOGGED_ID
from moorage.report.text import counted
from moorage.simulation.merging import dig
from moorage.simulation.server import ApiServer

_SHORTEST_RUN_SECONDS = 10


class Run(NamedTuple):
    """The seconds that a finished job waited and ran."""

    wait: float
    run: float


def slowdown(runs: Sequence[Run]) -> float:
    """Return the mean bounded slowdown, in which no job counts as shorter than ten seconds."""
    return fmean(max(1, (wait + run) / max(run, _SHORTEST_RUN_SECONDS)) for wait, run in runs)


def replay_lines(server: ApiServer) -> Iterator[str]:
    jobs = [each for each in server[Job] if LOGGED_ID in each.view.metadata.annotations]
    runs = []
    for job in jobs:
        start, end = (dig(job.body, "status", each) for each in ("startTime", "completionTime"))
        if start and end:
            started = parse_time(start)
            runs.append(Run(started - job.view.metadata.created_at, parse_time(end) - started))
    if jobs:
        yield f"  {len(runs):,} of {counted(len(jobs), 'job')} ran to the end."
    if runs:
        waits = [each.wait for each in runs]
        yield (
            f"  Their mean wait in the queue was {format_duration(fmean(waits))}, the longest "
            f"{format_duration(max(waits))}, and the mean slowdown {slowdown(runs):,.1f}."
        )
