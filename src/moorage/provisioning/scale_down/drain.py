"""One node's drain, from when every pod has a place until the node goes or is reopened."""

import math
from collections.abc import Callable

from moorage.cluster.sure_writes import Ended, PodEnd
from moorage.cluster.tasks import Task, Until
from moorage.disruption.moves.move import Move, MoveSet
from moorage.disruption.moves.sponsor import Sponsor
from moorage.feature import Core
from moorage.holds.closed_nodes import ClosedNodes
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import PlacedPod
from moorage.provisioning.groups.state import NodeGroupState
from moorage.provisioning.scale_down.removal import Removal

_PATIENCE_SECONDS = 300
"""Beyond the longest grace period. A node that is still not empty then is reopened."""


class Drain(Sponsor):
    """Has a node tainted once all its pods' places are on record, and only then lets them go."""

    def __init__(
        self,
        core: Core,
        removal: Removal,
        closed: ClosedNodes,
        group: NodeGroupState,
        moves: list[Move],
        *,
        delay_after_taint: float,
        wake: Callable[[], object],
    ) -> None:
        """Start a drain of moves that have begun. `wake` asks for a call of `advance`."""
        self.row: Row = moves[0].source
        self._cluster = core.cluster
        self._clock = core.cluster.clock
        self._mover = mover = core.shared_mover()
        self._removal = removal
        self._closed = closed
        self._group = group
        self._moves = moves
        self._delay_after_taint = delay_after_taint
        self._wake = wake
        self._is_tainting = False
        self._removable_at = math.inf
        longest = max(move.grace_seconds for move in moves)
        self._deadline = self._clock.now + longest + delay_after_taint + _PATIENCE_SECONDS
        self._refusal = ""
        MoveSet(moves)
        for move in moves:
            mover.commit(move)
        removal.set_aside(group, self.row.name)
        for move in moves:
            mover.carry(move, self)

    def delay(self, move: Move) -> Until | None:
        if not self._is_tainting:
            self._is_tainting = True
            self._cluster.tasks.start(self._taint(), doing="taint node", about=self.row.name)
        if self._removable_at < math.inf and not self._obstacle():
            return None
        self._wake()
        return Until()

    def tries_again(self, move: Move, ended: Ended) -> bool:
        if ended.answer is PodEnd.REFUSED:
            self._refusal = f"the eviction of {move.pod.ref} was refused: {ended.message}"
        return False

    def advance(self) -> float | None:
        """Remove or reopen the node if it is time to. Return when to ask again, unless over."""
        name, now = self.row.name, self._clock.now
        if self._removal.is_unneeded(name) and self._removable_at < math.inf:
            if now < self._removable_at:
                return self._removable_at
            self._removal.finish(name)
            self._cluster.counters["nodes", "drained"] += 1
        elif obstacle := self._obstacle() or self._straggler():
            self._give_up(obstacle)
        elif now >= self._deadline:
            self._give_up("it did not become empty in time")
        else:
            return self._deadline
        return None

    def _taint(self) -> Task[None]:
        if (yield from self._removal.taint(self.row.node)):
            self._removable_at = self._clock.now + self._delay_after_taint
        self._mover.moves.wake(*self._moves)
        self._wake()

    def _obstacle(self) -> str:
        name, removal = self.row.name, self._removal
        is_going = removal.going.get(name) is self._group and removal.could_go_if_empty(self.row)
        if not (is_going and removal.removable(self._group, [name])):
            return "it can no longer be removed"
        return self._refusal

    def _straggler(self) -> str:
        for each in filter(self._closed.is_load, self.row.occupants):
            is_going = each.pod.is_leaving or self._mover.moves.of(each.pod) is not None
            if isinstance(each, PlacedPod) and not is_going:
                return f"pod {each.pod.ref} stays"
        return ""

    def _give_up(self, why: str) -> None:
        self._refusal = why
        for move in self._moves:
            if self._mover.moves.is_open(move) and not move.is_sent:
                self._mover.close(move)
        if self.row.name in self._removal.going:
            self._removal.reopen([self.row.name])
            message = f"the drain of node {self.row.name} has ended: {why}"
            self._cluster.outbox.warn(self._group.ref, "ScaleDownFailed", message, action="Scale")
