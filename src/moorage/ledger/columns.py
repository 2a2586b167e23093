"""Each resource's capacity and use on every node."""

from collections.abc import Mapping
from enum import Enum

import numpy as np

from moorage.kube.quantity import LARGEST
from moorage.ledger.arrays import Floats, Ints, grown
from moorage.ledger.nodes import Row


class View(Enum):
    """Which occupants count when room is judged.

    *Now* is all pods and the holds that wait for no victim. *Soon* is the pods that stay and all
    holds.
    """

    BOTH = "now and soon"
    """What a bind or an ordinary hold must fit."""
    SOON = "soon"
    """Enough for a preemptor's hold."""

    # Enum's own is written in Python, and every decision looks this up several times.
    __hash__ = object.__hash__


_BOTH = View.BOTH
"""Python 3.11 takes ten times as long to look up a member of an Enum."""


class Column:
    """One resource's amounts on every node.

    Fit is decided on the integers. The floats serve scores, which divide.
    """

    __slots__ = ("cells", "divisor", "free", "free_soon", "left", "offered")

    def __init__(self, size: int) -> None:
        self.free: Ints = np.zeros(size, np.int64)
        self.free_soon: Ints = np.zeros(size, np.int64)
        self.left: Floats = np.zeros(size)
        """`free`, as floats."""
        self.divisor: Floats = np.ones(size)
        """The capacity, or 1 where there is none."""
        self.offered: Floats = np.zeros(size)
        """1 where the node has any of the resource, else 0."""
        self.cells = self.free.data, self.free_soon.data, self.left.data
        """Those three arrays' memory, in which one number is set in a third of NumPy's time."""

    def grow(self, size: int) -> None:
        self.free, self.free_soon = grown(self.free, size), grown(self.free_soon, size)
        self.left, self.offered = grown(self.left, size), grown(self.offered, size)
        self.divisor = grown(self.divisor, size, 1)
        self.cells = self.free.data, self.free_soon.data, self.left.data

    @property
    def capacity(self) -> Floats:
        return self.divisor * self.offered

    def room(self, view: View) -> Ints:
        return self.free if view is _BOTH else self.free_soon


class Columns(dict[str, Column]):
    """The column of each resource, by name. A resource that no node has is zero everywhere."""

    size = 0
    # Pods may name any resource, so such names must cost no column each.
    _unoffered = Column(0)

    def __missing__(self, name: str) -> Column:
        return self._unoffered

    def grow(self, size: int) -> None:
        self.size, self._unoffered = size, Column(size)
        for column in self.values():
            column.grow(size)

    def set_capacity(self, row: Row, capacity: dict[str, int]) -> None:
        changed = dict.fromkeys(row.capacity | capacity, 0)
        row.capacity = capacity
        for name in changed:
            if name not in self:
                self[name] = Column(self.size)
            column, amount = self[name], capacity.get(name, 0)
            column.divisor[row.index] = amount or 1
            column.offered[row.index] = amount > 0
        self.charge(row, changed, changed, 1)

    def charge(self, row: Row, now: Mapping[str, int], soon: Mapping[str, int], sign: int) -> None:
        index, used_now, used_soon = row.index, row.now, row.soon
        capacities, is_alike = row.capacity, now is soon
        for name, more in (now if is_alike else dict.fromkeys(soon, 0) | dict(now)).items():
            more_soon = more if is_alike else soon.get(name, 0)
            in_now = used_now[name] = used_now.get(name, 0) + sign * more
            in_soon = used_soon[name] = used_soon.get(name, 0) + sign * more_soon
            if (column := self.get(name)) is None:
                continue
            capacity, (frees, frees_soon, lefts) = capacities.get(name, 0), column.cells
            # Pods that others bound may ask for more in sum than 64 bits hold.
            free_soon = capacity - in_soon if in_soon < LARGEST else -1
            free = free_soon if in_now <= in_soon else max(capacity - in_now, -LARGEST)
            frees_soon[index] = free_soon
            lefts[index] = frees[index] = free
