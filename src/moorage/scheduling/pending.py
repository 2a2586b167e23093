"""What a pending pod and a pending gang have in common."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from moorage.cluster.clock import backoff_seconds
from moorage.cycle.schedule import Nominated, Refused, Rights, Seated
from moorage.feature import Core
from moorage.holds.hold_set import Holder, HoldSet, Seats
from moorage.holds.policy import NOMINATION
from moorage.kube.meta import ApiObject
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import PlacedPod
from moorage.placement.applicant import Applicant
from moorage.placement.contracts import Code, PluginFailed, Status
from moorage.placement.placer import Spot
from moorage.placement.refusal import Refusal
from moorage.placement.units import PodSet, Shortfall, Unit
from moorage.placement.waiting import Need, Rank
from moorage.plans.unqueued import UnqueuedRequest
from moorage.scheduling.bind_refusals import BindRefusals
from moorage.scheduling.pod_status import SCHEDULER_ERROR, UNSCHEDULABLE, PodStatuses


class Obstacle(NamedTuple):
    """Why a gang cannot even ask for room."""

    message: str
    reason: str = UNSCHEDULABLE
    """A reason of `PodScheduled`, or one of the two for a gang with too few pods."""


class LastRefusal(NamedTuple):
    """The answer to the last pod that was blocked. A run of like pods costs the price of one."""

    key: object
    refused: Refused
    message: str


@dataclass(slots=True)
class SchedulingContext:
    """What all pending pods and gangs share."""

    core: Core
    statuses: PodStatuses
    nominations: Holder[Any]
    last_refusal: LastRefusal | None = None


class PendingUnit:
    """A pod or gang that takes turns in the queue, and is a `Nominee` and `Waiting`."""

    __slots__ = ("context", "core", "failures", "nomination", "rank", "refusals", "refused")

    awaits_moves_in = NOMINATION

    def __init__(self, context: SchedulingContext, rank: Rank) -> None:
        self.context = context
        self.core = context.core
        self.rank = rank
        self.failures = 0
        self.refusals: BindRefusals | None = None
        """Forgotten when one of its pods is edited."""
        self.nomination: HoldSet[Any] | None = None
        self.refused: Refused | None = None
        """Set while it lacks only room, and has none promised."""

    @property
    def holder(self) -> Holder[Any]:
        return self.context.nominations

    @property
    def pause_seconds(self) -> float:
        config = self.core.config
        first, longest = config.pod_initial_backoff_seconds, config.pod_max_backoff_seconds
        return backoff_seconds(self.failures, first, longest)

    @property
    def is_barred(self) -> bool:
        """Whether the unit's binds are refused so steadily that it gets no room from others."""
        return self.refusals is not None and self.refusals.bars_preemption

    def note_refusal(self, placed: PlacedPod, status: Status) -> None:
        self.refusals = self.refusals or BindRefusals()
        self.refusals.note(status, placed.pod.metadata.name, placed.row.name)

    def attempt(self) -> int:
        raise NotImplementedError

    def next_unit(self) -> Unit | None:
        """Return what the next turn would ask for, if anything."""
        raise NotImplementedError

    def units(self) -> Sequence[Unit]:
        raise NotImplementedError

    def rights(self, unit: Unit) -> Rights:
        raise NotImplementedError

    @property
    def subject(self) -> ApiObject:
        """The object that carries its planned start."""
        raise NotImplementedError

    def created_at(self) -> float:
        raise NotImplementedError

    def request(self, unit: Unit) -> UnqueuedRequest:
        """Return what a plan for the unit is made from."""
        may_preempt = self.rights(unit).may_preempt and not self.is_barred
        return UnqueuedRequest(self.subject, unit, self.created_at(), may_preempt)

    def commit(self, pods: Sequence[PlacedPod]) -> None:
        """Hand the seated pods to the binder."""
        raise NotImplementedError

    def tell(self, message: str, reason: str = UNSCHEDULABLE) -> None:
        """Say why the unit's pods are pending."""
        raise NotImplementedError

    def describe(self, shortfall: Shortfall) -> str:
        return shortfall.refusal.message

    def describe_failed_plan(self, unit: Unit, shortfall: Shortfall | None) -> str:
        """Say why preemption does not help. `None` means that nobody has a lower priority."""
        raise NotImplementedError

    def seat(self, pod_set: PodSet, spot: Spot) -> PlacedPod:
        return self.core.placer.seat(pod_set.who, spot)

    def take_turn(self, unit: Unit, known: Shortfall | None = None) -> Shortfall | None:
        """Ask for room, and then bind, wait or block. Return why the unit did not fit."""
        self.refused, rights = None, self.rights(unit)
        if self.is_barred:
            rights = rights._replace(may_displace=False, may_preempt=False)
        try:
            match self.core.cycle.schedule(self, unit, self.seat, rights, known):
                case Seated(seats):
                    self.core.unqueued.started(self)
                    self.commit([placed for _, placed in seats])
                case Nominated(plan, shortfall):
                    if shortfall is not None:
                        self.tell(f"{self.describe(shortfall)} preemption: {plan}")
                    self.await_room(unit)
                    return shortfall
                case Refused() as refused:
                    self.block(refused, self._why(refused, rights))
                    return refused.shortfall
        except PluginFailed as error:
            self.back_off(Status(Code.ERROR, str(error)))
        return None

    def has_rival(self, unit: Unit, movers: list[PlacedPod]) -> bool:
        return False

    def await_moves(self, unit: Unit, seats: Seats, movers: list[PlacedPod]) -> HoldSet[Any]:
        self.refused = None
        held = self.core.holds.open(self.holder, self, unit, seats, awaits=movers, rank=self.rank)
        self.nomination = held
        self.tell(f"waiting for {len(movers)} pod(s) that are being moved to make room.")
        self.await_room(unit)
        return held

    def await_room(self, unit: Unit) -> None:
        self.core.unqueued.forget(self)
        # Room that opens elsewhere meanwhile is as good as the room that it waits for.
        need = self.need(unit, Refusal("waiting for victims"), free_room_only=True)
        self.core.queue.block(self, need)

    def block(self, refused: Refused, message: str) -> None:
        """Wait until something changes that could give the unit room."""
        core, unit, refusal = self.core, refused.unit, refused.refusal
        if (plan := refused.failed_plan) is not None:
            reasons = {**plan.refusal.nodes_by_reason, **refusal.nodes_by_reason}
            refusal = refusal._replace(nodes_by_reason=reasons)
        core.devices.refused((each.who for each in unit.pod_sets), refused.refusal)
        self.refused = refused if refused.lacks_only_room and not self.is_barred else None
        if core.unqueued.is_on and self.refused is None:
            core.unqueued.forget(self)
        elif core.unqueued.is_on:
            core.unqueued.refused(self, self.request(unit))
        is_stranger = core.holds.is_stranger(unit)
        is_free_only = is_stranger and not core.cycle.outranks_some(unit)
        need = self.need(unit, refusal, free_room_only=is_free_only)
        if is_stranger and not is_free_only and refusal.nodes_by_reason:
            need = need._replace(could_use=partial(_could_use, core, unit.priority))
        until = None if plan is None else core.preemption.candidates.next_exposure(unit.priority)
        core.queue.block(self, need, until=until)
        self.tell(message)

    def need(self, unit: Unit, refusal: Refusal, *, free_room_only: bool) -> Need:
        members: dict[object, Applicant] = {s.who.shape.row_key: s.who for s in unit.pod_sets}
        members |= {
            (who.shape.affinity_terms, who.shape.spreads, who.shape.identity.namespace): who
            for who in (each.who for each in unit.pod_sets)
            if who.shape.affinity_terms or who.shape.spreads
        }
        return Need(list(members.values()), refusal, free_room_only)

    def leave_queue(self) -> None:
        """Leave the queue, holding nothing."""
        self.refused = None
        self.core.queue.remove(self)
        self.core.unqueued.forget(self)
        if self.nomination is not None:
            self.core.holds.release(self.nomination)

    def back_off(self, status: Status) -> None:
        """Pause, holding nothing, or a unit that always fails would win the same room for ever."""
        self.leave_queue()
        self.failures += 1
        self.core.queue.pause(self, self.pause_seconds)
        self.tell(status.message, UNSCHEDULABLE if status.is_unschedulable else SCHEDULER_ERROR)

    def cannot_evict(self, why: str) -> None:
        if self.nomination is not None:
            self.back_off(Status(Code.ERROR, f"preemption: {why}"))

    def _why(self, refused: Refused, rights: Rights) -> str:
        message = self.describe(refused.shortfall)
        was_judged = refused.refusal.message.startswith("0/")
        if not (was_judged and self.core.cycle.is_preemption_on(refused.unit)):
            return message
        if self.refusals is not None and self.is_barred:
            return (
                f"{message} preemption: it evicts nobody, as its binds were refused twice "
                f"({self.refusals.message}); remove the cause, then edit or recreate the pod."
            )
        if not rights.may_preempt:
            return f"{message} preemption: not eligible due to preemptionPolicy=Never."
        why = self.describe_failed_plan(refused.unit, refused.failed_plan)
        return f"{message} preemption: {why}"


def _could_use(core: Core, priority: int, who: Applicant, row: Row) -> bool:
    asked = core.placer.profile(who.shape).checked(who.shape)
    return core.preemption.candidates.could_free(asked, priority, row)
