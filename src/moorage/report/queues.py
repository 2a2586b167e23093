"""Quota, use, borrowing and who is waiting."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from moorage.kube.errors import InputError, shown
from moorage.kube.meta import Json
from moorage.kube.planning import format_start
from moorage.kube.quantity import LARGEST, format_amount
from moorage.kube.text import printable
from moorage.kube.times import format_duration
from moorage.queueing.overview import QueueUse, ResourceUse
from moorage.queueing.workloads.refusal import WaitingWorkload
from moorage.queueing.workloads.usage import Usage
from moorage.report.promises import told_promise
from moorage.report.text import counted, rounded_amount, some_of, table
from moorage.simulation.driver import Simulation

_MOST_WAITING = 10


def survey(
    simulation: Simulation, names: Sequence[str]
) -> tuple[list[QueueUse], list[WaitingWorkload]]:
    """Return the named ClusterQueues, or else all, and the Workloads that wait in them."""
    quota = simulation.engine.status().quota
    queues, waiting = quota.queues(), quota.waiting()
    known = [each.name for each in queues]
    if unknown := next((name for name in names if name not in known), None):
        remedy = f"there are {some_of(known, 10)}" if known else "there are none"
        raise InputError(f"there is no ClusterQueue {shown(unknown)}; {remedy}")
    if names:
        queues = [each for each in queues if each.name in names]
        waiting = [each for each in waiting if each.cluster_queue in names]
    return queues, waiting


def queues_json(queues: list[QueueUse], waiting: list[WaitingWorkload]) -> Json:
    return {
        "clusterQueues": [_queue_json(each) for each in queues],
        "waiting": [_waiting_json(each) for each in waiting],
    }


def _queue_json(queue: QueueUse) -> Json:
    return {
        "name": queue.name,
        "cohorts": queue.cohorts,
        "active": queue.state.status == "True",
        "message": queue.state.message,
        "admittedWorkloads": queue.admitted,
        "reservingWorkloads": queue.reserving,
        "resources": [_stock_json(each) for each in queue.flavor_resources],
    } | _fairness_json(queue)


def _fairness_json(queue: QueueUse) -> Json:
    shares = [
        {"name": it.name, "weight": it.weight, "weightedShare": it.share} for it in queue.shares
    ]
    # JSON has no infinity, which is the score of a LocalQueue of weight 0.
    past = {name: each if math.isfinite(each) else None for name, each in queue.past_usage.items()}
    return {key: each for key, each in (("shares", shares), ("pastUsage", past)) if each}


def _stock_json(use: ResourceUse) -> Json:
    flavor, resource = use.flavor_resource
    amounts = {
        "nominalQuota": use.quota.nominal,
        "borrowingLimit": use.quota.borrowing_limit,
        "lendingLimit": use.quota.lending_limit,
        "reserved": use.reserved,
        "borrowed": use.borrowed,
        "available": max(0, use.available),
    }
    quantities = {key: format_amount(resource, n) for key, n in amounts.items() if n is not None}
    return {"flavor": flavor, "resource": resource, **quantities}


def _waiting_json(waiting: WaitingWorkload) -> Json:
    refusal = waiting.refusal
    optional = {
        "standings": waiting.standings,
        "plannedStart": waiting.planned_start and format_start(waiting.planned_start),
        "passingLimitSeconds": waiting.passing_limit,
    }
    return {
        "workload": str(waiting.workload),
        "localQueue": waiting.local_queue,
        "clusterQueue": waiting.cluster_queue or None,
        "priority": waiting.priority,
        "position": waiting.position,
        "stage": refusal.stage.value,
        "reason": refusal.reason,
        "message": refusal.message,
        "heldBy": list(dict.fromkeys(str(each.workload) for each in waiting.holders)),
    } | {key: each for key, each in optional.items() if each}


def queues_lines(
    queues: list[QueueUse], waiting: list[WaitingWorkload], *, in_full: bool
) -> Iterator[str]:
    if not queues:
        yield "There is no ClusterQueue."
    by_queue: dict[str, list[WaitingWorkload]] = {}
    for each in waiting:
        by_queue.setdefault(each.cluster_queue, []).append(each)
    for index, queue in enumerate(queues):
        own = by_queue.pop(queue.name, [])
        yield from ("",) if index else ()
        yield printable(_headline(queue, len(own)))
        if queue.state.status != "True":
            yield printable(f"  {queue.state.message}")
        yield from quota_table(queue)
        yield from map(printable, _fairness_lines(queue))
        yield from _waiting_lines(own, in_full=in_full)
    if astray := [each for listed in by_queue.values() for each in listed]:
        yield from ("", f"In no ClusterQueue: {counted(len(astray), 'Workload')}")
        yield from _waiting_lines(astray, in_full=in_full)


def _fairness_lines(queue: QueueUse) -> Iterator[str]:
    for each in queue.shares:
        share = "infinite" if each.share == LARGEST else f"{each.share:,}"
        yield f"  share of {each.name}: {share}, at weight {each.weight:g}"
    if queue.past_usage:
        lightest_first = sorted(queue.past_usage.items(), key=lambda each: each[1])
        scores = [f"{name} {score:.3g}" for name, score in lightest_first]
        yield f"  past usage: {some_of(scores, _MOST_WAITING)}"


def _headline(queue: QueueUse, waiting: int) -> str:
    cohorts = f" in cohort {' < '.join(queue.cohorts)}" if queue.cohorts else ""
    return f"{queue.name}{cohorts}: {queue.admitted:,} admitted, {waiting:,} waiting"


def quota_table(queue: QueueUse, imported: Usage | None = None) -> Iterator[str]:
    """Yield a queue's table of quota and use.

    With `imported`, a last column says how much of what is reserved an import brings.
    """
    rows = [["flavor", "resource", "quota", "reserved", "borrowed", "available", "imported"]]
    for use in queue.flavor_resources:
        flavor, resource = use.flavor_resource
        amounts = (use.quota.nominal, use.reserved, use.borrowed, max(0, use.available))
        added = imported.get(use.flavor_resource, 0) if imported else 0
        rows.append([flavor, resource, *(rounded_amount(resource, n) for n in (*amounts, added))])
    align = "<<>>>>" if imported is None else "<<>>>>>"
    yield from table([row[: len(align)] for row in rows], align) if queue.flavor_resources else ()


def _waiting_lines(waiting: list[WaitingWorkload], *, in_full: bool) -> Iterator[str]:
    listed = waiting if in_full else waiting[:_MOST_WAITING]
    for each in listed:
        place = f"{each.position}." if each.position else "-"
        yield printable(f"  {place} {each.workload}, priority {each.priority}")
        yield printable(f"       {each.why}")
        if start := each.planned_start:
            yield f"       promised start: {told_promise(start)}"
        if limit := each.passing_limit:
            yield f"       it would start now with a time limit of {format_duration(limit)} or less"
        if holders := list(dict.fromkeys(str(holder.workload) for holder in each.holders)):
            yield printable(
                f"       held by {', '.join(holders[:3])}{', ...' * (len(holders) > 3)}"
            )
    if rest := Counter(each.refusal.stage.value for each in waiting[len(listed) :]):
        stages = ", ".join(f"{stage} {count:,}" for stage, count in rest.most_common())
        yield f"  and {rest.total():,} more ({stages}); -o json has them all"
