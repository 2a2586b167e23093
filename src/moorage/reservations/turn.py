"""The turn of one pending reservation, or of all those of one gang."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from moorage.cycle.queue import SchedulingQueue
from moorage.feature import Blocked, Core
from moorage.kube.pod_group import GangKey, role_of
from moorage.kube.reservation import PRE_ALLOCATION_REQUIRED
from moorage.ledger.occupants import Hold
from moorage.placement.contracts import PluginFailed
from moorage.placement.placer import Spot
from moorage.placement.placing import place_unit
from moorage.placement.refusal import Reason, Refusal
from moorage.placement.units import PodSet, Shortfall, Unit
from moorage.placement.waiting import Need, Rank
from moorage.reservations.gangs import Quorum, ReservationGangs
from moorage.reservations.holds import ReservationHolds
from moorage.reservations.nominations import OWN_HOLDS, Nominations
from moorage.reservations.seating import Seating
from moorage.reservations.state import ReservationState
from moorage.reservations.status import ReservationStatusWriter

_NOBODY_TO_ADOPT = "node(s) no pod(s) to meet the pre-allocation requirements"
_WAITS = "It waits for pods that are leaving."


@dataclass(frozen=True, slots=True)
class Shared:
    """What all turns share."""

    core: Core
    holds: ReservationHolds
    status_writer: ReservationStatusWriter
    gangs: ReservationGangs
    nominations: Nominations
    seating: Seating
    turns: Mapping[GangKey, "ReservationTurn"]
    on_seated: Callable[[ReservationState, Hold], None]


class _Party(NamedTuple):
    """Reservations that are placed all or nothing."""

    states: dict[str, ReservationState]
    unit: Unit
    quorum: Quorum
    gang: GangKey | None = None
    """Set if this is a gang's minimum."""


class ReservationTurn:
    def __init__(self, shared: Shared, queue: SchedulingQueue, gang: GangKey | None) -> None:
        self._shared = shared
        self.queue = queue
        self.gang = gang
        self.ties: dict[GangKey, None] = {}
        self.states: dict[str, ReservationState] = {}
        self.rank: Rank = (0, 0, 0)
        self.demand: list[Blocked] = []
        """What lacks only room, and waits for no victim."""
        self._refused: list[tuple[_Party, Refusal]] = []
        self._retry_at: list[float] = []

    def __str__(self) -> str:
        return ", ".join(map(str, self.states.values()))

    def join(self, state: ReservationState) -> None:
        pod = state.spec.stand_in
        overridden = self._shared.gangs.rules(self.gang).priority if self.gang else None
        priority = (pod.spec.priority or 0) if overridden is None else overridden
        rank = self.queue.rank(priority, pod.metadata.created_at)
        self.rank = min(rank, self.rank) if self.states else rank
        self.states[state.ref.uid] = state
        self.queue.add(self)

    def leave(self, state: ReservationState) -> None:
        del self.states[state.ref.uid]
        self.demand = []
        if self.states:
            self.queue.wake(self)
        else:
            self.queue.remove(self)

    def attempt(self) -> int:
        work = len(self.states)
        self.demand, self._refused, self._retry_at = [], [], []
        try:
            if self.gang is None or self._reach_minimums(self.gang):
                self._place_the_rest()
        except PluginFailed as error:
            self.queue.pause(self, self._shared.core.config.pod_max_backoff_seconds)
            for state in self.states.values():
                self._shared.status_writer.refused(state, str(error))
        else:
            if self.states:
                self._block()
        return work

    def _reach_minimums(self, gang: GangKey) -> bool:
        """Its own, and those of the gangs that it is tied to."""
        keys = [gang]
        for key in keys:
            keys += [each for each in self._shared.gangs.rules(key).ties if each not in keys]
        self.ties = dict.fromkeys(keys[1:])
        parties = []
        for key in keys:
            turn, quorum = self._shared.turns.get(key), self._shared.gangs.quorum(key)
            if quorum.fault or not quorum.is_met:
                parties.append(self._party(turn.states if turn else {}, quorum, key))
        return self._place(parties)

    def _place_the_rest(self) -> None:
        quorum = self._shared.gangs.quorum(self.gang)
        for state in list(self.states.values()):
            if quorum.rules.topology is not None and not quorum.pins:
                quorum = self._shared.gangs.quorum(self.gang)
            self._place_alone(state, quorum)

    def _place_alone(self, state: ReservationState, quorum: Quorum) -> None:
        shared = self._shared
        party = self._party({state.ref.uid: state}, Quorum(1, pins=quorum.pins, rules=quorum.rules))
        who = party.unit.pod_sets[0].who
        if shared.seating.on_move(state, who) or shared.seating.by_adoption(state, who):
            return
        must_adopt = who.pod.metadata.labels.get(PRE_ALLOCATION_REQUIRED) == "true"
        if must_adopt and state.reservation.spec.pre_allocation:
            self._refused.append((party, Refusal.because(_NOBODY_TO_ADOPT)))
        else:
            self._place([party])

    def _party(
        self, states: Mapping[str, ReservationState], quorum: Quorum, gang: GangKey | None = None
    ) -> _Party:
        applicants = map(self._shared.holds.applicant, states.values())
        pod_sets = [PodSet(who, name=role_of(who.pod)) for who in applicants]
        owner = next(iter((states or self.states).values())).ref
        priority = quorum.rules.priority
        if priority is None:
            priority = min((each.who.priority for each in pod_sets), default=0)
        unit = Unit(
            owner,
            pod_sets,
            quorum.needed,
            quorum.by_role,
            priority,
            OWN_HOLDS,
            quorum.rules.topology,
            quorum.pins,
        )
        return _Party(dict(states), unit, quorum, gang)

    def _place(self, parties: list[_Party]) -> bool:
        if not parties:
            return True
        shared, rivals = self._shared, self._shared.core.preemption.rivals
        states = {uid: each for party in parties for uid, each in party.states.items()}
        owner, priority = parties[0].unit.owner, min(each.unit.priority for each in parties)
        placed = self._try(parties, states, ())
        if isinstance(placed, tuple):
            members = (each.who for party in parties for each in party.unit.pod_sets)
            waits = _has_move(states) or shared.core.access.has_ordered_for(members)
            lesser = [] if waits else rivals.of(owner, priority)
            if not lesser or isinstance(anew := self._try(parties, states, lesser), tuple):
                self._seek_remedy(*placed, is_alone=len(parties) == 1)
                return False
            rivals.oust(owner, priority, placed := anew)
        for hold in placed:
            shared.on_seated(states[hold.owner.uid], hold)
        return True

    def _try(
        self, parties: list[_Party], states: Mapping[str, ReservationState], lesser: Sequence[Hold]
    ) -> list[Hold] | tuple[_Party, Shortfall]:
        """As if their own nominations, and these lesser ones, were not there."""
        shared, ledger = self._shared, self._shared.core.ledger

        def seat(pod_set: PodSet, spot: Spot) -> Hold:
            return shared.holds.new_hold(states[pod_set.who.pod.metadata.uid], pod_set.who, spot)

        holds: list[Hold] = []
        standings = {hold: hold.standing for hold in lesser if hold.standing}
        with ledger.transaction() as transaction:
            ledger.lift(standings)
            for hold in shared.nominations.holds(states.values()):
                ledger.remove(hold)
            for party in parties:
                placed = _refusal_outright(party) or place_unit(
                    shared.core.placer, party.unit, seat
                )
                if isinstance(placed, Shortfall):
                    return party, placed
                holds += [hold for _, hold in placed]
            for hold, standing in standings.items():
                if hold.standing is not None:
                    ledger.add(hold, standing)
            transaction.keep()
        return holds

    def _seek_remedy(self, party: _Party, shortfall: Shortfall, *, is_alone: bool) -> None:
        why = shortfall.refusal
        lacks_room = not any(reason.is_about_pod for reason in why.nodes_by_reason)
        if party.gang is not None:
            why = why._replace(message=_of_gang(party, party.gang, shortfall))
        # Victims are not taken for one of several tied gangs: the others may still not fit.
        if (until := self._await_victims(party, may_preempt=lacks_room and is_alone)) is not None:
            self._retry_at.append(until)
            why = why._replace(message=f"{why.message} {_WAITS}")
        elif lacks_room and party.gang in (None, self.gang) and not _has_move(party.states):
            self.demand.append(Blocked(party.unit, why))
        self._refused.append((party, why))

    def _await_victims(self, party: _Party, *, may_preempt: bool) -> float | None:
        nominations, members = self._shared.nominations, party.states.values()
        if may_preempt and (until := nominations.wait_until(members)) is not None:
            return until
        for state in members:
            nominations.drop(state)
        if not (may_preempt and party.quorum.rules.may_preempt and all(map(_preempts, members))):
            return None
        retry = partial(self.queue.wake, self)
        if nominations.preempt(party.unit, party.states, retry):
            return nominations.wait_until(members)
        residents = self._shared.core.preemption.planner.residents
        if (exposed_at := residents.next_exposure(party.unit.priority)) is not None:
            self._retry_at.append(exposed_at)
        return None

    def _block(self) -> None:
        shared, reasons = self._shared, dict[Reason, int]()
        for party, why in self._refused:
            reasons |= why.nodes_by_reason
            for state in (self.states if party.gang else party.states).values():
                shared.status_writer.refused(state, why.message)
        members = {
            each.who.shape: each.who for party, _ in self._refused for each in party.unit.pod_sets
        }
        is_for_free_room = not any(
            _preempts(each)
            or each.reservation.spec.pre_allocation
            or shared.nominations.holds([each])
            or shared.core.access.to(shared.holds.applicant(each), OWN_HOLDS)
            for each in self.states.values()
        )
        need = Need(list(members.values()), Refusal("", reasons), is_for_free_room)
        if any(
            party.quorum.fault and party.quorum.rules.min_resources for party, _ in self._refused
        ):
            need = need._replace(free_room_only=False, counts_every_node=True)
        self.queue.block(self, need, until=min(self._retry_at, default=None))


def _has_move(states: Mapping[str, ReservationState]) -> bool:
    return any(each.spec.is_move for each in states.values())


def _preempts(state: ReservationState) -> bool:
    is_barred = state.spec.is_move or state.spec.stand_in.spec.preemption_policy == "Never"
    return state.args.enable_preemption and not is_barred


def _refusal_outright(party: _Party) -> Shortfall | None:
    needed, count = party.quorum.needed, len(party.states)
    fault = party.quorum.fault
    if not fault and count < needed:
        fault = f"{needed} more reservations must be placed together, but {count} are pending"
    return Shortfall(0, needed, None, Refusal.because(fault)) if fault else None


def _of_gang(party: _Party, gang: GangKey, shortfall: Shortfall) -> str:
    name = f"gang {gang.namespace}/{gang.name}"
    if shortfall.pod_set is None:
        return f"{name}: {shortfall.refusal.message}"
    counts = f"only {shortfall.placed} of the {party.quorum.needed} reservations it needs fit"
    return f"{name}: {counts}. {shortfall.refusal.message}"
