"""Keeps refused classes of Workloads aside until something changes that could admit them.

Quota that one queue frees could go to any queue of its tree. But those that would have to borrow
it come last in a round, so they are looked at one by one, and only while some is left. Within a
queue too, classes are reopened one at a time.
"""

import math
from dataclasses import dataclass
from functools import partial
from operator import itemgetter

from moorage.cluster.work import WorkQueue
from moorage.feature import Core
from moorage.placement.refusal import Subject
from moorage.placement.waiting import Rank, WaitingRoom
from moorage.queueing.admission.borrowers import Borrowers
from moorage.queueing.admission.planning.bounds import (
    could_reach,
    highest_victim,
    is_mere_borrower,
    may_reclaim,
    shortfall,
)
from moorage.queueing.admission.planning.plan import Denial
from moorage.queueing.quota.accounts import ClusterQueueState, CohortTree
from moorage.queueing.quota.backlog import STRICT, EquivalenceClass
from moorage.queueing.quota.queues import Queues
from moorage.queueing.workloads.refusal import AdmissionStage, Shortage
from moorage.queueing.workloads.usage import Usage

RETRY_SECONDS = 60
"""For a refusal whose cause nothing announces, such as a third party's plugin."""

_Classes = dict[EquivalenceClass, None]


@dataclass(slots=True)
class _Record:
    """The latest refusal of one equivalence class, and the groups that it is listed in."""

    queue: ClusterQueueState
    denial: Denial
    groups: list[_Classes]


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
        self._behind: dict[EquivalenceClass, None] = {}
        """The classes that quota kept for a plan or a booking keeps out."""
        queues.ahead.listeners.append(self._on_quota_let_go)
        self._freed: WorkQueue[CohortTree] = WorkQueue(self._clock)
        self._undecided: WorkQueue[CohortTree] = WorkQueue(self._clock)
        """Quota was freed there, and its borrowers have not been looked at."""
        self._lending: list[CohortTree] = []
        """The trees whose borrowers are being woken in this round."""
        self._borrowers = Borrowers()
        self._reopening: WorkQueue[ClusterQueueState] = WorkQueue(self._clock)
        """One class was reopened there, and more may follow."""
        self._reclaiming: dict[CohortTree, _Classes] = {}
        """The classes that looked for victims in other queues, in vain."""
        self._unopposed: dict[ClusterQueueState, dict[float, _Classes]] = {}
        """The classes that lack room and have no victims, by the highest priority of any."""
        self._oversized: dict[CohortTree, _Classes] = {}
        """The classes that ask for more than their queue could ever get."""
        self._shifted: WorkQueue[CohortTree] = WorkQueue(self._clock)
        """A share has risen there, so that others may now be allowed to preempt."""
        queues.hold_listeners.append(self._on_new_holder)

    @property
    def is_stirred(self) -> bool:
        return bool(
            self.due
            or self._freed
            or self._undecided
            or self._reopening
            or self._shifted
            or self._crowded.is_stirred
        )

    @property
    def may_wake_borrowers(self) -> bool:
        return bool(self._undecided or self._lending)

    def block(self, class_: EquivalenceClass, queue: ClusterQueueState, denial: Denial) -> None:
        queue.backlog.block(class_, denial.refusal, self._awaited(class_, queue, denial))
        record = self._records.get(class_)
        if record is None or record.denial is not denial:
            for group in record.groups if record else ():
                del group[class_]
            groups = self._groups_of(class_, queue, denial)
            self._records[class_] = _Record(queue, denial, groups)
            for group in groups:
                group[class_] = None
        queue.tree.to_recheck[queue] = None
        if denial.need is not None:
            self._crowded.add(class_, class_.rank, denial.need)
        if denial.until is not None:
            self._clock.at(denial.until, partial(self._reopen, class_), awaited=True)
        if denial.is_blind or (denial.need and Subject.PLUGIN in denial.need.refusal.subjects):
            self._clock.after(RETRY_SECONDS, partial(self._reopen, class_))

    def _groups_of(
        self, class_: EquivalenceClass, queue: ClusterQueueState, denial: Denial
    ) -> list[_Classes]:
        groups, need = [], denial.need
        if denial.refusal.stage is AdmissionStage.PRECEDENCE:
            groups.append(self._outranked)
        if denial.minds_ahead:
            groups.append(self._behind)
        if denial.sought_victims and may_reclaim(queue):
            groups.append(self._reclaiming.setdefault(queue.tree, {}))
        if need is not None and not need.free_room_only:
            groups.append(self._evicting)
            highest = highest_victim(class_.states[0].priority, queue)
            if need.has_no_victims and highest > -math.inf:
                groups.append(self._unopposed.setdefault(queue, {}).setdefault(highest, {}))
        if any(each.wanted > each.most for each in denial.refusal.shortages):
            groups.append(self._oversized.setdefault(queue.tree, {}))
        return groups

    def forget(self, class_: EquivalenceClass) -> None:
        """Drop the refusal of a class that is empty, has a new head or will be judged afresh."""
        record = self._records.pop(class_, None)
        if record is None:
            return
        self._crowded.remove(class_)
        for group in record.groups:
            del group[class_]
        if class_.equivalence_key is STRICT and record.denial.claim:
            for other in list(self._outranked):
                self._reopen(other)

    def standing_denial(self, class_: EquivalenceClass) -> Denial | None:
        """Return the class's last answer if that still holds, as if others took what was freed."""
        record = self._records.get(class_)
        if record is not None and (
            self._lacks_room_in_all(record.denial)
            or not self._may_pass(class_, record.queue, record.denial)
        ):
            return record.denial
        self.forget(class_)
        return None

    def note_freed(self, queue: ClusterQueueState) -> None:
        self._freed.add(queue.tree)
        self.due.add(queue)

    def note_joined(self, queue: ClusterQueueState) -> None:
        """Offer a new queue's quota to the rest of its tree."""
        self.note_freed(queue)
        for class_ in list(self._oversized.get(queue.tree, ())):
            if (record := self._records.get(class_)) and any(
                each.most < each.wanted <= record.queue.most(each.flavor_resource)
                for each in record.denial.refusal.shortages
            ):
                self._reopen(class_)

    def reopen_all(self) -> None:
        for class_ in list(self._records):
            self._reopen(class_)
        self._borrowers = Borrowers()
        self._reclaiming, self._unopposed, self._oversized = {}, {}, {}

    def reopen_crowded(self) -> None:
        for class_ in [each for each, record in self._records.items() if record.denial.need]:
            self._reopen(class_)

    def wake(self) -> None:
        """Reopen the classes that new room or freed quota might admit, at the start of a round."""
        while self._crowded.is_stirred and (class_ := self._crowded.take_next()) is not None:
            self._offer_room(class_)
        if self._shifted and not self.due:
            self._freed.add_all(self._shifted.take())
        for tree in self._freed.take():
            self._undecided.add(tree)
            to_recheck, tree.to_recheck = tree.to_recheck, {}
            for queue in to_recheck:
                for class_ in list(queue.backlog.awaiting_any):
                    queue.backlog.reopen(class_)
                    self.due.add(queue)
                if queue not in self.due:
                    self._look_at(queue, with_borrowers=False)
        # Within a queue the order is by rank, whoever borrows.
        if self._undecided:
            self._reopening.add_all([each for each in self.due if each.tree in self._undecided])
        for queue in self._reopening.take():
            self._look_at(queue, with_borrowers=True)

    def turn_to_borrowers(self) -> None:
        """Let `wake_borrower` offer the quota that the other heads have left."""
        self._lending = list(self._undecided.take())

    def wake_borrower(self, before: Rank | None) -> bool:
        """Look at the first queue that could borrow what is left, if it may outrank `before`.

        Return whether there was one.
        """
        if not self._lending:
            return False
        firsts = [found for tree in self._lending if (found := self._borrowers.first(tree))]
        self._lending = [queue.tree for _, queue in firsts]
        if not firsts:
            return False
        rank, queue = min(firsts, key=itemgetter(0))
        if before is not None and before < rank:
            return False
        self._look_at(queue, with_borrowers=True)
        return True

    def _on_new_holder(self, queue: ClusterQueueState, usage: Usage, priority: int) -> None:
        """Reopen the classes that a Workload's new quota may give a victim.

        That is the Workload itself or, where it makes a queue or cohort borrow, any other there.
        """
        if queue.tree.fairness and any(each.borrowers for each in queue.ancestors()):
            self._shifted.add(queue.tree)
        elif (reclaiming := self._reclaiming.get(queue.tree)) and any(
            node.parent and node.borrows(key)
            for node in (queue, *queue.ancestors())
            for key in usage
        ):
            for class_ in list(reclaiming):
                self._reopen(class_)
        if by_priority := self._unopposed.get(queue):
            for highest in [each for each in by_priority if each >= priority]:
                for class_ in list(by_priority.pop(highest)):
                    self._reopen(class_)

    def _on_quota_let_go(self) -> None:
        for class_ in list(self._behind):
            self._reopen(class_)

    def _on_new_victims(self) -> None:
        for class_ in list(self._evicting):
            self._reopen(class_)

    def _look_at(self, queue: ClusterQueueState, *, with_borrowers: bool) -> None:
        """Reopen the queue's first class that might pass, or else note what it waits for."""
        backlog, leaving = queue.backlog, self._queues.leaving
        self._borrowers.discard(queue)
        passing, stuck = [], []
        for (priority, key), ladder in backlog.ladders.items():
            least = ladder.amounts[0]
            is_borrower = is_mere_borrower(priority, queue, key, least)
            is_within = partial(could_reach, priority, queue, key, leaving=leaving)
            if (with_borrowers or not is_borrower) and is_within(least):
                passing.append(ladder.first_within(is_within))
            elif is_borrower:
                stuck.append((key, shortfall(priority, queue, key, least), ladder.first_rank))
            else:
                queue.tree.to_recheck[queue] = None
        if passing and (queue.tree.fairness or backlog.score):
            # Rank alone does not tell who is next, so each class has its turn, as in Kueue.
            for class_ in backlog.classes:
                if class_.is_blocked and class_.refusal and class_.refusal.shortages:
                    backlog.reopen(class_)
            self.due.add(queue)
        elif passing:
            backlog.reopen(min(passing, key=itemgetter(0))[1])
            self.due.add(queue)
            self._reopening.add(queue)
        else:
            for key, lacking, rank in stuck:
                self._borrowers.add(queue, key, lacking, rank)

    def _awaited(
        self, class_: EquivalenceClass, queue: ClusterQueueState, denial: Denial
    ) -> list[Shortage] | None:
        """List the only quota that could help a refused class; `None` if any might."""
        refusal, need = denial.refusal, denial.need
        lacks_only_room = (
            need is not None
            and need.has_no_victims
            and denial.is_simple
            and not (refusal.shortages or refusal.may_order)
        )
        if lacks_only_room or refusal.stage is AdmissionStage.FLAVOR:
            return []
        # Where the bounds allow what the search refused, they cannot tell when to try again.
        if self._may_pass(class_, queue, denial):
            return None
        return [each for each in refusal.shortages if each.wanted <= each.most]

    def _may_pass(self, class_: EquivalenceClass, queue: ClusterQueueState, denial: Denial) -> bool:
        if not _is_plain(class_, denial):
            return True
        priority, leaving = class_.states[0].priority, self._queues.leaving
        for key, wanted, _, most in denial.refusal.shortages:
            if wanted <= most and could_reach(priority, queue, key, wanted, leaving):
                return True
        return False

    def _lacks_room_in_all(self, denial: Denial) -> bool:
        need = denial.need
        return (
            need is not None and _is_for_room(denial) and not self._crowded.has_enough_in_all(need)
        )

    def _offer_room(self, class_: EquivalenceClass) -> None:
        """Give a class another turn, but keep its refusal in case others take the room first."""
        record = self._records.get(class_)
        if record is None or not _is_for_room(record.denial):
            self._reopen(class_)
        else:
            record.queue.backlog.reopen(class_)
            self.due.add(record.queue)

    def _reopen(self, class_: EquivalenceClass) -> None:
        if (record := self._records.get(class_)) is not None:
            self.forget(class_)
            record.queue.backlog.reopen(class_)
            self.due.add(record.queue)


def _is_for_room(denial: Denial) -> bool:
    """Tell whether nothing but free room on several nodes could change the answer."""
    is_alone = denial.is_simple and not (denial.refusal.shortages or denial.until or denial.claim)
    return is_alone and denial.need is not None and bool(denial.need.in_all)


def _is_plain(class_: EquivalenceClass, denial: Denial) -> bool:
    """Tell whether the class lacks nothing but the amounts in its refusal."""
    keeps_quota = class_.equivalence_key is STRICT and denial.claim is not None
    return denial.refusal.stage is AdmissionStage.QUOTA and denial.is_simple and not keeps_quota
