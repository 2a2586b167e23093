"""What the profiles have in common during a pass."""

from collections.abc import Iterator

from moorage.descheduling.framework.policy import DeschedulerPolicy
from moorage.descheduling.framework.tally import PassTally
from moorage.disruption.moves.move import Move
from moorage.disruption.moves.moves import Moves
from moorage.ledger.arrays import Mask
from moorage.ledger.occupants import PlacedPod


class Defender:
    """A plugin that follows all moves during a pass, and defends its rule against them."""

    profile_name: str

    @property
    def name(self) -> str:
        return type(self).__name__

    def survey(self) -> Iterator[None]:
        """Take stock of the cluster. Every plugin does, before any of them evicts."""
        return iter(())

    def note(self, move: Move, sign: int) -> None:
        """Hear that a move began (1) or was given up (-1) during the pass."""

    def forbids(self, occupant: PlacedPod) -> Mask | None:
        """Return the nodes to which moving this pod would create or deepen a violation."""
        return None

    def forget(self) -> None:
        """Drop what was learnt in the pass that is now over."""


class PassState:
    """The policy, the tally of the present pass, and the defenders of all profiles."""

    def __init__(self, policy: DeschedulerPolicy, moves: Moves) -> None:
        self.policy = policy
        self.tally = PassTally(policy.limits)
        self.defenders: list[Defender] = []
        self.is_planning = False
        """The pass stands alone, and is for people to read."""
        moves.listeners.append(self._note)

    def renew_tally(self) -> PassTally:
        self.tally = PassTally(self.policy.limits)
        return self.tally

    def _note(self, move: Move, sign: int) -> None:
        for defender in self.defenders:
            defender.note(move, sign)
        if sign < 0:
            self.tally.refund(move)
