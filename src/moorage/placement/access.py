"""How a feature tells placement which of its holds a pod may take."""

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple, Protocol

from moorage.ledger.arrays import Mask
from moorage.ledger.hold_policy import HoldPolicy
from moorage.ledger.nodes import Presence, Row
from moorage.ledger.occupants import Hold
from moorage.placement.applicant import Applicant, Scope


class Access(NamedTuple):
    """What one keeper grants a pod, and asks of it."""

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
    """Holds whose labels, terms and ports it does not see. Their room stays kept."""


class AccessGiver(Protocol):
    def access(self, who: Applicant) -> Access | None:
        """`None` for a stranger, and quickly: every pod is asked about. It changes nothing.

        The keeper learns that a hold was taken, or given back, from the ledger's listeners.
        """


class AccessRegistry:
    def __init__(self) -> None:
        self._keepers: list[tuple[HoldPolicy, AccessGiver]] = []
        self.listeners: list[Callable[[Iterable[str]], None]] = []
        self.stand_in_listeners: list[Callable[[Callable[[Applicant], bool]], None]] = []
        self.remarkers: list[Callable[[Applicant], Iterable[tuple[Row, str]]]] = []
        """For `explain`: what holds have to do with the answers of these nodes."""

    def register(self, kind: HoldPolicy, keeper: AccessGiver) -> None:
        self._keepers.append((kind, keeper))
        self._keepers.sort(key=lambda each: -each[0].depth)

    def changed(self, pod_uids: Collection[str]) -> None:
        """The terms for these pods are better now, so any that wait are tried again."""
        for listener in self.listeners:
            listener(pod_uids)

    def changed_for_stand_ins(self, is_affected: Callable[[Applicant], bool]) -> None:
        """Like `changed`, for pods that no keeper can know of, as they exist only in memory."""
        for listener in self.stand_in_listeners:
            listener(is_affected)

    def has_ordered_for(self, members: Iterable[Applicant]) -> bool:
        """A unit with a share of a node on order waits for that, and takes nobody's room."""
        givers = [giver for kind, giver in self._keepers if kind.yields_to_priority]
        granted = filter(None, (giver.access(who) for who in members for giver in givers))
        return any(h.row.presence is Presence.ORDERED for terms in granted for h in terms.holds)

    def to(self, who: Applicant, scope: Scope) -> list[Access]:
        found, takes = [], scope.takes
        for kind, keeper in self._keepers:
            if (takes is None or kind in takes) and (terms := keeper.access(who)) is not None:
                found.append(terms)
        return found
