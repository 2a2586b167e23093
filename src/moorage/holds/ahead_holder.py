"""What a feature supplies for its hold sets with a start."""

from typing import TypeVar

from moorage.holds.hold_set import Holder, HoldSet
from moorage.ledger.occupants import Occupant
from moorage.placement.applicant import Applicant

T = TypeVar("T")


class AheadHolder(Holder[T]):
    """Says who else may enter the room of a set with a start, and whom it will evict."""

    def lets_in(self, held: HoldSet[T], who: Applicant) -> bool:
        """Whether the applicant need not mind the set. It must be quick, and change nothing."""
        return False

    def may_let_in(self, who: Applicant) -> bool:
        """False if `lets_in` is false for every set, which spares asking about each."""
        return True

    def evicts(self, held: HoldSet[T], occupant: Occupant) -> bool:
        """Whether the holder will see to it that the occupant is gone by the start."""
        return False

    def evicts_in_time(self, held: HoldSet[T], occupant: Occupant) -> bool:
        """Like `evicts`, if a newcomer came into its way only now.

        The holder must touch the node when the answer changes.
        """
        return self.evicts(held, occupant)

    def describe(self, held: HoldSet[T]) -> str:
        """Say for whom and from when the room is kept, to follow "node(s) were"."""
        raise NotImplementedError
