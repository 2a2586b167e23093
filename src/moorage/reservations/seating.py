"""Seats a reservation on room that is spoken for already: a move's, or its own members'."""

from collections.abc import Callable, Iterable

from moorage.feature import Core
from moorage.holds.policy import MOVE
from moorage.ledger.occupants import Hold, Occupant
from moorage.placement.applicant import Applicant
from moorage.placement.placer import Spot
from moorage.reservations.holds import ReservationHolds
from moorage.reservations.pre_allocation import find_adoption, spot_around
from moorage.reservations.state import ReservationState


class Seating:
    """Each method returns whether it seated the reservation."""

    def __init__(
        self,
        core: Core,
        holds: ReservationHolds,
        on_seated: Callable[[ReservationState, Hold], None],
    ) -> None:
        self._placer = core.placer
        self._ledger = core.ledger
        self._holds = holds
        self._on_seated = on_seated

    def on_move(self, state: ReservationState, who: Applicant) -> bool:
        """With no check: the descheduler made one, with the pod off its source."""
        row = self._ledger.nodes.get(who.pod.spec.node_name) if state.spec.is_move else None
        holds = (
            occupant for occupant in (row.occupants if row else ()) if isinstance(occupant, Hold)
        )
        for hold in holds:
            if hold.policy is MOVE and hold.owner.name == state.ref.name:
                spot = Spot(hold.row, hold.devices, hold.inside)
                self._seat(state, who, spot, hold.members, instead_of=hold)
                return True
        return False

    def by_adoption(self, state: ReservationState, who: Applicant) -> bool:
        if not state.reservation.spec.pre_allocation:
            return False
        if (found := find_adoption(self._placer, state, who)) is not None:
            self._seat(state, who, *found)
        return found is not None

    def around_members(self, state: ReservationState) -> bool:
        """Those that were bound, or adopted, before a crash kept its status from being written."""
        pods = [pod for pod in self._holds.claimants(state) if not pod.is_finished]
        if not pods or not (members := self._holds.strays(state, pods[0].spec.node_name)):
            return False
        who = self._holds.applicant(state)
        if (spot := spot_around(self._placer, who, members)) is not None:
            self._seat(state, who, spot, members)
        return spot is not None

    def _seat(
        self,
        state: ReservationState,
        who: Applicant,
        spot: Spot,
        members: Iterable[Occupant],
        instead_of: Hold | None = None,
    ) -> None:
        with self._ledger.transaction() as transaction:
            hold = self._holds.new_hold(state, who, spot)
            for member in list(members):
                self._ledger.put_inside(member, hold)
            if instead_of is not None:
                self._ledger.remove(instead_of)
            transaction.keep()
        self._on_seated(state, hold)
