"""Keeps refused lines of Workloads aside until something changes that could admit them.

Quota that one queue frees could go to any queue of its tree. But those that would have to borrow
it come last in a round, so they are looked at only if some is left by then.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from moorage.feature import Core
from moorage.placement.refusal import Subject
from moorage.placement.waiting import WaitingRoom
from moorage.queueing.backlog import STRICT, Line
from moorage.queueing.bounds import could_reach, is_mere_borrower, shortfalls
from moorage.queueing.flavors import Denial
from moorage.queueing.queues import Queue, Queues, Tree
from moorage.queueing.quota import Account, Stock
from moorage.queueing.refusal import Stage

RETRY_SECONDS = 60
"""For a refusal whose cause nothing announces, such as a third party's plugin."""

_RECOUNT_SECONDS = 30


@dataclass(slots=True)
class _Record:
    queue: Queue
    denial: Denial
    at: float
    is_recount_due: bool = False


class Inadmissible:
    def __init__(self, core: Core, queues: Queues) -> None:
        self._clock = core.cluster.clock
        self._queues = queues
        self.due: dict[Queue, None] = {}
        """The queues that may have a head to try."""
        self._records: dict[Line, _Record] = {}
        self._crowded: WaitingRoom[Line] = WaitingRoom(core.placer, core.cluster.store)
        self._outranked: dict[Line, None] = {}
        self._freed: dict[Tree, None] = {}
        self._undecided: dict[Tree, None] = {}
        """Quota was freed there, and its borrowers have not been looked at."""
        self._thresholds: dict[Tree, dict[tuple[Account, Stock], int]] = {}
        """The least that a cohort must have available for any borrower under it to pass."""

    @property
    def is_stirred(self) -> bool:
        return bool(self.due or self._freed or self._undecided or self._crowded.is_stirred)

    def block(self, line: Line, queue: Queue, denial: Denial) -> None:
        queue.backlog.block(line, denial.refusal)
        record = self._records.get(line)
        if record is None or record.denial is not denial:
            self._records[line] = _Record(queue, denial, self._clock.now)
        queue.tree.to_recheck[queue] = None
        if denial.refusal.stage is Stage.PRECEDENCE:
            self._outranked[line] = None
        if denial.need is not None:
            self._crowded.add(line, line.rank, denial.need)
        if denial.is_blind or (denial.need and Subject.PLUGIN in denial.need.refusal.subjects):
            self._clock.after(RETRY_SECONDS, partial(self._reopen, line))

    def forget(self, line: Line) -> None:
        """It is empty, has a new head, or is about to be judged afresh."""
        record = self._records.pop(line, None)
        if record is None:
            return
        self._crowded.remove(line)
        self._outranked.pop(line, None)
        if line.likeness is STRICT and record.denial.claim:
            for other in list(self._outranked):
                self._reopen(other)

    def standing_denial(self, line: Line) -> Denial | None:
        """The last answer, if a quick look shows that it holds: others took what was freed."""
        record = self._records.get(line)
        if record is None or self._may_pass(line, record):
            self.forget(line)
            return None
        self._recount_in_time(line, record)
        return record.denial

    def note_freed(self, queue: Queue) -> None:
        self._freed[queue.tree] = self.due[queue] = None

    def reopen_all(self) -> None:
        self._thresholds.clear()
        for line in list(self._records):
            self._reopen(line)

    def reopen_crowded(self) -> None:
        for line in [each for each in self._records if each in self._crowded]:
            self._reopen(line)

    def wake(self) -> None:
        """At the start of a round."""
        while self._crowded.is_stirred and (line := self._crowded.take_next()) is not None:
            self._reopen(line)
        freed, self._freed = self._freed, {}
        self._undecided |= freed
        for tree in freed:
            to_recheck, tree.to_recheck = tree.to_recheck, {}
            for queue in [each for each in to_recheck if each not in self.due]:
                self._look_at(queue, with_borrowers=False)
        # Within a queue the order is by rank, whoever borrows.
        for queue in [each for each in self.due if each.tree in self._undecided]:
            self._look_at(queue, with_borrowers=True)

    def wake_borrowers(self) -> None:
        """Once the heads that need not borrow have had their turns."""
        undecided, self._undecided = self._undecided, {}
        for tree in undecided:
            thresholds = self._thresholds.get(tree, {}).items()
            if any(cohort.available(stock) >= least for (cohort, stock), least in thresholds):
                del self._thresholds[tree]
                for queue in tree.queues:
                    self._look_at(queue, with_borrowers=True)

    def _look_at(self, queue: Queue, *, with_borrowers: bool) -> None:
        for line in list(queue.backlog.blocked):
            record, head = self._records[line], line.entries[0]
            refusal = record.denial.refusal
            if refusal.stage is Stage.FLAVOR:
                continue
            passes = with_borrowers and self._may_pass(line, record)
            is_borrower = not passes and _is_plain(line, record) and is_mere_borrower(head, queue)
            if not (with_borrowers or is_borrower):
                passes = self._may_pass(line, record)
            if passes:
                queue.backlog.reopen(line)
                self.due[queue] = None
                continue
            if with_borrowers or not is_borrower:
                self._recount_in_time(line, record)
            if is_borrower:
                thresholds = self._thresholds.setdefault(queue.tree, {})
                for key, least in self._thresholds_of(line, record):
                    thresholds[key] = min(least, thresholds.get(key, least))
            else:
                queue.tree.to_recheck[queue] = None

    def _thresholds_of(
        self, line: Line, record: _Record
    ) -> Iterator[tuple[tuple[Account, Stock], int]]:
        queue, cohort = record.queue, record.queue.parent
        assert cohort is not None
        for shortage, lacking in shortfalls(
            line.entries[0], queue, record.denial.refusal.shortages
        ):
            yield (cohort, shortage.stock), cohort.available(shortage.stock) + lacking

    def _may_pass(self, line: Line, record: _Record) -> bool:
        if not _is_plain(line, record):
            return True
        shortages = record.denial.refusal.shortages
        return could_reach(line.entries[0], record.queue, shortages, self._queues.leaving)

    def _recount_in_time(self, line: Line, record: _Record) -> None:
        """Its message says how much it lacks. That need not follow every change."""
        if not record.is_recount_due and _is_outdated(record):
            record.is_recount_due = True
            when = max(self._clock.now + 1, record.at + _RECOUNT_SECONDS)
            self._clock.at(when, partial(self._recount, line, record))

    def _recount(self, line: Line, record: _Record) -> None:
        record.is_recount_due = False
        if self._records.get(line) is record and _is_outdated(record):
            self._reopen(line)

    def _reopen(self, line: Line) -> None:
        if (record := self._records.get(line)) is not None:
            self.forget(line)
            record.queue.backlog.reopen(line)
            self.due[record.queue] = None


def _is_plain(line: Line, record: _Record) -> bool:
    """Whether it lacks nothing but the amounts in its refusal."""
    denial = record.denial
    keeps_quota = line.likeness is STRICT and denial.claim is not None
    return (
        denial.refusal.stage is Stage.QUOTA
        and len(line.entries[0].demands) == 1
        and not keeps_quota
    )


def _is_outdated(record: _Record) -> bool:
    shortages, available = record.denial.refusal.shortages, record.queue.available
    return any(max(0, available(each.stock)) != max(0, each.available) for each in shortages)
