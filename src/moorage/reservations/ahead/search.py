"""Finds room that is sure to be free throughout a booking."""

from bisect import bisect_left
from collections.abc import Collection

from moorage.feature import Core
from moorage.holds.hold_set import Span
from moorage.holds.policy import BOOKING
from moorage.ledger.arrays import Mask
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Hold
from moorage.placement.applicant import AS_STRANGER, Applicant
from moorage.placement.placing import place_unit
from moorage.placement.refusal import Refusal
from moorage.placement.units import PodSet, Shortfall, Unit

_MOST_TRIED_IN_TURN = 16
_OUTSIDE = "node(s) were not of the flavor"


class BookingSearch:
    """Looks for room for one unit of Reservations. It changes nothing."""

    def __init__(self, core: Core, unit: Unit, outranking: Applicant | None) -> None:
        """With `outranking`, the plans that give way to that applicant are overlooked."""
        self._core = core
        self._unit = unit
        self._outranking = outranking
        self._booker = booker = core.quota_booker
        found = booker.nodes_by_flavor(unit.pod_sets[0].who.pod) if booker else None
        self.fault = found if isinstance(found, str) else ""
        """What is wrong with the queue that the unit names, whatever the time."""
        self._choices: list[Mask | None] = [*found] if isinstance(found, list) else [None]

    def keep_quota_of(self, row: Row) -> None:
        """Search only where the quota that the unit has for that node is good."""
        self._booker = None
        self._choices = [each for each in self._choices if each is None or each[row.index]]

    def room(self, span: Span) -> list[tuple[PodSet, Hold]] | Shortfall:
        """Return holds for the span, which are not on the ledger.

        The nodes that have no set ahead are first taken as they are now. That is much quicker, and
        room that is free already depends on nobody's ending in time.
        """
        kept = dict.fromkeys(row for held in self._core.ahead for row in held.rows)
        placed = self._attempt(span, kept)
        return self._attempt(span, None) if isinstance(placed, Shortfall) else placed

    def later_start(self, span: Span, *, not_before: float) -> float | None:
        """Return a later time from which there would be room for as long, if there is one.

        It is the earliest, unless many things end and other bookings leave gaps among them.
        """

        def has_room(start: float) -> bool:
            moved = Span(start, start + (span.until - span.start))
            return not isinstance(self._attempt(moved, None), Shortfall)

        times = self._core.ahead.times(after=not_before)
        if not_before > span.start:
            times.insert(0, not_before)
        if len(times) > _MOST_TRIED_IN_TURN:
            times = times[bisect_left(times, True, key=has_room) :][:1]
        return next(filter(has_room, times), None)

    def _attempt(
        self, span: Span, rows: Collection[Row] | None
    ) -> list[tuple[PodSet, Hold]] | Shortfall:
        core, short = self._core, None
        for among in self._choices:
            unit = self._unit._replace(scope=AS_STRANGER._replace(among=among, outside=_OUTSIDE))
            with core.ahead.at(span, self._outranking, rows):
                placed = place_unit(core.placer, unit, core.holds.seat(BOOKING, unit))
            if isinstance(placed, Shortfall):
                short = short or placed
            elif self._booker and (lack := self._booker.lack(placed, span)):
                short = Shortfall(0, unit.needed, None, Refusal.because(lack))
            else:
                return placed
        return short or Shortfall(0, self._unit.needed, None, Refusal.because(_OUTSIDE))
