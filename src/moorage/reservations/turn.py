"""The turn of one Pending Reservation, or of all those of one gang."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from moorage.cycle.queue import SchedulingQueue
from moorage.cycle.quorum import UNANSWERED, ShortGang, tied_keys, unit_of
from moorage.cycle.schedule import Nominated, Refused, Rights, Seated
from moorage.feature import Core
from moorage.holds.hold_set import Holder, HoldSet, Seats
from moorage.kube.booking import STARTS_AT
from moorage.kube.pod_group import GangKey
from moorage.kube.reservation import DISABLE_PREEMPTIBLE, PRE_ALLOCATION_REQUIRED, Reservation
from moorage.ledger.occupants import Hold, PlacedPod
from moorage.placement.contracts import PluginFailed
from moorage.placement.placer import Spot
from moorage.placement.refusal import Reason, Refusal
from moorage.placement.units import PodSet, Shortfall, Unit
from moorage.placement.waiting import Need, Rank
from moorage.plans.unqueued import UnqueuedRequest
from moorage.reservations.ahead.bookings import Bookings
from moorage.reservations.gangs import GangStanding, ReservationGangs
from moorage.reservations.holds import OWN_HOLDS, ReservationHolds
from moorage.reservations.seating import Seating
from moorage.reservations.state import ReservationState
from moorage.reservations.status import ReservationStatusWriter

_NOBODY_TO_ADOPT = "node(s) no pod(s) to meet the pre-allocation requirements"
_WAITS = "It waits for pods that are leaving."
_PODS_PER_SECOND_OF_REST = 1000
"""A search for a later time looks at every pod, so a large cluster gets fewer of them."""


@dataclass(frozen=True, slots=True)
class ReservationContext:
    """What all turns share."""

    core: Core
    holds: ReservationHolds
    nominations: Holder[Any]
    status_writer: ReservationStatusWriter
    gangs: ReservationGangs
    seating: Seating
    bookings: Bookings
    turns: Mapping[GangKey, "ReservationTurn"]


class Party:
    """Reservations that are placed all or nothing: one alone, or a gang's minimum.

    It is the `Nominee` of their nomination, and what others see as `Waiting`.
    """

    awaits_moves_in = None

    def __init__(self, context: ReservationContext, turn: "ReservationTurn") -> None:
        self.holder = context.nominations
        self.states: dict[str, ReservationState] = {}
        """By UID."""
        self.gangs: dict[GangKey, GangStanding] = {}
        """The gangs that it brings to their minimums; none if it is one Reservation."""
        self.standing = GangStanding()
        """Of the gang whose topology and priority it has."""
        self.nomination: HoldSet[Any] | None = None
        self.refused: Refused | None = None
        self.refusal = Refusal("")
        self.retry_at: float | None = None
        self._context = context
        self._turn = turn

    @property
    def rank(self) -> Rank:
        return self._turn.rank

    def units(self) -> Sequence[Unit]:
        return [] if self.obstacle() or self.later_starts() else [self.unit()]

    def later_starts(self) -> list[float]:
        """Return the starts of those of its Reservations that are to be booked ahead."""
        now = self._context.core.cluster.clock.now
        return [at for each in self.states.values() if (at := each.spec.span.start) > now]

    def has_rival(self, unit: Unit, movers: list[PlacedPod]) -> bool:
        return False

    def await_moves(self, unit: Unit, seats: Seats, movers: list[PlacedPod]) -> HoldSet[Any]:
        raise NotImplementedError("no pod is moved for a Reservation")

    def wake(self) -> None:
        self._turn.queue.wake(self._turn)

    def cannot_evict(self, why: str) -> None:
        if self.nomination is not None:
            self._context.core.holds.end(self.nomination)

    def request(self) -> UnqueuedRequest:
        """Return what a plan for the Reservations is made from."""
        first = min((each.reservation for each in self.states.values()), key=_age)
        return UnqueuedRequest(first, self.unit(), first.metadata.created_at)

    def release(self) -> None:
        self._context.core.unqueued.forget(self)
        if self.nomination is not None:
            self._context.core.holds.release(self.nomination)

    def unit(self) -> Unit:
        members = {each: self._context.holds.applicant(each) for each in self.states.values()}
        rules, owner = self.standing.rules, next(iter(members)).ref
        priority = rules.priority
        if priority is None:
            priority = min(who.priority for who in members.values())
        short = [
            ShortGang(key, each.quorum, [w for s, w in members.items() if s.spec.gang == key])
            for key, each in self.gangs.items()
        ]
        unit = (
            unit_of(owner, short, priority)
            if short
            else Unit(owner, [*map(PodSet, members.values())], priority=priority)
        )
        return unit._replace(scope=OWN_HOLDS, topology=rules.topology, pins=self.standing.pins)

    def obstacle(self) -> str:
        """Say why a gang's minimum cannot even be tried, if it cannot."""
        for key, each in self.gangs.items():
            count = sum(s.spec.gang == key for s in self.states.values())
            needed = each.quorum.needed
            if each.fault:
                return f"{_name(key)}: {each.fault}"
            if count < needed:
                lack = (
                    f"{needed} more reservations must be placed together, but {count} are pending"
                )
                return f"{_name(key)}: {lack}"
        return ""

    def take_turn(self) -> bool:
        """Ask for room. Return whether the Reservations have it, and else note why not."""
        self.refused, starts = None, self.later_starts()
        self.retry_at = min(starts, default=None)
        if obstacle := self.obstacle() or self._must_adopt():
            self.release()
            self.refusal = Refusal.because(obstacle)
            return False
        core, unit = self._context.core, self.unit()
        if starts:
            return self._book(unit, is_whole=len(starts) == len(self.states))
        match core.cycle.schedule(self, unit, self._seat, self._rights()):
            case Seated(seats):
                for pod_set, hold in seats:
                    self._context.seating.open(self.states[pod_set.key], pod_set, hold)
                core.unqueued.forget(self)
                core.plans.step()
                return True
            case Nominated(_, Shortfall() as shortfall):
                why = self._described(shortfall)
                self.refusal = why._replace(message=f"{why.message} {_WAITS}")
            case Refused() as refused:
                self.refusal = self._described(refused.shortfall)
                if refused.lacks_only_room and self._is_own() and not self._has_move():
                    self.refused = refused
                if refused.failed_plan is not None:
                    self.retry_at = core.preemption.candidates.next_exposure(unit.priority)
        if self.refused is None:
            core.unqueued.forget(self)
        elif core.unqueued.is_on:
            core.unqueued.refused(self, self.request())
        return False

    def _book(self, unit: Unit, *, is_whole: bool) -> bool:
        self.release()
        refusal: Refusal | None
        if is_whole:
            refusal = self._context.bookings.book(unit, [*self.states.values()], self._described)
        else:
            refusal = Refusal.because(f"only some of its gang start later; give all a {STARTS_AT}")
        self.refusal = refusal or self.refusal
        return refusal is None

    def _seat(self, pod_set: PodSet, spot: Spot) -> Hold:
        return self._context.holds.seat(self.states[pod_set.key], pod_set, spot)

    def _rights(self) -> Rights:
        # Victims are not taken for one of several tied gangs: each would take its own.
        may_preempt = self._is_own() and len(self.gangs) < 2 and self.standing.rules.may_preempt
        return Rights(
            may_displace=not self._has_move(),
            may_preempt=may_preempt and all(map(_preempts, self.states.values())),
            may_evict=lambda placed: placed.pod.metadata.labels.get(DISABLE_PREEMPTIBLE) != "true",
        )

    def _is_own(self) -> bool:
        """Whether no gang that is tied to its turn's has a turn of its own for the same."""
        return not self.gangs or self._turn.gang == min(self.gangs, key=str)

    def _has_move(self) -> bool:
        return any(each.spec.is_move for each in self.states.values())

    def _must_adopt(self) -> str:
        for state in self.states.values():
            is_required = state.spec.stand_in.metadata.labels.get(PRE_ALLOCATION_REQUIRED) == "true"
            if is_required and state.reservation.spec.pre_allocation:
                return _NOBODY_TO_ADOPT
        return ""

    def _described(self, shortfall: Shortfall) -> Refusal:
        why, stuck = shortfall.refusal, shortfall.pod_set
        if not self.gangs:
            return why
        if stuck is None:
            return why._replace(message=f"{_name(next(iter(self.gangs)))}: {why.message}")
        gang = self.states[stuck.key].spec.gang or next(iter(self.gangs))
        counts = f"only {shortfall.placed} of the {shortfall.needed} reservations it needs fit"
        return why._replace(message=f"{_name(gang)}: {counts}. {why.message}")


class ReservationTurn:
    """Takes a place in a queue for its Reservations: first the gang's minimum, then each singly."""

    def __init__(
        self, context: ReservationContext, queue: SchedulingQueue, gang: GangKey | None
    ) -> None:
        self.queue = queue
        self.gang = gang
        self.ties: list[GangKey] = []
        self.states: dict[str, ReservationState] = {}
        self.rank: Rank = (0, 0, 0)
        self._context = context
        self._minimum = Party(context, self)
        self._singles: dict[str, Party] = {}
        self._rests_until = 0.0

    def __str__(self) -> str:
        return ", ".join(map(str, self.states.values()))

    def join(self, state: ReservationState) -> None:
        pod = state.spec.stand_in
        overridden = self._context.gangs.rules(self.gang).priority if self.gang else None
        priority = (pod.spec.priority or 0) if overridden is None else overridden
        rank = self.queue.rank(priority, pod.metadata.created_at)
        self.rank = min(rank, self.rank) if self.states else rank
        self.states[state.ref.uid] = state
        self._singles[state.ref.uid] = single = Party(self._context, self)
        single.states = {state.ref.uid: state}
        self.queue.add(self)

    def leave(self, state: ReservationState) -> None:
        del self.states[state.ref.uid]
        self._singles.pop(state.ref.uid).release()
        self._minimum.release()
        self._minimum.refused = None
        if self.states:
            self.queue.wake(self)
        else:
            self.queue.remove(self)

    def parties(self) -> Iterator[Party]:
        """Yield what the turn would try now: the minimum while that lacks, else each singly."""
        if self._find_minimum():
            yield self._minimum
            return
        standing = self._context.gangs.standing(self.gang)
        for single in list(self._singles.values()):
            if standing.rules.topology is not None and not standing.pins:
                standing = self._context.gangs.standing(self.gang)
            single.standing = standing
            yield single

    def attempt(self) -> int:
        work = len(self.states)
        if (rest := self._rests_until - self._context.core.cluster.clock.now) > 0:
            self.queue.pause(self, rest)
            return 1
        try:
            failed = [party for party in self.parties() if not self._place(party)]
            if not failed and self.states:
                failed = [party for party in self.parties() if not self._place(party)]
        except PluginFailed as error:
            self.queue.pause(self, self._context.core.config.pod_max_backoff_seconds)
            for state in self.states.values():
                self._context.status_writer.refused(state, str(error))
        else:
            if self.states:
                self._block(failed)
        return work

    def _find_minimum(self) -> bool:
        """Gather what the gang, and those tied to it, still lack. Return whether any do."""
        if self.gang is None:
            return False
        gangs, turns, minimum = self._context.gangs, self._context.turns, self._minimum
        keys, awaited = tied_keys(self.gang, lambda key: gangs.rules(key).ties)
        self.ties = [*keys[1:], *awaited]
        short = {key: s for key in keys if (s := gangs.standing(key)).fault or s.quorum.needed}
        if not short:
            return False
        for key in awaited:
            if (standing := gangs.standing(key)).fault or standing.quorum.needed:
                short[key] = standing._replace(fault=f"it {UNANSWERED}")
        minimum.gangs, minimum.standing = short, next(iter(short.values()))
        members = (turns[key].states for key in short if key in turns and key not in awaited)
        minimum.states = {uid: state for each in members for uid, state in each.items()}
        return True

    def _place(self, party: Party) -> bool:
        if party is self._minimum:
            for single in self._singles.values():
                single.release()
            return party.take_turn()
        self._minimum.release()
        [state] = party.states.values()
        return self._context.seating.on_spoken_room(state) or party.take_turn()

    def _block(self, failed: list[Party]) -> None:
        context, reasons = self._context, dict[Reason, int]()
        members = {}
        for party in failed:
            reasons |= party.refusal.nodes_by_reason
            for state in party.states.values():
                who = context.holds.applicant(state)
                members[who.shape] = who
            told = self.states if party.gangs else party.states
            for state in told.values() if party.refusal.message else ():
                context.status_writer.refused(state, party.refusal.message)
        is_for_free_room = not any(party.nomination for party in failed) and not any(
            _preempts(each)
            or each.reservation.spec.pre_allocation
            or context.core.access.to(context.holds.applicant(each), OWN_HOLDS)
            for each in self.states.values()
        )
        need = Need(list(members.values()), Refusal("", reasons), is_for_free_room)
        standings = (each for party in failed for each in party.gangs.values())
        if any(each.fault and each.rules.min_resources for each in standings):
            need = need._replace(free_room_only=False, counts_every_node=True)
        if any(party.later_starts() and not party.obstacle() for party in failed):
            need, core = need._replace(free_room_only=False), context.core
            rest = len(core.ledger.pods) // _PODS_PER_SECOND_OF_REST
            self._rests_until = core.cluster.clock.now + rest
        times = (party.retry_at for party in failed if party.retry_at is not None)
        self.queue.block(self, need, until=min(times, default=None))


def _age(reservation: Reservation) -> tuple[float, str]:
    return reservation.metadata.created_at, reservation.metadata.name


def _preempts(state: ReservationState) -> bool:
    is_barred = state.spec.is_move or state.spec.stand_in.spec.preemption_policy == "Never"
    return state.args.enable_preemption and not is_barred


def _name(gang: GangKey) -> str:
    return f"gang {gang.namespace}/{gang.name}"
