"""Quick bounds on what the full search would find, so that it is seldom run in vain."""

from collections.abc import Iterable, Iterator

from moorage.queueing.entry import Entry
from moorage.queueing.queues import Queue
from moorage.queueing.quota import Stock
from moorage.queueing.refusal import Shortage
from moorage.queueing.victims import has_policy


def lowest_level(entry: Entry, queue: Queue, leaving: Iterable[Entry] = ()) -> int:
    """No plan for it borrows less."""
    if queue.parent is None or (
        has_policy(queue) and any(each in queue.holders for each in leaving)
    ):
        return 0
    for demand in entry.demands:
        count = min(entry.needed(demand), demand.min_count or demand.count)
        for resource, amount in demand.requests.items():
            if amount * count and all(
                queue.borrows(stock, amount * count - _outranked(entry, queue, stock))
                for stock in queue.stocks_of.get(resource, ())
            ):
                return 1
    return 0


def is_mere_borrower(entry: Entry, queue: Queue) -> bool:
    """Whether it must borrow, and may take nothing from other queues to do so."""
    policy, cohort = queue.spec.preemption, queue.parent
    if cohort is None or policy.borrow_within_cohort.policy != "Never":
        return False
    may_reclaim_for_subtree = cohort.parent is not None and policy.reclaim_within_cohort != "Never"
    return not may_reclaim_for_subtree and lowest_level(entry, queue) > 0


def shortfalls(
    entry: Entry, queue: Queue, shortages: Iterable[Shortage]
) -> Iterator[tuple[Shortage, int]]:
    """What it would lack now even if all in its own queue that it may preempt were gone."""
    for each in shortages:
        if each.wanted <= each.most:
            has = queue.available(each.stock) + _outranked(entry, queue, each.stock)
            yield each, each.wanted - has


def could_reach(
    entry: Entry, queue: Queue, shortages: Iterable[Shortage], leaving: Iterable[Entry]
) -> bool:
    """If not, nothing that it was short of is there now, whomever it preempts."""
    policy = queue.spec.preemption
    for (stock, wanted, _, _), lacking in shortfalls(entry, queue, shortages):
        if lacking <= 0:
            return True
        if not has_policy(queue):
            continue
        going = sum(
            each.grant.queue.holders[each].get(stock, 0)
            for each in leaving
            if each.grant and each.grant.queue.tree is queue.tree
        )
        if going >= lacking or policy.borrow_within_cohort.policy != "Never":
            return True
        rest = wanted - going - _outranked(entry, queue, stock)
        if policy.reclaim_within_cohort != "Never" and queue.lowest_to_hold(stock, rest).parent:
            return True
    return False


def _outranked(entry: Entry, queue: Queue, stock: Stock) -> int:
    """The most that it could free by preempting in its own queue."""
    policy = queue.spec.preemption.within_cluster_queue
    if policy == "Never":
        return 0
    highest = entry.priority - (policy == "LowerPriority")
    return sum(used.get(stock, 0) for rank, used in queue.by_priority.items() if rank <= highest)
