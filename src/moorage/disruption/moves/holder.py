"""The holder of moves' destinations."""

from collections.abc import Callable, Iterable
from functools import partial

from moorage.cluster.clock import Clock
from moorage.disruption.moves.destinations import Destinations
from moorage.disruption.moves.move import Move
from moorage.disruption.moves.moves import Moves
from moorage.disruption.moves.pod_index import PodIndex, PodOwner, owner_of
from moorage.holds.hold_set import Change, Holder, HoldSet, Recorded
from moorage.holds.policy import MOVE
from moorage.ledger.occupants import Hold, Occupant
from moorage.placement.access import Access
from moorage.placement.applicant import Applicant
from moorage.placement.placer import Placer

_PATIENCE_SECONDS = 30


class MoveHolder(Holder[Move]):
    """Gives a replacement access to the destinations of its evicted siblings, and to no others.

    Left to the Reservations, a replacement might take the place of a sibling that has not been
    evicted yet, or go elsewhere because the old pod repels it until that is gone.

    A destination's record is a Reservation, to which its set is transferred. So after a restart
    the room is back with the Reservations, and only the moves have to be begun again.
    """

    policy = MOVE

    def __init__(
        self,
        clock: Clock,
        placer: Placer,
        moves: Moves,
        destinations: Destinations,
        pod_index: PodIndex,
        resume: Callable[[], object],
    ) -> None:
        self._resume = resume
        self._clock = clock
        self._nodes = placer.ledger.nodes
        self._access = placer.access
        self._moves = moves
        self._destinations = destinations
        self._pod_index = pod_index

    def recorded(self) -> Iterable[Recorded[Move]]:
        self._resume()
        return ()

    def changed(self, held: HoldSet[Move], change: Change, by: Occupant | None) -> None:
        # A destination that was found after the eviction may be taken before it is on record.
        if change is Change.USED and by is not None:
            self._moves.note_arrival(held.subject, by.pod.metadata.namespace, by.pod.metadata.name)

    def access(self, who: Applicant) -> Access | None:
        moves = self._moves
        if not moves or who.is_stand_in:
            return None
        awaited = [
            (move, hold)
            for move in moves.of_owner(owner_of(who.pod))
            if move.is_sent
            and self._clock.now < move.overdue_at
            and (hold := moves.idle_hold(move))
        ]
        if not any(self._destinations.can_take(who.pod, move) for move, _ in awaited):
            return None
        among = self._nodes.named(tuple(hold.row.name for _, hold in awaited))
        holds = [hold for _, hold in sorted(awaited, key=lambda each: _unlikeness(who, *each))]
        return Access(
            holds, among=among, outside="node(s) were not where the pod is being moved to"
        )

    def follow(self, move: Move) -> None:
        """Stop steering an evicted pod's replacement, should that pod be stuck terminating."""
        if move.destination is not None:
            move.overdue_at = self._clock.now + move.grace_seconds + _PATIENCE_SECONDS
            self._clock.at(move.overdue_at, partial(self._let_go, move))

    def review(self, owner: PodOwner | None) -> None:
        """Have the owner's waiting pods tried again, as its moves have changed."""
        pods = self._pod_index.owned_by(owner) if owner else ()
        self._access.changed([pod.metadata.uid for pod in pods if not pod.spec.node_name])

    def _let_go(self, move: Move) -> None:
        if self._moves.is_open(move):
            self.review(owner_of(move.pod))


def _unlikeness(who: Applicant, move: Move, hold: Hold) -> tuple[bool, ...]:
    """Sort a replacement's own place first, as one controller's pods may differ."""
    new, old = who.pod.spec, move.pod.spec
    return (
        who.pod.metadata.name != move.pod.metadata.name,
        who.shape.requests != hold.shape.requests,
        (new.node_selector, new.affinity) != (old.node_selector, old.affinity),
        new.tolerations != old.tolerations,
    )
