"""What whoever asked for a move has to say while the move is carried out."""

from moorage.cluster.sure_writes import Ended
from moorage.cluster.tasks import Until
from moorage.disruption.moves.move import Move
from moorage.kube.writes import Delete, Evict


class Sponsor:
    """Sets the terms of a move. As it stands, it has the pod evicted at once, with one try."""

    keeps_record = False
    """Whether the sponsor makes and deletes the move's Reservation, and sets the move's time
    limits by closing it. If so, the destination never changes."""

    def delay(self, move: Move) -> Until | None:
        """Return when to ask again, if the eviction must not be sent now."""
        return None

    def prepare(self, move: Move) -> type[Evict] | type[Delete]:
        """Hear that the pod is to be ended now, and return the means."""
        return Evict

    def tries_again(self, move: Move, ended: Ended) -> bool:
        """Hear that the eviction was not accepted, and return whether the move goes on."""
        return False
