"""A queue of things that need another look, now or at a given time."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Generic, TypeVar

from moorage.cluster import Cluster
from moorage.cluster.clock import Timer
from moorage.cluster.work import WORK_PER_STEP

T = TypeVar("T", bound=Hashable)


class WorkQueue(Generic[T]):
    def __init__(self, cluster: Cluster, attend: Callable[[T], object]) -> None:
        self._clock = cluster.clock
        self._attend = attend
        self._due: dict[T, None] = {}
        self._timers: dict[T, Timer] = {}

    def __bool__(self) -> bool:
        return bool(self._due)

    def add(self, item: T) -> None:
        self._due[item] = None

    def add_at(self, when: float, item: T, *, awaited: bool = False) -> None:
        """Only an item's earliest time is kept, so each look must set the next."""
        timer = self._timers.get(item)
        if timer is None or when < timer.when:
            self._cancel(item)
            self._timers[item] = self._clock.at(when, partial(self.add, item), awaited=awaited)

    def run(self) -> None:
        for _ in range(min(len(self._due), WORK_PER_STEP // 4)):
            item = next(iter(self._due))
            del self._due[item]
            self._cancel(item)
            self._attend(item)

    def _cancel(self, item: T) -> None:
        if (timer := self._timers.pop(item, None)) is not None:
            timer.cancel()
