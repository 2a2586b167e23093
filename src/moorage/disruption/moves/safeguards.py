"""The running work that no descheduling plugin may end, because it would not survive a move."""

from moorage.cluster import Cluster
from moorage.disruption.moves.destinations import Replacements
from moorage.disruption.moves.effort import Effort
from moorage.disruption.moves.moves import Moves
from moorage.disruption.moves.pod_index import PodIndex, owner_of
from moorage.disruption.preemption.eligibility import started_at
from moorage.kube.errors import BadValue
from moorage.kube.job import Job
from moorage.kube.job_failure import eviction_fails_job
from moorage.kube.karpenter import DO_NOT_DISRUPT
from moorage.kube.kueue import POD_GROUP_NAME, POD_GROUP_SIZE, POD_SET, QUEUE_NAME
from moorage.kube.pod import Pod
from moorage.kube.times import parse_duration

EVICT = "descheduler.alpha.kubernetes.io/evict"
"""On a pod: its owner's word that a descheduler may evict it, whatever would protect it."""

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"

_KEEP_ME = {
    DO_NOT_DISRUPT: "true",
    SAFE_TO_EVICT: "false",
}
_UNCOUNTED = "batch.kubernetes.io/job-tracking"
"""The finalizer that a pod has until the Job controller has taken note of its end."""


class Safeguards:
    """Says why a plugin must leave a pod alone. Each method answers `""` for one that may go."""

    def __init__(
        self,
        cluster: Cluster,
        replacements: Replacements,
        moves: Moves,
        pod_index: PodIndex,
        effort: Effort,
    ) -> None:
        self._store = cluster.store
        self._clock = cluster.clock
        self._replacements = replacements
        self._moves = moves
        self._pod_index = pod_index
        self._effort = effort

    def protection(self, pod: Pod) -> str:
        """Say what keeps the pod in place even if no other pod is evicted."""
        return "" if _is_fair_game(pod) else self.unwaived_protection(pod)

    def unwaived_protection(self, pod: Pod) -> str:
        """Like `protection`, but heedless of the annotation that gives leave to a descheduler."""
        for key, value in _KEEP_ME.items():
            if pod.metadata.annotations.get(key) == value:
                return f'it has the annotation {key}: "{value}"'
        if (text := pod.metadata.annotations.get(DO_NOT_DISRUPT)) and self._is_younger(pod, text):
            return f"it has not run for as long as its annotation {DO_NOT_DISRUPT} asks"
        job = self._job_of(pod)
        if self._is_rank(pod, job):
            return "it is one of several pods of a Workload"
        return _failure(job, pod, 0) if job else ""

    def refusal(self, pod: Pod, *, with_planned: bool) -> str:
        """Also count against a Job its pods that are going, and `with_planned` those to follow."""
        if (protection := self.protection(pod)) or _is_fair_game(pod):
            return protection
        job, owner = self._job_of(pod), owner_of(pod)
        if job is None or owner is None:
            return ""
        siblings = self._pod_index.owned_by(owner)
        self._effort.spent += len(siblings) // 4
        lost = {each.uid for each in self._moves.of_owner(owner) if with_planned or each.is_sent}
        lost.update(each.metadata.uid for each in siblings if self._is_lost(each))
        return _failure(job, pod, len(lost - {pod.metadata.uid}))

    def _is_younger(self, pod: Pod, duration: str) -> bool:
        """Karpenter ignores a value that is no positive duration."""
        try:
            seconds = parse_duration(duration)
        except BadValue:
            return False
        return seconds > 0 and self._clock.now < started_at(pod) + seconds

    def _is_lost(self, pod: Pod) -> bool:
        """Whether the pod's end, which is no move's doing, may not be in its Job's status yet."""
        if pod.is_finished:
            return pod.status.phase == "Failed" and _UNCOUNTED in pod.metadata.finalizers
        if pod.is_leaving or not pod.spec.node_name:
            return pod.is_leaving
        return self._moves.of(pod) is None and not self._moves.is_staying(pod)

    def _job_of(self, pod: Pod) -> Job | None:
        job = self._store[Job].controller_of(pod)
        return job if job and not job.ending else None

    def _is_rank(self, pod: Pod, job: Job | None) -> bool:
        """Go by labels where moorage does not queue the pod, as Kueue may have admitted it."""
        if (workload := self._replacements.workload_of(pod)) is not None:
            return sum(each.count for each in workload.spec.pod_sets) > 1
        meta = pod.metadata
        is_admitted = POD_SET in meta.labels and QUEUE_NAME not in meta.labels
        if is_admitted and (job or pod).metadata.controller:
            # An operator's job, whose size is not read.
            return True
        if job is not None and (is_admitted or QUEUE_NAME in job.metadata.labels):
            return job.pods_at_once > 1
        is_in_group = POD_GROUP_NAME in meta.labels or POD_GROUP_NAME in meta.annotations
        return is_in_group and meta.annotations.get(POD_GROUP_SIZE) != "1"


def _is_fair_game(pod: Pod) -> bool:
    return pod.is_finished or EVICT in pod.metadata.annotations


def _failure(job: Job, pod: Pod, going: int) -> str:
    failed = job.status.failed + len(job.status.uncounted_terminated_pods.failed) + going
    fails = eviction_fails_job(job.spec, pod, failed)
    return f"its eviction would fail the Job {job.metadata.name}" if fails else ""
