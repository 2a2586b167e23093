"""Keeps the room of each Reservation that starts later, and hands it over at the start."""

import math
from collections.abc import Callable, Sequence

from moorage.cluster.work import WorkQueue
from moorage.feature import Core
from moorage.holds.ahead_holder import AheadHolder
from moorage.holds.departures import PATIENCE_SECONDS
from moorage.holds.hold_set import Change, HoldSet, Span
from moorage.holds.policy import BOOKING, MAINTENANCE, PLACE
from moorage.kube.booking import STARTS_AT, WAITING
from moorage.kube.reservation import STAND_IN
from moorage.kube.times import format_time
from moorage.ledger.allocation import Allocation, ClaimChoice
from moorage.ledger.nodes import Presence, Row
from moorage.ledger.occupants import Hold, Occupant, Standing
from moorage.placement.applicant import ANYWHERE, Applicant
from moorage.placement.contracts import PluginFailed
from moorage.placement.refusal import Refusal
from moorage.placement.units import PodSet, Shortfall, Unit
from moorage.reservations.ahead.clearing import clear_room, eviction_time, outranks
from moorage.reservations.ahead.search import BookingSearch
from moorage.reservations.gangs import ReservationGangs
from moorage.reservations.holds import ReservationHolds, size_of
from moorage.reservations.state import ReservationState
from moorage.reservations.status import ReservationStatusWriter

_Booking = HoldSet[ReservationState]


class Bookings(AheadHolder[ReservationState]):
    """The holder of Waiting Reservations' room, which their status records."""

    policy = BOOKING

    def __init__(
        self,
        core: Core,
        holds: ReservationHolds,
        gangs: ReservationGangs,
        status_writer: ReservationStatusWriter,
        unreviewed: WorkQueue[ReservationState],
        on_booked: Callable[[ReservationState], object],
    ) -> None:
        self._core = core
        self._clock = core.cluster.clock
        self._holds = holds
        self._gangs = gangs
        self._status_writer = status_writer
        self._unreviewed = unreviewed
        self._on_booked = on_booked
        self._waiting: dict[ReservationState, None] = {}
        self._undeletable = core.preemption.evictor.undeletable
        core.ledger.listen_while(self._waiting, self._on_occupant)
        core.preemption.evictor.listeners.append(self._on_deletable)

    def lets_in(self, held: _Booking, who: Applicant) -> bool:
        """Let in a pod or Workload that can still be evicted in time. Owners await the start."""
        state, pod = held.subject, who.pod
        return (
            outranks(state, pod)
            and STAND_IN not in pod.metadata.annotations
            and (not who.is_stand_in or self._core.ends.knows_stand_in(pod))
            and self._core.ahead.entry_time < eviction_time(held, pod)
            and not any(owner.fits(pod) for owner in state.spec.owners)
        )

    def evicts(self, held: _Booking, occupant: Occupant) -> bool:
        return self._may_evict(held.subject, occupant)

    def evicts_in_time(self, held: _Booking, occupant: Occupant) -> bool:
        return self.evicts(held, occupant) and self._clock.now < eviction_time(held, occupant.pod)

    def describe(self, held: _Booking) -> str:
        return f"booked for {held.subject} from {format_time(max(held.span.start, 0))}"

    def changed(self, held: _Booking, change: Change, by: Occupant | None) -> None:
        state = held.subject
        if held.is_over and state.booking is held:
            state.booking, state.is_overrun = None, False
            del self._waiting[state]
        self._unreviewed.add(state)

    def book(
        self,
        unit: Unit,
        states: Sequence[ReservationState],
        describe: Callable[[Shortfall], Refusal],
    ) -> Refusal | None:
        """Book the unit's minimum of these Reservations, or say why not and from when it could be.

        Members that differ in their times get room that is free throughout all of them.
        """
        spans = [each.spec.span for each in states]
        span = Span(min(each.start for each in spans), max(each.until for each in spans))
        search = self._search(unit, states)
        if search.fault:
            return Refusal.because(search.fault)
        if not isinstance(placed := search.room(span), Shortfall):
            by_uid = {each.ref.uid: each for each in states}
            for pod_set, hold in placed:
                self._open(by_uid[pod_set.key], hold.row, hold)
                self._on_booked(by_uid[pod_set.key])
            return None
        why, later = describe(placed), search.later_start(span, not_before=span.start)
        outlook = "No later start is sure to have room either."
        if later is not None:
            outlook = f"There would be room from {format_time(math.ceil(later))}."
        opening = f"no room is sure to be free at {format_time(span.start)}"
        return why._replace(message=f"{opening}: {why.message} {outlook}")

    def follow_status(self, state: ReservationState) -> None:
        """Keep the room that a Waiting status records, which is a fact and needs no check."""
        status = state.reservation.status
        row = self._core.ledger.nodes.get(status.node_name) if status.phase == WAITING else None
        if row is None or row.presence is not Presence.PRESENT or state.spec.starts_at is None:
            self.release(state)
        elif not state.node_name and (state.booking is None or state.booking.rows != [row]):
            self._open(state, row)

    def follow_spec(self, state: ReservationState) -> None:
        """Give up a booking whose time or template was edited, so that it is placed anew."""
        if (held := state.booking) is None:
            return
        [hold] = held
        # A shape has the labels too, and so the queue.
        if held.span != state.spec.span or hold.shape is not self._holds.applicant(state).shape:
            self.release(state)
        else:
            self._core.ledger.announce(hold.row)

    def release(self, state: ReservationState) -> None:
        if state.booking is not None:
            self._core.holds.release(state.booking)

    def review(self, state: ReservationState) -> float:
        """Do what is due for a Waiting Reservation. Return when to look again."""
        self._move_if_unsure(state)
        held, status, now = state.booking, state.reservation.status, self._clock.now
        assert held is not None
        [hold], start, due = held, held.span.start, math.inf
        if state.spec.has_priority:
            # Nobody is evicted for a booking that a successor would not know of.
            if (status.phase, status.node_name) == (WAITING, hold.row.name):
                self._spare_victims(held)
                due = clear_room(self._core, held)
            # Newcomers must fit beside those that can no longer be evicted in time.
            self._core.ledger.touch(hold.row)
            lesser = (each for each in hold.row.occupants if self.evicts_in_time(held, each))
            due = min([due, *(eviction_time(held, each.pod) for each in lesser)])
        if now < start:
            return min(due, start)
        if now < start + PATIENCE_SECONDS and self._is_being_vacated(hold):
            return start + PATIENCE_SECONDS
        state.size, state.node_name = size_of(state), hold.row.name
        self._holds.renew(state)
        self.release(state)
        # A place that was let in for its low priority, and is idle, must move now.
        self._core.ledger.doubt(hold.row)
        return math.inf

    def _search(self, unit: Unit, states: Sequence[ReservationState]) -> BookingSearch:
        members = (each.who for each in unit.pod_sets)
        least = min(members, key=lambda who: who.priority)
        outranks_plans = all(each.spec.has_priority for each in states)
        return BookingSearch(self._core, unit, least if outranks_plans else None)

    def _open(self, state: ReservationState, row: Row, tried: Hold | None = None) -> None:
        self.release(state)
        who = self._holds.applicant(state)
        pod_set, unit = PodSet(who), Unit(state.ref, (PodSet(who),), priority=who.priority)
        hold = Hold(who.pod, who.shape, row, policy=BOOKING, owner=state.ref, priority=who.priority)
        if tried is not None:
            hold.move_to(row, tried.allocation)
        elif who.shape.wants_devices:
            hold.move_to(row, Allocation(claims=self._claims(state, who, row)))
        state.booking = self._core.ahead.open(self, state, unit, [(pod_set, hold)], state.spec.span)
        state.refusal, self._waiting[state] = "", None
        # A plan that this booking has outranked must look for other room.
        self._core.ledger.announce(row)

    def _claims(self, state: ReservationState, who: Applicant, row: Row) -> tuple[ClaimChoice, ...]:
        """Choose the devices of a booking that has its node, with victims only if it needs them."""
        with self._core.ahead.at(state.spec.span, rows=[row]):
            lesser = [each for each in reversed(row.occupants) if self._may_evict(state, each)]
            lesser.sort(key=lambda each: each.pod.spec.priority or 0)
            return self._core.devices.choose_around(who, row, victims=lesser)

    def _spare_victims(self, held: _Booking) -> None:
        """Change to devices that have come free, so that the pods on the booked ones may stay."""
        [hold], ahead = held, self._core.ahead
        if hold.allocation.claims and ahead.in_the_way(held):
            with ahead.without(held):
                if claims := self._claims(held.subject, held.unit.pod_sets[0].who, hold.row):
                    hold.move_to(hold.row, hold.allocation._replace(claims=claims))

    def _move_if_unsure(self, state: ReservationState) -> None:
        """Move a booking whose room is no longer sure. With nowhere to go it stays, and warns."""
        held = state.booking
        assert held is not None
        self._end_late_holds(held.rows[0])
        was_overrun, state.is_overrun = state.is_overrun, not self._is_sure(held)
        if was_overrun or not state.is_overrun:
            return
        standing = self._gangs.standing(state.spec.gang)
        unit = held.unit._replace(topology=standing.rules.topology, pins=standing.pins)
        span = held.span._replace(start=max(held.span.start, self._clock.now))
        search = self._search(unit, [state])
        search.keep_quota_of(held.rows[0])
        try:
            with self._core.ahead.without(held):
                placed = search.room(span)
        except PluginFailed:
            placed = []
        if placed and not isinstance(placed, Shortfall):
            self._open(state, placed[0][1].row, placed[0][1])
            self._status_writer.placed(state)
        else:
            message = f"node {held.rows[0].name} may not have the room at its {STARTS_AT}"
            self._status_writer.warn(state, "ReservedRoomTaken", f"{message}, and no other has")

    def _end_late_holds(self, row: Row) -> None:
        """Have a pod that can no longer end in time give way, as it must not move a booking."""
        holds = (each for each in row.occupants if isinstance(each, Hold))
        for hold in [each for each in holds if each.policy.precedes_limit]:
            if hold.standing is not None and self._core.placer.lateness(hold):
                self._core.holds.lose(hold)

    def _is_sure(self, held: _Booking) -> bool:
        [hold], ahead, who = held, self._core.ahead, held.unit.pod_sets[0].who
        others = [each for each in ahead.on(hold.row) if each.policy is not BOOKING]
        windows = (each.span for each in others if each.policy is MAINTENANCE)
        if any(each.start < held.span.until and held.span.start < each.until for each in windows):
            return False
        if not self._core.placer.profile(who.shape).cache.eligible(who, ANYWHERE)[hold.row.index]:
            return False
        with ahead.without(*others):
            return ahead.is_kept(held)

    def _is_being_vacated(self, hold: Hold) -> bool:
        """Whether the room is not free yet, and something on the node is due to go."""
        row, now = hold.row, self._clock.now
        asked = self._core.placer.profile(hold.shape).checked(hold.shape)
        fits = all(row.now.get(n, 0) + each <= row.capacity.get(n, 0) for n, each in asked.items())
        if fits and not self._core.devices.shortage(row, row.occupants, [hold]):
            return False
        return any(
            not (each.standing and each.standing.soon)
            or self._core.ends.of_occupant(each) <= now
            or each.pod.metadata.uid in self._undeletable
            for each in row.occupants
        )

    def _on_occupant(self, occupant: Occupant, _: Standing | None) -> None:
        for held in self._core.ahead.on(occupant.row):
            if held.policy is BOOKING:
                self._unreviewed.add(held.subject)

    def _on_deletable(self) -> None:
        for state in self._waiting:
            if state.booking is not None and state.is_overrun:
                self._core.ledger.touch(state.booking.rows[0])
                self._unreviewed.add(state)

    def _may_evict(self, state: ReservationState, occupant: Occupant) -> bool:
        if isinstance(occupant, Hold) and occupant.policy is not PLACE:
            return False
        return outranks(state, occupant.pod) and occupant.pod.metadata.uid not in self._undeletable
