"""Keeps for a batch the quota and room that others are giving up.

The batch is charged its quota at once, and its places are one hold set that waits. Its status is
the record, and no victim is evicted before that is written. Once the quota and the room are both
free, the room passes to each member's own set of places.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from moorage.cluster.tasks import Task, all_true
from moorage.cluster.work import WorkQueue
from moorage.feature import Core
from moorage.holds.hold_set import Change, Holder, HoldSet, Recorded, Seats
from moorage.holds.policy import PLACE
from moorage.ledger.columns import View
from moorage.ledger.occupants import Occupant, PlacedPod
from moorage.placement.units import Shortfall
from moorage.queueing.admission.places import WorkloadPlaces
from moorage.queueing.admission.planning.plan import AdmissionPlan
from moorage.queueing.admission.planning.planner import AdmissionPlanner
from moorage.queueing.admission.planning.vacancy import Vacancy
from moorage.queueing.admission.planning.victims import PreemptionReason
from moorage.queueing.admission.status import WorkloadStatusWriter
from moorage.queueing.quota.accounts import ClusterQueueState
from moorage.queueing.workloads.refusal import MOVING, PREEMPTING, AdmissionRefusal, AdmissionStage
from moorage.queueing.workloads.state import WorkloadState

_PATIENCE_SECONDS = 60
"""Victims can be slow to leave, and by then there may be room elsewhere."""
_MOVES_SECONDS = 900
"""After a restart, there may be nobody left to make the moves or to give them up."""

_IN_COHORT = (PreemptionReason.RECLAIM, PreemptionReason.FAIR_SHARE)
_FOR_MOVES = AdmissionRefusal(
    AdmissionStage.PREEMPTION, MOVING, "Waiting for pods that are being moved to make room"
)


@dataclass(slots=True, eq=False)
class PendingBatch:
    """A plan whose quota and room are kept while others leave them."""

    plan: AdmissionPlan
    victims: Sequence[WorkloadState] = ()
    may_be_free: bool = True
    """False if its nodes have not changed since they were last found occupied."""


_Held = HoldSet[PendingBatch]


class PendingPreemptions(Holder[PendingBatch]):
    """The holder of the places that preemptors, and Workloads that await moves, will get."""

    policy = PLACE

    def __init__(
        self,
        core: Core,
        planner: AdmissionPlanner,
        places: WorkloadPlaces,
        status_writer: WorkloadStatusWriter,
        set_aside: Callable[[AdmissionPlan], None],
        review: Callable[[WorkloadState], None],
    ) -> None:
        """`set_aside` gives the members of a plan their quota, as yet without admitting them."""
        self._core = core
        self._holds = core.holds
        self._clock = core.cluster.clock
        self._planner = planner
        self._queues = planner.queues
        self._places = places
        self._status_writer = status_writer
        self._set_aside = set_aside
        self._review = review
        self._of: dict[WorkloadState, _Held] = {}
        self.void: WorkQueue[WorkloadState] = WorkQueue(self._clock)
        """The members of batches that must be decided anew, whose quota is to be revoked."""
        core.holds.register(self)

    def __bool__(self) -> bool:
        return bool(self._of or self.void)

    def is_ahead_of(self, state: WorkloadState, queue: ClusterQueueState) -> bool:
        """Tell whether a Workload of better rank waits for its victims in that queue."""
        return any(each in queue.holders and each.rank < state.rank for each in self._of)

    def preempt(self, plan: AdmissionPlan) -> Shortfall | None:
        """Keep a plan's quota and room, and evict its victims once that is on record."""
        assert plan.preemption is not None
        victims = plan.preemption.victims
        displaced = [each.state for each in victims if each.state in self._of]
        pending = PendingBatch(
            plan, [each.state for each in victims if each.state not in displaced]
        )
        if not isinstance(held := self._hold(pending), HoldSet):
            return held
        head = plan.batch.head
        for each in victims:
            victim, queue, reason = each.state, each.queue, each.reason
            if queue.tree.fairness and victim.quota and reason in _IN_COHORT:
                queue.tree.ousted[plan.batch.preemptor, victim] = victim.quota
            if reason is not PreemptionReason.LEAVING and victim not in displaced:
                victim.eviction = reason.eviction(head.workload.ref)
                victim.evictor = head
                self._queues.post(victim)
                self._places.follow(victim)
            elif victim.evictor in displaced:
                victim.evictor = head
        self._begin(held, _why(pending))
        for state in displaced:
            self.give_up(state)
        self._clock.after(_PATIENCE_SECONDS, partial(self._lose_patience, held))
        self._core.cluster.tasks.start(
            self._evict(held), doing="preempt for", about=held.unit.owner
        )
        return None

    def await_moves(self, plan: AdmissionPlan, seats: Seats, movers: list[PlacedPod]) -> _Held:
        """Keep a plan's quota, and the room that these pods are to be moved out of."""
        held = self._open(PendingBatch(plan), seats, awaits=movers)
        self._begin(held, _FOR_MOVES)
        return held

    def give_up(self, state: WorkloadState) -> None:
        """End the Workload's wait, if it has one, and that of its whole batch."""
        if (held := self._of.get(state)) is not None:
            self._holds.end(held)

    def end_hopeless(self) -> None:
        """End the waits that lack quota although nobody is giving any back."""
        for state in [] if self._queues.leaving else list(self._of):
            if not self._has_quota(state):
                self.give_up(state)

    def take_ready(self) -> Iterator[AdmissionPlan]:
        """Yield each plan whose quota and room are free now, with its places handed over."""
        for held in dict.fromkeys(self._of.values()):
            pending, pods = held.subject, held.subject.plan.pods
            if not (pending.may_be_free and all(map(self._has_quota, pending.plan.batch.members))):
                continue
            has_victims = any(each.quota and each.is_leaving for each in pending.victims)
            if has_victims and any(map(self._core.daemon_room.is_short, held.rows)):
                # What looks free beside its victims is a DaemonSet's, whose pod is absent just now.
                continue
            pending.may_be_free = self._holds.make_firm(held)
            if pending.may_be_free and any(map(self._holds.placer.lateness, list(held))):
                # A victim may be in the way only of a later start, such as a booking's.
                if not has_victims:
                    # Its victims were slow to leave, and its limit begins only now.
                    self._holds.end(held)
            elif pending.may_be_free:
                seats = [(each, hold) for each in pods.pod_sets for hold in held.of(each.key)]
                self._holds.dissolve(held)
                self._places.open(pods, seats)
                yield pending.plan

    def record(self, held: _Held) -> Task[bool]:
        return (
            yield from all_true(map(self._status_writer.written, held.subject.plan.batch.members))
        )

    def unrecorded(self) -> Iterable[Recorded[PendingBatch]]:
        """Find room again for the Workloads that awaited moves, whose pods count as leaving.

        A preemptor is not restored: it has the first turn in admission, and plans again.
        """
        for queue in self._queues.by_name.values():
            for state in [each for each in queue.backlog if each.waits_with(MOVING)]:
                for plan in (
                    self._planner.plans_but_for_room(state, queue) if not state.quota else ()
                ):
                    if spots := self._planner.room.spots_soon(plan.pods):
                        yield Recorded(
                            PendingBatch(plan), plan.unit, spots, awaits=(), rank=state.rank
                        )
                        break

    def changed(self, held: _Held, change: Change, by: Occupant | None) -> None:
        pending = held.subject
        if change is Change.RESTORED:
            self._begin(held, _FOR_MOVES)
            self._clock.after(_MOVES_SECONDS, partial(self._holds.end, held))
        elif change is Change.READY:
            pending.may_be_free = True
        elif change is Change.MOVED:
            self._holds.end(held)
        elif held.is_over:
            self._spare_victims(pending)
            for state in pending.plan.batch.members:
                if self._of.pop(state, None) is not None and state.quota is not None:
                    state.quota.places = None
                    if change is Change.ENDED:
                        self.void.add(state)

    def _lose_patience(self, held: _Held) -> None:
        """While there are plans, one would take the room, so victims get their grace period."""
        preemption = held.subject.plan.preemption
        assert preemption is not None
        if self._core.plans and self._clock.now <= preemption.free_at and not held.is_over:
            self._clock.after(_PATIENCE_SECONDS, partial(self._lose_patience, held))
        else:
            self._holds.end(held)

    def _hold(self, pending: PendingBatch) -> _Held | Shortfall | None:
        """Take the plan's room. `None` means that ousting others has undone the plan."""
        plan, room = pending.plan, self._planner.room
        assert plan.preemption is not None
        if not plan.preemption.needs_room:
            seats = room.place(plan.pods, View.BOTH)
            return (
                seats if isinstance(seats, Shortfall) else self._open(pending, seats, awaits=None)
            )
        vacancy = Vacancy(self._core, room, plan.pods, gone_by=plan.preemption.gone_by)
        with vacancy.kept([each.state for each in plan.preemption.victims]):
            if (of_pods := plan.preemption.of_pods) is not None:
                head = plan.batch.head
                return self._core.preemption.carry_out(
                    of_pods, self, pending, on_failure=lambda _: self.give_up(head), rank=head.rank
                )
            seats = room.place(plan.pods, View.SOON)
        return seats if isinstance(seats, Shortfall) else self._open(pending, seats, awaits=())

    def _open(
        self, pending: PendingBatch, seats: Seats, *, awaits: Sequence[PlacedPod] | None
    ) -> _Held:
        plan = pending.plan
        return self._holds.open(
            self, pending, plan.unit, seats, awaits=awaits, rank=plan.batch.head.rank
        )

    def _begin(self, held: _Held, why: AdmissionRefusal) -> None:
        held.refills = False
        self._set_aside(held.subject.plan)
        for state in held.subject.plan.batch.members:
            assert state.quota is not None
            state.quota.places, state.obstacle, self._of[state] = held, why, held
            self._queues.post(state)
            self._status_writer.publish(state)

    def _evict(self, held: _Held) -> Task[None]:
        if (yield from self._holds.on_record(held)):
            for victim in held.subject.victims:
                if victim.evictor is held.subject.plan.batch.head:
                    victim.evictor = None
                    self._review(victim)

    def _spare_victims(self, pending: PendingBatch) -> None:
        """Let those whose eviction has not begun keep their quota."""
        for victim in pending.victims:
            if victim.evictor is pending.plan.batch.head:
                victim.eviction = victim.evictor = None
                self._queues.post(victim)
                self._review(victim)

    def _has_quota(self, state: WorkloadState) -> bool:
        queue = self._queues.charged(state)
        return all(queue.available(key) >= 0 for key, each in queue.holders[state].items() if each)


def _why(pending: PendingBatch) -> AdmissionRefusal:
    assert pending.plan.preemption is not None
    workloads = tuple(dict.fromkeys(each.workload.ref for each in pending.victims))
    counts = {"workload(s)": len(workloads), "pod(s)": len(pending.plan.preemption.pods)}
    whom = " and ".join(f"{count} {what}" for what, count in counts.items() if count)
    message = f"Pending the preemption of {whom}" if whom else "Waiting for pods that are leaving"
    return AdmissionRefusal(AdmissionStage.PREEMPTION, PREEMPTING, message, waits_for=workloads)
