"""The jobs that run or wait now, each with its reason and its promised start."""

from typing import Literal, NamedTuple

from moorage.feature import Core
from moorage.kube.conditions import find_condition
from moorage.kube.meta import Ref
from moorage.kube.planning import planned_start
from moorage.kube.pod import Pod
from moorage.kube.workload import Workload
from moorage.queueing.overview import Overview
from moorage.queueing.workloads.refusal import WaitingWorkload
from moorage.status.history import JobHistory
from moorage.status.naming import with_job_names
from moorage.status.parts import LiveJob

ListedState = Literal["Running", "Starting", "Waiting", "Inactive", "Ended"]
"""`Starting` is admitted, with no pod bound yet. `Inactive` is a deactivated Workload. `Ended` is
for those who tell of changes, as no such job is listed."""

UNTRIED = "waiting to be tried"


class ListedJob(NamedTuple):
    """One job that has not ended, as it stands."""

    history: JobHistory
    state: ListedState
    since: float
    """When its present run or wait began."""
    subject: Ref
    """Its Workload, or a pod of it: one that waits, if any does."""
    local_queue: str = ""
    reason: str = ""
    """Why it waits, or why some pods of a running job do."""
    planned_start: float | None = None
    """The start that a plan promises. Infinity is an unknown time."""
    waiting: WaitingWorkload | None = None
    """Its place in the queue, and who holds the quota that it lacks."""


def listed_jobs(core: Core, quota: Overview | None, alive: list[LiveJob]) -> list[ListedJob]:
    """List those that wait, the longest first, and then those that run, the oldest first."""
    waiting = {each.workload.uid: each for each in quota.waiting()} if quota else {}
    listed = []
    for job in alive:
        subjects = [part.subject for part in job.parts.values()]
        if isinstance(workload := subjects[-1], Workload):
            pods = list(quota.pods_of(workload)) if quota else []
            listed.append(_of_workload(job, workload, waiting.get(workload.metadata.uid), pods))
        else:
            listed.append(_of_pods(core, job, [it for it in subjects if isinstance(it, Pod)]))
    listed = [each._replace(reason=with_job_names(core, each.reason)) for each in listed]
    return sorted(listed, key=lambda it: (it.state == "Running", it.since, it.history.name))


def _of_workload(
    job: LiveJob, workload: Workload, waiting: WaitingWorkload | None, pods: list[Pod]
) -> ListedJob:
    state: ListedState = "Waiting" if workload.spec.active else "Inactive"
    told = find_condition(workload.status.conditions, "QuotaReserved")
    reason = waiting.why if waiting else (told and told.message) or UNTRIED
    if job.running:
        pending = [each for each in pods if each.is_pending]
        state = "Starting" if pending and len(pending) == len(pods) else "Running"
        reason = reason if waiting else _reason_of(pending, len(pods))
    return ListedJob(
        history=job.history,
        state=state,
        since=job.history.since,
        subject=workload.ref,
        local_queue=workload.spec.queue_name,
        reason=reason,
        planned_start=waiting.planned_start if waiting else None,
        waiting=waiting,
    )


def _of_pods(core: Core, job: LiveJob, pods: list[Pod]) -> ListedJob:
    pending = [each for each in pods if each.is_pending]
    gang = core.cluster.gangs.of(pending[0]) if pending else None
    starts = map(planned_start, filter(None, (gang.group if gang else None, *pending)))
    return ListedJob(
        history=job.history,
        state="Running" if job.running else "Waiting",
        since=job.history.since,
        subject=(pending or pods)[0].ref,
        reason=_reason_of(pending, len(pods)),
        planned_start=next(filter(None, starts), None),
    )


def _reason_of(pending: list[Pod], total: int) -> str:
    if not pending:
        return ""
    reason = why_pending(pending[0])
    return reason if len(pending) == total else f"{len(pending):,} of {total:,} pods wait: {reason}"


def why_pending(pod: Pod) -> str:
    """Return the reason that is on record for a pod without a node."""
    if gates := pod.spec.scheduling_gates:
        return f"held by the scheduling gate {', '.join(gate.name for gate in gates)}"
    found = find_condition(pod.status.conditions, "PodScheduled")
    return (found and (found.message or found.reason)) or UNTRIED
