"""A queue of things that need another look, now or at a given time."""

from collections import OrderedDict
from collections.abc import Hashable, Iterable, Iterator
from functools import partial
from typing import TypeVar

from moorage.cluster.clock import Clock, Timer

T = TypeVar("T", bound=Hashable)

WORK_PER_STEP = 128
"""The most that a stage does in one step, in pods tried. It keeps watches and the Lease served
during a backlog."""


class WorkQueue(OrderedDict[T, None]):
    """Lets a listener note what changed, for its stage to deal with in the next step.

    An item is in the queue once, however often it is added. The queue is true while any item is
    due, so a stage is busy when one of its queues is. It is itself the ordered set of the due
    items, since every step asks dozens of queues whether they are empty.
    """

    __slots__ = ("_clock", "_timers")

    def __init__(self, clock: Clock) -> None:
        super().__init__()
        self._clock = clock
        self._timers: dict[T, Timer] = {}

    def add(self, item: T) -> None:
        self[item] = None

    def add_all(self, items: Iterable[T]) -> None:
        for item in items:
            self[item] = None

    def add_at(self, when: float, item: T, *, awaited: bool = False) -> None:
        """Make the item due at that time. `awaited` is as for `Clock.at`.

        Only an item's earliest time is kept, and only until the item is taken, so each look must
        set the next.
        """
        timer = self._timers.get(item)
        if timer is None or not timer.is_set or when < timer.when:
            self._cancel(item)
            self._timers[item] = self._clock.at(when, partial(self.add, item), awaited=awaited)

    def discard(self, item: T) -> None:
        """Forget the item, with its time."""
        self.pop(item, None)
        if self._timers:
            self._cancel(item)

    def take(self, most: int | None = None) -> Iterable[T]:
        """Remove and yield the items that are due, oldest first, and no more than are due now.

        They leave one at a time, so an exception in the caller's loop loses only one.
        """
        return self._take(most) if self else ()

    def _take(self, most: int | None) -> Iterator[T]:
        for _ in range(len(self) if most is None else min(most, len(self))):
            if not self:
                return
            item, _ = self.popitem(last=False)
            if self._timers:
                self._cancel(item)
            yield item

    def _cancel(self, item: T) -> None:
        if (timer := self._timers.pop(item, None)) is not None:
            timer.cancel()
