"""Nodes in the order of what preemption is thought to cost on them."""

import heapq
from collections.abc import Iterator, Sequence

import numpy as np

from moorage.ledger.arrays import Floats, Ints

Entry = tuple[float, ...]
"""The parts of a cost, the place of the node's name in the alphabet, and its row."""


class Shortlist:
    """Nodes by their likely cost, the cheapest first.

    Most searches end at the first few nodes, so the rest are sorted only if asked for.
    """

    def __init__(self, columns: Sequence[Floats | Ints]) -> None:
        self._table = np.array(columns, np.float64)
        self._unread = self._in_order(np.arange(self._table.shape[1]), 0)
        self._next = next(self._unread, None)
        self._heap: list[Entry] = []

    def __len__(self) -> int:
        """How many nodes the list began with."""
        return len(self._table[0])

    @property
    def first(self) -> Entry | None:
        if self._next is not None and (not self._heap or self._next < self._heap[0]):
            heapq.heappush(self._heap, self._next)
            self._next = next(self._unread, None)
        return self._heap[0] if self._heap else None

    def drop_first(self) -> None:
        heapq.heappop(self._heap)

    def add(self, entry: Entry) -> None:
        heapq.heappush(self._heap, entry)

    def _in_order(self, among: Ints, part: int) -> Iterator[Entry]:
        """Yield in order some entries that are equal in all parts before this one."""
        if len(among) > 256:
            values = self._table[part, among]
            is_low = values <= np.partition(values, 64)[64]
            is_tied = values[is_low].min() == values[is_low].max()
            if is_tied or not is_low.all():
                yield from self._in_order(among[is_low], part + is_tied)
                among = among[~is_low]
        table = self._table[:, among]
        for index in np.lexsort(table[::-1]):
            yield tuple(table[:, index].tolist())
