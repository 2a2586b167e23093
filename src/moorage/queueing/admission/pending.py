"""Keeps for a preemptor the quota and room that its victims are giving up."""

from collections.abc import Callable, Sequence
from functools import partial

from moorage.cluster import Cluster
from moorage.cluster.tasks import Task
from moorage.queueing.admission.places import WorkloadPlaces
from moorage.queueing.admission.status import WorkloadStatusWriter
from moorage.queueing.admission.victims import PreemptionReason, WorkloadVictim
from moorage.queueing.quota.queues import ClusterQueueState, Queues
from moorage.queueing.workloads.refusal import AdmissionRefusal, AdmissionStage
from moorage.queueing.workloads.state import Eviction, QuotaReservation, WorkloadState

_PREEMPTING = "WaitingForPreemptedWorkloads"
_MOVING = "WaitingForMovedPods"
_PATIENCE_SECONDS = 60
"""Victims can be slow to leave, and by then there may be room elsewhere."""
_MOVES_SECONDS = 900


def was_preempting(state: WorkloadState) -> bool:
    """Its status is the record of its pledge, which a restart would otherwise lose."""
    found = state.condition("QuotaReserved")
    return found is not None and found.reason == _PREEMPTING


def was_awaiting_moves(state: WorkloadState) -> bool:
    found = state.condition("QuotaReserved")
    return found is not None and found.reason == _MOVING


class PendingPreemptions:
    def __init__(
        self,
        cluster: Cluster,
        queues: Queues,
        places: WorkloadPlaces,
        status_writer: WorkloadStatusWriter,
        review: Callable[[WorkloadState], None],
    ) -> None:
        self._clock = cluster.clock
        self._tasks = cluster.tasks
        self._queues = queues
        self._places = places
        self._status_writer = status_writer
        self._review = review
        self._waiting: dict[WorkloadState, int | None] = {}
        """With the state of their nodes when these were last found still occupied."""

    def all(self) -> list[WorkloadState]:
        return list(self._waiting)

    def is_ahead_of(self, state: WorkloadState, queue: ClusterQueueState) -> bool:
        return any(each in queue.holders and each.rank < state.rank for each in self._waiting)

    def make(self, state: WorkloadState, victims: Sequence[WorkloadVictim]) -> list[WorkloadState]:
        """Returns the victims that had only a pledge themselves, which the caller revokes."""
        quota, ref = state.quota, state.workload.ref
        assert quota is not None
        displaced = [each.state for each in victims if each.state in self._waiting]
        quota.victims = tuple(each.state for each in victims if each.state not in displaced)
        for victim, _, reason, _ in victims:
            if reason is not PreemptionReason.LEAVING and victim not in displaced:
                message = f"Preempted to accommodate a workload ({ref}) due to {reason.why}"
                victim.eviction = Eviction("Preempted", message, reason.condition_reason)
                victim.evictor = state
                self._queues.post(victim)
            elif victim.evictor in displaced:
                victim.evictor = state
        others = tuple(dict.fromkeys(each.workload.ref for each in quota.victims))
        message = f"Pending the preemption of {len(others)} workload(s)"
        message = message if others else "Waiting for pods that are leaving"
        state.obstacle = AdmissionRefusal(
            AdmissionStage.PREEMPTION, _PREEMPTING, message, waits_for=others
        )
        self._waiting[state] = None
        self._queues.post(state)
        self._clock.after(_PATIENCE_SECONDS, partial(_void, quota))
        self._on_record(state, partial(self._let_evictions_go, state, quota))
        return displaced

    def await_moves(self, state: WorkloadState, on_record: Callable[[], object] | None) -> None:
        """Whoever makes the moves says how long they may take. After a restart, which leaves no
        `on_record`, there may be nobody."""
        assert state.quota is not None
        message = "Waiting for pods that are being moved to make room"
        state.obstacle = AdmissionRefusal(AdmissionStage.PREEMPTION, _MOVING, message)
        self._waiting[state] = None
        self._queues.post(state)
        if on_record is None:
            self._clock.after(_MOVES_SECONDS, partial(_void, state.quota))
        self._on_record(state, on_record)

    def drop(self, state: WorkloadState) -> None:
        """Victims whose eviction has not begun are spared."""
        assert state.quota is not None
        self._waiting.pop(state, None)
        for victim in state.quota.victims:
            if victim.evictor is state:
                victim.eviction = victim.evictor = None
                self._queues.post(victim)
                self._review(victim)

    def is_hopeless(self, state: WorkloadState) -> bool:
        assert state.quota is not None
        return state.quota.is_void or not (self._queues.leaving or self._has_quota(state))

    def fulfil(self, state: WorkloadState) -> bool:
        """Whether its quota and its places are free now. If so it is pledged no longer."""
        assert state.quota is not None
        if self._waiting[state] == _state_of_nodes(state.quota) or not self._has_quota(state):
            return False
        if self._places.make_firm(state):
            self.drop(state)
            return True
        self._waiting[state] = _state_of_nodes(state.quota)
        return False

    def _has_quota(self, state: WorkloadState) -> bool:
        queue = self._queues.charged(state)
        return all(queue.available(key) >= 0 for key, each in queue.holders[state].items() if each)

    def _on_record(self, state: WorkloadState, act: Callable[[], object] | None) -> None:
        def record() -> Task[None]:
            if (yield from self._status_writer.written(state)) and act is not None:
                act()

        self._tasks.start(record(), doing="preempt for", about=state.workload.ref)

    def _let_evictions_go(self, state: WorkloadState, quota: QuotaReservation) -> None:
        for victim in quota.victims:
            if victim.evictor is state:
                victim.evictor = None
                self._review(victim)


def _void(quota: QuotaReservation) -> None:
    quota.is_void = True


def _state_of_nodes(quota: QuotaReservation) -> int:
    return sum(hold.row.version for assigned in quota.pod_sets.values() for hold in assigned.places)
