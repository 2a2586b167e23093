"""Keeps for a preemptor the quota and room that its victims are giving up."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from moorage.cluster import Cluster
from moorage.cluster.tasks import Task, all_true
from moorage.queueing.admission.batch import Batch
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


@dataclass(slots=True, eq=False)
class _Pending:
    """A batch whose quota and places are kept while others leave them."""

    members: list[WorkloadState]
    victims: Sequence[WorkloadState] = ()
    occupied_at: int | None = None
    """The state of its nodes when they were last found still occupied."""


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
        self._waiting: dict[WorkloadState, _Pending] = {}

    def all(self) -> list[list[WorkloadState]]:
        return [each.members for each in dict.fromkeys(self._waiting.values())]

    def is_ahead_of(self, state: WorkloadState, queue: ClusterQueueState) -> bool:
        return any(each in queue.holders and each.rank < state.rank for each in self._waiting)

    def make(self, batch: Batch, victims: Sequence[WorkloadVictim]) -> list[WorkloadState]:
        """Returns the victims that had only a pledge themselves, which the caller revokes."""
        state, ref = batch.head, batch.head.workload.ref
        displaced = [each.state for each in victims if each.state in self._waiting]
        pending = _Pending(
            list(batch.members), [e.state for e in victims if e.state not in displaced]
        )
        for victim, _, reason, _ in victims:
            if reason is not PreemptionReason.LEAVING and victim not in displaced:
                message = f"Preempted to accommodate a workload ({ref}) due to {reason.why}"
                victim.eviction = Eviction("Preempted", message, reason.condition_reason)
                victim.evictor = state
                self._queues.post(victim)
            elif victim.evictor in displaced:
                victim.evictor = state
        others = tuple(dict.fromkeys(each.workload.ref for each in pending.victims))
        message = f"Pending the preemption of {len(others)} workload(s)"
        message = message if others else "Waiting for pods that are leaving"
        why = AdmissionRefusal(AdmissionStage.PREEMPTION, _PREEMPTING, message, waits_for=others)
        self._open(pending, why, _PATIENCE_SECONDS, partial(self._let_evictions_go, pending))
        return displaced

    def await_moves(self, batch: Batch, on_record: Callable[[], object] | None) -> None:
        """Whoever makes the moves says how long they may take. After a restart, which leaves no
        `on_record`, there may be nobody."""
        message = "Waiting for pods that are being moved to make room"
        why = AdmissionRefusal(AdmissionStage.PREEMPTION, _MOVING, message)
        seconds = _MOVES_SECONDS if on_record is None else None
        self._open(_Pending(list(batch.members)), why, seconds, on_record)

    def _open(
        self,
        pending: _Pending,
        why: AdmissionRefusal,
        seconds: float | None,
        act: Callable[[], object] | None,
    ) -> None:
        def record() -> Task[None]:
            written = map(self._status_writer.written, pending.members)
            if (yield from all_true(written)) and act is not None:
                act()

        for state in pending.members:
            state.obstacle, self._waiting[state] = why, pending
            self._queues.post(state)
        head = pending.members[0]
        if seconds is not None:
            assert head.quota is not None
            self._clock.after(seconds, partial(_void, head.quota))
        self._tasks.start(record(), doing="preempt for", about=head.workload.ref)

    def drop(self, state: WorkloadState) -> None:
        """Victims whose eviction has not begun are spared."""
        if (pending := self._waiting.pop(state, None)) is None:
            return
        pending.members = [each for each in pending.members if each is not state]
        for victim in pending.victims:
            if victim.evictor is state:
                victim.eviction = victim.evictor = None
                self._queues.post(victim)
                self._review(victim)
        for other in pending.members[:1]:
            assert other.quota is not None
            other.quota.is_void = True

    def is_hopeless(self, members: list[WorkloadState]) -> bool:
        is_void = any(each.quota is None or each.quota.is_void for each in members)
        return is_void or not (self._queues.leaving or all(map(self._has_quota, members)))

    def fulfil(self, members: list[WorkloadState]) -> bool:
        """Whether its quota and its places are free now. If so it is pledged no longer."""
        pending = self._waiting[members[0]]
        if pending.occupied_at == _state_of_nodes(members) or not all(
            map(self._has_quota, members)
        ):
            return False
        if all(map(self._places.make_firm, members)):
            for state in members:
                self.drop(state)
            return True
        pending.occupied_at = _state_of_nodes(members)
        return False

    def _has_quota(self, state: WorkloadState) -> bool:
        queue = self._queues.charged(state)
        return all(queue.available(key) >= 0 for key, each in queue.holders[state].items() if each)

    def _let_evictions_go(self, pending: _Pending) -> None:
        for victim in pending.victims:
            if victim.evictor is not None and self._waiting.get(victim.evictor) is pending:
                victim.evictor = None
                self._review(victim)


def _void(quota: QuotaReservation) -> None:
    quota.is_void = True


def _state_of_nodes(members: list[WorkloadState]) -> int:
    places = (state.places_of(demand) for state in members for demand in state.demands)
    return sum(hold.row.version for each in places for hold in each)
