"""Seats a reservation on room that is spoken for already: a move's, or its own members'."""

from collections.abc import Callable, Iterable

from moorage.feature import Core
from moorage.ledger.claims import Claim, Hold, HoldKind
from moorage.placement.applicant import Applicant
from moorage.placement.placer import Spot
from moorage.reservations.booking import Booking
from moorage.reservations.holds import Holds
from moorage.reservations.pre_allocation import find_adoption, spot_around


class Seating:
    """Each method returns whether it seated the reservation."""

    def __init__(
        self, core: Core, holds: Holds, on_seated: Callable[[Booking, Hold], None]
    ) -> None:
        self._placer = core.placer
        self._ledger = core.ledger
        self._holds = holds
        self._on_seated = on_seated

    def on_move(self, booking: Booking, who: Applicant) -> bool:
        """With no check: the descheduler made one, with the pod off its source."""
        row = self._ledger.nodes.get(who.pod.spec.node_name) if booking.spec.is_move else None
        holds = (claim for claim in (row.claims if row else ()) if isinstance(claim, Hold))
        for hold in holds:
            if hold.kind is HoldKind.MOVE and hold.owner.name == booking.ref.name:
                spot = Spot(hold.row, hold.devices, hold.inside)
                self._seat(booking, who, spot, hold.members, instead_of=hold)
                return True
        return False

    def by_adoption(self, booking: Booking, who: Applicant) -> bool:
        if not booking.reservation.spec.pre_allocation:
            return False
        if (found := find_adoption(self._placer, booking, who)) is not None:
            self._seat(booking, who, *found)
        return found is not None

    def around_members(self, booking: Booking) -> bool:
        """Those that were bound, or adopted, before a crash kept its status from being written."""
        pods = [pod for pod in self._holds.claimants(booking) if not pod.is_finished]
        if not pods or not (members := self._holds.strays(booking, pods[0].spec.node_name)):
            return False
        who = self._holds.applicant(booking)
        if (spot := spot_around(self._placer, who, members)) is not None:
            self._seat(booking, who, spot, members)
        return spot is not None

    def _seat(
        self,
        booking: Booking,
        who: Applicant,
        spot: Spot,
        members: Iterable[Claim],
        instead_of: Hold | None = None,
    ) -> None:
        with self._ledger.transaction() as transaction:
            hold = self._holds.new_hold(booking, who, spot)
            for member in list(members):
                self._ledger.put_inside(member, hold)
            if instead_of is not None:
                self._ledger.remove(instead_of)
            transaction.keep()
        self._on_seated(booking, hold)
