"""Ties the moves that make room for a unit to the holds that keep that room for it."""

from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING

from moorage.descheduling.history import MEMORY_SECONDS
from moorage.descheduling.moves import Move, Purpose
from moorage.disruption.preemption.eligibility import overdue_at
from moorage.kube.meta import Ref
from moorage.kube.pod import Pod
from moorage.ledger.occupants import Hold, Occupant, Standing

if TYPE_CHECKING:
    from moorage.descheduling.world import World

_MOST_TRIES = 2
"""Sets of moves that may evict for one unit within `MEMORY_SECONDS`."""
_CHECK_SECONDS = 30


def key_of(unit: Ref) -> str:
    return f"{unit.kind.name} {unit} {unit.uid}".strip()


class Clearing:
    def __init__(self, unit: str) -> None:
        self.purpose = Purpose(unit)
        self.moves: list[Move] = []
        self.holds: list[Hold] = []


class Clearings:
    """The holds are the unit's own feature's, which records them and restores them.

    If one of them goes, the moves that have not evicted yet are given up. If a move is given up,
    the holds are taken off the ledger, from which their feature learns that the unit waits anew.
    """

    def __init__(self, world: "World") -> None:
        self._world = world
        self._by_hold: dict[Occupant, Clearing] = {}
        self._resumed: dict[str, Clearing] = {}
        self._tries: dict[str, list[Clearing]] = {}
        self._stuck: set[str] = set()
        world.ledger.occupant_listeners.append(self._on_occupant)

    def may_try(self, unit: Ref) -> bool:
        """A unit that does not start after its moves must not have pods evicted for ever."""
        tries = self._tries.get(key_of(unit), ())
        return sum(any(move.is_evicted for move in each.moves) for each in tries) < _MOST_TRIES

    def is_stuck(self, pod: Pod) -> bool:
        """Whether its move failed lately, so that the next plan had better do without it."""
        return pod.metadata.uid in self._stuck

    def open(self, unit: Ref, moves: Iterable[Move], holds: Iterable[Hold]) -> Clearing:
        """No pod is evicted before `note_record` is called."""
        clearing = Clearing(key_of(unit))
        for move in moves:
            self._join(clearing, move)
        self._keep(clearing, holds)
        return clearing

    def note_record(self, clearing: Clearing) -> None:
        clearing.purpose.is_recorded = True
        _wake(clearing)

    def resume(self, unit: str, move: Move) -> None:
        """For a move that an earlier process began."""
        self._join(self._resumed.setdefault(unit, Clearing(unit)), move)

    def find_resumed_holds(self) -> None:
        """Call it once the other features have had their turns. A unit that has its holds by then
        was on record, and still fits with just the moves that were on record too."""
        if not self._resumed:
            return
        resumed, self._resumed = self._resumed, {}
        holds: dict[str, list[Hold]] = {unit: [] for unit in resumed}
        for occupant in (
            occupant for row in self._world.ledger.nodes for occupant in row.occupants
        ):
            if (
                type(occupant) is Hold
                and occupant.standing is not None
                and not occupant.standing.now
            ):
                holds.get(key_of(occupant.owner), []).append(occupant)
        for unit, clearing in resumed.items():
            if holds[unit] and not clearing.purpose.is_void:
                self._keep(clearing, holds[unit])
                self.note_record(clearing)
            else:
                self._close(clearing)

    def _join(self, clearing: Clearing, move: Move) -> None:
        move.purpose = clearing.purpose
        clearing.moves.append(move)
        move.if_given_up.append(partial(self._on_given_up, clearing, move))

    def _keep(self, clearing: Clearing, holds: Iterable[Hold]) -> None:
        clearing.holds = list(holds)
        self._by_hold |= dict.fromkeys(clearing.holds, clearing)
        self._tries.setdefault(clearing.purpose.unit, []).append(clearing)
        self._world.clock.after(MEMORY_SECONDS, partial(self._forget_try, clearing))
        self._check_later(clearing)

    def _forget_try(self, clearing: Clearing) -> None:
        tries = self._tries[clearing.purpose.unit]
        tries.remove(clearing)
        if not tries:
            del self._tries[clearing.purpose.unit]

    def _check_later(self, clearing: Clearing, *, is_vacant: bool = False) -> None:
        check = partial(self._check, clearing, was_vacant=is_vacant)
        self._world.clock.after(_CHECK_SECONDS, check)

    def _check(self, clearing: Clearing, *, was_vacant: bool) -> None:
        """A pod that is stuck terminating must not keep the unit from other remedies."""
        if clearing.purpose.is_void:
            return
        now, rows = self._world.clock.now, dict.fromkeys(move.source for move in clearing.moves)
        rows |= dict.fromkeys(hold.row for hold in clearing.holds)
        pods = (
            occupant.pod for row in rows for occupant in row.occupants if type(occupant) is not Hold
        )
        awaited = {move.uid for move in clearing.moves}
        leaving = [pod for pod in pods if pod.is_leaving or pod.metadata.uid in awaited]
        is_moving = any(self._world.moves.is_open(move) for move in clearing.moves)
        is_late = any(p.metadata.uid in awaited and overdue_at(p, now) <= now for p in leaving)
        is_vacant = not (is_moving or any(overdue_at(pod, now) > now for pod in leaving))
        # The last pod may have ended just now, and the unit has yet to have its turn.
        if is_late or (is_vacant and was_vacant):
            self._release(clearing)
        else:
            self._check_later(clearing, is_vacant=is_vacant)

    def _on_given_up(self, clearing: Clearing, move: Move) -> None:
        if clearing.purpose.is_void:
            return
        self._stuck.add(move.uid)
        self._world.clock.after(MEMORY_SECONDS, partial(self._stuck.discard, move.uid))
        self._release(clearing)

    def _release(self, clearing: Clearing) -> None:
        self._close(clearing)
        for hold in clearing.holds:
            self._world.ledger.remove(hold)

    def _close(self, clearing: Clearing) -> None:
        clearing.purpose.is_void = True
        for hold in clearing.holds:
            self._by_hold.pop(hold, None)
        _wake(clearing)

    def _on_occupant(self, occupant: Occupant, before: Standing | None) -> None:
        clearing = self._by_hold.get(occupant) if self._by_hold else None
        if clearing is not None and (occupant.standing is None or occupant.standing.now):
            self._close(clearing)


def _wake(clearing: Clearing) -> None:
    for move in clearing.moves:
        if move.wake is not None:
            move.wake()
