"""The time as the driver last gave it, and what is due when."""

import heapq
import itertools
from collections.abc import Callable

from moorage.cluster.faults import OnFault, raise_fault


class Timer:
    """An action that is due at some time, and the means to cancel it."""

    __slots__ = ("action", "when")

    def __init__(self, when: float, action: Callable[[], object]) -> None:
        self.when = when
        self.action: Callable[[], object] | None = action

    @property
    def is_set(self) -> bool:
        """Whether the action has neither run nor been cancelled."""
        return self.action is not None

    def cancel(self) -> None:
        self.action = None


_Agenda = list[tuple[float, int, Timer]]


class Clock:
    """The engine's only source of time, which runs each timer once that is due."""

    def __init__(self, now: float, on_fault: OnFault = raise_fault) -> None:
        self.now = now
        self._on_fault = on_fault
        self._all: _Agenda = []
        self._awaited: _Agenda = []
        self._order = itertools.count()
        self._sweep_at_size = 1024

    def at(self, when: float, action: Callable[[], object], *, awaited: bool = False) -> Timer:
        """Run `action` in the first step at or after `when`.

        A simulation with no end time waits for `awaited` timers, so one must never lead to
        another without end. Retries, expiries and periodic passes are not awaited.
        """
        timer = Timer(when, action)
        entry = (when, next(self._order), timer)
        heapq.heappush(self._all, entry)
        if awaited:
            heapq.heappush(self._awaited, entry)
        if len(self._all) > self._sweep_at_size:
            self._sweep()
        return timer

    def after(
        self, seconds: float, action: Callable[[], object], *, awaited: bool = False
    ) -> Timer:
        return self.at(self.now + seconds, action, awaited=awaited)

    @property
    def next_at(self) -> float | None:
        return _first(self._all)

    @property
    def next_awaited_at(self) -> float | None:
        return _first(self._awaited)

    def run_due(self) -> None:
        while self._all and self._all[0][0] <= self.now:
            timer = heapq.heappop(self._all)[2]
            action, timer.action = timer.action, None
            if action is not None:
                try:
                    action()
                except Exception as error:
                    self._on_fault("run a timer", error)
        # Or the timers that have run would pile up there, in a driver that never asks for them.
        _first(self._awaited)

    def _sweep(self) -> None:
        """Drop the cancelled timers. Those with far dates would otherwise pile up."""
        self._all = sorted(entry for entry in self._all if entry[2].action)
        self._awaited = sorted(entry for entry in self._awaited if entry[2].action)
        self._sweep_at_size = 2 * len(self._all) + 1024


def _first(agenda: _Agenda) -> float | None:
    while agenda and agenda[0][2].action is None:
        heapq.heappop(agenda)
    return agenda[0][0] if agenda else None


def backoff_seconds(failures: int, first: float = 1.0, longest: float = 60.0) -> float:
    """The pause after so many failures in a row: `first`, doubling up to `longest`."""
    return min(first * 2.0 ** min(failures - 1, 32), longest)
