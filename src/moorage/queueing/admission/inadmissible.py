"""Keeps refused classes of Workloads aside until something changes that could admit them.

Quota that one queue frees could go to any queue of its tree. But those that would have to borrow
it come last in a round, so they are looked at only if some is left by then.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from moorage.cluster.work import WorkQueue
from moorage.feature import Core
from moorage.placement.refusal import Subject
from moorage.placement.waiting import WaitingRoom
from moorage.queueing.admission.planning.bounds import could_reach, is_mere_borrower, shortfalls
from moorage.queueing.admission.planning.plan import Denial
from moorage.queueing.quota.backlog import STRICT, EquivalenceClass
from moorage.queueing.quota.queues import ClusterQueueState, CohortTree, Queues
from moorage.queueing.quota.tree import QuotaNode
from moorage.queueing.workloads.refusal import AdmissionStage
from moorage.queueing.workloads.usage import FlavorResource

RETRY_SECONDS = 60
"""For a refusal whose cause nothing announces, such as a third party's plugin."""

_RECOUNT_SECONDS = 30


@dataclass(slots=True)
class _Record:
    """The latest refusal of one equivalence class, and when it was given."""

    queue: ClusterQueueState
    denial: Denial
    at: float
    is_recount_due: bool = False


class Inadmissible:
    """Keeps the refused equivalence classes, and reopens each when it might pass."""

    def __init__(self, core: Core, queues: Queues) -> None:
        self._clock = core.cluster.clock
        self._queues = queues
        core.preemption.candidates.listeners.append(self._on_new_victims)
        self.due: WorkQueue[ClusterQueueState] = WorkQueue(self._clock)
        """The queues that may have a head to try."""
        self._records: dict[EquivalenceClass, _Record] = {}
        self._crowded: WaitingRoom[EquivalenceClass] = WaitingRoom(core.placer, core.cluster.store)
        self._evicting: dict[EquivalenceClass, None] = {}
        """The classes that lack room, and may take it from others."""
        self._outranked: dict[EquivalenceClass, None] = {}
        self._freed: WorkQueue[CohortTree] = WorkQueue(self._clock)
        self._undecided: WorkQueue[CohortTree] = WorkQueue(self._clock)
        """Quota was freed there, and its borrowers have not been looked at."""
        self._thresholds: dict[CohortTree, dict[tuple[QuotaNode, FlavorResource], int]] = {}
        """The least that a cohort must have available for any borrower under it to pass."""

    @property
    def is_stirred(self) -> bool:
        return bool(self.due or self._freed or self._undecided or self._crowded.is_stirred)

    def block(self, class_: EquivalenceClass, queue: ClusterQueueState, denial: Denial) -> None:
        queue.backlog.block(class_, denial.refusal)
        record = self._records.get(class_)
        if record is None or record.denial is not denial:
            self._records[class_] = _Record(queue, denial, self._clock.now)
        queue.tree.to_recheck[queue] = None
        if denial.refusal.stage is AdmissionStage.PRECEDENCE:
            self._outranked[class_] = None
        if denial.need is not None:
            self._crowded.add(class_, class_.rank, denial.need)
            if not denial.need.free_room_only:
                self._evicting[class_] = None
        if denial.until is not None:
            self._clock.at(denial.until, partial(self._reopen, class_), awaited=True)
        if denial.is_blind or (denial.need and Subject.PLUGIN in denial.need.refusal.subjects):
            self._clock.after(RETRY_SECONDS, partial(self._reopen, class_))

    def forget(self, class_: EquivalenceClass) -> None:
        """Drop the refusal of a class that is empty, has a new head or will be judged afresh."""
        record = self._records.pop(class_, None)
        if record is None:
            return
        self._crowded.remove(class_)
        self._evicting.pop(class_, None)
        self._outranked.pop(class_, None)
        if class_.equivalence_key is STRICT and record.denial.claim:
            for other in list(self._outranked):
                self._reopen(other)

    def standing_denial(self, class_: EquivalenceClass) -> Denial | None:
        """Return the class's last answer if that still holds, as if others took what was freed."""
        record = self._records.get(class_)
        if record is None or self._may_pass(class_, record):
            self.forget(class_)
            return None
        self._recount_in_time(class_, record)
        return record.denial

    def note_freed(self, queue: ClusterQueueState) -> None:
        self._freed.add(queue.tree)
        self.due.add(queue)

    def reopen_all(self) -> None:
        self._thresholds.clear()
        for class_ in list(self._records):
            self._reopen(class_)

    def reopen_crowded(self) -> None:
        for class_ in [each for each in self._records if each in self._crowded]:
            self._reopen(class_)

    def wake(self) -> None:
        """Reopen the classes that new room or freed quota might admit, at the start of a round."""
        while self._crowded.is_stirred and (class_ := self._crowded.take_next()) is not None:
            self._reopen(class_)
        for tree in self._freed.take():
            self._undecided.add(tree)
            to_recheck, tree.to_recheck = tree.to_recheck, {}
            for queue in [each for each in to_recheck if each not in self.due]:
                self._look_at(queue, with_borrowers=False)
        # Within a queue the order is by rank, whoever borrows.
        for queue in [each for each in self.due if each.tree in self._undecided]:
            self._look_at(queue, with_borrowers=True)

    def wake_borrowers(self) -> None:
        """Reopen the classes that must borrow, once the other heads have had their turns."""
        for tree in self._undecided.take():
            thresholds = self._thresholds.get(tree, {}).items()
            if any(cohort.available(key) >= least for (cohort, key), least in thresholds):
                del self._thresholds[tree]
                for queue in tree.queues:
                    self._look_at(queue, with_borrowers=True)

    def _on_new_victims(self) -> None:
        for class_ in list(self._evicting):
            self._reopen(class_)

    def _look_at(self, queue: ClusterQueueState, *, with_borrowers: bool) -> None:
        for class_ in list(queue.backlog.blocked):
            record, head = self._records[class_], class_.states[0]
            refusal = record.denial.refusal
            if refusal.stage is AdmissionStage.FLAVOR:
                continue
            passes = with_borrowers and self._may_pass(class_, record)
            is_borrower = not passes and _is_plain(class_, record) and is_mere_borrower(head, queue)
            if not (with_borrowers or is_borrower):
                passes = self._may_pass(class_, record)
            if passes:
                queue.backlog.reopen(class_)
                self.due.add(queue)
                continue
            if with_borrowers or not is_borrower:
                self._recount_in_time(class_, record)
            if is_borrower:
                thresholds = self._thresholds.setdefault(queue.tree, {})
                for key, least in self._thresholds_of(class_, record):
                    thresholds[key] = min(least, thresholds.get(key, least))
            else:
                queue.tree.to_recheck[queue] = None

    def _thresholds_of(
        self, class_: EquivalenceClass, record: _Record
    ) -> Iterator[tuple[tuple[QuotaNode, FlavorResource], int]]:
        queue, cohort = record.queue, record.queue.parent
        assert cohort is not None
        for shortage, lacking in shortfalls(
            class_.states[0], queue, record.denial.refusal.shortages
        ):
            yield (
                (cohort, shortage.flavor_resource),
                cohort.available(shortage.flavor_resource) + lacking,
            )

    def _may_pass(self, class_: EquivalenceClass, record: _Record) -> bool:
        if not _is_plain(class_, record):
            return True
        shortages = record.denial.refusal.shortages
        return could_reach(class_.states[0], record.queue, shortages, self._queues.leaving)

    def _recount_in_time(self, class_: EquivalenceClass, record: _Record) -> None:
        """Have the amounts in a refusal's message brought up to date, but not at every change."""
        if not record.is_recount_due and _is_outdated(record):
            record.is_recount_due = True
            when = max(self._clock.now + 1, record.at + _RECOUNT_SECONDS)
            self._clock.at(when, partial(self._recount, class_, record))

    def _recount(self, class_: EquivalenceClass, record: _Record) -> None:
        record.is_recount_due = False
        if self._records.get(class_) is record and _is_outdated(record):
            self._reopen(class_)

    def _reopen(self, class_: EquivalenceClass) -> None:
        if (record := self._records.get(class_)) is not None:
            self.forget(class_)
            record.queue.backlog.reopen(class_)
            self.due.add(record.queue)


def _is_plain(class_: EquivalenceClass, record: _Record) -> bool:
    """Tell whether the class lacks nothing but the amounts in its refusal."""
    denial = record.denial
    keeps_quota = class_.equivalence_key is STRICT and denial.claim is not None
    return denial.refusal.stage is AdmissionStage.QUOTA and denial.is_simple and not keeps_quota


def _is_outdated(record: _Record) -> bool:
    shortages, available = record.denial.refusal.shortages, record.queue.available
    return any(
        max(0, available(each.flavor_resource)) != max(0, each.available) for each in shortages
    )
