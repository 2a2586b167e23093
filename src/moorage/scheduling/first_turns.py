"""Finishes what an earlier process was in the middle of, before anything else is placed."""

from collections.abc import Callable, Iterable, Iterator

from moorage.cycle.queue import SchedulingQueue
from moorage.scheduling.gangs import PendingGang
from moorage.scheduling.pending import PendingUnit


class FirstTurns:
    """The units whose room is on no record that holds, and which a stranger must not get ahead of:
    gangs that are bound in part, and preemptors whose victims were not all deleted."""

    def __init__(self, queue: SchedulingQueue, find: Callable[[], Iterable[PendingUnit]]) -> None:
        self._queue = queue
        self._find = find
        self.is_busy = True

    def step(self) -> None:
        if self.is_busy:
            self.is_busy = False
            for turn in sorted(dict.fromkeys(self._find()), key=lambda each: each.rank):
                self._queue.run_if_ready(turn)


def partly_bound(gangs: Iterable[PendingGang]) -> Iterator[PendingUnit]:
    """Yield the turns that would bring the gangs that have begun to their minimums."""
    for gang in gangs:
        if any(each.counted() for each in gang.party):
            yield gang
        elif 0 < (bound := len(gang.counted())) < gang.gang.rules.minimum:
            singles = [each for each in gang.waiting if each.goes_singly]
            yield from singles[: gang.gang.rules.minimum - bound]
