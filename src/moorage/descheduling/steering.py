"""Keeps a replacement from going elsewhere while the place held for it is good."""

from functools import partial
from typing import TYPE_CHECKING

from moorage.descheduling.moves import Move
from moorage.descheduling.pod_index import PodOwner, owner_of
from moorage.holds.policy import MOVE
from moorage.ledger.occupants import Hold
from moorage.placement.access import Access
from moorage.placement.applicant import Applicant

if TYPE_CHECKING:
    from moorage.descheduling.world import World

_PATIENCE_SECONDS = 30


class Steering:
    """Left to the Reservations, a replacement might take the place of a sibling that has not been
    evicted yet, or go elsewhere because the old pod repels it until that is gone."""

    def __init__(self, world: "World") -> None:
        self._world = world
        world.core.access.register(MOVE, self)

    def access(self, who: Applicant) -> Access | None:
        world = self._world
        if not world.moves or who.is_stand_in:
            return None
        awaited = [
            (move, hold)
            for move in world.moves.of_owner(owner_of(who.pod))
            if move.is_evicting and not move.is_overdue and (hold := world.moves.idle_hold(move))
        ]
        if not any(world.places.can_take(who.pod, move) for move, _ in awaited):
            return None
        among = world.ledger.nodes.named(tuple(hold.row.name for _, hold in awaited))
        holds = [hold for _, hold in sorted(awaited, key=lambda each: _unlikeness(who, *each))]
        return Access(
            holds, among=among, outside="node(s) were not where the pod is being moved to"
        )

    def follow(self, move: Move) -> None:
        """A pod that is stuck terminating must not keep its replacement waiting."""
        if move.destination is not None:
            wait = move.grace_seconds + _PATIENCE_SECONDS
            self._world.clock.after(wait, partial(self._let_go, move))

    def review(self, owner: PodOwner | None) -> None:
        """The owner's moves changed, so its waiting pods may have more freedom."""
        pods = self._world.pod_index.owned_by(owner) if owner else ()
        self._world.core.access.changed(
            [pod.metadata.uid for pod in pods if not pod.spec.node_name]
        )

    def _let_go(self, move: Move) -> None:
        move.is_overdue = True
        if self._world.moves.is_open(move):
            self.review(owner_of(move.pod))


def _unlikeness(who: Applicant, move: Move, hold: Hold) -> tuple[bool, ...]:
    """One controller's pods may differ, and a sibling may fit no place but its own."""
    new, old = who.pod.spec, move.pod.spec
    return (
        who.pod.metadata.name != move.pod.metadata.name,
        who.shape.requests != hold.shape.requests,
        (new.node_selector, new.affinity) != (old.node_selector, old.affinity),
        new.tolerations != old.tolerations,
    )
