"""Ties the moves that make room for a unit to the holds that keep that room for it."""

from collections.abc import Iterable
from functools import partial

from moorage.cluster.clock import Clock
from moorage.disruption.moves.history import MEMORY_SECONDS
from moorage.disruption.moves.move import Move, MoveSet
from moorage.disruption.moves.moves import Moves
from moorage.holds.departures import PATIENCE_SECONDS
from moorage.kube.meta import Ref
from moorage.kube.pod import Pod
from moorage.kube.times import seconds_of
from moorage.ledger.ledger import Ledger
from moorage.ledger.occupants import Hold, Occupant, Standing

_MOST_TRIES = 2
"""Sets of moves that may evict for one unit within `MEMORY_SECONDS`."""
_CHECK_SECONDS = 30


def key_of(unit: Ref) -> str:
    return f"{unit.kind.name} {unit} {unit.uid}".strip()


class MoveSets:
    """The holds are the unit's own feature's, which records them and restores them.

    If one of them goes, the moves that have not evicted yet are given up. If a move is given up,
    the holds are taken off the ledger, from which their feature learns that the unit waits anew.
    """

    def __init__(self, clock: Clock, ledger: Ledger, moves: Moves) -> None:
        self._clock = clock
        self._ledger = ledger
        self._moves = moves
        self._holds: dict[MoveSet, list[Hold]] = {}
        moves.listeners.append(self._note)
        self._by_hold: dict[Occupant, MoveSet] = {}
        self._resumed: dict[str, MoveSet] = {}
        self._tries: dict[str, list[MoveSet]] = {}
        self._stuck: set[str] = set()
        ledger.occupant_listeners.append(self._on_occupant)

    def may_try(self, unit: Ref) -> bool:
        """A unit that does not start after its moves must not have pods evicted for ever."""
        tries = self._tries.get(key_of(unit), ())
        return sum(any(move.is_evicted for move in each.moves) for each in tries) < _MOST_TRIES

    def is_stuck(self, pod: Pod) -> bool:
        """Whether its move failed lately, so that the next plan had better do without it."""
        return pod.metadata.uid in self._stuck

    def open(self, unit: Ref, moves: Iterable[Move], holds: Iterable[Hold]) -> MoveSet:
        """No pod is evicted before `note_record` is called."""
        clearing = MoveSet(moves, key_of(unit))
        self._keep(clearing, holds)
        return clearing

    def note_record(self, clearing: MoveSet) -> None:
        clearing.awaits_record = False
        self._moves.wake(*clearing.moves)

    def resume(self, unit: str, move: Move) -> None:
        """For a move that an earlier process began."""
        self._resumed.setdefault(unit, MoveSet(unit=unit)).add(move)

    def find_resumed_holds(self) -> None:
        """Call it once the other features have had their turns. A unit that has its holds by then
        was on record, and still fits with just the moves that were on record too."""
        if not self._resumed:
            return
        resumed, self._resumed = self._resumed, {}
        holds: dict[str, list[Hold]] = {unit: [] for unit in resumed}
        for occupant in (occupant for row in self._ledger.nodes for occupant in row.occupants):
            if (
                type(occupant) is Hold
                and occupant.standing is not None
                and not occupant.standing.now
            ):
                holds.get(key_of(occupant.owner), []).append(occupant)
        for unit, clearing in resumed.items():
            if holds[unit] and not clearing.is_void:
                self._keep(clearing, holds[unit])
                self.note_record(clearing)
            else:
                self._close(clearing)

    def _keep(self, clearing: MoveSet, holds: Iterable[Hold]) -> None:
        self._holds[clearing] = list(holds)
        self._by_hold |= dict.fromkeys(self._holds[clearing], clearing)
        self._tries.setdefault(clearing.unit, []).append(clearing)
        self._clock.after(MEMORY_SECONDS, partial(self._forget_try, clearing))
        self._check_later(clearing)

    def _forget_try(self, clearing: MoveSet) -> None:
        tries = self._tries[clearing.unit]
        tries.remove(clearing)
        if not tries:
            del self._tries[clearing.unit]

    def _check_later(self, clearing: MoveSet, *, is_vacant: bool = False) -> None:
        check = partial(self._check, clearing, was_vacant=is_vacant)
        self._clock.after(_CHECK_SECONDS, check)

    def _check(self, clearing: MoveSet, *, was_vacant: bool) -> None:
        """A pod that is stuck terminating must not keep the unit from other remedies."""
        if clearing.is_void:
            return
        now, rows = self._clock.now, dict.fromkeys(move.source for move in clearing.moves)
        rows |= dict.fromkeys(hold.row for hold in self._holds[clearing])
        pods = (
            occupant.pod for row in rows for occupant in row.occupants if type(occupant) is not Hold
        )
        awaited = {move.uid for move in clearing.moves}
        leaving = [pod for pod in pods if pod.is_leaving or pod.metadata.uid in awaited]
        is_moving = any(self._moves.is_open(move) for move in clearing.moves)
        is_late = any(p.metadata.uid in awaited and overdue_at(p, now) <= now for p in leaving)
        is_vacant = not (is_moving or any(overdue_at(pod, now) > now for pod in leaving))
        # The last pod may have ended just now, and the unit has yet to have its turn.
        if is_late or (is_vacant and was_vacant):
            self._release(clearing)
        else:
            self._check_later(clearing, is_vacant=is_vacant)

    def _note(self, move: Move, sign: int) -> None:
        if sign > 0 or (clearing := move.set) is None or clearing.is_void or not clearing.unit:
            return
        self._stuck.add(move.uid)
        self._clock.after(MEMORY_SECONDS, partial(self._stuck.discard, move.uid))
        self._release(clearing)

    def _release(self, clearing: MoveSet) -> None:
        holds = self._holds.get(clearing, ())
        self._close(clearing)
        for hold in holds:
            self._ledger.remove(hold)

    def _close(self, clearing: MoveSet) -> None:
        for hold in self._holds.pop(clearing, ()):
            self._by_hold.pop(hold, None)
        self._moves.void(clearing)

    def _on_occupant(self, occupant: Occupant, before: Standing | None) -> None:
        clearing = self._by_hold.get(occupant) if self._by_hold else None
        if clearing is not None and (occupant.standing is None or occupant.standing.now):
            self._close(clearing)


def overdue_at(pod: Pod, now: float) -> float:
    ends = pod.metadata.deletion_timestamp
    grace = pod.spec.termination_grace_period_seconds
    return (now + grace if ends is None else seconds_of(ends)) + PATIENCE_SECONDS
