"""The hold sets with a start, laid out as arrays for placement."""

import math
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from moorage.holds.ahead_holder import AheadHolder
from moorage.holds.forecast import Spare
from moorage.holds.hold_set import HoldSet
from moorage.ledger.arrays import Floats
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Hold


class AheadTable:
    """One line for each set on each node, as columns, so that a pod is held against all at once."""

    def __init__(
        self,
        on_rows: dict[Row, dict[HoldSet[Any], list[Hold]]],
        holders: Iterable[AheadHolder[Any]],
    ) -> None:
        self.lines = [(row, held) for row, sets in on_rows.items() for held in sets]
        self.sets = list(dict.fromkeys(held for _, held in self.lines))
        self.holders = list(dict.fromkeys(holders))
        numbers = {held: number for number, held in enumerate(self.sets)}
        self.row = np.array([row.index for row, _ in self.lines], np.int64)
        self.set = np.array([numbers[held] for _, held in self.lines], np.int64)
        self.start = np.array([held.span.start for held in self.sets])[self.set]
        self.starts = sorted(held.span.start for held in self.sets)
        self.open: dict[Hashable, Floats] = {}
        """For a sort of pod, 1 for each node that it may enter and 0 for the others."""
        self.is_stale = np.ones(len(self.lines), np.bool_)
        self.spare: dict[Hashable, Floats] = {}
        self.lines_of: dict[int, list[int]] = {}
        for line, (row, _) in enumerate(self.lines):
            self.lines_of.setdefault(row.index, []).append(line)

    def put(self, line: int, spare: Spare) -> None:
        for name in spare.keys() - self.spare.keys():
            self.spare[name] = np.full(len(self.lines), math.inf)
        for name, column in self.spare.items():
            column[line] = spare.get(name, math.inf)
        self.is_stale[line] = False

    def note_changed(self, rows: Iterable[int] | None) -> None:
        """Mark the lines of these nodes as stale, or with `None` all lines."""
        if rows is None:
            self.is_stale[:] = True
            self.open.clear()
            return
        for index in rows:
            if index in self.lines_of:
                self.is_stale[self.lines_of[index]] = True
                self.open.clear()
