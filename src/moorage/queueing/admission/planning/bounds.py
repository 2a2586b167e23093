"""Quick bounds on what the full search would find, so that it is seldom run in vain."""

import math
from collections.abc import Collection, Mapping

from moorage.queueing.admission.planning.victims import has_policy
from moorage.queueing.quota.accounts import ClusterQueueState
from moorage.queueing.quota.shares import NO_SHARE, share_for
from moorage.queueing.quota.tree import QuotaNode
from moorage.queueing.workloads.state import WorkloadState
from moorage.queueing.workloads.usage import FlavorResource


def lowest_level(
    state: WorkloadState, queue: ClusterQueueState, leaving: Collection[WorkloadState] = ()
) -> int:
    """Return a borrowing level that no plan for the Workload can go below."""
    if queue.parent is None or (has_policy(queue) and not queue.holders.keys().isdisjoint(leaving)):
        return 0
    for demand in state.demands:
        count = min(state.needed(demand), demand.min_count or demand.count)
        for resource, amount in demand.requests.items():
            if amount * count and resource in queue.group_of:
                for key in queue.flavor_resources_of[resource]:
                    if not queue.borrows(
                        key, amount * count - _outranked(state.priority, queue, key)
                    ):
                        break
                else:
                    return 1
    return 0


def is_mere_borrower(
    priority: int, queue: ClusterQueueState, key: FlavorResource, wanted: int
) -> bool:
    """Tell whether a request must borrow, in the order of rank and with no victim elsewhere."""
    policy, cohort = queue.spec.preemption, queue.parent
    if cohort is None or queue.tree.fairness or policy.borrow_within_cohort.policy != "Never":
        return False
    may_reclaim_for_subtree = cohort.parent is not None and policy.reclaim_within_cohort != "Never"
    return not may_reclaim_for_subtree and queue.borrows(
        key, wanted - _outranked(priority, queue, key)
    )


def shortfall(priority: int, queue: ClusterQueueState, key: FlavorResource, wanted: int) -> int:
    """Return what a request would lack even with all its own queue's possible victims gone."""
    return wanted - queue.available(key) - _outranked(priority, queue, key)


def could_reach(
    priority: int,
    queue: ClusterQueueState,
    key: FlavorResource,
    wanted: int,
    leaving: Mapping[WorkloadState, ClusterQueueState],
) -> bool:
    """Tell whether free quota and preemption together might cover a request.

    If so, they might cover any smaller one too.
    """
    rest = wanted - _outranked(priority, queue, key)
    if (lacking := rest - queue.available(key)) <= 0:
        return True
    if not has_policy(queue):
        return False
    policy, going = queue.spec.preemption, 0
    for each, other in leaving.items():
        if other.tree is queue.tree:
            going += other.holders[each].get(key, 0)
    if going < lacking and queue.tree.fairness is not None:
        return may_reclaim(queue) and _could_take_share(queue, key, rest - going, lacking - going)
    if going >= lacking or policy.borrow_within_cohort.policy != "Never":
        return True
    reclaims = policy.reclaim_within_cohort != "Never"
    return reclaims and queue.lowest_to_hold(key, rest - going).parent is not None


def _could_take_share(
    queue: ClusterQueueState, key: FlavorResource, wanted: int, lacking: int
) -> bool:
    """Tell whether those with no lower share than the request would give have what it lacks."""
    assert queue.parent is not None
    least = share_for(queue, key.resource, queue.usage[key] + wanted - queue.subtree[key])
    node: QuotaNode = queue
    while (cohort := node.parent) is not None:
        for other, share in cohort.borrowers.items():
            if other is not node and share >= least:
                lacking -= other.usage[key]
        # Further up, victims nearer home lower the share of the preemptor's own side.
        node, least = cohort, NO_SHARE
    return lacking <= 0


def may_reclaim(queue: ClusterQueueState) -> bool:
    """Tell whether the queue's Workloads may preempt in other queues."""
    return queue.parent is not None and queue.spec.preemption.reclaim_within_cohort != "Never"


def highest_victim(priority: int, queue: ClusterQueueState) -> float:
    """Return the highest priority that a Workload may preempt in its own queue."""
    policy = queue.spec.preemption.within_cluster_queue
    return -math.inf if policy == "Never" else priority - (policy == "LowerPriority")


def may_have_victims(priority: int, queue: ClusterQueueState) -> bool:
    """Tell whether any Workload that has quota now might be preempted for this priority."""
    lowest = min(queue.by_priority, default=math.inf)
    return may_reclaim(queue) or lowest <= highest_victim(priority, queue)


def _outranked(priority: int, queue: ClusterQueueState, key: FlavorResource) -> int:
    """Return the most quota that a Workload could free by preempting in its own queue."""
    highest, total = highest_victim(priority, queue), 0
    for rank, used in queue.by_priority.items():
        if rank <= highest:
            total += used.get(key, 0)
    return total
