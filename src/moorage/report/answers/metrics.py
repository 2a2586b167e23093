"""Metrics of queues, under Kueue's names and labels, and of GPUs."""

import math
import time
from collections.abc import Iterable, Iterator, Mapping

from prometheus_client import Counter as Total
from prometheus_client import Histogram
from prometheus_client.core import GaugeMetricFamily, Metric

from moorage.engine import Engine
from moorage.kube.conditions import Condition, find_condition
from moorage.kube.gpu import FULL
from moorage.kube.quantity import scale_of
from moorage.kube.workload import Workload
from moorage.live.monitoring import counter, gauge
from moorage.queueing.overview import QueueUse
from moorage.report.stranded import CAUSES, stranded
from moorage.status.history import JobEvent, JobHistory, Milestone

_ROLE = "replica_role"
_OF_WORKLOAD = ("cluster_queue", "priority_class", _ROLE)
_OF_RESOURCE = ("cohort", "cluster_queue", "flavor", "resource")
_STATUSES = ("pending", "active", "terminating")
_Key = tuple[str, ...]


def _histogram(name: str, meaning: str, buckets: int) -> Histogram:
    bounds = (1, *(2.5 * 2**power for power in range(buckets - 1)))
    return Histogram(f"kueue_{name}", meaning, _OF_WORKLOAD, registry=None, buckets=bounds)


def _total(name: str, meaning: str, labels: _Key = _OF_WORKLOAD) -> Total:
    return Total(f"kueue_{name}", meaning, labels, registry=None)


class JobMetrics:
    """Counts what the record of jobs tells, and reads the rest from the engine when scraped.

    Counters start at zero with the engine, and what happened before is not counted again.
    """

    def __init__(self, engine: Engine, role: str) -> None:
        """`role` is Kueue's `replica_role`: `leader`, or `standalone` without a Lease."""
        self._engine, self._role = engine, role
        self._record = engine.status().keep_record(
            int(engine.core.cluster.clock.now), keeps_ended=False
        )
        self._record.listeners.append(self._on_job)
        self._reserved = _total("quota_reserved_workloads", "Workloads that got quota.")
        self._admitted = _total("admitted_workloads", "Workloads that were admitted.")
        self._finished = _total("finished_workloads", "Workloads that finished.")
        self._evicted = _total(
            "evicted_workloads",
            "Workloads that were evicted.",
            ("cluster_queue", "reason", "underlying_cause", "priority_class", _ROLE),
        )
        self._preempted = _total(
            "preempted_workloads",
            "Workloads that were preempted, by the preemptor's queue.",
            ("preempting_cluster_queue", "reason", _ROLE),
        )
        since = "from a Workload's creation or requeue"
        self._quota_wait = _histogram("quota_reserved_wait_time_seconds", f"Time {since}.", 14)
        self._wait = _histogram("admission_wait_time_seconds", f"Time {since} to admission.", 16)
        self._checks_wait = _histogram(
            "admission_checks_wait_time_seconds", "Time from quota to admission.", 14
        )
        self._used_by_ended: dict[_Key, float] = {}
        self._lost_by_ended: dict[_Key, float] = {}
        self._used: dict[_Key, float] = {}
        self._stranded: dict[str, int] = {}
        self._stranded_until = 0.0

    def metrics(self) -> Iterator[Metric]:
        yield from self._of_jobs([each.history for each in self._record.alive()])
        yield from self._of_gpus()
        if "queueing" not in self._engine.features:
            return
        yield from self._of_queues(self._engine.status().quota.queues())
        totals = (self._reserved, self._admitted, self._finished, self._evicted, self._preempted)
        for each in (*totals, self._quota_wait, self._wait, self._checks_wait):
            for family in each.collect():
                # Kueue has no such series, and they would double the counters' number.
                family.samples = [it for it in family.samples if not it.name.endswith("_created")]
                yield family

    def _on_job(self, event: JobEvent) -> None:
        job, workload = event.job, event.workload
        if event.milestone is Milestone.ENDED and job.gpu_seconds:
            _add(self._used_by_ended, job, job.gpu_seconds)
            _add(self._lost_by_ended, job, job.lost_gpu_seconds)
        if workload is None or event.at < self._record.since:
            return
        labels = (job.queue, workload.spec.class_name, self._role)
        queued_at = _stated(workload, "Requeued").changed_at or workload.metadata.created_at
        match event.milestone:
            case Milestone.RESERVED:
                self._reserved.labels(*labels).inc()
                self._quota_wait.labels(*labels).observe(max(0, event.at - queued_at))
            case Milestone.STARTED:
                self._admitted.labels(*labels).inc()
                self._wait.labels(*labels).observe(max(0, event.at - queued_at))
                if workload.status.admission_checks:
                    reserved_at = _stated(workload, "QuotaReserved").changed_at
                    self._checks_wait.labels(*labels).observe(max(0, event.at - reserved_at))
            case Milestone.EVICTED:
                self._count_eviction(job, workload)
            case Milestone.ENDED if workload.has("Finished"):
                self._finished.labels(*labels).inc()

    def _count_eviction(self, job: JobHistory, workload: Workload) -> None:
        reason, class_name = _stated(workload, "Evicted").reason, workload.spec.class_name
        self._evicted.labels(job.queue, reason, "", class_name, self._role).inc()
        if reason == "Preempted":
            preempted = _stated(workload, "Preempted")
            queue = self._engine.status().quota.queue_of_preemptor(preempted.message)
            self._preempted.labels(queue, preempted.reason, self._role).inc()

    def _of_jobs(self, alive: list[JobHistory]) -> Iterator[Metric]:
        used, lost = dict(self._used_by_ended), dict(self._lost_by_ended)
        longest: dict[str, float] = {}
        for job in alive:
            if job.gpus:
                _add(used, job, job.gpu_seconds)
                _add(lost, job, job.lost_gpu_seconds)
            if not job.is_running and job.ended is None:
                longest[job.queue] = max(longest.get(job.queue, 0), self._record.now - job.since)
        # An end is stated in whole seconds and heard of late, and a counter must never fall.
        self._used = {key: max(each, self._used.get(key, 0)) for key, each in used.items()}
        # Prometheus gives `namespace` to the pod that it scrapes.
        labels = ("cluster_queue", "job_namespace")
        yield counter("gpu_seconds", "GPU time of admitted or bound work.", labels, self._used)
        yield counter("lost_gpu_seconds", "GPU time of work that was evicted.", labels, lost)
        meaning = "How long the job that has waited longest has waited."
        yield gauge("longest_wait_seconds", meaning, "cluster_queue", longest)

    def _of_gpus(self) -> Iterator[Metric]:
        loads = self._engine.status().nodes
        loads.refresh()
        running, held, capacity = loads.totals[0]
        by_cause = self._stranded_lately() if capacity else {}
        lost = sum(by_cause.values())
        free = max(0, capacity - running - held - lost)
        states = {"running": running, "held": held, "stranded": lost, "free": free}
        yield gauge("gpus", "GPUs, by state.", "state", {k: n / FULL for k, n in states.items()})
        causes = {cause: by_cause.get(cause, 0) / FULL for cause in CAUSES}
        yield gauge("stranded_gpus", "Idle GPUs that no pod can use.", "cause", causes)

    def _stranded_lately(self) -> dict[str, int]:
        """Judge the idle GPUs anew, unless that would take over a fiftieth of the leader's time."""
        if (began := time.monotonic()) >= self._stranded_until:
            self._stranded = stranded(self._engine).by_cause
            self._stranded_until = began + 50 * (time.monotonic() - began)
        return self._stranded

    def _of_queues(self, queues: list[QueueUse]) -> Iterator[Metric]:
        pending = self._engine.status().quota.pending_counts()
        waiting: dict[_Key, float] = {}
        statuses: dict[_Key, float] = {}
        for each in queues:
            active, inadmissible = pending[each.name]
            waiting |= {(each.name, "active"): active, (each.name, "inadmissible"): inadmissible}
            statuses |= {(each.name, it): it == _status_of(each) for it in _STATUSES}
        with_status, alone = ("cluster_queue", "status"), ("cluster_queue",)
        yield self._gauge("pending_workloads", "Workloads without quota.", with_status, waiting)
        yield self._gauge("cluster_queue_status", "1 for its status.", with_status, statuses)
        reserving: dict[_Key, float] = {(each.name,): each.reserving for each in queues}
        admitted: dict[_Key, float] = {(each.name,): each.admitted for each in queues}
        yield self._gauge("reserving_active_workloads", "Workloads with quota.", alone, reserving)
        yield self._gauge("admitted_active_workloads", "Admitted Workloads.", alone, admitted)
        for name, values in _amounts(queues).items():
            meaning = f"A ClusterQueue's {name.replace('_', ' ')}."
            yield self._gauge(f"cluster_queue_{name}", meaning, _OF_RESOURCE, values)
        shares: dict[_Key, float] = {
            (each.name, each.cohorts[0]): each.shares[0].share for each in queues if each.shares
        }
        meaning = "Its share under fair sharing."
        yield self._gauge("cluster_queue_weighted_share", meaning, (*alone, "cohort"), shares)

    def _gauge(self, name: str, meaning: str, labels: _Key, values: Mapping[_Key, float]) -> Metric:
        family = GaugeMetricFamily(f"kueue_{name}", meaning, labels=(*labels, _ROLE))
        for key, value in values.items():
            family.add_metric((*key, self._role), value)
        return family


def _add(totals: dict[_Key, float], job: JobHistory, seconds: float) -> None:
    key = (job.queue, job.name.namespace)
    totals[key] = totals.get(key, 0) + seconds


def _stated(workload: Workload, type_: str) -> Condition:
    return find_condition(workload.status.conditions, type_) or Condition()


def _status_of(queue: QueueUse) -> str:
    if queue.state.status == "True":
        return "active"
    return "terminating" if queue.state.reason == "Terminating" else "pending"


def _amounts(queues: Iterable[QueueUse]) -> dict[str, dict[_Key, float]]:
    names = ("nominal_quota", "borrowing_limit", "lending_limit")
    found: dict[str, dict[_Key, float]] = {
        name: {} for name in (*names, "resource_reservation", "resource_usage")
    }
    for queue in queues:
        for use in queue.flavor_resources:
            key = (next(iter(queue.cohorts), ""), queue.name, *use.flavor_resource)
            amounts = (*use.quota, use.reserved, use.used)
            for values, amount in zip(found.values(), amounts, strict=True):
                values[key] = math.inf if amount is None else amount / scale_of(key[-1])
    return found
