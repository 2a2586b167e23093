"""Ties the moves that make room for a unit to the holds that keep that room for it."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from moorage.cluster import Cluster
from moorage.cluster.tasks import Task
from moorage.disruption.moves.history import MEMORY_SECONDS
from moorage.disruption.moves.move import Move, MoveSet
from moorage.disruption.moves.moves import Moves
from moorage.holds.hold_set import Change, HoldSet
from moorage.holds.holds import Holds
from moorage.kube.meta import Ref
from moorage.kube.pod import Pod

_MOST_TRIES = 2
"""Sets of moves that may evict for one unit within `MEMORY_SECONDS`."""


class MoveSets:
    """Has each `MoveSet` follow the `HoldSet` of the unit that it makes room for.

    Those holds are the unit's own feature's, which records and restores them. If they end, the
    moves that have not evicted yet are given up. If a move is given up, the holds are ended, and
    the unit waits as it did before.
    """

    def __init__(self, cluster: Cluster, holds: Holds, moves: Moves) -> None:
        self._clock = cluster.clock
        self._tasks = cluster.tasks
        self._holds = holds
        self._moves = moves
        self._resumed: dict[str, MoveSet] = {}
        self._tries: dict[str, list[MoveSet]] = {}
        self._stuck: set[str] = set()
        moves.listeners.append(self._on_move)
        holds.listeners.append(self._on_any_set)

    def may_try(self, unit: Ref) -> bool:
        """Whether the unit may have more moves. Pods must not be evicted for it without end."""
        tries = self._tries.get(_key_of(unit), ())
        return sum(any(move.is_evicted for move in each.moves) for each in tries) < _MOST_TRIES

    def is_stuck(self, pod: Pod) -> bool:
        """Whether the pod's move failed lately, so that the next plan had better do without it."""
        return pod.metadata.uid in self._stuck

    def open(self, moves: Iterable[Move], room: HoldSet[Any]) -> None:
        """Have the room that these moves free recorded as its unit's, and only then let them go."""
        together = MoveSet(moves, _key_of(room.unit.owner))
        self._follow(together, room)
        task = self._record(together, room)
        self._tasks.start(task, doing="make room for", about=room.unit.owner)

    def resume(self, unit: str, move: Move) -> None:
        """Take in an earlier process's move. Its set is void unless the unit's holds are restored,
        which they are only if the unit still fits with just the moves that were on record."""
        self._resumed.setdefault(unit, MoveSet(unit=unit)).add(move)

    def _record(self, together: MoveSet, room: HoldSet[Any]) -> Task[None]:
        if (yield from self._holds.on_record(room)):
            together.is_room_recorded = True
            self._moves.wake(*together.moves)
        else:
            self._holds.end(room)

    def _follow(self, together: MoveSet, room: HoldSet[Any]) -> None:
        together.room = room
        room.listeners.append(partial(self._on_room, together))
        self._tries.setdefault(together.unit, []).append(together)
        self._clock.after(MEMORY_SECONDS, partial(self._forget_try, together))

    def _forget_try(self, together: MoveSet) -> None:
        tries = self._tries[together.unit]
        tries.remove(together)
        if not tries:
            del self._tries[together.unit]

    def _on_room(self, together: MoveSet, room: HoldSet[Any], change: Change) -> None:
        if not together.is_wanted:
            self._moves.wake(*together.moves)

    def _on_any_set(self, held: HoldSet[Any], change: Change) -> None:
        is_restored = self._resumed and change is Change.RESTORED and held.is_waiting
        if is_restored and (together := self._resumed.pop(_key_of(held.unit.owner), None)):
            together.is_room_recorded = True
            self._follow(together, held)

    def _on_move(self, move: Move, sign: int) -> None:
        if sign > 0 or (together := move.set) is None:
            return
        if together.room is None:
            self._resumed.pop(together.unit, None)
        elif together.is_wanted:
            self._stuck.add(move.uid)
            self._clock.after(MEMORY_SECONDS, partial(self._stuck.discard, move.uid))
            self._holds.end(together.room)


def _key_of(unit: Ref) -> str:
    """Return the name under which a move's record knows the unit."""
    return f"{unit.kind.name} {unit} {unit.uid}".strip()
