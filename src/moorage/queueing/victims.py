"""Chooses whom a Workload preempts: as few as give it quota and room."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from enum import Enum
from typing import NamedTuple

from moorage.queueing.entry import Entry, Phase
from moorage.queueing.queues import Queue
from moorage.queueing.quota import Account, Stock, Usage


class Ground(Enum):
    """Why a Workload may be preempted."""

    LEAVING = "leaving"
    """It is finishing or being evicted anyway, so it costs nothing to wait for it."""
    OUTSIDE = "outside"
    """It borrows from a subtree in whose quota the preemptor fits."""
    RECLAIM = "reclaim"
    """It borrows, and the preemptor will not."""
    OUTRANKED = "outranked"
    """It borrows, and so may the preemptor."""
    OWN_QUEUE = "own queue"

    @property
    def reason(self) -> str:
        if self is Ground.OWN_QUEUE:
            return "InClusterQueue"
        return (
            "InCohortReclaimWhileBorrowing" if self is Ground.OUTRANKED else "InCohortReclamation"
        )

    @property
    def why(self) -> str:
        if self is Ground.OWN_QUEUE:
            return "prioritization in the ClusterQueue"
        return f"reclamation within the cohort{' while borrowing' * (self is Ground.OUTRANKED)}"


class Victim(NamedTuple):
    entry: Entry
    queue: Queue
    ground: Ground
    below: Sequence[Account] = ()
    """Its ClusterQueue and cohorts, up to the one shared with the preemptor. All must borrow."""


HasRoom = Callable[[Sequence[Entry]], bool]
"""Whether the preemptor's pods would fit on nodes without these Workloads."""

_TURN = {
    Ground.LEAVING: 0,
    Ground.OUTSIDE: 1,
    Ground.RECLAIM: 2,
    Ground.OUTRANKED: 2,
    Ground.OWN_QUEUE: 3,
}


def has_policy(queue: Queue) -> bool:
    policy = queue.spec.preemption
    return policy.within_cluster_queue != "Never" or policy.reclaim_within_cohort != "Never"


def is_entitled(queue: Queue, stock: Stock, amount: int) -> bool:
    """Whether a request of this size may preempt at all."""
    if amount > queue.most(stock):
        return False
    return (
        amount <= queue.subtree[stock]
        or queue.spec.preemption.borrow_within_cohort.policy != "Never"
        or queue.lowest_to_hold(stock, amount).parent is not None
    )


class VictimSearch:
    def __init__(
        self,
        entry: Entry,
        queue: Queue,
        usage: Usage,
        short: Collection[Stock],
        leaving: Collection[Entry],
    ) -> None:
        self._entry = entry
        self._queue = queue
        self._policy = queue.spec.preemption
        self._usage = usage
        self._short = short
        self._leaving = leaving
        self._gone: list[Victim] = []
        self.met_quota = False
        """Whether some choice of victims freed enough quota, with or without room."""

    def run(self, has_room: HasRoom) -> list[Victim] | None:
        """`None` if it never fits. Quota is left as it was found."""
        free = [
            Victim(each, each.grant.queue, Ground.LEAVING) for each in self._leaving if each.grant
        ]
        candidates = sorted([*free, *self._in_other_queues(), *self._in_own_queue()], key=_order)
        for may_borrow in self._ways({each.ground for each in candidates}):
            try:
                if self._try(candidates, has_room, may_borrow):
                    return list(self._gone)
            finally:
                while self._gone:
                    self._put_back(self._gone[-1])
        return None

    def _ways(self, grounds: set[Ground]) -> tuple[bool, ...]:
        """Whether the preemptor may end up borrowing, for each attempt in turn."""
        if not grounds - {Ground.OWN_QUEUE, Ground.LEAVING}:
            return (True,)
        if self._policy.borrow_within_cohort.policy != "Never":
            return (True, False)
        if any(self._queue.borrows(stock, 1) for stock in self._short):
            return (True,)
        return (True, False) if Ground.OUTSIDE in grounds else (False, True)

    def _try(self, candidates: list[Victim], has_room: HasRoom, may_borrow: bool) -> bool:
        def fits() -> bool:
            if not self._has_quota(may_borrow):
                return False
            self.met_quota = True
            return has_room([each.entry for each in self._gone])

        # Pods that are already leaving may be all that is in the way.
        if fits():
            return True
        for victim in candidates:
            if may_borrow and victim.ground is Ground.RECLAIM:
                continue
            if not all(self._is_borrowing(account) for account in victim.below):
                continue
            self._take(victim)
            if fits():
                for spare in reversed(self._gone[:-1]):
                    self._put_back(spare)
                    if not fits():
                        self._take(spare)
                return True
        return False

    def _has_quota(self, may_borrow: bool) -> bool:
        queue, usage = self._queue, self._usage
        if not may_borrow and any(each and queue.borrows(key, each) for key, each in usage.items()):
            return False
        return queue.fits(usage)

    def _take(self, victim: Victim) -> None:
        victim.queue.charge(victim.queue.holders[victim.entry], -1)
        self._gone.append(victim)

    def _put_back(self, victim: Victim) -> None:
        victim.queue.charge(victim.queue.holders[victim.entry])
        self._gone.remove(victim)

    def _in_own_queue(self) -> Iterator[Victim]:
        policy, (negated, age, _) = self._policy.within_cluster_queue, self._entry.rank
        if policy == "Never":
            return
        takes_newer = policy == "LowerOrNewerEqualPriority"
        for other in self._users(self._queue, below=-negated + takes_newer):
            if other.priority < -negated or other.rank[1] > age:
                yield Victim(other, self._queue, Ground.OWN_QUEUE)

    def _in_other_queues(self) -> Iterator[Victim]:
        if self._policy.reclaim_within_cohort == "Never":
            return
        inner: Account = self._queue
        has_occupant = self._policy.borrow_within_cohort.policy != "Never" or not any(
            inner.borrows(stock, 1) for stock in self._short
        )
        rest, fits_inside = dict(self._usage), False
        for cohort in self._queue.ancestors():
            fits_inside |= not any(each and inner.borrows(key, each) for key, each in rest.items())
            for key, amount in rest.items():
                rest[key] = max(0, amount - max(0, inner.kept[key] - inner.usage[key]))
            for child in cohort.children if fits_inside or has_occupant else ():
                if child is not inner:
                    yield from self._borrowers(child, (), fits_inside)
            inner = cohort

    def _borrowers(
        self, account: Account, above: tuple[Account, ...], fits_inside: bool
    ) -> Iterator[Victim]:
        if not self._is_borrowing(account):
            return
        below = (*above, account)
        for child in account.children:
            yield from self._borrowers(child, below, fits_inside)
        if isinstance(account, Queue):
            takes_any = self._policy.reclaim_within_cohort == "Any"
            for other in self._users(
                account, below=math.inf if takes_any else self._entry.priority
            ):
                yield Victim(other, account, self._ground(other.priority, fits_inside), below)

    def _ground(self, priority: int, fits_inside: bool) -> Ground:
        is_lower, borrowing = priority < self._entry.priority, self._policy.borrow_within_cohort
        if fits_inside:
            return Ground.OUTSIDE
        threshold = borrowing.max_priority_threshold
        is_outranked = is_lower and (threshold is None or priority <= threshold)
        return Ground.OUTRANKED if is_outranked and borrowing.policy != "Never" else Ground.RECLAIM

    def _users(self, queue: Queue, *, below: float) -> list[Entry]:
        """Those of lower priority than that which use what is short, and are not leaving anyway."""
        if min(queue.by_priority, default=below) >= below:
            return []
        short, leaving = self._short, self._leaving
        return [
            other
            for other, used in queue.holders.items()
            if other.priority < below and other not in leaving and any(map(used.get, short))
        ]

    def _is_borrowing(self, account: Account) -> bool:
        return any(map(account.borrows, self._short))


def _order(victim: Victim) -> tuple[int, int, bool, float, int]:
    entry, grant = victim.entry, victim.entry.grant
    assert grant is not None
    when, serial = grant.since
    has_started = grant.phase is not Phase.PLEDGED
    return _TURN[victim.ground], entry.priority, has_started, -when, -serial
