"""Gives units their turns, by priority and then age."""

import heapq
import itertools
from functools import partial
from typing import Protocol

from moorage.cluster import Cluster
from moorage.cluster.clock import Timer
from moorage.placement.placer import Placer
from moorage.placement.refusal import Subject
from moorage.placement.waiting import Need, Rank, WaitingRoom

_BLIND_RETRY_SECONDS = 60


class Turn(Protocol):
    """A unit, as a queue sees it. A turn must hash by identity."""

    @property
    def rank(self) -> Rank:
        """The unit's place in the queue. Add the unit again after changing that."""

    def attempt(self) -> int:
        """Try to place the unit, and return the work done, in pods tried.

        The unit has left the queue by now, so one that fails calls `block` or `pause`.
        """


class SchedulingQueue:
    """Holds the units that wait, and runs the turns of those that are ready.

    A unit is ready, blocked or paused; each call moves it there from wherever it was.
    """

    def __init__(self, cluster: Cluster, placer: Placer) -> None:
        self._cluster = cluster
        self._heap: list[tuple[Rank, int, Turn]] = []
        self._ready: dict[Turn, int] = {}
        self._tickets = itertools.count()
        self._blocked: WaitingRoom[Turn] = WaitingRoom(placer, cluster.store)
        self._timers: dict[Turn, Timer] = {}
        self._woken: Turn | None = None

    @property
    def is_busy(self) -> bool:
        return bool(self._ready) or self._blocked.is_stirred

    @property
    def sizes(self) -> dict[str, int]:
        paused = sum(unit not in self._blocked for unit in self._timers)
        return {"active": len(self._ready), "backoff": paused, "unschedulable": len(self._blocked)}

    def rank(self, priority: int, created_at: float) -> Rank:
        return (-priority, created_at, next(self._tickets))

    def add(self, unit: Turn) -> None:
        self.remove(unit)
        ticket = self._ready[unit] = next(self._tickets)
        heapq.heappush(self._heap, (unit.rank, ticket, unit))
        # A queue that is not run, as in a shadow, must not keep every unit that ever left it.
        if len(self._heap) > 2 * len(self._ready) + 64:
            self._heap = [each for each in self._heap if self._ready.get(each[2]) == each[1]]
            heapq.heapify(self._heap)

    def block(self, unit: Turn, need: Need, *, until: float | None = None) -> None:
        """Set the unit aside until a change could unblock it, or until that time at the latest."""
        self.remove(unit)
        self._blocked.add(unit, unit.rank, need)
        clock = self._cluster.clock
        if until is not None:
            self._timers[unit] = clock.at(until, partial(self.add, unit), awaited=True)
        elif Subject.PLUGIN in need.refusal.subjects:
            # Nobody knows what a third party's plugin waits for.
            self._timers[unit] = clock.after(_BLIND_RETRY_SECONDS, partial(self.add, unit))

    def pause(self, unit: Turn, seconds: float) -> None:
        self.remove(unit)
        self._timers[unit] = self._cluster.clock.after(seconds, partial(self.add, unit))

    def wake(self, unit: Turn) -> None:
        """Make the unit ready if it is blocked."""
        if unit in self._blocked:
            self.add(unit)

    def remove(self, unit: Turn) -> None:
        self._ready.pop(unit, None)
        self._blocked.remove(unit)
        if self._timers and (timer := self._timers.pop(unit, None)):
            timer.cancel()

    def run(self, work: int) -> None:
        while work > 0:
            # One at a time, as the first may use up what the others were waiting for.
            if self._blocked.is_stirred and self._woken not in self._ready:
                self._woken = self._blocked.take_next()
                if self._woken is not None:
                    self.add(self._woken)
            if not self._ready:
                self._heap.clear()
                return
            _, ticket, unit = heapq.heappop(self._heap)
            if self._ready.get(unit) == ticket:
                del self._ready[unit]
                work -= self._attempt(unit)

    def run_if_ready(self, unit: Turn) -> None:
        """Give a unit that is ready its turn now, whatever its rank."""
        if unit in self._ready:
            self.remove(unit)
            self._attempt(unit)

    def _attempt(self, unit: Turn) -> int:
        try:
            return unit.attempt()
        except Exception as error:
            # A fault of ours that one object sets off must not stop the others.
            self._cluster.on_fault(f"place {unit}", error)
            self._cluster.counters["attempts", "error"] += 1
            self.pause(unit, _BLIND_RETRY_SECONDS)
            return 1
