"""One pending pod's turn."""

from collections.abc import Sequence
from typing import Protocol

from moorage.cluster.gangs import Gang
from moorage.cycle.schedule import Refused, Rights
from moorage.kube.pod import Pod
from moorage.ledger.occupants import PlacedPod
from moorage.ledger.shape import Shape
from moorage.placement.applicant import Applicant
from moorage.placement.contracts import Code, PluginFailed, Status
from moorage.placement.refusal import Refusal
from moorage.placement.units import PodSet, Shortfall, Unit
from moorage.placement.verdict import verdict
from moorage.placement.waiting import Need
from moorage.scheduling.pending import LastRefusal, PendingUnit, SchedulingContext
from moorage.scheduling.pod_status import UNSCHEDULABLE

_PREEMPTION_WORK = 8
"""A search for victims counts as trying so many pods."""
_CLAIM_PATIENCE_SECONDS = 5


class OwnGang(Protocol):
    """A pending pod's gang, as the pod sees it."""

    gang: Gang
    members: dict[str, "PendingPod"]

    def with_topology(self, unit: Unit, asking: "PendingPod | None" = None) -> Unit: ...

    def objection(self) -> str:
        """Say why the members that are seated must not be bound; empty if they may."""

    def touch(self) -> None:
        """Ask for a new decision on whether the gang queues whole."""

    def catch_up(self) -> None:
        """Decide that now, for every gang that was touched."""


class PendingPod(PendingUnit):
    """A pod that is ours to place, from when it is first seen until it is seen to be bound."""

    __slots__ = ("gang", "goes_singly", "is_committed", "is_pending", "pod", "shape")

    def __init__(self, pod: Pod, context: SchedulingContext) -> None:
        core, order = context.core, pod.metadata.created_at
        if core.unqueued.is_on:
            order = core.unqueued.order(order, core.ends.of_pod(pod))
        rank = core.queue.rank(pod.spec.priority or 0, order)
        PendingUnit.__init__(self, context, rank)
        self.pod = pod
        self.is_pending = True
        self.is_committed = False
        """With the binder, or bound and not yet seen to be."""
        self.gang: OwnGang | None = None
        self.goes_singly = True
        """False while its gang takes its turn for it."""
        self.shape: Shape | None = None
        """Keeps a wide gang's member parsed, so that the gang's turn need not parse them all."""

    def __str__(self) -> str:
        return f"pod {self.pod.ref}"

    def attempt(self) -> int:
        core, self.refused = self.core, None
        if self.gang is not None:
            # An earlier turn of this very step may have evicted the rest of its gang.
            self.gang.catch_up()
            if not self.goes_singly:
                return 1
            core.queue.remove(self)
        who = core.applicant(self.pod)
        if self.gang is None and self.nomination is None:
            # Most pods fit at once, and are spared the making of a unit.
            try:
                if (spot := core.placer.find(who)) is not None:
                    self.is_committed = True
                    core.binder.commit((core.placer.seat(who, spot),), self._on_result)
                    if core.unqueued.is_on:
                        core.unqueued.started(self)
                    return 1
            except PluginFailed as error:
                self.back_off(Status(Code.ERROR, str(error)))
                return 1
        if who.shape.claims and self._waits_quietly(who):
            return 1
        unit, last = self._unit_of(who), self.context.last_refusal
        if last is not None and self.nomination is None and last.key == self._key(unit):
            self.block(last.refused._replace(unit=unit), last.message)
            return 1
        self.take_turn(unit)
        return _PREEMPTION_WORK if core.cycle.outranks_some(unit) else 1

    @property
    def subject(self) -> Pod:
        return self.pod

    def created_at(self) -> float:
        return self.pod.metadata.created_at

    def next_unit(self) -> Unit:
        return self._unit_of(self.core.applicant(self.pod))

    def units(self) -> list[Unit]:
        is_open = self.is_pending and self.goes_singly and not (self.is_committed or self.is_barred)
        return [self.next_unit()] if is_open and self.nomination is None else []

    def rights(self, unit: Unit) -> Rights:
        may_preempt = self._may_preempt() and self.core.cycle.is_preemption_on(unit)
        if self.gang is None:
            return Rights(may_preempt=may_preempt)
        gang = self.gang.gang
        own = (gang,) if gang.rules.minimum or gang.rules.goes_whole else ()
        return Rights(may_preempt=may_preempt and gang.rules.may_preempt, gangs=own)

    def commit(self, pods: Sequence[PlacedPod]) -> None:
        self.is_committed = True
        # Others may have been evicted for this room, or its gang may depend on it.
        objection = None if self.gang is None else self.gang.objection
        self.core.binder.commit(pods, self._on_result, insist=True, objection=objection)

    def tell(self, message: str, reason: str = UNSCHEDULABLE) -> None:
        self.context.statuses.pending(self.pod, message, reason)

    def describe_failed_plan(self, unit: Unit, shortfall: Shortfall | None) -> str:
        if shortfall is not None and shortfall.pod_set is None:
            return shortfall.refusal.message
        core, who, preemptor = self.core, unit.pod_sets[0].who, self.rights(unit).preemptor(unit)
        return core.preemption.planner.why_not(who, preemptor, verdict(core.placer, who))

    def need(self, unit: Unit, refusal: Refusal, *, free_room_only: bool) -> Need:
        is_typical = self.nomination is None and self._is_typical(unit)
        limits = self.core.ends.limits_of(self.pod)
        return Need((unit.pod_sets[0].who,), refusal, free_room_only, is_typical, limits=limits)

    def block(self, refused: Refused, message: str) -> None:
        super().block(refused, message)
        if (key := self._key(refused.unit)) is not None:
            self.context.last_refusal = LastRefusal(key, refused, message)

    def _waits_quietly(self, who: Applicant) -> bool:
        """Give the claim controller a moment, or each new pod would cost a status and an Event."""
        due = self.pod.metadata.created_at + _CLAIM_PATIENCE_SECONDS
        left = due - self.core.cluster.clock.now
        if not 0 < left <= 2 * _CLAIM_PATIENCE_SECONDS or self.nomination is not None:
            return False
        if is_due := self.core.devices.awaits_controller(who):
            self.core.queue.block(self, Need((), Refusal("")), until=due)
        return is_due

    def _may_preempt(self) -> bool:
        return self.pod.spec.preemption_policy != "Never"

    def _unit_of(self, who: Applicant) -> Unit:
        unit = Unit(self.pod.ref, (PodSet(who),), priority=-self.rank[0])
        return unit if self.gang is None else self.gang.with_topology(unit, self)

    def _is_typical(self, unit: Unit) -> bool:
        """Whether any such pod of the same shape and priority would get the same answer."""
        return (
            self.gang is None
            and self._may_preempt()
            and self.refusals is None
            and self.core.holds.is_stranger(unit)
            and not self.core.ahead.has_set_of(unit.owner)
            and self.core.placer.profile(unit.pod_sets[0].who.shape).plugin_filters is None
        )

    def _key(self, unit: Unit) -> object:
        shape, cursor = unit.pod_sets[0].who.shape, self.core.ledger.cursor
        if not self._is_typical(unit):
            return None
        end = self.core.ends.of_pod(self.pod) if self.core.ahead else None
        return shape, unit.priority, cursor, end

    def _on_result(self, placed: PlacedPod, status: Status) -> None:
        self.core.unqueued.answered(self)
        if status.code is Code.SUCCESS:
            self.context.statuses.scheduled(self.pod, placed.row.name)
            return
        self.is_committed = False
        if self.is_pending:
            self.note_refusal(placed, status)
            self.context.statuses.nominate(self.pod, "")
            self.back_off(status)
            if self.gang is not None:
                self.gang.touch()
