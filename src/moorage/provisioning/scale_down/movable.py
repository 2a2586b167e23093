"""Which pods a drain may move, and which keep their node."""

from moorage.disruption.moves import immovable
from moorage.disruption.moves.safeguards import EVICT, SAFE_TO_EVICT
from moorage.feature import Core
from moorage.holds.closed_nodes import ClosedNodes
from moorage.kube.controllers import ReplicaSet, StatefulSet
from moorage.kube.job import Job
from moorage.kube.pod import Pod
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Hold, PlacedPod

_REPLACERS = (ReplicaSet.KIND, StatefulSet.KIND)
_RANK_LABELS = (
    "jobset.sigs.k8s.io/jobset-name",
    "leaderworkerset.sigs.k8s.io/name",
    "training.kubeflow.org/job-name",
    "volcano.sh/job-name",
)
"""Operators put these on the pods that work together as one job, whoever owns the pods."""


def pods_to_move(core: Core, closed: ClosedNodes, row: Row) -> list[PlacedPod] | None:
    """Return the pods that keep the node from being empty; `None` if anything must stay."""
    pods = []
    for each in filter(closed.is_load, row.occupants):
        if isinstance(each, Hold):
            # A Workload's place goes with its pod.
            if not (each.members and each.policy.leaves_with_victim):
                return None
        elif isinstance(each, PlacedPod) and not each.pod.is_leaving:
            if not _may_move(core, each.pod):
                return None
            pods.append(each)
    return pods


def _may_move(core: Core, pod: Pod) -> bool:
    annotations, owner = pod.metadata.annotations, pod.metadata.controller
    if owner is None or not pod.spec.node_name:
        return False
    is_replica = any(map(owner.is_of, _REPLACERS))
    return (
        annotations.get(SAFE_TO_EVICT, "true" if is_replica else "") == "true"
        and not _is_rank(core, pod)
        and (EVICT in annotations or not any(check(pod) for check in immovable.BY_DEFAULT))
        and not core.shared_mover().safeguards.unwaived_protection(pod)
    )


def _is_rank(core: Core, pod: Pod) -> bool:
    """Whether the pod works with others, queued or not. The safeguards know the queued ones."""
    if core.cluster.gangs.of(pod) is not None or pod.metadata.labels.keys() & _RANK_LABELS:
        return True
    job = core.cluster.store[Job].controller_of(pod)
    return job is not None and job.is_indexed and job.pods_at_once > 1
