"""Chooses whom a Workload preempts under fair sharing: from the highest share downwards."""

import math
from collections import deque
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from moorage.queueing.admission.planning.victims import (
    HasRoom,
    PreemptionReason,
    WorkloadVictim,
    WorkloadVictimSearch,
    in_order,
    order_of,
)
from moorage.queueing.fair_config import FINAL_SHARE, FairSharingPolicy
from moorage.queueing.quota.accounts import ClusterQueueState
from moorage.queueing.quota.shares import NO_SHARE, share_of, sides
from moorage.queueing.quota.tree import QuotaNode
from moorage.queueing.workloads.state import QuotaPhase, WorkloadState

_Candidates = dict[QuotaNode, deque[WorkloadVictim]]
"""By ClusterQueue, in the order in which they would go."""


class FairVictimSearch(WorkloadVictimSearch):
    """Finds the Workloads to preempt for one choice of flavors, by the shares of their queues.

    Those that are leaving anyway count as gone. Then each victim comes from the ClusterQueue that
    is reached by going down from the root, always to the child with the highest share. Every share
    includes the preemptor's usage.
    """

    def run(self, has_room: HasRoom, now: float) -> list[WorkloadVictim] | None:
        """Return the victims, or `None` if none are enough. Quota is left as it was found."""
        queue, usage = self._queue, self._usage
        asked = [key for key, amount in usage.items() if amount]

        def has_quota() -> bool:
            return min(map(queue.available, asked), default=0) >= 0

        def fits() -> bool:
            if not has_quota():
                return False
            self.met_quota = True
            return has_room([each.state for each in self._gone])

        queue.charge(usage)
        try:
            if fits():
                return []
            for victim in self._in_turn(now, has_quota):
                self._take(victim)
                if fits():
                    self._spare_needless(fits)
                    return list(self._gone)
            return None
        finally:
            queue.charge(usage, -1)
            while self._gone:
                self._put_back(self._gone[-1])

    def _in_turn(self, now: float, has_quota: Callable[[], bool]) -> Iterator[WorkloadVictim]:
        """Yield one victim after another. The caller takes each away before it asks for more."""
        policy = self._queue.tree.fairness
        assert policy is not None
        yield from in_order(self._already_leaving())
        found = ((each, self._candidates_in(each)) for each in self._queue.tree.queues)
        candidates: _Candidates = {each: deque(in_order(its)) for each, its in found if its}
        set_aside: _Candidates = {}
        is_within_nominal = not any(map(self._queue.borrows, self._short))
        while (queue := self._next_queue(candidates)) is not None:
            waiting = candidates[queue]
            if queue is self._queue:
                yield waiting.popleft()
            elif is_within_nominal and not has_quota():
                # A lack of room alone does not waive the test of shares.
                yield _reclaimed(waiting.popleft())
            elif passing := self._first_to_pass(waiting, set_aside, policy, now):
                yield passing if share_of(self._queue) != NO_SHARE else _reclaimed(passing)
        while len(policy.strategies) > 1 and (queue := self._next_queue(set_aside)) is not None:
            victim = set_aside.pop(queue)[0]
            own, theirs = sides(self._queue, queue)
            if share_of(own) < share_of(theirs):
                yield victim

    def _candidates_in(self, queue: ClusterQueueState) -> list[WorkloadVictim]:
        if queue is self._queue:
            return list(self._in_own_queue())
        reclaim, preemptor = self._policy.reclaim_within_cohort, self._state
        if reclaim == "Never" or not self._is_borrowing(queue):
            return []
        ousted = queue.tree.ousted
        return [
            WorkloadVictim(each, queue, PreemptionReason.FAIR_SHARE)
            for each in self._users(
                queue, below=math.inf if reclaim == "Any" else preemptor.priority
            )
            if ousted.get((preemptor, each), each.quota) is each.quota
        ]

    def _first_to_pass(
        self,
        waiting: deque[WorkloadVictim],
        set_aside: _Candidates,
        policy: FairSharingPolicy,
        now: float,
    ) -> WorkloadVictim | None:
        """Pop one queue's candidates up to the first that passes the first strategy."""
        queue = waiting[0].queue
        own_side, their_side = sides(self._queue, queue)
        own, theirs = share_of(own_side), share_of(their_side)
        borrows = share_of(self._queue) != NO_SHARE
        while waiting:
            victim = waiting.popleft()
            if borrows and (exposed_at := _exposed_at(victim.state, policy)) > now:
                self.next_exposure = min(self.next_exposure, exposed_at)
                continue
            passes = own < theirs
            if policy.strategies[0] == FINAL_SHARE and own <= theirs:
                self._take(victim)
                passes = own <= share_of(their_side)
                self._put_back(victim)
            if passes:
                return victim
            set_aside.setdefault(queue, deque()).append(victim)
        return None

    def _next_queue(self, candidates: _Candidates) -> QuotaNode | None:
        """Return the ClusterQueue to take from next."""
        own = (self._queue, *self._queue.ancestors())
        children: dict[QuotaNode, dict[QuotaNode, None]] = {}
        for node in [queue for queue, waiting in candidates.items() if waiting]:
            while node.parent is not None:
                children.setdefault(node.parent, {})[node] = None
                node = node.parent

        def below(cohort: QuotaNode) -> QuotaNode | None:
            shares = {child: share_of(child) for child in children.get(cohort, ())}
            eligible = [each for each in shares if shares[each] != NO_SHARE or each in own]
            queues = sorted(
                (each for each in eligible if each in candidates),
                key=lambda each: (each is self._queue, order_of(candidates[each][0])),
            )
            cohorts = [each for each in eligible if each not in candidates]
            for child in sorted([*cohorts, *queues], key=shares.__getitem__, reverse=True):
                if (found := child if child in candidates else below(child)) is not None:
                    return found
            return None

        return below(own[-1])


def _reclaimed(victim: WorkloadVictim) -> WorkloadVictim:
    return replace(victim, reason=PreemptionReason.RECLAIM)


def _exposed_at(state: WorkloadState, policy: FairSharingPolicy) -> float:
    """Return when a Workload will have had its minimum run time."""
    quota = state.quota
    assert quota is not None
    if not policy.minimum_run_seconds or quota.phase is QuotaPhase.PENDING:
        return -math.inf
    admitted = state.true_condition("Admitted") if quota.phase is QuotaPhase.RECORDED else None
    return (admitted.changed_at if admitted else quota.since[0]) + policy.minimum_run_seconds
