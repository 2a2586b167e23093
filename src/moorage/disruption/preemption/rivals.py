"""Nominations, which a unit of higher priority may displace."""

from collections.abc import Collection

from moorage.disruption.preemption.candidates import Candidates
from moorage.disruption.preemption.planner import still_fits
from moorage.kube.meta import Ref
from moorage.ledger.nodes import Presence
from moorage.ledger.occupants import Hold, Occupant, Standing
from moorage.placement.placer import Placer


class Rivals:
    def __init__(self, placer: Placer, residents: Candidates) -> None:
        self._placer = placer
        self._residents = residents
        self._nominated: dict[Hold, None] = {}
        """Preemptors', and the shares of ordered nodes."""
        placer.ledger.occupant_listeners.append(self._on_occupant)

    def of(self, owner: Ref, priority: int) -> list[Hold]:
        return [
            hold
            for hold in self._nominated
            if hold.priority < priority
            and hold.standing is not None
            and hold.row.presence is Presence.PRESENT
            and hold.owner != owner
            and not hold.members
        ]

    def oust(self, owner: Ref, priority: int, occupants: Collection[Occupant]) -> list[Hold]:
        """Each lesser nomination that these new occupants leave no room for goes whole."""
        ousted: list[Hold] = []
        by_owner: dict[Ref, list[Hold]] = {}
        newest_first = self.of(owner, priority)[::-1]
        for hold in sorted(newest_first, key=lambda each: each.priority):
            by_owner.setdefault(hold.owner, []).append(hold)
        rows = {occupant.row for occupant in occupants}
        is_social = any(occupant.shape.affinity_terms for occupant in occupants)
        for holds in by_owner.values():
            near = (h for h in holds if h.row in rows or is_social or h.shape.affinity_terms)
            if not all(still_fits(self._placer, hold) for hold in near):
                for hold in holds:
                    self._placer.ledger.remove(hold)
                ousted += holds
        return ousted

    def _on_occupant(self, occupant: Occupant, before: Standing | None) -> None:
        if type(occupant) is Hold and occupant.policy.yields_to_priority:
            if occupant.standing is None:
                self._nominated.pop(occupant, None)
            else:
                self._nominated[occupant] = None
                self._residents.note_priority(occupant.priority)
