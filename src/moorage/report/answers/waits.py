"""What each queue's jobs waited and used over a whole run."""

from collections.abc import Iterator
from heapq import nlargest

from moorage.kube.gpu import FULL, gpu_percent
from moorage.kube.quantity import CPU
from moorage.kube.text import printable
from moorage.kube.times import format_duration
from moorage.queueing.overview import QueueUse
from moorage.reading.batch_logs.manifests import QUEUE as LOG_QUEUE
from moorage.report.text import counted, rounded_number, table
from moorage.simulation.driver import Simulation
from moorage.status.history import JobHistory
from moorage.status.totals import JobTotals, total_of, totals_by

NO_QUEUE = "(no queue)"
HOUR = 3600

_MOST_QUEUES = 20
_MOST_WAITS = 3


class RunTotals:
    """A finished run's jobs, in all and by queue. The record must have been kept from its start."""

    def __init__(self, simulation: Simulation) -> None:
        status, start = simulation.engine.status(), simulation.start
        self._start = start
        self.now, self.seconds = simulation.now, simulation.now - start
        self.jobs = [
            each
            for each in status.keep_record().jobs()
            if each.ended is None or each.ended > start or each.submitted >= start
        ]
        """Without those that a dump brings and that were over before the start."""
        self.quotas = {each.name: each for each in status.quota.queues()}
        status.nodes.refresh()
        gpus, cpus, _ = status.nodes.totals
        self._gpus, self._cpus = gpus.capacity / FULL, cpus.capacity / 1000
        self.whole = total_of("", self.jobs, self.now)
        self.queues = totals_by(self.jobs, self.now, names=self.quotas)
        self.has_gpus = any(each.gpus for each in self.jobs)
        """Whether use is told in GPUs. Where no job asks for any, it is told in CPUs."""

    def quota_of(self, name: str, *, in_gpus: bool) -> float:
        """Return a queue's nominal quota; 0 for the boundless one that a batch log implies."""
        queue = self.quotas.get(name)
        quota = _nominal_quota(queue, in_gpus=in_gpus) if queue else 0
        room = self._gpus if in_gpus else self._cpus
        return 0 if name == LOG_QUEUE and quota > room else quota

    def mean(self, seconds_used: float) -> float:
        return seconds_used / self.seconds if self.seconds else 0

    def why_it_waited(self, job: JobHistory) -> str:
        if job.started is not None and job.started <= self._start:
            return "that was before the run began, and no reason is on record"
        return job.cause or "other work was ahead of it"


def queue_lines(run: RunTotals) -> Iterator[str]:
    if not (run.jobs and run.seconds):
        return
    unit = "GPU" if run.has_gpus else "CPU"
    rows = [["", "jobs", "median wait", "95th", "longest", "whose", f"{unit}-hours", "mean use"]]
    rows[0].append("lost")
    shown = nlargest(_MOST_QUEUES, run.queues, key=lambda it: (it.waits.max, it.gpu_seconds))
    rows += [_row(run, each) for each in run.queues if each in shown]
    columns = "<>>>><>>>" if run.has_gpus else "<>>>><>>"
    yield from table([row[: len(columns)] for row in rows], columns)
    if rest := len(run.queues) - len(shown):
        yield f"  and {counted(rest, 'more queue')}; moorage compare -o json has them all"
    if run.whole.unstarted:
        yield f"  {counted(run.whole.unstarted, 'job')} never started; the wait so far counts."
    if run.whole.evictions:
        told = f"  {counted(run.whole.evictions, 'eviction')}"
        if run.has_gpus:
            told += f" lost {rounded_number(run.whole.lost_gpu_seconds / HOUR)} of the GPU-hours"
        if again := run.whole.longest_after_evictions:
            told += (
                f"; the longest that a job then waited to run again was {format_duration(again)}"
            )
        yield f"{told}."


def _row(run: RunTotals, total: JobTotals) -> list[str]:
    used = total.gpu_seconds if run.has_gpus else total.cpu_seconds
    mean = rounded_number(run.mean(used))
    if quota := run.quota_of(total.name, in_gpus=run.has_gpus):
        mean += f" of {rounded_number(quota)}"
    return [
        total.name or NO_QUEUE,
        f"{total.jobs:,}",
        *map(format_duration, total.waits),
        total.longest.name.name if total.longest and total.waits.max else "-",
        rounded_number(used / HOUR),
        mean,
        rounded_number(total.lost_gpu_seconds / HOUR),
    ]


def _nominal_quota(queue: QueueUse, *, in_gpus: bool) -> float:
    """Sum a queue's own quota of GPUs, or else of CPUs, over its flavors."""
    flavors: dict[str, dict[str, int]] = {}
    for each in queue.flavor_resources:
        flavor, resource = each.flavor_resource
        flavors.setdefault(flavor, {})[resource] = each.quota.nominal
    if in_gpus:
        return sum(map(gpu_percent, flavors.values())) / FULL
    return sum(each.get(CPU, 0) for each in flavors.values()) / 1000


def longest_wait_lines(run: RunTotals) -> Iterator[str]:
    for job in nlargest(_MOST_WAITS, run.jobs, key=lambda each: each.wait(run.now)):
        if (wait := job.wait(run.now)) >= 1:
            queue = f" in {job.queue}" if job.queue else ""
            fate = "" if job.runs else " and never started"
            yield printable(f"  {job.name}{queue} waited {format_duration(wait)}{fate}")
            yield printable(f"    {run.why_it_waited(job)}")
