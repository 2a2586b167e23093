"""How a feature tells placement which of its holds a pod may take."""

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple, Protocol

from moorage.ledger.arrays import Floats, Mask
from moorage.ledger.hold_policy import HoldPolicy
from moorage.ledger.nodes import Presence, Row
from moorage.ledger.occupants import Hold, Occupant
from moorage.placement.applicant import Applicant, Scope
from moorage.placement.refusal import Reason


class Access(NamedTuple):
    """What one holder grants a pod, and asks of it."""

    holds: Iterable[Hold] = ()
    """Those it may take, best first. It gets the first that it passes all filters in; if there
    is none it is placed as a stranger. May be lazy, and is read once."""
    only_holds: str = ""
    """If set, it may go nowhere but into a hold, and this is the reason for all other nodes."""
    ignores: Collection[Hold] = ()
    """Holds that it does not see at all, and takes no part of."""
    among: Mask | None = None
    outside: str = ""
    """The reason for the nodes that `among` leaves out."""
    waits_for: str = ""
    """If set, it must not be placed yet, and this is the whole message."""
    notes: Iterable[str] = ()
    """Added to the message if it is refused. May be lazy, and is read once."""
    overlooks: Collection[Hold] = ()
    """Holds whose labels and terms it does not see. Their room and ports stay kept."""


class AccessGiver(Protocol):
    """A holder, as placement sees it."""

    def access(self, who: Applicant) -> Access | None:
        """Say which holds the pod may take, or why the pod must wait; `None` for a stranger.

        Every pod is asked about, so this must be quick, and change nothing. The holder learns that
        a hold was taken, or given back, in `Holder.changed`.
        """


class RoomAhead(Protocol):
    """The room that is kept from a later time, as placement sees it. See `holds/ahead.py`."""

    def strike_out(self, who: Applicant, totals: Floats) -> Floats:
        """Return the nodes' scores with zero for those that the applicant must stay off."""

    def vetoes(self, who: Applicant, among: Mask) -> list[tuple[Reason, Mask]]:
        """Return the nodes that the applicant must stay off, by reason."""

    def reason(self, who: Applicant, row: Row) -> Reason | None:
        """Say why the applicant must stay off this node, if so."""

    def reason_by_now(self, who: Applicant, row: Row) -> Reason | None:
        """Like `reason`, for a pod that was seated a while ago. Plans do not count."""

    def reason_by_devices(self, placed: Occupant) -> Reason | None:
        """Like `reason_by_now`, for the claimed devices that the pod was given then."""

    def room_for(self, who: Applicant, row: Row, most: int) -> int:
        """Return how many such pods, up to `most`, may enter the node."""


class AccessRegistry:
    """Asks every holder about an applicant, and passes on the news when an answer improves."""

    def __init__(self) -> None:
        self._givers: list[tuple[HoldPolicy | None, AccessGiver]] = []
        self.listeners: list[Callable[[Iterable[str]], None]] = []
        self.stand_in_listeners: list[Callable[[Callable[[Applicant], bool]], None]] = []
        self.remarkers: list[Callable[[Applicant], Iterable[tuple[Row, str]]]] = []
        """For `explain`: what holds have to do with the answers of these nodes."""

    def register(self, policy: HoldPolicy | None, giver: AccessGiver) -> None:
        """A giver with no policy offers no holds, and only sets terms."""
        self._givers.append((policy, giver))
        self._givers.sort(key=lambda each: -each[0].depth if each[0] else 1)

    def changed(self, pod_uids: Collection[str]) -> None:
        """Announce that these pods have better access, so that any that wait are tried again."""
        for listener in self.listeners:
            listener(pod_uids)

    def changed_for_stand_ins(self, is_affected: Callable[[Applicant], bool]) -> None:
        """Like `changed`, for stand-ins, whose UIDs no holder can know."""
        for listener in self.stand_in_listeners:
            listener(is_affected)

    def has_ordered_for(self, members: Iterable[Applicant]) -> bool:
        """Whether any of these pods has a share of a node on order.

        Their unit then waits for that node, and takes nobody's room.
        """
        givers = [giver for policy, giver in self._givers if policy and policy.yields_to_priority]
        granted = filter(None, (giver.access(who) for who in members for giver in givers))
        return any(h.row.presence is Presence.ORDERED for access in granted for h in access.holds)

    def to(self, who: Applicant, scope: Scope) -> list[Access]:
        found, takes = [], scope.takes
        for policy, giver in self._givers:
            if (takes is None or policy in takes) and (access := giver.access(who)) is not None:
                found.append(access)
        return found
