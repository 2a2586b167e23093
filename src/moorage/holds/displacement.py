"""Holds that give way to a unit of higher priority: nominations and shares of new nodes."""

from collections.abc import Collection

from moorage.holds.holds import Holds
from moorage.holds.soundness import still_fits
from moorage.kube.meta import Ref
from moorage.ledger.nodes import Presence
from moorage.ledger.occupants import Hold, Occupant, Standing
from moorage.placement.applicant import ANYWHERE
from moorage.placement.placer import Spot
from moorage.placement.placing import place_unit
from moorage.placement.units import C, PodSet, Seat, Shortfall, Unit


class Displacement:
    """Finds the holds that a unit outranks, and ends those whose room it has taken."""

    def __init__(self, holds: Holds) -> None:
        self._holds = holds
        self._placer = holds.placer
        self._ledger = holds.placer.ledger
        self._yielding: dict[Hold, None] = {}
        self._ledger.hold_listeners.append(self._on_occupant)

    def lesser(self, owner: Ref, priority: int) -> list[Hold]:
        """Return the idle holds of others, on nodes that are there, that yield to this priority.

        To see the nodes without them, give them to `Ledger.lift` in a transaction.
        """
        return [
            hold
            for hold in self._yielding
            if hold.priority < priority
            and hold.standing is not None
            and hold.row.presence is Presence.PRESENT
            and hold.owner != owner
            and not hold.members
        ]

    def displace(self, unit: Unit, seat: Seat[C]) -> list[tuple[PodSet, C]] | None:
        """Seat the unit in room that is free but for lesser holds, and end those that it needs."""
        if not (lesser := self.lesser(unit.owner, unit.priority)):
            return None
        spots: dict[Occupant, Spot] = {}

        def try_seat(pod_set: PodSet, spot: Spot) -> C:
            spots[occupant := seat(pod_set, spot)] = spot
            return occupant

        with self._ledger.transaction():
            self._ledger.lift(lesser)
            tried = place_unit(self._placer, unit, try_seat)
        if isinstance(tried, Shortfall):
            return None
        placed = [(pod_set, seat(pod_set, spots[occupant])) for pod_set, occupant in tried]
        self.oust(unit, [occupant for _, occupant in placed])
        return placed

    def oust(self, unit: Unit, seated: Collection[Occupant]) -> bool:
        """End each lesser set that the unit's new occupants leave no room for, the least important
        and newest first. Return whether any was ended."""
        by_owner: dict[Ref, list[Hold]] = {}
        newest_first = self.lesser(unit.owner, unit.priority)[::-1]
        for hold in sorted(newest_first, key=lambda each: each.priority):
            by_owner.setdefault(hold.owner, []).append(hold)
        rows = {each.row for each in seated}
        is_social = any(each.shape.affinity_terms for each in seated)
        has_ousted = False
        for holds in by_owner.values():
            held = self._holds.set_of.get(holds[0])
            scope = held.unit.scope if held else ANYWHERE
            near = (
                h
                for h in holds
                if h.row in rows or is_social or h.shape.affinity_terms or h.allocation.claims
            )
            if not all(still_fits(self._placer, hold, scope) for hold in near):
                has_ousted = True
                for hold in holds:
                    self._holds.lose(hold)
        return has_ousted

    def _on_occupant(self, occupant: Occupant, before: Standing | None) -> None:
        if type(occupant) is Hold and occupant.policy.yields_to_priority:
            if occupant.standing is None:
                self._yielding.pop(occupant, None)
            else:
                self._yielding[occupant] = None
