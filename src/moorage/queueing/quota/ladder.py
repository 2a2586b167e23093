"""Finds the first in rank among those who wait for no more than some amount."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from typing import Generic, TypeVar

from moorage.placement.waiting import Rank

T = TypeVar("T")


class Ladder(Generic[T]):
    """Those who wait for one kind of quota, ordered by the amount that each needs."""

    def __init__(self) -> None:
        self.amounts: list[int] = []
        self.items: list[T] = []
        self._ranks: list[Rank] = []

    def add(self, item: T, amount: int, rank: Rank) -> None:
        at = bisect_right(self.amounts, amount)
        self.amounts.insert(at, amount)
        self.items.insert(at, item)
        self._ranks.insert(at, rank)

    def remove(self, item: T, amount: int) -> None:
        at = self.items.index(item, bisect_left(self.amounts, amount))
        del self.amounts[at], self.items[at], self._ranks[at]

    @property
    def first_rank(self) -> Rank:
        return min(self._ranks)

    def first_within(self, is_within: Callable[[int], bool]) -> tuple[Rank, T]:
        """Return the first in rank whose amount is within reach, as the least must be."""
        return self.first_of(bisect_left(self.amounts, True, 1, key=lambda n: not is_within(n)))

    def first_of(self, count: int) -> tuple[Rank, T]:
        """Return the first in rank among this many who need the least."""
        rank = min(self._ranks[:count])
        return rank, self.items[self._ranks.index(rank)]
