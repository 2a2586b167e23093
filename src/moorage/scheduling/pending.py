"""What a pending pod and a pending gang have in common."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from moorage.cluster.clock import backoff_seconds
from moorage.disruption.preemption.eligibility import Preemptor
from moorage.disruption.preemption.planner import nominate
from moorage.feature import Blocked, Want
from moorage.ledger.occupants import Hold, PlacedPod
from moorage.placement.applicant import Applicant
from moorage.placement.contracts import Code, PluginFailed, Status
from moorage.placement.placer import Spot
from moorage.placement.refusal import Refusal
from moorage.placement.units import PodSet, Shortfall, Unit
from moorage.placement.waiting import Need, Rank
from moorage.scheduling.pod_status import SCHEDULER_ERROR, UNSCHEDULABLE

if TYPE_CHECKING:
    from moorage.scheduling.nominations import Nomination
    from moorage.scheduling.scheduler import Scheduler


class Bid(NamedTuple):
    """What a turn asks for."""

    unit: Unit
    preemptor: Preemptor
    may_preempt: bool = True


class Obstacle(NamedTuple):
    """Why there is nothing to ask for."""

    message: str
    reason: str = UNSCHEDULABLE
    """A reason of `PodScheduled`, or one of the two for a gang with too few pods."""


class PendingUnit:
    """A `Turn` that may preempt, and be nominated while its victims leave."""

    __slots__ = ("blocked", "failures", "nomination", "rank", "scheduler")

    def __init__(self, scheduler: "Scheduler", rank: Rank) -> None:
        self.scheduler = scheduler
        self.rank = rank
        self.failures = 0
        self.nomination: Nomination | None = None
        self.blocked: Blocked | None = None
        """Set while it lacks only room, and has none promised."""

    def attempt(self) -> int:
        raise NotImplementedError

    def next_bid(self) -> Bid | Obstacle:
        raise NotImplementedError

    def open_bid(self) -> Bid | None:
        """What it would ask for now, if it takes turns and room is all that it lacks."""
        raise NotImplementedError

    def wants(self) -> list[Want]:
        if self.nomination is not None or (bid := self.open_bid()) is None:
            return []

        def hold(member: PodSet, spot: Spot) -> Hold:
            return nominate(self.scheduler.core.placer, bid.unit, member.who, spot)

        return [Want(bid.unit, hold, partial(self._await_moves, bid))]

    def commit(self, occupants: Sequence[PlacedPod]) -> None:
        """Hand the seated pods to the binder."""
        raise NotImplementedError

    def tell(self, message: str, reason: str = UNSCHEDULABLE) -> None:
        """Say why its pods are pending."""
        raise NotImplementedError

    def describe(self, bid: Bid, shortfall: Shortfall) -> str:
        return shortfall.refusal.message

    def describe_failed_plan(self, bid: Bid, shortfall: Shortfall | None) -> str:
        """`None` if nobody has a lower priority, so that no plan was tried."""
        raise NotImplementedError

    def leave_queue(self) -> None:
        """Leave the queue, holding nothing."""
        self.blocked = None
        self.scheduler.core.queue.remove(self)
        if self.nomination is not None:
            self.scheduler.nominations.end(self.nomination)

    def back_off(self, status: Status) -> None:
        """Holding nothing, or a unit that is always refused would win the same room for ever."""
        self.leave_queue()
        self.failures += 1
        self.scheduler.core.queue.pause(self, self.pause_seconds)
        self.tell(status.message, UNSCHEDULABLE if status.is_unschedulable else SCHEDULER_ERROR)

    @property
    def pause_seconds(self) -> float:
        config = self.scheduler.core.config
        first, longest = config.pod_initial_backoff_seconds, config.pod_max_backoff_seconds
        return backoff_seconds(self.failures, first, longest)

    def place_or_preempt(self, bid: Bid, known: Shortfall | None = None) -> Shortfall | None:
        """Bind, or keep waiting for victims, or preempt, or block. Returns why it did not fit."""
        self.blocked = None
        try:
            if self.nomination is not None and self._use_nomination(bid):
                return None
            placed = self.scheduler.remedies.seat(bid, known=known)
            if not isinstance(placed, Shortfall):
                self.commit(placed)
                return None
            self._remedy(bid, placed)
        except PluginFailed as error:
            self.back_off(Status(Code.ERROR, str(error)))
            return None
        return placed

    def need(self, bid: Bid, refusal: Refusal, *, free_room_only: bool) -> Need:
        members: dict[object, Applicant] = {
            each.who.shape.row_key: each.who for each in bid.unit.pod_sets
        }
        members |= {
            (who.shape.affinity_terms, who.shape.spreads, who.shape.identity.namespace): who
            for who in (each.who for each in bid.unit.pod_sets)
            if who.shape.affinity_terms or who.shape.spreads
        }
        return Need(list(members.values()), refusal, free_room_only)

    def _use_nomination(self, bid: Bid) -> bool:
        """False if it is of no use any more."""
        nominations, nomination = self.scheduler.nominations, self.nomination
        assert nomination is not None
        if not nominations.serves(nomination, bid):
            nominations.end(nomination)
            return False
        if occupants := nominations.take_room(nomination, bid):
            self.commit(occupants)
        else:
            self.await_room(bid)
        return True

    def _await_moves(
        self,
        bid: Bid,
        held: list[tuple[PodSet, Hold]],
        movers: list[PlacedPod],
        on_record: Callable[[], object],
    ) -> None:
        self.blocked = None
        self.scheduler.nominations.adopt(self, [hold for _, hold in held], movers, on_record)
        self.tell(f"waiting for {len(movers)} pod(s) that are being moved to make room.")
        self.await_room(bid)

    def await_room(self, bid: Bid) -> None:
        # Room that opens elsewhere meanwhile is as good as the room that it waits for.
        need = self.need(bid, Refusal("waiting for victims"), free_room_only=True)
        self.scheduler.core.queue.block(self, need)

    def _remedy(self, bid: Bid, shortfall: Shortfall) -> None:
        remedies = self.scheduler.remedies
        message, refusal = self.describe(bid, shortfall), shortfall.refusal
        is_at_fault = any(reason.is_about_pod for reason in refusal.nodes_by_reason)
        outranks = not is_at_fault and remedies.outranks_some(bid)
        if outranks and (occupants := remedies.displace(bid)):
            self.commit(occupants)
            return
        plan = remedies.plan(bid) if outranks and remedies.may_preempt(bid) else None
        while plan is not None and not isinstance(plan, Shortfall):
            if self.scheduler.nominations.open(self, bid, plan):
                self.tell(f"{message} preemption: {remedies.describe(plan)}")
                self.await_room(bid)
                return
            # At once, or the ousted would take the same room again, and so on for ever.
            plan = remedies.plan(bid)
        if refusal.message.startswith("0/") and remedies.is_on(bid):
            never = "not eligible due to preemptionPolicy=Never."
            why = self.describe_failed_plan(bid, plan) if bid.may_preempt else never
            message = f"{message} preemption: {why}"
        if plan is not None:
            refusal = refusal._replace(
                nodes_by_reason={**plan.refusal.nodes_by_reason, **refusal.nodes_by_reason}
            )
        self.block(bid, refusal, message, has_planned=plan is not None, is_demand=not is_at_fault)

    def block(
        self, bid: Bid, refusal: Refusal, message: str, *, has_planned: bool, is_demand: bool
    ) -> None:
        core, remedies = self.scheduler.core, self.scheduler.remedies
        self.blocked = Blocked(bid.unit, refusal) if is_demand else None
        is_stranger = remedies.is_stranger(bid)
        is_free_only = is_stranger and not remedies.outranks_some(bid)
        need = self.need(bid, refusal, free_room_only=is_free_only)
        if is_stranger and not is_free_only and refusal.nodes_by_reason:
            need = need._replace(could_use=partial(remedies.could_use, bid.preemptor.priority))
        until = remedies.residents.next_exposure(bid.preemptor.priority) if has_planned else None
        core.queue.block(self, need, until=until)
        self.tell(message)
