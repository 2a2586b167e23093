"""Keeps the waiting units of each line in order, and knows who is next for a plan."""

import heapq
import itertools
from collections.abc import Hashable
from functools import partial

from moorage.cluster.clock import Clock, Timer
from moorage.cluster.work import WorkQueue
from moorage.plans.waiter import Line, Waiter

_Entry = tuple[int, float, int, Waiter]


class Lines:
    """The units under protection. Each is waiting out its time, due, leading or hopeless."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.stirred: WorkQueue[Line] = WorkQueue(clock)
        """The lines that may have a new leader."""
        self.leaders: dict[Line, dict[Waiter, None]] = {}
        """Those that have a plan, or get one if they are refused."""
        self._entries: dict[Waiter, _Entry] = {}
        self._timers: dict[Waiter, Timer] = {}
        self._due: dict[Line, list[_Entry]] = {}
        self._hopeless: dict[Waiter, None] = {}
        self._hopeless_likenesses: set[Hashable] = set()
        self._tickets = itertools.count()

    def __contains__(self, waiter: Waiter) -> bool:
        return waiter in self._entries

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def has_hopeless(self) -> bool:
        return bool(self._hopeless_likenesses)

    def stir_all(self) -> None:
        self.stirred.add_all(self._due)

    def add(self, waiter: Waiter, protect_after: float) -> None:
        entry = (-waiter.priority, waiter.since, next(self._tickets), waiter)
        self._entries[waiter] = entry
        if (due := waiter.since + protect_after) <= self._clock.now:
            self._make_due(waiter)
        else:
            self._timers[waiter] = self._clock.at(due, partial(self._make_due, waiter))

    def remove(self, waiter: Waiter) -> None:
        self._entries.pop(waiter, None)
        self._hopeless.pop(waiter, None)
        if timer := self._timers.pop(waiter, None):
            timer.cancel()
        self._unseat(waiter)

    def leads(self, waiter: Waiter) -> bool:
        return waiter in self.leaders.get(waiter.line, ())

    def promote(self, waiter: Waiter) -> None:
        self.leaders.setdefault(waiter.line, {})[waiter] = None

    def demote(self, waiter: Waiter) -> None:
        """Send a leader back to wait for its turn."""
        self._unseat(waiter)
        self._make_due(waiter)

    def next_in(self, line: Line) -> Waiter | None:
        """Take the first unit that is due, if it has a higher priority than the line's leaders."""
        due, leaders = self._due.get(line, []), self.leaders.get(line, ())
        while due:
            waiter = due[0][-1]
            if self._entries.get(waiter) is due[0] and waiter not in leaders:
                if any(each.priority >= waiter.priority for each in leaders):
                    return None
                if waiter.likeness not in self._hopeless_likenesses:
                    return heapq.heappop(due)[-1]
                self._hopeless[waiter] = None
            heapq.heappop(due)
        self._due.pop(line, None)
        return None

    def set_aside(self, waiter: Waiter) -> None:
        """Pass over a unit that can never start, and its likes, until `renew_hope`."""
        self._unseat(waiter)
        self._hopeless[waiter] = None
        self._hopeless_likenesses.add(waiter.likeness)

    def renew_hope(self, waiter: Waiter | None = None) -> None:
        """Give one hopeless unit another turn, or all of them."""
        if waiter is None:
            self._hopeless_likenesses.clear()
        for each in [waiter] if waiter else list(self._hopeless):
            if each in self._hopeless:
                del self._hopeless[each]
                self._make_due(each)

    def _make_due(self, waiter: Waiter) -> None:
        self._timers.pop(waiter, None)
        due = self._due.setdefault(waiter.line, [])
        heapq.heappush(due, self._entries[waiter])
        # Behind a plan that stands for days, the units that came and went must not pile up.
        if len(due) > 2 * len(self._entries) + 64:
            due[:] = sorted(each for each in due if self._entries.get(each[-1]) is each)
        self.stirred.add(waiter.line)

    def _unseat(self, waiter: Waiter) -> None:
        if self.leads(waiter):
            del self.leaders[waiter.line][waiter]
            if not self.leaders[waiter.line]:
                del self.leaders[waiter.line]
            self.stirred.add(waiter.line)
