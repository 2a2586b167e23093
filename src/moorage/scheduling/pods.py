"""One pending pod's turn."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from moorage.disruption.preemption.eligibility import Preemptor
from moorage.kube.pod import Pod
from moorage.ledger.occupants import PlacedPod
from moorage.placement.applicant import Applicant
from moorage.placement.contracts import Code, PluginFailed, Status
from moorage.placement.refusal import Refusal
from moorage.placement.units import PodSet, Shortfall, Unit
from moorage.placement.verdict import verdict
from moorage.placement.waiting import Need
from moorage.scheduling.pending import Bid, PendingUnit
from moorage.scheduling.pod_status import UNSCHEDULABLE

if TYPE_CHECKING:
    from moorage.scheduling.gangs import PendingGang
    from moorage.scheduling.scheduler import Scheduler


_PREEMPTION_WORK = 8
"""A search for victims counts as trying so many pods."""


class LastRefusal(NamedTuple):
    """To the last pod that was blocked. A run of like pods is refused for the price of one."""

    key: object
    refusal: Refusal
    message: str
    has_planned: bool
    is_demand: bool


class PendingPod(PendingUnit):
    __slots__ = ("gang", "goes_singly", "is_committed", "pod")

    def __init__(self, pod: Pod, scheduler: "Scheduler") -> None:
        rank = scheduler.core.queue.rank(pod.spec.priority or 0, pod.metadata.created_at)
        PendingUnit.__init__(self, scheduler, rank)
        self.pod = pod
        self.is_committed = False
        """With the binder, or bound and not yet seen to be."""
        self.gang: PendingGang | None = None
        self.goes_singly = True
        """False while its gang takes its turn for it."""

    def __str__(self) -> str:
        return f"pod {self.pod.ref}"

    def attempt(self) -> int:
        scheduler, self.blocked = self.scheduler, None
        if self.gang is not None:
            # An earlier turn of this very step may have evicted the rest of its gang.
            scheduler.gang_queue.review()
            if not self.goes_singly:
                return 1
            scheduler.core.queue.remove(self)
        core = scheduler.core
        who = core.applicant(self.pod)
        if self.gang is None and self.nomination is None:
            try:
                if (spot := core.placer.find(who)) is not None:
                    self.is_committed = True
                    core.binder.commit((core.placer.seat(who, spot),), self._on_result)
                    return 1
            except PluginFailed as error:
                self.back_off(Status(Code.ERROR, str(error)))
                return 1
        bid, last = self.bid(who), scheduler.last_answer
        if last is not None and self.nomination is None and last.key == self._likeness(bid):
            has_planned, is_demand = last.has_planned, last.is_demand
            self.block(
                bid, last.refusal, last.message, has_planned=has_planned, is_demand=is_demand
            )
            return 1
        self.place_or_preempt(bid)
        return _PREEMPTION_WORK if scheduler.remedies.outranks_some(bid) else 1

    def next_bid(self) -> Bid:
        return self.bid(self.scheduler.core.applicant(self.pod))

    def open_bid(self) -> Bid | None:
        is_waiting = self.scheduler.pending.get(self.pod.metadata.uid) is self
        return (
            self.next_bid() if is_waiting and self.goes_singly and not self.is_committed else None
        )

    def bid(self, who: Applicant) -> Bid:
        may_preempt = self.pod.spec.preemption_policy != "Never"
        priority = -self.rank[0]
        unit = Unit(self.pod.ref, (PodSet(who),), priority=priority)
        if self.gang is None:
            return Bid(unit, Preemptor(priority), may_preempt)
        gang = self.gang.gang
        own = (gang,) if gang.rules.minimum or gang.rules.goes_whole else ()
        may_preempt = may_preempt and gang.rules.may_preempt
        return Bid(self.gang.with_topology(unit, self), Preemptor(priority, gangs=own), may_preempt)

    def commit(self, occupants: Sequence[PlacedPod]) -> None:
        self.is_committed = True
        # Others may have been evicted for this room, or its gang may depend on it.
        self.scheduler.core.binder.commit(occupants, self._on_result, insist=True)

    def tell(self, message: str, reason: str = UNSCHEDULABLE) -> None:
        self.scheduler.pod_statuses.pending(self.pod, message, reason)

    def describe_failed_plan(self, bid: Bid, shortfall: Shortfall | None) -> str:
        if shortfall is not None and shortfall.pod_set is None:
            return shortfall.refusal.message
        core, who = self.scheduler.core, bid.unit.pod_sets[0].who
        return core.preemption.planner.why_not(who, bid.preemptor, verdict(core.placer, who))

    def need(self, bid: Bid, refusal: Refusal, *, free_room_only: bool) -> Need:
        is_typical = self.nomination is None and self._is_typical(bid)
        return Need((bid.unit.pod_sets[0].who,), refusal, free_room_only, is_typical)

    def block(
        self, bid: Bid, refusal: Refusal, message: str, *, has_planned: bool, is_demand: bool
    ) -> None:
        super().block(bid, refusal, message, has_planned=has_planned, is_demand=is_demand)
        if (key := self._likeness(bid)) is not None:
            self.scheduler.last_answer = LastRefusal(key, refusal, message, has_planned, is_demand)

    def _is_typical(self, bid: Bid) -> bool:
        shape = bid.unit.pod_sets[0].who.shape
        return (
            self.gang is None
            and bid.may_preempt
            and self.scheduler.remedies.is_stranger(bid)
            and self.scheduler.core.placer.profile(shape).plugin_filters is None
        )

    def _likeness(self, bid: Bid) -> object:
        shape, cursor = bid.unit.pod_sets[0].who.shape, self.scheduler.core.ledger.cursor
        return (shape, bid.unit.priority, cursor) if self._is_typical(bid) else None

    def _on_result(self, occupant: PlacedPod, status: Status) -> None:
        if status.code is Code.SUCCESS:
            self.scheduler.pod_statuses.scheduled(self.pod, occupant.row.name)
            return
        self.is_committed = False
        if self.scheduler.pending.get(self.pod.metadata.uid) is self:
            self.scheduler.nominations.retract(self.pod)
            self.back_off(status)
            if self.gang is not None:
                self.scheduler.gang_queue.touch(self.gang)
