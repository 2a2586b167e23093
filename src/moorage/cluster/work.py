"""A queue of things that need another look, now or at a given time."""

from collections import OrderedDict
from collections.abc import Hashable, Iterable, Iterator
from functools import partial
from typing import Generic, TypeVar

from moorage.cluster.clock import Clock, Timer, backoff_seconds

T = TypeVar("T", bound=Hashable)

WORK_PER_STEP = 128
"""The most that a stage does in one step, in pods tried. It keeps watches and the Lease served
during a backlog."""


class WorkQueue(Generic[T]):
    """Lets a listener note what changed, for its stage to deal with in the next step.

    An item is in the queue once, however often it is added. The queue is true while any item is
    due, so a stage is busy when one of its queues is.
    """

    __slots__ = ("_clock", "_due", "_failures", "_timers")

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._due: OrderedDict[T, None] = OrderedDict()
        self._timers: dict[T, Timer] = {}
        self._failures: dict[T, int] = {}

    def __len__(self) -> int:
        return len(self._due)

    def __contains__(self, item: object) -> bool:
        return item in self._due

    def __iter__(self) -> Iterator[T]:
        """Yield the items that are due, and leave them in the queue."""
        return iter(self._due)

    def add(self, item: T) -> None:
        self._due[item] = None

    def add_all(self, items: Iterable[T]) -> None:
        for item in items:
            self._due[item] = None

    def add_at(self, when: float, item: T, *, awaited: bool = False) -> None:
        """Make the item due at that time. `awaited` is as for `Clock.at`.

        Only an item's earliest time is kept, and only until the item is taken, so each look must
        set the next.
        """
        timer = self._timers.get(item)
        if timer is None or not timer.is_set or when < timer.when:
            self._cancel(item)
            self._timers[item] = self._clock.at(when, partial(self.add, item), awaited=awaited)

    def retry(self, item: T, *, first: float = 1.0, longest: float = 60.0) -> None:
        """Make the item due after a pause that doubles with each call, until `succeed`."""
        failures = self._failures[item] = self._failures.get(item, 0) + 1
        self.add_at(self._clock.now + backoff_seconds(failures, first, longest), item)

    def succeed(self, item: T) -> None:
        """Let the item's next `retry` start from the shortest pause."""
        self._failures.pop(item, None)

    def discard(self, item: T) -> None:
        """Forget the item, with its time and its failures."""
        self._due.pop(item, None)
        if self._timers:
            self._cancel(item)
        if self._failures:
            self.succeed(item)

    def take(self, most: int | None = None) -> Iterator[T]:
        """Remove and yield the items that are due, oldest first, and no more than are due now.

        They leave one at a time, so an exception in the caller's loop loses only one.
        """
        due = self._due
        for _ in range(len(due) if most is None else min(most, len(due))):
            if not due:
                return
            item, _ = due.popitem(last=False)
            if self._timers:
                self._cancel(item)
            yield item

    def _cancel(self, item: T) -> None:
        if (timer := self._timers.pop(item, None)) is not None:
            timer.cancel()
