"""How the jobs of a batch log fared, in the measures by which batch schedulers are compared."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from moorage.kube.job import Job
from moorage.kube.times import format_duration, parse_time, seconds_of
from moorage.reading.batch_logs.manifests import LOGGED_ID
from moorage.report.text import counted
from moorage.simulation.merging import dig
from moorage.simulation.server import ApiServer
from moorage.simulation.shelf import Stored

_SHORTEST_RUN_SECONDS = 10


class Run(NamedTuple):
    """The seconds that a finished job waited and ran."""

    wait: float
    run: float


def slowdown(runs: Sequence[Run]) -> float:
    """Return the mean bounded slowdown, in which no job counts as shorter than ten seconds."""
    return fmean(max(1, (wait + run) / max(run, _SHORTEST_RUN_SECONDS)) for wait, run in runs)


class LoggedRuns:
    """Notes each logged job as it ends. Make it before the simulation runs."""

    def __init__(self, server: ApiServer) -> None:
        self._jobs = 0
        self._runs: list[Run] = []
        server[Job].listen(self._on_job)

    def _on_job(self, old: Stored[Job] | None, new: Stored[Job] | None) -> None:
        if new is None or LOGGED_ID not in new.view.metadata.annotations:
            return
        self._jobs += old is None
        end, start = dig(new.body, "status", "completionTime"), new.view.status.start_time
        if start and end and not (old and dig(old.body, "status", "completionTime")):
            started = seconds_of(start)
            self._runs.append(
                Run(started - new.view.metadata.created_at, parse_time(end) - started)
            )

    def lines(self) -> Iterator[str]:
        runs = self._runs
        if self._jobs:
            yield f"  {len(runs):,} of {counted(self._jobs, 'job')} ran to the end."
        if runs:
            waits = [each.wait for each in runs]
            yield (
                f"  Their mean wait in the queue was {format_duration(fmean(waits))}, the longest "
                f"{format_duration(max(waits))}, and the mean slowdown {slowdown(runs):,.1f}."
            )
