"""Guards quota while queueing cannot run."""

from collections.abc import Iterable

from moorage.feature import Core
from moorage.holds.policy import PLACE
from moorage.kube.meta import ApiObject
from moorage.kube.pod import Pod
from moorage.kube.workload import Workload
from moorage.placement.access import Access
from moorage.placement.applicant import Applicant
from moorage.queueing.config import read_config
from moorage.queueing.intake.intake import Intake
from moorage.queueing.jobs.lineage import Lineage
from moorage.queueing.workloads.manifests import WORKLOAD


class HeldUpQueueing:
    """Stands in for queueing while one of its kinds cannot be read.

    Nobody can tell who has quota, so every queued pod stays as it is: pending, or where it runs.
    """

    def __init__(self, core: Core, cause: str) -> None:
        self._core = core
        config = read_config(core.settings.document("Configuration"))
        self._intake = Intake(core, config)
        self._intake.listeners.append(self._on_new_queue)
        self._message = f"queueing is held up: {cause}"
        job_types = [each.object_type for each in config.served(core.job_kinds)]
        self._lineage = Lineage(core.cluster, job_types, self._on_new_ancestors)
        core.access.register(PLACE, self)
        core.admitter = self

    def access(self, who: Applicant) -> Access | None:
        return Access(waits_for=self._message) if self._may_be_queued(who.pod) else None

    def as_placed(self, pod: Pod) -> Pod:
        return pod

    def workload_of(self, pod: Pod) -> Workload | None:
        return None

    def keeps_room_for(self, gang: Iterable[Pod], minimum: int) -> bool:
        return False

    def has_lost_place(self, pod: Pod) -> bool:
        return False

    def why_not_readmitted(self, pod: Pod) -> str:
        return self._message if self._may_be_queued(pod) else ""

    def _may_be_queued(self, pod: Pod) -> bool:
        ancestry = self._lineage.above(pod)
        if WORKLOAD in pod.metadata.annotations or any(
            map(self._is_queued, (pod, *ancestry.owners))
        ):
            return True
        if ancestry.missing is None or ancestry.is_settled:
            return False
        # A pod can be seen before its job.
        self._lineage.ask_for(ancestry.missing)
        return True

    def _is_queued(self, of: ApiObject) -> bool:
        self._intake.volcano.refresh()
        return self._intake.may_be_queued(of)

    def _on_new_queue(self, of: ApiObject) -> None:
        for each in (of, *self._lineage.below(of.ref)):
            self._on_new_ancestors(each)

    def _on_new_ancestors(self, of: ApiObject) -> None:
        if isinstance(of, Pod) and not of.spec.node_name:
            self._core.access.changed([of.metadata.uid])
