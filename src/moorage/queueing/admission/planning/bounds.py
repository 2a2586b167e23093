"""Quick bounds on what the full search would find, so that it is seldom run in vain."""

from collections.abc import Collection, Iterable, Iterator, Mapping

from moorage.queueing.admission.planning.victims import has_policy
from moorage.queueing.quota.queues import ClusterQueueState
from moorage.queueing.workloads.refusal import Shortage
from moorage.queueing.workloads.state import WorkloadState
from moorage.queueing.workloads.usage import FlavorResource


def lowest_level(
    state: WorkloadState, queue: ClusterQueueState, leaving: Collection[WorkloadState] = ()
) -> int:
    """Return a borrowing level that no plan for the Workload can go below."""
    if queue.parent is None or (
        has_policy(queue) and any(each in queue.holders for each in leaving)
    ):
        return 0
    for demand in state.demands:
        count = min(state.needed(demand), demand.min_count or demand.count)
        for resource, amount in (e for e in demand.requests.items() if e[0] in queue.group_of):
            if amount * count and all(
                queue.borrows(key, amount * count - _outranked(state, queue, key))
                for key in queue.flavor_resources_of.get(resource, ())
            ):
                return 1
    return 0


def is_mere_borrower(state: WorkloadState, queue: ClusterQueueState) -> bool:
    """Tell whether the Workload must borrow, and may preempt in no other queue to do so."""
    policy, cohort = queue.spec.preemption, queue.parent
    if cohort is None or policy.borrow_within_cohort.policy != "Never":
        return False
    may_reclaim_for_subtree = cohort.parent is not None and policy.reclaim_within_cohort != "Never"
    return not may_reclaim_for_subtree and lowest_level(state, queue) > 0


def shortfalls(
    state: WorkloadState, queue: ClusterQueueState, shortages: Iterable[Shortage]
) -> Iterator[tuple[Shortage, int]]:
    """Yield what the Workload would lack even with all its own queue's possible victims gone."""
    for each in shortages:
        if each.wanted <= each.most:
            has = queue.available(each.flavor_resource) + _outranked(
                state, queue, each.flavor_resource
            )
            yield each, each.wanted - has


def could_reach(
    state: WorkloadState,
    queue: ClusterQueueState,
    shortages: Iterable[Shortage],
    leaving: Mapping[WorkloadState, ClusterQueueState],
) -> bool:
    """Tell whether free quota and preemption together might cover any of the shortages."""
    policy = queue.spec.preemption
    for (key, wanted, _, _), lacking in shortfalls(state, queue, shortages):
        if lacking <= 0:
            return True
        if not has_policy(queue):
            continue
        going = sum(
            other.holders[each].get(key, 0)
            for each, other in leaving.items()
            if other.tree is queue.tree
        )
        if going >= lacking or policy.borrow_within_cohort.policy != "Never":
            return True
        rest = wanted - going - _outranked(state, queue, key)
        if policy.reclaim_within_cohort != "Never" and queue.lowest_to_hold(key, rest).parent:
            return True
    return False


def _outranked(state: WorkloadState, queue: ClusterQueueState, key: FlavorResource) -> int:
    """Return the most quota that the Workload could free by preempting in its own queue."""
    policy = queue.spec.preemption.within_cluster_queue
    if policy == "Never":
        return 0
    highest = state.priority - (policy == "LowerPriority")
    return sum(used.get(key, 0) for rank, used in queue.by_priority.items() if rank <= highest)
