"""The adapter of Kubernetes' own Job."""

from collections.abc import Mapping

from moorage.job_kinds import JobLayout, JobPodSet
from moorage.job_kinds.jobset import COMPLETION_INDEX
from moorage.job_kinds.kind import ELASTIC
from moorage.job_kinds.paths import Path
from moorage.kube import kueue
from moorage.kube.conditions import Condition
from moorage.kube.job import Job
from moorage.kube.meta import Json
from moorage.kube.workload import MAIN, Workload
from moorage.queueing.adapters.adapter import JobAdapter
from moorage.queueing.workloads.manifests import whole_number
from moorage.queueing.workloads.state import WorkloadState

_MIN_PARALLELISM = f"{kueue.GROUP}/job-min-parallelism"
_COMPLETIONS_FOLLOW = f"{kueue.GROUP}/job-completions-equal-parallelism"

_RANK = ((COMPLETION_INDEX, 1),)
"""Only the pods of an Indexed Job have this label."""


class BatchJobAdapter(JobAdapter[Job]):
    """A Job, whose template takes its flavors and whose parallelism may be lowered to fit."""

    suspend = ("spec", "suspend")
    waits_for_pending_pods = True

    def __init__(self) -> None:
        self._basis: object = None
        self._layout = JobLayout()

    def layout(self, job: Job) -> JobLayout:
        if (basis := (job.spec, job.metadata.annotations)) != self._basis:
            template = job.spec.template
            self._layout = JobLayout(
                (
                    JobPodSet(
                        MAIN, template, job.pods_at_once, rank=_RANK, path=("spec", "template")
                    ),
                ),
                priority_class=str((template.get("spec") or {}).get("priorityClassName") or ""),
                is_elastic=job.metadata.annotations.get(ELASTIC) == "true",
            )
        self._basis = basis
        return self._layout

    def is_suspended(self, job: Job) -> bool:
        return job.spec.suspend

    def ending(self, job: Job) -> Condition | None:
        if (ending := job.ending) is None:
            return None
        reason = "Succeeded" if ending.type == "Complete" else "Failed"
        return Condition("Finished", "True", reason, ending.message)

    def reclaimable(self, job: Job, workload: Workload) -> Mapping[str, int]:
        pod_set, done = workload.spec.pod_sets[0], job.completions_over
        total = job.spec.parallelism if job.spec.completions is None else job.spec.completions
        spare = min(pod_set.count, pod_set.count - (total - done))
        return {pod_set.name: spare} if done and spare > 0 and total > 1 else {}

    def takes_flavors(self, pod_set: JobPodSet) -> bool:
        return True

    def pod_sets(self, job: Job) -> list[Json]:
        [pod_set] = super().pod_sets(job)
        least = whole_number(job.metadata.annotations, _MIN_PARALLELISM)
        return [pod_set | {"minCount": least} if least and least < job.pods_at_once else pod_set]

    def is_active(self, job: Job) -> bool:
        return job.status.active > 0

    def completed(self, job: Job) -> int:
        return job.completions_over

    def status_reset(self, job: Job) -> Json | None:
        is_due = job.spec.suspend and job.status.start_time
        return {"status": {"startTime": None}} if is_due else None

    def resizing(self, job: Job, state: WorkloadState) -> Mapping[Path, object]:
        """The parallelism is the admitted count while the Job may run, and else the full one."""
        pod_set = state.workload.spec.pod_sets[0]
        if pod_set.min_count is None:
            return {}
        assigned = state.quota.pod_sets.get(pod_set.name) if state.quota and state.may_run else None
        done = sum(each.count for each in state.workload.status.reclaimable_pods)
        is_partial = assigned is not None and assigned.count < pod_set.count - done
        count = assigned.count if assigned and is_partial else pod_set.count
        is_running_on = assigned is not None and not is_partial and not job.spec.suspend
        if job.pods_at_once == count or is_running_on:
            return {}
        # The API server lets only an Indexed Job's completions change.
        follows = job.is_indexed and job.metadata.annotations.get(_COMPLETIONS_FOLLOW) == "true"
        fields = ("parallelism", "completions") if follows else ("parallelism",)
        return {("spec", each): count for each in fields}
