"""Finishes the gangs that an earlier process had bound only in part."""

from collections.abc import Iterable

from moorage.placement.queue import Queue
from moorage.scheduling.gangs import PendingGang


class Stragglers:
    """Their room is on no record, so they take their turns before anything else is placed."""

    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._gangs: list[PendingGang] = []

    @property
    def is_busy(self) -> bool:
        return bool(self._gangs)

    def find_among(self, gangs: Iterable[PendingGang]) -> None:
        begun = (gang for gang in gangs if any(each.counted() for each in gang.party))
        self._gangs = sorted(begun, key=lambda gang: gang.rank)

    def step(self) -> None:
        gangs, self._gangs = self._gangs, []
        for gang in gangs:
            self._queue.run_now(gang)
