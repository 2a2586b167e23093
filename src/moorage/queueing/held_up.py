"""Guards quota while queueing cannot run."""

from moorage.feature import Core
from moorage.holds.policy import PLACE
from moorage.kube.job import Job
from moorage.kube.meta import ApiObject
from moorage.kube.pod import Pod
from moorage.placement.access import Access
from moorage.placement.applicant import Applicant
from moorage.queueing.config import read_config
from moorage.queueing.intake.intake import Intake
from moorage.queueing.jobs.ownership import job_of
from moorage.queueing.workloads.manifests import WORKLOAD


class HeldUpQueueing:
    """Stands in for queueing while one of its kinds cannot be read.

    Nobody can tell who has quota, so every queued pod stays as it is: pending, or where it runs.
    """

    def __init__(self, core: Core, cause: str) -> None:
        self._core = core
        self._intake = Intake(core, read_config(core.settings.document("Configuration")))
        self._intake.listeners.append(lambda each: core.access.changed([each.metadata.uid]))
        self._message = f"queueing is held up: {cause}"
        self._pending_by_job: dict[str, dict[str, None]] = {}
        core.cluster.store[Pod].listen(self._on_pod)
        core.cluster.store[Job].listen(self._on_job)
        core.access.register(PLACE, self)
        core.admitter = self

    def access(self, who: Applicant) -> Access | None:
        return Access(waits_for=self._message) if self._may_be_queued(who.pod) else None

    def as_placed(self, pod: Pod) -> Pod:
        return pod

    def has_lost_place(self, pod: Pod) -> bool:
        return False

    def why_not_readmitted(self, pod: Pod) -> str:
        return self._message if self._may_be_queued(pod) else ""

    def _may_be_queued(self, pod: Pod) -> bool:
        if self._is_queued(pod) or WORKLOAD in pod.metadata.annotations:
            return True
        if (key := job_of(pod)) is None:
            return False
        # A pod can be seen before its Job.
        job = self._core.cluster.store[Job].get(key.name, key.namespace)
        return job is None or self._is_queued(job)

    def _is_queued(self, of: ApiObject) -> bool:
        self._intake.volcano.refresh()
        return self._intake.may_be_queued(of)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if old and (key := job_of(old)) and (pending := self._pending_by_job.get(key.uid)):
            pending.pop(old.metadata.uid, None)
            if not pending:
                del self._pending_by_job[key.uid]
        if new and not new.spec.node_name and (key := job_of(new)):
            self._pending_by_job.setdefault(key.uid, {})[new.metadata.uid] = None

    def _on_job(self, old: Job | None, new: Job | None) -> None:
        if new and (old is None or old.metadata.labels != new.metadata.labels):
            self._core.access.changed(self._pending_by_job.get(new.metadata.uid, ()))
