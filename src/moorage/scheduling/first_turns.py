"""Finishes what an earlier process was in the middle of, before anything else is placed."""

from collections.abc import Iterable, Iterator

from moorage.cycle.queue import SchedulingQueue
from moorage.scheduling.gangs import PendingGang
from moorage.scheduling.pending import PendingUnit


class FirstTurns:
    """The units whose room is on no record that holds, and which a stranger must not get ahead of:
    gangs that are bound in part, and preemptors whose victims were not all deleted."""

    def __init__(self, queue: SchedulingQueue) -> None:
        self._queue = queue
        self._turns: dict[PendingUnit, None] = {}

    @property
    def is_busy(self) -> bool:
        return bool(self._turns)

    def add(self, units: Iterable[PendingUnit]) -> None:
        self._turns.update(dict.fromkeys(units))

    def step(self) -> None:
        turns, self._turns = self._turns, {}
        for turn in sorted(turns, key=lambda each: each.rank):
            self._queue.run_if_ready(turn)


def partly_bound(gangs: Iterable[PendingGang]) -> Iterator[PendingUnit]:
    """Yield the turns that would bring the gangs that have begun to their minimums."""
    for gang in gangs:
        if any(each.counted() for each in gang.party):
            yield gang
        elif 0 < (bound := len(gang.counted())) < gang.gang.rules.minimum:
            singles = [each for each in gang.waiting if each.goes_singly]
            yield from singles[: gang.gang.rules.minimum - bound]
