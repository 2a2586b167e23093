"""Finishes the gangs that an earlier process had bound only in part."""

from collections.abc import Iterable

from moorage.cycle.queue import SchedulingQueue
from moorage.scheduling.gangs import PendingGang
from moorage.scheduling.pending import PendingUnit


class PartlyBoundGangs:
    """Their room is on no record, so they take their turns before anything else is placed."""

    def __init__(self, queue: SchedulingQueue) -> None:
        self._queue = queue
        self._turns: list[PendingUnit] = []

    @property
    def is_busy(self) -> bool:
        return bool(self._turns)

    def find_among(self, gangs: Iterable[PendingGang]) -> None:
        for gang in gangs:
            if any(each.counted() for each in gang.party):
                self._turns.append(gang)
            elif 0 < (bound := len(gang.counted())) < gang.gang.rules.minimum:
                singles = [each for each in gang.waiting if each.goes_singly]
                self._turns += singles[: gang.gang.rules.minimum - bound]

    def step(self) -> None:
        turns, self._turns = self._turns, []
        for turn in sorted(turns, key=lambda each: each.rank):
            self._queue.run_now(turn)
