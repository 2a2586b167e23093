"""Keeps blocked units asleep until some measure of the whole cluster is high enough."""

from collections import Counter
from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from moorage.ledger.arrays import Mask, grown


class Threshold(NamedTuple):
    """A measure of the whole cluster, and the least value at which a unit is worth another try."""

    key: Hashable
    """Thresholds with one key have one measure, which is taken once for them all."""
    measure: Callable[[], float]
    least: float


class Thresholds:
    """The threshold of each slot of a waiting room."""

    def __init__(self) -> None:
        self._of_slot: dict[int, Threshold] = {}
        self._numbers: dict[Hashable, int] = {}
        self._users: Counter[Hashable] = Counter()
        self._last_number = 0
        self._number, self._least = np.zeros(0, np.int64), np.zeros(0)

    def __bool__(self) -> bool:
        return bool(self._of_slot)

    def grow(self, size: int) -> None:
        self._number, self._least = grown(self._number, size), grown(self._least, size)

    def add(self, slot: int, threshold: Threshold) -> None:
        key = threshold.key
        if key not in self._numbers:
            self._last_number = self._numbers[key] = self._last_number + 1
        self._users[key] += 1
        self._of_slot[slot] = threshold
        self._number[slot], self._least[slot] = self._numbers[key], threshold.least

    def remove(self, slot: int) -> None:
        if (threshold := self._of_slot.pop(slot, None)) is not None:
            self._number[slot] = 0
            self._users[threshold.key] -= 1
            if not self._users[threshold.key]:
                del self._users[threshold.key], self._numbers[threshold.key]

    def unmet(self, among: Mask) -> Mask:
        unmet, left = np.zeros_like(among), among & (self._number > 0)
        while left.any():
            slot = int(left.argmax())
            alike = left & (self._number == self._number[slot])
            unmet |= alike & (self._least > self._of_slot[slot].measure())
            left &= ~alike
        return unmet
