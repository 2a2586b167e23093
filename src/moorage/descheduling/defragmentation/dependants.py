"""Holds whose pods need other pods to be where they are, by affinity or by spread."""

from collections.abc import Collection, Iterable

from moorage.disruption.moves.effort import Effort
from moorage.disruption.moves.moves import Moves
from moorage.ledger.affinity import PodSelector
from moorage.ledger.columns import View
from moorage.ledger.occupants import Hold
from moorage.ledger.shape import Shape
from moorage.placement.applicant import AS_STRANGER, Applicant
from moorage.placement.placer import Placer

_SOON = AS_STRANGER._replace(view=View.SOON)
_CHECK_EFFORT = 25


class Dependants:
    """Checks that a plan leaves each hold's pod the neighbours that it needs. The ledger keeps only
    the hold's room."""

    def __init__(self, placer: Placer, moves: Moves, effort: Effort) -> None:
        self._placer = placer
        self._ledger = placer.ledger
        self._moves = moves
        self._effort = effort
        self._earlier: list[Hold] = []

    def note_earlier_plans(self) -> None:
        """Take in the destinations and freed rooms of earlier plans, which must stay good too."""
        occupants = (occupant for row in self._ledger.nodes for occupant in row.occupants)
        self._earlier = [
            hold
            for hold in occupants
            if type(hold) is Hold and depends_on_others(hold.shape) and not hold.members
            if self._moves.is_destination(hold) or not (hold.standing and hold.standing.now)
            if self._is_good(hold)
        ]

    def survive(self, changed: Collection[Shape], destinations: Iterable[Hold | None]) -> bool:
        """Whether all the holds are still good, now that pods of these shapes have come or gone."""
        holds = (each for each in (*self._earlier, *destinations) if each and each.standing)
        return all(self._is_good(each) for each in holds if self._minds(each.shape, changed))

    def _minds(self, shape: Shape, changed: Collection[Shape]) -> bool:
        includes, needed = self._ledger.pod_counts.includes, _needed_peers(shape)
        return any(includes(peers, other.identity) for peers in needed for other in changed)

    def _is_good(self, hold: Hold) -> bool:
        self._effort.spent += _CHECK_EFFORT
        with self._ledger.transaction():
            self._ledger.lift((hold, *hold.around()))
            return not self._placer.check(Applicant(hold.pod, hold.shape), hold.row, _SOON)


def depends_on_others(shape: Shape) -> bool:
    return bool(_needed_peers(shape))


def _needed_peers(shape: Shape) -> list[PodSelector]:
    required = [each.peers for each in shape.affinity_terms if each.kind == "require"]
    return required + [each.peers for each in shape.spreads if each.is_hard]
