"""The adapter of every kind of job that `moorage.job_kinds` describes."""

from collections.abc import Callable, Mapping

from moorage.job_kinds import JobKind, JobLayout, JobPodSet, Lookup
from moorage.job_kinds.paths import at, fields_of
from moorage.kube.conditions import Condition
from moorage.kube.job_objects import JobSet, TrainJob
from moorage.kube.meta import ApiObject
from moorage.kube.workload import Workload
from moorage.queueing.adapters.adapter import JobAdapter

_STEPS_IN_STATUS: dict[type[ApiObject], str] = {
    JobSet: "replicatedJobsStatus",
    TrainJob: "jobsStatus",
}


class DescribedJobAdapter(JobAdapter[ApiObject]):
    """A job of another operator's, in which moorage writes as little as it can."""

    def __init__(self, kind: JobKind, lookup: Lookup, serves: Callable[[str], bool]) -> None:
        self.suspend = kind.suspend
        self._kind = kind
        self._lookup = lookup
        self._serves = serves
        self._job: ApiObject | None = None
        self._basis: object = None
        self._consulted: dict[tuple[type[ApiObject], str, str], ApiObject | None] = {}
        self._layout = JobLayout()
        self._ending: Condition | None = None
        self._is_suspended = False

    def layout(self, job: ApiObject) -> JobLayout:
        if job is not self._job or (self._consulted and self._is_outdated()):
            self._read(job)
        return self._layout

    def is_suspended(self, job: ApiObject) -> bool:
        self.layout(job)
        return self._is_suspended

    def ending(self, job: ApiObject) -> Condition | None:
        self.layout(job)
        return self._ending

    def reclaimable(self, job: ApiObject, workload: Workload) -> Mapping[str, int]:
        """The pods of a JobSet's Jobs that have succeeded."""
        field = _STEPS_IN_STATUS.get(self._kind.object_type)
        steps = field and at(fields_of(job), "status", field)
        done = {
            str(each.get("name")).lower(): each["succeeded"]
            for each in (steps if isinstance(steps, list) else ())
            if isinstance(each, dict) and type(each.get("succeeded")) is int and each["succeeded"]
        }
        # One step of the first rank label, the Job's index, is the pods of one Job.
        return {
            each.name: min(each.count, done[each.name] * each.rank[0][1])
            for each in (self.layout(job).pod_sets if done else ())
            if each.name in done and each.rank
        }

    def has_restarted(self, job: ApiObject, workload: Workload) -> bool:
        if not (recorded := workload.status.reclaimable_pods):
            return False
        now = self.reclaimable(job, workload)
        return any(now.get(each.name, 0) < each.count for each in recorded)

    def takes_flavors(self, pod_set: JobPodSet) -> bool:
        """Only another scheduler's pods need that, as it does not ask moorage where they go."""
        scheduler = at(pod_set.template, "spec", "schedulerName") or ""
        return bool(self.suspend and pod_set.path) and not self._serves(scheduler)

    def _read(self, job: ApiObject) -> None:
        kind = self._kind
        self._job, self._is_suspended = job, kind.is_suspended(job)
        self._ending = None
        if verdict := kind.verdict(job):
            reason = "Succeeded" if verdict.has_succeeded else "Failed"
            self._ending = Condition("Finished", "True", reason, verdict.message)
        if (basis := kind.basis(job)) != self._basis or self._is_outdated():
            self._basis, self._consulted = basis, {}
            if (layout := kind.layout(job, self._consult)) != self._layout:
                self._layout = layout

    def _consult(self, type_: type[ApiObject], name: str, namespace: str) -> ApiObject | None:
        found = self._consulted[type_, name, namespace] = self._lookup(type_, name, namespace)
        return found

    def _is_outdated(self) -> bool:
        return any(
            self._lookup(type_, name, namespace) is not found
            for (type_, name, namespace), found in self._consulted.items()
        )
