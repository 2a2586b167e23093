"""The holds with a start, as the choice of devices sees them. `holds/ahead.py` keeps them."""

from collections.abc import Iterable, Sequence
from typing import Protocol

from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Hold, Occupant
from moorage.placement.applicant import Applicant
from moorage.placement.refusal import Reason


class DevicesAhead(Protocol):
    """The devices that are kept from a later time."""

    def ended_on(self, row: Row) -> Sequence[Occupant] | None:
        """In a trial of a later time, return the node's occupants that have ended by then."""

    def devices_against(self, who: Applicant) -> list[tuple[Reason, Sequence[Hold]]]:
        """Return, set by set, the holds whose devices the applicant would outlast the start of."""

    def holds_on(self, who: Applicant, row: Row) -> Iterable[tuple[Hold, bool]]:
        """Return a node's holds that have a start, each with whether the applicant outlasts it."""
