"""When each occupant of the ledger ends, as columns, so that a future is summed and not tried."""

import math
from collections.abc import Callable, Iterable

import numpy as np

from moorage.holds.ends import Ends, is_endless
from moorage.holds.policy import CLOSED_NODE, RESERVATION
from moorage.kube.pod import Pod
from moorage.ledger.arrays import Floats, grown
from moorage.ledger.ledger import Ledger
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Hold, Occupant, Standing

SOME_DAY = 1e300
"""The end of what has no limit but can end. What cannot end has infinity."""


class Timeline:
    """Keeps each occupant's row, end, priority and charge. It is filled when first asked.

    An end that has moved later since it was read makes a sum too hopeful, never too small. So a
    trial has the last word, and `reread` mends the rows of one that failed.
    """

    def __init__(self, ledger: Ledger, ends: Ends, priority_of: Callable[[Pod], int]) -> None:
        self._ledger = ledger
        self._ends = ends
        self._priority_of = priority_of
        self._is_filled = False
        self._changed: dict[Occupant, None] = {}
        self._slots: dict[Occupant, int] = {}
        self._spare: list[int] = []
        self._row, self._end, self._priority = np.zeros(0, np.int64), np.zeros(0), np.zeros(0)
        self._amounts: dict[str, Floats] = {}

    def end_of(self, occupant: Occupant) -> float:
        """Return when an occupant's room is free: a pod's returns to the holds around it."""
        end = self._ends.of_occupant(occupant)
        if end == math.inf and can_end(occupant):
            end = SOME_DAY
        hold = occupant.inside
        if hold is not None and hold.policy.after_use == "returns":
            return max(end, self.end_of(hold))
        return end

    def known_end(self, occupant: Occupant) -> float:
        """Return the end that was last read, even if the occupant has just left.

        It is minus infinity for one that came after the last search, and so delayed no plan.
        """
        slot = self._slots.get(occupant)
        return -math.inf if slot is None else float(self._end[slot])

    def times(self) -> Floats:
        """Return the known ends, sorted."""
        self._catch_up()
        return np.unique(self._end[self._end < SOME_DAY])

    def room(self, name: str, at: float, evicts_below: float) -> Floats:
        """Return the most of a resource that each node can have free at a time."""
        self._catch_up()
        column = self._ledger.columns[name]
        if name not in self._amounts:
            amounts = self._amounts[name] = np.zeros(len(self._end))
            amounts[list(self._slots.values())] = [_charge(each, name) for each in self._slots]
        is_gone = (self._end <= at) | (self._priority < evicts_below)
        freed = np.bincount(self._row, self._amounts[name] * is_gone, len(column.left))
        room: Floats = np.minimum(column.left + freed, column.capacity)
        return room

    def note(self, row: Row) -> None:
        """Hear that the ends on a node may have changed."""
        if self._is_filled:
            self._changed.update(dict.fromkeys(row.occupants))

    def reread(self, rows: Iterable[Row]) -> bool:
        """Read the ends on these nodes again, and return whether any had changed."""
        for row in rows:
            for occupant in row.occupants:
                if self.known_end(occupant) != self.end_of(occupant):
                    self._changed[occupant] = None
        return bool(self._changed)

    def _on_occupant(self, occupant: Occupant, before: Standing | None) -> None:
        if occupant.standing is None and occupant not in self._slots:
            self._changed.pop(occupant, None)
        else:
            self._changed[occupant] = None
        if occupant.inside is None and (before is None or before.inside is None):
            return
        for hold in (occupant.inside, before.inside if before else None):
            while hold is not None and hold.standing is not None:
                self._changed[hold] = None
                hold = hold.inside

    def _catch_up(self) -> None:
        if not self._is_filled:
            self._is_filled = True
            self._ledger.occupant_listeners.append(self._on_occupant)
            self._changed = {each: None for row in self._ledger.nodes for each in row.occupants}
        if not self._changed:
            return
        changed, self._changed = self._changed, {}
        gone = [self._slots.pop(each) for each in changed if each in self._slots]
        self._end[gone], self._priority[gone] = math.inf, math.inf
        self._spare += gone
        present = [each for each in changed if each.standing is not None]
        if len(present) > len(self._spare):
            self._grow(len(present))
        slots = [self._spare.pop() for _ in present]
        self._slots.update(zip(present, slots, strict=True))
        self._row[slots] = [each.row.index for each in present]
        self._end[slots] = [self.end_of(each) for each in present]
        self._priority[slots] = [self._priority_of(each.pod) for each in present]
        for name, amounts in self._amounts.items():
            amounts[slots] = [_charge(each, name) for each in present]

    def _grow(self, more: int) -> None:
        size = len(self._end)
        larger = size + max(more, size // 2)
        self._spare += range(size, larger)
        self._row = grown(self._row, larger)
        self._end = grown(self._end, larger, math.inf)
        self._priority = grown(self._priority, larger, math.inf)
        self._amounts = {name: grown(each, larger) for name, each in self._amounts.items()}


def _charge(occupant: Occupant, name: str) -> int:
    return occupant.charged.now.get(name) or occupant.charged.soon.get(name, 0)


def can_end(occupant: Occupant) -> bool:
    """Whether an occupant with no known end is likely to end some day."""
    if not isinstance(occupant, Hold):
        return occupant.pod.is_leaving or not is_endless(occupant.pod)
    if occupant.policy in (RESERVATION, CLOSED_NODE):
        return False
    return not any(is_endless(each.pod) for each in (occupant, *occupant.members))
