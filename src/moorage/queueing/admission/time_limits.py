"""Holds each waiting Workload to its ClusterQueue's default and maximum time limits."""

from functools import partial

from moorage.cluster import Cluster
from moorage.kube.kueue import MAX_EXEC_TIME
from moorage.kube.meta import Json
from moorage.kube.times import format_duration
from moorage.kube.workload import Workload
from moorage.queueing.quota.accounts import ClusterQueueState
from moorage.queueing.quota.time_limits import MAX_TIME_LIMIT
from moorage.queueing.workloads.manifests import GIVEN_LIMIT, given_limit
from moorage.queueing.workloads.refusal import AdmissionRefusal, AdmissionStage, misconfigured


class WorkloadTimeLimits:
    """Keeps out Workloads that ask for too long, and writes the default into those with no limit.

    The default is in the spec before admission, so a change to the queue moves no running end.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._clock = cluster.clock
        self._publisher = cluster.publisher
        self._writing: set[str] = set()
        """The UIDs of the Workloads whose limit was sent at `_sent_at`, and has not come back."""
        self._sent_at = 0.0

    @property
    def is_writing(self) -> bool:
        """Whether a Workload is out of its queue for a write that was sent at this very moment."""
        return bool(self._writing) and self._sent_at == self._clock.now

    def forget(self, workload: Workload) -> None:
        self._writing.discard(workload.metadata.uid)

    def obstacle(self, workload: Workload, queue: ClusterQueueState) -> AdmissionRefusal | None:
        """Return why the Workload's limit keeps it out of the queue, and send a default if due."""
        limit, terms = workload.spec.maximum_execution_time_seconds, queue.time_limits
        if limit is not None and given_limit(workload) is None:
            if terms.most_seconds is None or limit <= terms.most_seconds:
                return None
            return misconfigured(
                f"its time limit of {format_duration(limit)} is above the {MAX_TIME_LIMIT} of "
                f"ClusterQueue {queue.name}, {format_duration(terms.most_seconds)}; set "
                f"{MAX_EXEC_TIME} to {terms.most_seconds} or less"
            )
        if limit == terms.default_seconds:
            return None
        if self._sent_at != self._clock.now:
            self._writing, self._sent_at = set(), self._clock.now
        self._writing.add(workload.metadata.uid)
        patch = partial(_default_patch, workload, terms.default_seconds)
        self._publisher.publish(workload, patch, subresource="", topic="time-limit")
        message = f"it is being given the time limit of ClusterQueue {queue.name}"
        return AdmissionRefusal(AdmissionStage.ORDER, "PendingEvaluation", message)


def _default_patch(judged: Workload, seconds: int | None, workload: Workload) -> Json | None:
    # A newer object is reconciled first, and that publishes again.
    if workload is not judged:
        return None
    return {
        "metadata": {"annotations": {GIVEN_LIMIT: None if seconds is None else str(seconds)}},
        "spec": {"maximumExecutionTimeSeconds": seconds},
    }
