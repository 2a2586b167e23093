"""Keeps the ClusterQueues that wait to borrow, so that freed quota wakes only who can use it."""

from bisect import bisect_right

from moorage.placement.waiting import Rank
from moorage.queueing.quota.accounts import ClusterQueueState, CohortTree
from moorage.queueing.quota.ladder import Ladder
from moorage.queueing.quota.tree import QuotaNode
from moorage.queueing.workloads.usage import FlavorResource

_Source = tuple[QuotaNode, FlavorResource]


class Borrowers:
    """Orders the queues under each cohort by how much the cohort must have available for them."""

    def __init__(self) -> None:
        self._ladders: dict[CohortTree, dict[_Source, Ladder[ClusterQueueState]]] = {}
        self._filed: dict[ClusterQueueState, list[tuple[Ladder[ClusterQueueState], int]]] = {}

    def add(self, queue: ClusterQueueState, key: FlavorResource, lacking: int, rank: Rank) -> None:
        """Note that a Workload of the queue, of this rank at best, needs so much more."""
        cohort = queue.parent
        assert cohort is not None
        ladders = self._ladders.setdefault(queue.tree, {})
        ladder = ladders.get((cohort, key)) or ladders.setdefault((cohort, key), Ladder())
        least = cohort.available(key) + lacking
        ladder.add(queue, least, rank)
        self._filed.setdefault(queue, []).append((ladder, least))

    def discard(self, queue: ClusterQueueState) -> None:
        for ladder, least in self._filed.pop(queue, ()):
            ladder.remove(queue, least)

    def first(self, tree: CohortTree) -> tuple[Rank, ClusterQueueState] | None:
        """Return the first in rank of the queues for which the tree now has enough."""
        best = None
        for (cohort, key), ladder in self._ladders.get(tree, {}).items():
            if ladder.amounts and (count := bisect_right(ladder.amounts, cohort.available(key))):
                found = ladder.first_of(count)
                best = found if best is None or found[0] < best[0] else best
        return best
