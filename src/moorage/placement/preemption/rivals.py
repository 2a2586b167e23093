"""Nominations, which a unit of higher priority may displace."""

from collections.abc import Collection

from moorage.kube.meta import Ref
from moorage.ledger.claims import Claim, Hold, HoldKind, Standing
from moorage.ledger.nodes import Presence
from moorage.placement.placer import Placer
from moorage.placement.preemption.planner import still_fits
from moorage.placement.preemption.residents import Residents


class Rivals:
    def __init__(self, placer: Placer, residents: Residents) -> None:
        self._placer = placer
        self._residents = residents
        self._nominated: dict[Hold, None] = {}
        """Preemptors', and the shares of ordered nodes."""
        placer.ledger.claim_listeners.append(self._on_claim)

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

    def oust(self, owner: Ref, priority: int, claims: Collection[Claim]) -> list[Hold]:
        """Each lesser nomination that these new claims leave no room for goes whole."""
        ousted: list[Hold] = []
        by_owner: dict[Ref, list[Hold]] = {}
        newest_first = self.of(owner, priority)[::-1]
        for hold in sorted(newest_first, key=lambda each: each.priority):
            by_owner.setdefault(hold.owner, []).append(hold)
        rows = {claim.row for claim in claims}
        is_social = any(claim.shape.stances for claim in claims)
        for holds in by_owner.values():
            near = (h for h in holds if h.row in rows or is_social or h.shape.stances)
            if not all(still_fits(self._placer, hold) for hold in near):
                for hold in holds:
                    self._placer.ledger.remove(hold)
                ousted += holds
        return ousted

    def _on_claim(self, claim: Claim, before: Standing | None) -> None:
        if type(claim) is Hold and claim.kind is HoldKind.NOMINATION:
            if claim.standing is None:
                self._nominated.pop(claim, None)
            else:
                self._nominated[claim] = None
                self._residents.note_priority(claim.priority)
