"""Chooses whom a Workload preempts: as few as give it quota and room."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from enum import Enum
from itertools import chain
from operator import attrgetter

import msgspec

from moorage.kube.meta import Ref
from moorage.queueing.quota.accounts import ClusterQueueState
from moorage.queueing.quota.tree import QuotaNode
from moorage.queueing.workloads.state import Eviction, QuotaPhase, WorkloadState
from moorage.queueing.workloads.usage import FlavorResource, Usage

_PENDING = QuotaPhase.PENDING


class PreemptionReason(Enum):
    """Why a Workload may be preempted."""

    LEAVING = "leaving"
    """It is finishing or being evicted anyway, so it costs nothing to wait for it."""
    OUTSIDE = "outside"
    """It borrows from a subtree in whose quota the preemptor fits."""
    RECLAIM = "reclaim"
    """It borrows, and the preemptor will not."""
    OUTRANKED = "outranked"
    """It borrows, and so may the preemptor."""
    FAIR_SHARE = "fair share"
    """Its side of the tree has a higher share than the preemptor's."""
    OWN_QUEUE = "own queue"

    def eviction(self, preemptor: Ref) -> Eviction:
        """Return what a victim's status says, in Kueue's words."""
        message = f"Preempted to accommodate a workload ({preemptor}) due to {self._why}"
        return Eviction("Preempted", message, self._condition_reason)

    @property
    def _condition_reason(self) -> str:
        if self is PreemptionReason.OWN_QUEUE:
            return "InClusterQueue"
        if self is PreemptionReason.FAIR_SHARE:
            return "InCohortFairSharing"
        return (
            "InCohortReclaimWhileBorrowing"
            if self is PreemptionReason.OUTRANKED
            else "InCohortReclamation"
        )

    @property
    def _why(self) -> str:
        if self is PreemptionReason.OWN_QUEUE:
            return "prioritization in the ClusterQueue"
        if self is PreemptionReason.FAIR_SHARE:
            return "Fair Sharing within the cohort"
        suffix = " while borrowing" if self is PreemptionReason.OUTRANKED else ""
        return f"reclamation within the cohort{suffix}"


class WorkloadVictim(msgspec.Struct, frozen=True, eq=False):
    """A Workload that a plan preempts or waits for, and the reason that allows this."""

    state: WorkloadState
    queue: ClusterQueueState
    reason: PreemptionReason
    below: Sequence[QuotaNode] = ()
    """Its ClusterQueue and cohorts, up to the one shared with the preemptor. All must borrow."""


HasRoom = Callable[[Sequence[WorkloadState]], bool]
"""Whether the preemptor's pods would fit on nodes without these Workloads."""


def has_policy(queue: ClusterQueueState) -> bool:
    policy = queue.spec.preemption
    return policy.within_cluster_queue != "Never" or policy.reclaim_within_cohort != "Never"


def may_preempt_for_share(queue: ClusterQueueState) -> bool:
    reclaims = queue.spec.preemption.reclaim_within_cohort != "Never"
    return reclaims and queue.tree.fairness is not None


def is_entitled(queue: ClusterQueueState, key: FlavorResource, amount: int) -> bool:
    """Tell whether a request of this size may preempt at all."""
    if amount > queue.most(key):
        return False
    return (
        amount <= queue.subtree[key]
        or queue.spec.preemption.borrow_within_cohort.policy != "Never"
        or may_preempt_for_share(queue)
        or queue.lowest_to_hold(key, amount).parent is not None
    )


class WorkloadVictimSearch:
    """Finds the Workloads to preempt for one choice of flavors.

    Candidates are sorted: those that are leaving anyway, then borrowers in other queues, then the
    preemptor's own queue; within each, the lowest priority and the newest first. They are taken
    away one by one until the preemptor has quota and room. Then each but the last is put back, in
    reverse, if the preemptor still fits. Where the policy leaves a choice, this is tried both with
    and without the preemptor borrowing.
    """

    def __init__(
        self,
        state: WorkloadState,
        queue: ClusterQueueState,
        usage: Usage,
        short: Collection[FlavorResource],
        leaving: Mapping[WorkloadState, ClusterQueueState],
        spared: Collection[WorkloadState] = (),
    ) -> None:
        self._state = state
        self._queue = queue
        self._policy = queue.spec.preemption
        self._usage = usage
        self._short = short
        self._leaving = leaving
        self._spared = spared
        self._gone: list[WorkloadVictim] = []
        self.met_quota = False
        """Whether some choice of victims freed enough quota, with or without room."""
        self.next_exposure = math.inf
        """When the first candidate that was spared for its minimum run time has had that."""

    def run(self, has_room: HasRoom, now: float) -> list[WorkloadVictim] | None:
        """Return the victims, or `None` if no choice is enough. Quota is left as it was found."""
        outside, inside = self._in_other_queues()
        turns = (self._already_leaving(), outside, inside, list(self._in_own_queue()))
        candidates = list(chain.from_iterable(map(in_order, filter(None, turns))))
        for may_borrow in self._ways(has_others=bool(outside or inside), has_outside=bool(outside)):
            try:
                if self._try(candidates, has_room, may_borrow):
                    return list(self._gone)
            finally:
                while self._gone:
                    self._put_back(self._gone[-1])
        return None

    def _ways(self, *, has_others: bool, has_outside: bool) -> tuple[bool, ...]:
        """Tell, for each attempt in turn, whether the preemptor may end up borrowing."""
        if not has_others:
            return (True,)
        if self._policy.borrow_within_cohort.policy != "Never":
            return (True, False)
        if any(self._queue.borrows(key, 1) for key in self._short):
            return (True,)
        return (True, False) if has_outside else (False, True)

    def _try(self, candidates: list[WorkloadVictim], has_room: HasRoom, may_borrow: bool) -> bool:
        def fits() -> bool:
            if not (self._queue.fits(self._usage) and (may_borrow or not self._would_borrow())):
                return False
            self.met_quota = True
            return has_room([each.state for each in self._gone])

        # Pods that are already leaving may be all that is in the way.
        if fits():
            return True
        barred = PreemptionReason.RECLAIM if may_borrow else None
        for victim in candidates:
            if victim.reason is barred:
                continue
            if not all(map(self._is_borrowing, victim.below)):
                continue
            self._take(victim)
            if fits():
                self._spare_needless(fits)
                return True
        return False

    def _already_leaving(self) -> list[WorkloadVictim]:
        reason = PreemptionReason.LEAVING
        return [
            WorkloadVictim(each, queue, reason)
            for each, queue in self._leaving.items()
            if each not in self._spared
        ]

    def _spare_needless(self, fits: Callable[[], bool]) -> None:
        for spare in reversed(self._gone[:-1]):
            self._put_back(spare)
            if not fits():
                self._take(spare)

    def _would_borrow(self) -> bool:
        return any(each and self._queue.borrows(key, each) for key, each in self._usage.items())

    def _take(self, victim: WorkloadVictim) -> None:
        victim.queue.charge(victim.queue.holders[victim.state], -1)
        self._gone.append(victim)

    def _put_back(self, victim: WorkloadVictim) -> None:
        victim.queue.charge(victim.queue.holders[victim.state])
        self._gone.remove(victim)

    def _in_own_queue(self) -> Iterator[WorkloadVictim]:
        policy, (negated, age, _) = self._policy.within_cluster_queue, self._state.rank
        if policy == "Never":
            return
        takes_newer = policy == "LowerOrNewerEqualPriority"
        for other in self._users(self._queue, below=-negated + takes_newer):
            if other.priority < -negated or other.rank[1] > age:
                yield WorkloadVictim(other, self._queue, PreemptionReason.OWN_QUEUE)

    def _in_other_queues(self) -> tuple[list[WorkloadVictim], list[WorkloadVictim]]:
        """List the borrowers from a subtree in whose quota the preemptor fits, and the others."""
        outside: list[WorkloadVictim] = []
        inside: list[WorkloadVictim] = []
        if self._policy.reclaim_within_cohort == "Never":
            return outside, inside
        inner: QuotaNode = self._queue
        has_claim = self._policy.borrow_within_cohort.policy != "Never" or not any(
            inner.borrows(key, 1) for key in self._short
        )
        rest, fits_inside = dict(self._usage), False
        for cohort in self._queue.ancestors():
            fits_inside |= not any(each and inner.borrows(key, each) for key, each in rest.items())
            for key, amount in rest.items():
                rest[key] = max(0, amount - max(0, inner.kept[key] - inner.usage[key]))
            for child in cohort.children if fits_inside or has_claim else ():
                if child is not inner and self._is_borrowing(child):
                    (outside if fits_inside else inside).extend(
                        self._borrowers((child,), fits_inside)
                    )
            inner = cohort
        return outside, inside

    def _borrowers(self, path: tuple[QuotaNode, ...], fits_inside: bool) -> list[WorkloadVictim]:
        """List the candidates under the last of a path of nodes that all borrow."""
        if not isinstance(node := path[-1], ClusterQueueState):
            children = filter(self._is_borrowing, node.children)
            return [it for each in children for it in self._borrowers((*path, each), fits_inside)]
        takes_any = self._policy.reclaim_within_cohort == "Any"
        users = self._users(node, below=math.inf if takes_any else self._state.priority)
        reason = PreemptionReason.OUTSIDE if fits_inside else None
        return [
            WorkloadVictim(each, node, reason or self._reason(each.priority), path)
            for each in users
        ]

    def _reason(self, priority: int) -> PreemptionReason:
        is_lower, borrowing = priority < self._state.priority, self._policy.borrow_within_cohort
        threshold = borrowing.max_priority_threshold
        is_outranked = is_lower and (threshold is None or priority <= threshold)
        return (
            PreemptionReason.OUTRANKED
            if is_outranked and borrowing.policy != "Never"
            else PreemptionReason.RECLAIM
        )

    def _users(self, queue: ClusterQueueState, *, below: float) -> list[WorkloadState]:
        """List a queue's Workloads below a priority that use what is short and are not leaving."""
        if min(queue.by_priority, default=below) >= below:
            return []
        short, leaving = self._short, self._leaving
        return [
            other
            for other, used in queue.holders.items()
            if other.priority < below
            and other not in leaving
            and any(map(used.get, short))
            and other not in self._spared
        ]

    def _is_borrowing(self, node: QuotaNode) -> bool:
        return any(map(node.borrows, self._short))


def in_order(victims: Iterable[WorkloadVictim]) -> list[WorkloadVictim]:
    """Sort candidates. Within a queue that goes by past usage, the heaviest users' come first."""
    ordered = sorted(victims, key=order_of)
    for queue in dict.fromkeys(map(attrgetter("queue"), ordered)):
        if (score := queue.backlog.score) is None:
            continue
        places = [at for at, each in enumerate(ordered) if each.queue is queue]
        heaviest_first = sorted((-score(ordered[at].state), at, ordered[at]) for at in places)
        for at, (_, _, victim) in zip(places, heaviest_first, strict=True):
            ordered[at] = victim
    return ordered


def order_of(victim: WorkloadVictim) -> tuple[int, bool, float, int]:
    state, quota = victim.state, victim.state.quota
    assert quota is not None
    when, serial = quota.since
    return state.priority, quota.phase is not _PENDING, -when, -serial
