"""The second Workload by which an elastic job grows while its pods run on."""

from moorage.kube import kueue
from moorage.kube.conditions import Condition, conditions_patch, find_true
from moorage.kube.meta import Json
from moorage.kube.workload import Workload
from moorage.queueing.jobs.owner import OwnerContext, OwnerKey, WorkloadOwner
from moorage.queueing.workloads.refusal import suspended
from moorage.queueing.workloads.state import Inherited, OwnerProgress

REPLACEMENT_FOR = f"{kueue.GROUP}/workload-slice-replacement-for"
_REPLACED = "WorkloadSliceReplaced"
_OBSOLETE = suspended("The Workload that it was to replace is losing its quota")


def name_replaced_by(workload: Workload) -> str:
    return workload.metadata.annotations.get(REPLACEMENT_FOR, "").rpartition("/")[2]


def is_replaced(workload: Workload) -> bool:
    finished = find_true(workload.status.conditions, "Finished")
    return finished is not None and finished.reason == _REPLACED


def inheritance(old: Workload | None) -> dict[str, Inherited]:
    """Return, by pod set, what a slice need not ask for because the one before it has that."""
    if old is None or old.status.admission is None:
        return {}
    counts = {each.name: each.count for each in old.spec.pod_sets}
    for done in old.status.reclaimable_pods:
        counts[done.name] = max(0, counts.get(done.name, 0) - done.count)
    return {
        each.name: Inherited(count if each.count is None else min(count, each.count), each.flavors)
        for each in old.status.admission.pod_set_assignments
        if (count := counts.get(each.name)) is not None
    }


class SliceOwner(WorkloadOwner):
    """Stands behind a job's next Workload until that has replaced the present one.

    The slice asks only for the difference. Once it is admitted the old Workload is marked
    `Finished`, and that one write passes the job, its pods and its places to the slice.
    """

    def __init__(
        self, key: OwnerKey, serial: int, context: OwnerContext, job_owner: WorkloadOwner
    ) -> None:
        super().__init__(key, serial, context)
        self._job_owner = job_owner
        self._had_quota: bool | None = None

    def reconcile(self) -> None:
        state, old = self.state, self._job_owner.state
        if (has_quota := None if state is None else state.quota is not None) != self._had_quota:
            self._had_quota = has_quota
            self._context.review(self._job_owner)
        if state is None:
            return
        state.replaces = old
        if old is not None and self._is_due():
            self._cluster.publisher.publish(old.workload, self._finishing, topic="replaced")

    def progress(self) -> OwnerProgress:
        old = self._job_owner.state
        is_wanted = old is not None and old.may_run and not old.is_leaving
        return OwnerProgress(obstacle=None if is_wanted else _OBSOLETE)

    def _is_due(self) -> bool:
        state, old = self.state, self._job_owner.state
        if state is None or old is None or state.is_leaving or old.is_leaving:
            return False
        return state.may_run and old.may_run

    def _finishing(self, old: Workload) -> Json | None:
        if self.state is None or not self._is_due() or old.has("Finished") or old.has("Evicted"):
            return None
        message = f"Replaced by Workload {self.state.workload.ref}"
        changed = conditions_patch(
            old.status.conditions,
            Condition("Finished", "True", _REPLACED, message),
            now=self._cluster.clock.now,
            generation=old.metadata.generation,
        )
        return {"status": changed}
