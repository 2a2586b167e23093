"""The causes, other than preemption and lost nodes, for which a Workload gives its quota back."""

import math
from collections.abc import Callable
from functools import partial

from moorage.cluster import Cluster
from moorage.kube.kueue import LocalQueue
from moorage.kube.meta import Json
from moorage.kube.workload import Workload
from moorage.queueing.config import QueueingConfig
from moorage.queueing.quota.queues import Queues
from moorage.queueing.workloads.refusal import AdmissionRefusal, misconfigured, suspended
from moorage.queueing.workloads.state import Eviction, QuotaPhase, WorkloadState

_STRANDED_SECONDS = 60
"""How long a gang's members keep their quota for one that is being replaced or admitted again."""


class WorkloadEvictions:
    """Judges whether a Workload with quota may keep that quota, and until when."""

    def __init__(
        self,
        cluster: Cluster,
        config: QueueingConfig,
        queues: Queues,
        review: Callable[[WorkloadState], None],
    ) -> None:
        self._cluster = cluster
        self._policy = config.pods_ready
        self._queues = queues
        self._review = review

    def judge(self, state: WorkloadState) -> None:
        """Set `state.eviction` or `state.withdrawal` if the Workload must go, or else its timer."""
        assert state.quota is not None
        workload, now = state.workload, self._cluster.clock.now
        if (
            state.quota.phase is not QuotaPhase.RECORDED
            or state.eviction
            or "Evicted" in state.true_conditions
        ):
            return
        time_is_up, pods_are_late = self._time_limit(state), self._pods_limit(state)
        gang_is_lost = _gang_limit(state)
        if not workload.spec.active:
            cause, state.deactivation = state.deactivation, ""
            state.eviction = Eviction("Deactivated", f"The workload is deactivated{cause}")
        elif rejected := _checks_in(workload, "Rejected"):
            self._deactivate(state, f"a rejection by the admission check {rejected}")
        elif time_is_up is not None and time_is_up <= now:
            self._deactivate(state, "exceeding the maximum execution time")
        elif retrying := _checks_in(workload, "Retry"):
            state.eviction = Eviction(
                "AdmissionCheck", f"Admission check {retrying} asks for a retry"
            )
        elif pods_are_late is not None and pods_are_late <= now:
            self._time_out(state)
        elif gang_is_lost is not None and gang_is_lost <= now:
            assert state.gang is not None
            assert state.gang.obstacle is not None
            state.eviction = Eviction("GangCannotStart", state.gang.obstacle.message)
        else:
            self._follow_queues(state)
            when = min(
                (each for each in (time_is_up, pods_are_late, gang_is_lost) if each is not None),
                default=None,
            )
            # A simulation awaits a recovery, but not a start, which may fail for ever.
            ready = state.condition("PodsReady")
            is_recovering = ready is not None and ready.reason == "WaitForRecovery"
            self.wake_at(state, when, awaited=is_recovering or when in (time_is_up, gang_is_lost))

    def wake_at(self, state: WorkloadState, when: float | None, *, awaited: bool = False) -> None:
        timer = state.timer
        if timer is not None and (timer.when != when or not timer.is_set):
            timer.cancel()
            state.timer = None
        if when is not None and state.timer is None:
            state.timer = self._cluster.clock.at(
                when, partial(self._review, state), awaited=awaited
            )

    def _time_limit(self, state: WorkloadState) -> float | None:
        limit = state.workload.spec.maximum_execution_time_seconds
        if limit is None or (admitted := state.true_condition("Admitted")) is None:
            return None
        return admitted.changed_at + limit - state.workload.status.past_seconds

    def _pods_limit(self, state: WorkloadState) -> float | None:
        policy = self._policy
        if policy is None or state.progress.are_ready:
            return None
        admitted, ready = state.true_condition("Admitted"), state.condition("PodsReady")
        if admitted is None or (ready and ready.status == "True"):
            return None
        if ready is None or ready.reason != "WaitForRecovery":
            return admitted.changed_at + policy.timeout_seconds
        return ready.changed_at + policy.recovery_seconds if policy.recovery_seconds else None

    def _time_out(self, state: WorkloadState) -> None:
        assert self._policy is not None
        most = self._policy.most_requeues
        if most is not None and state.workload.status.requeue_state.count >= most:
            self._deactivate(state, "exceeding the maximum number of re-queuing retries")
        else:
            message = f"Exceeded the PodsReady timeout {state.workload.ref}"
            state.eviction = Eviction("PodsReadyTimeout", message)

    def _deactivate(self, state: WorkloadState, cause: str) -> None:
        def patch(workload: Workload) -> Json | None:
            is_due = workload.spec.active and state.deactivation and workload.status.admission
            return {"spec": {"active": False}} if is_due else None

        state.deactivation = f" due to {cause}"
        self._cluster.publisher.publish(state.workload, patch, subresource="", topic="active")

    def _follow_queues(self, state: WorkloadState) -> None:
        assert state.quota is not None
        workload, queue = state.workload, self._queues.charged(state)
        name = workload.spec.queue_name
        local = self._cluster.store[LocalQueue].get(name, workload.metadata.namespace)
        local_policy = local.spec.stop_policy if local else "None"
        withdrawal: AdmissionRefusal | None = None
        if "Admitted" in state.true_conditions:
            if local_policy == "HoldAndDrain":
                state.eviction = Eviction("LocalQueueStopped", "The LocalQueue is stopped")
            elif queue.spec.stop_policy == "HoldAndDrain":
                state.eviction = Eviction("ClusterQueueStopped", "The ClusterQueue is stopped")
        elif local_policy != "None":
            withdrawal = suspended(f"LocalQueue {name} is stopped")
        elif queue.spec.stop_policy != "None":
            withdrawal = suspended(f"ClusterQueue {queue.name} is stopped")
        elif queue.state.reason in ("NotFound", "Terminating"):
            withdrawal = misconfigured(f"ClusterQueue {queue.name} is terminating or missing")
        state.withdrawal = withdrawal


def _gang_limit(state: WorkloadState) -> float | None:
    """Return when the Workload must give back quota that its gang cannot use."""
    gang = state.gang
    if gang is None or gang.obstacle is None or state.has_started:
        return None
    return -math.inf if gang.stranded_at is None else gang.stranded_at + _STRANDED_SECONDS


def _checks_in(workload: Workload, state: str) -> str:
    if not (checks := workload.status.admission_checks):
        return ""
    return ", ".join(f"{each.name} ({each.message})" for each in checks if each.state == state)
