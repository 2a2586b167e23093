"""The holder of the room that Pending Reservations wait for, which an annotation records."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from moorage.cluster.tasks import Future, Task, all_true
from moorage.feature import Core
from moorage.holds.hold_set import Change, Holder, HoldSet, Recorded
from moorage.holds.policy import NOMINATION
from moorage.kube.meta import Json
from moorage.kube.reservation import NOMINATED, Reservation
from moorage.ledger.occupants import Occupant
from moorage.reservations.state import ReservationState
from moorage.reservations.turn import Party


class ReservationNominations(Holder[Party]):
    """Writes each nomination on its Reservations, and wakes them when it is ready or lost."""

    policy = NOMINATION

    def __init__(
        self,
        core: Core,
        parties: Callable[[], Iterable[Party]],
        review: Callable[[ReservationState], object],
    ) -> None:
        self._core = core
        self._parties = parties
        self._review = review

    def record(self, held: HoldSet[Party]) -> Task[bool]:
        return all_true(map(self._write, self._note(held)))

    def recorded(self) -> Iterator[Recorded[Party]]:
        nodes = self._core.ledger.nodes
        for party in self._parties():
            records = {uid: each.reservation.metadata for uid, each in party.states.items()}
            names = {uid: meta.annotations.get(NOMINATED, "") for uid, meta in records.items()}
            for unit in party.units() if any(names.values()) else ():
                if seats := [(s, row) for s in unit.pod_sets if (row := nodes.get(names[s.key]))]:
                    victims = self._core.preemption.evictor.victims_on(row for _, row in seats)
                    yield Recorded(party, unit, seats, awaits=victims, rank=party.rank)

    def changed(self, held: HoldSet[Party], change: Change, by: Occupant | None) -> None:
        party = held.subject
        if change is Change.RESTORED:
            party.nomination = held
            self._note(held)
        elif held.is_over and party.nomination is held:
            party.nomination = None
            for state in party.states.values():
                state.nominated_to = ""
                self._review(state)
        if change in (Change.READY, Change.ENDED):
            party.wake()

    def erase_if_stale(self, state: ReservationState) -> None:
        """Take back the record of a nomination that is over.

        Call it after the status is published: a crash between the two must not lose the room.
        """
        if state.has_nomination_record and not state.nominated_to:
            state.has_nomination_record = False
            self._write(state)

    def _note(self, held: HoldSet[Party]) -> list[ReservationState]:
        states = [held.subject.states[held.key_of(hold)] for hold in held]
        for state, hold in zip(states, held, strict=True):
            state.nominated_to, state.has_nomination_record = hold.row.name, True
        return states

    def _write(self, state: ReservationState) -> Future[bool]:
        patch, publisher = partial(_patch, state), self._core.cluster.publisher
        return publisher.written(state.reservation, patch, subresource="", topic=NOMINATED)


def _patch(state: ReservationState, current: Reservation) -> Json | None:
    node = state.nominated_to or None
    if current.metadata.annotations.get(NOMINATED) == node:
        return None
    return {"metadata": {"annotations": {NOMINATED: node}}}
