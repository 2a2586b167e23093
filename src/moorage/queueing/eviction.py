"""Every cause but preemption and lost nodes for which a Workload gives its quota back."""

from collections.abc import Callable
from functools import partial

from moorage.cluster import Cluster
from moorage.kube.kueue import LocalQueue
from moorage.kube.meta import Json
from moorage.kube.workload import Workload
from moorage.queueing.config import Config
from moorage.queueing.entry import Entry, Eviction, Phase
from moorage.queueing.refusal import Refusal, misconfigured, suspended


class Evictions:
    def __init__(self, cluster: Cluster, config: Config, review: Callable[[Entry], None]) -> None:
        self._cluster = cluster
        self._policy = config.pods_ready
        self._review = review

    def judge(self, entry: Entry) -> None:
        """Set `entry.eviction` or `entry.withdrawal` if it must go, and its timer if not yet."""
        assert entry.grant is not None
        workload, now = entry.workload, self._cluster.clock.now
        if entry.grant.phase is not Phase.RECORDED or entry.eviction or workload.has("Evicted"):
            return
        time_is_up, pods_are_late = self._time_limit(entry), self._pods_limit(entry)
        if not workload.spec.active:
            cause, entry.deactivation = entry.deactivation, ""
            entry.eviction = Eviction("Deactivated", f"The workload is deactivated{cause}")
        elif rejected := _checks_in(workload, "Rejected"):
            self._deactivate(entry, f"a rejection by the admission check {rejected}")
        elif time_is_up is not None and time_is_up <= now:
            self._deactivate(entry, "exceeding the maximum execution time")
        elif retrying := _checks_in(workload, "Retry"):
            entry.eviction = Eviction(
                "AdmissionCheck", f"Admission check {retrying} asks for a retry"
            )
        elif pods_are_late is not None and pods_are_late <= now:
            self._time_out(entry)
        else:
            self._follow_queues(entry)
            when = min(
                (each for each in (time_is_up, pods_are_late) if each is not None), default=None
            )
            self.wake_at(entry, when, awaited=when == time_is_up)

    def wake_at(self, entry: Entry, when: float | None, *, awaited: bool = False) -> None:
        timer = entry.timer
        if timer is not None and (timer.when != when or not timer.is_set):
            timer.cancel()
            entry.timer = None
        if when is not None and entry.timer is None:
            entry.timer = self._cluster.clock.at(
                when, partial(self._review, entry), awaited=awaited
            )

    def _time_limit(self, entry: Entry) -> float | None:
        limit = entry.workload.spec.maximum_execution_time_seconds
        if limit is None or (admitted := entry.true_condition("Admitted")) is None:
            return None
        return admitted.changed_at + limit - entry.workload.status.past_seconds

    def _pods_limit(self, entry: Entry) -> float | None:
        policy = self._policy
        if policy is None or entry.progress.are_ready:
            return None
        admitted, ready = entry.true_condition("Admitted"), entry.condition("PodsReady")
        if admitted is None or (ready and ready.status == "True"):
            return None
        if ready is None or ready.reason != "WaitForRecovery":
            return admitted.changed_at + policy.timeout_seconds
        return ready.changed_at + policy.recovery_seconds if policy.recovery_seconds else None

    def _time_out(self, entry: Entry) -> None:
        assert self._policy is not None
        most = self._policy.most_requeues
        if most is not None and entry.workload.status.requeue_state.count >= most:
            self._deactivate(entry, "exceeding the maximum number of re-queuing retries")
        else:
            message = f"Exceeded the PodsReady timeout {entry.workload.ref}"
            entry.eviction = Eviction("PodsReadyTimeout", message)

    def _deactivate(self, entry: Entry, cause: str) -> None:
        def patch(workload: Workload) -> Json | None:
            is_due = workload.spec.active and entry.deactivation and workload.status.admission
            return {"spec": {"active": False}} if is_due else None

        entry.deactivation = f" due to {cause}"
        self._cluster.publisher.publish(entry.workload, patch, subresource="", topic="active")

    def _follow_queues(self, entry: Entry) -> None:
        assert entry.grant is not None
        workload, queue = entry.workload, entry.grant.queue
        name = workload.spec.queue_name
        local = self._cluster.store[LocalQueue].get(name, workload.metadata.namespace)
        local_policy = local.spec.stop_policy if local else "None"
        withdrawal: Refusal | None = None
        if workload.has("Admitted"):
            if local_policy == "HoldAndDrain":
                entry.eviction = Eviction("LocalQueueStopped", "The LocalQueue is stopped")
            elif queue.spec.stop_policy == "HoldAndDrain":
                entry.eviction = Eviction("ClusterQueueStopped", "The ClusterQueue is stopped")
        elif local_policy != "None":
            withdrawal = suspended(f"LocalQueue {name} is stopped")
        elif queue.spec.stop_policy != "None":
            withdrawal = suspended(f"ClusterQueue {queue.name} is stopped")
        elif queue.state.reason in ("NotFound", "Terminating"):
            withdrawal = misconfigured(f"ClusterQueue {queue.name} is terminating or missing")
        entry.withdrawal = withdrawal


def _checks_in(workload: Workload, state: str) -> str:
    checks = workload.status.admission_checks
    return ", ".join(f"{each.name} ({each.message})" for each in checks if each.state == state)
