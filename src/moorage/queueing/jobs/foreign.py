"""The Workloads and jobs that belong to another node pool's scheduler."""

from collections import Counter

from moorage.kube.workload import Workload
from moorage.queueing.jobs.owner import OwnerKey, WorkloadOwner
from moorage.queueing.jobs.ownership import Ownership
from moorage.queueing.quota.shard import Shard

_ELSEWHERE = "its LocalQueue does not lead to a cohort that lies in this scheduler's node pool"


class ForeignWorkloads:
    """Knows which Workloads are another shard's, so that their jobs are left alone too."""

    def __init__(self, shard: Shard, ownership: Ownership) -> None:
        self._shard = shard
        self._ownership = ownership
        self._elsewhere: dict[str, OwnerKey] = {}
        """Their owners, by the Workload's UID."""
        self._owned_elsewhere: Counter[OwnerKey] = Counter()

    def __contains__(self, uid: str) -> bool:
        return uid in self._elsewhere

    def note(self, workload: Workload, *, exists: bool) -> None:
        """Keep track of the owners whose Workload is another shard's."""
        uid, owner = workload.metadata.uid, self._ownership.owner_for(workload)
        if key := self._elsewhere.pop(uid, None):
            self._owned_elsewhere[key] -= 1
            if not self._owned_elsewhere[key]:
                del self._owned_elsewhere[key]
        if exists and not self._shard.owns_workload(workload):
            self._elsewhere[uid] = owner.key
            self._owned_elsewhere[owner.key] += 1
        self._ownership.review(owner)

    def may_write_for(self, owner: WorkloadOwner) -> bool:
        """Tell whether this shard may write for an owner. Its Workload decides, else its queue."""
        if not self._shard.has_pool or owner.state is not None:
            return True
        subject = owner.subject
        queue = self._ownership.context.queue_of(subject) if subject else None
        is_ours = owner.key not in self._owned_elsewhere and (
            queue is None or self._shard.owns_local(owner.key.namespace, queue)
        )
        if not is_ours or owner.problem == _ELSEWHERE:
            owner.problem = "" if is_ours else _ELSEWHERE
        return is_ours
