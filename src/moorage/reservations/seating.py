"""Seats a reservation on room that is spoken for already: a move's, or its own members'."""

from collections.abc import Callable, Iterable

from moorage.disruption.moves.move import Move
from moorage.feature import Core
from moorage.ledger.occupants import Hold, Occupant
from moorage.placement.applicant import Applicant
from moorage.placement.placer import Spot
from moorage.placement.units import PodSet
from moorage.reservations.holds import ReservationHolds
from moorage.reservations.pre_allocation import find_adoption, spot_around
from moorage.reservations.state import ReservationState


class Seating:
    """Gives a Pending Reservation its room, and finds room that needs no search."""

    def __init__(
        self, core: Core, holds: ReservationHolds, on_seated: Callable[[ReservationState], None]
    ) -> None:
        self._core = core
        self._placer = core.placer
        self._ledger = core.ledger
        self._holds = holds
        self._on_seated = on_seated

    def open(self, state: ReservationState, pod_set: PodSet, hold: Hold) -> None:
        """Make a hold that was seated just now the Reservation's."""
        self._holds.open(state, pod_set, hold)
        self._on_seated(state)

    def on_spoken_room(self, state: ReservationState) -> bool:
        """Seat a Reservation on a move's destination, or around pods that it adopts.

        Return whether that was done.
        """
        if not (state.spec.is_move or state.reservation.spec.pre_allocation):
            return False
        who = self._holds.applicant(state)
        if self._on_move(state, who):
            return True
        found = state.reservation.spec.pre_allocation and find_adoption(self._placer, state, who)
        if found:
            self._seat(state, who, *found)
        return bool(found)

    def around_members(self, state: ReservationState) -> bool:
        """Seat a Reservation around its members, if a crash kept its status from being written.

        The members are the pods that were bound in it, or adopted. Return whether that was done.
        """
        pods = [pod for pod in self._holds.claimants(state) if not pod.is_finished]
        if not pods or not (members := self._holds.strays(state, pods[0].spec.node_name)):
            return False
        who = self._holds.applicant(state)
        if (spot := spot_around(self._placer, who, members)) is not None:
            self._seat(state, who, spot, members)
        return spot is not None

    def _on_move(self, state: ReservationState, who: Applicant) -> bool:
        """Take over the destination of the move that the Reservation records.

        There is no check: the move made one, with its pod off its source.
        """
        row = self._ledger.nodes.get(who.pod.spec.node_name) if state.spec.is_move else None
        for hold in (each for each in (row.occupants if row else ()) if isinstance(each, Hold)):
            held = self._core.holds.set_of.get(hold)
            if held and isinstance(held.subject, Move) and held.subject.record == state.ref.name:
                with self._ledger.transaction() as transaction:
                    self._seat(state, who, Spot(hold.row, hold.allocation, hold.inside), ())
                    assert state.held is not None
                    self._core.holds.transfer(held, state.held)
                    transaction.keep()
                return True
        return False

    def _seat(
        self, state: ReservationState, who: Applicant, spot: Spot, members: Iterable[Occupant]
    ) -> None:
        with self._ledger.transaction() as transaction:
            hold = self._holds.seat(state, pod_set := PodSet(who), spot)
            for member in list(members):
                self._ledger.put_inside(member, hold)
            transaction.keep()
        self.open(state, pod_set, hold)
