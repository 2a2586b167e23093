"""Quota, use and who waits for what, for people to read. No decision depends on it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from moorage.kube.conditions import Condition
from moorage.kube.kueue import Quota
from moorage.kube.workload import Workload
from moorage.queueing.entry import Entry, Phase
from moorage.queueing.queues import Queue, Queues
from moorage.queueing.quota import Stock
from moorage.queueing.refusal import Holder, Refusal, Stage, Waiting

_MOST_HOLDERS = 10
_UNTRIED = Refusal(Stage.ORDER, "PendingEvaluation", "it has not had its turn yet")
_ADMITTING = Refusal(Stage.ORDER, "PendingEvaluation", "it fits, and is being admitted")


@dataclass(frozen=True, slots=True)
class StockUse:
    stock: Stock
    quota: Quota
    reserved: int
    borrowed: int
    available: int


@dataclass(frozen=True, slots=True)
class QueueUse:
    name: str
    cohorts: tuple[str, ...]
    """From its own up to the root."""
    state: Condition
    admitted: int
    reserving: int
    stocks: tuple[StockUse, ...]


class Overview:
    def __init__(self, queues: Queues, entries: Mapping[str, Entry]) -> None:
        self._queues = queues
        self._entries = entries

    def queues(self) -> list[QueueUse]:
        return [_use_of(queue) for _, queue in sorted(self._queues.by_name.items())]

    def waiting(self) -> list[Waiting]:
        """Every unfinished Workload that is not admitted, by ClusterQueue and then in order."""
        positions: dict[Entry, int] = {}
        for queue in self._queues.by_name.values():
            positions |= {entry: place for place, entry in enumerate(queue.backlog, 1)}
        holders: dict[object, tuple[Holder, ...]] = {}
        found = (
            self._waiting(each, positions.get(each), holders) for each in self._entries.values()
        )
        return sorted(
            filter(None, found), key=lambda each: (each.cluster_queue, each.position or 0)
        )

    def waiting_for(self, workload: Workload) -> Waiting | None:
        """`None` if it is admitted or finished."""
        entry = self._entries.get(workload.metadata.uid)
        if entry is None:
            return None
        position = list(entry.line.backlog).index(entry) + 1 if entry.line else None
        return self._waiting(entry, position, {})

    def _waiting(
        self, entry: Entry, position: int | None, holders: dict[object, tuple[Holder, ...]]
    ) -> Waiting | None:
        workload = entry.workload
        if workload.has("Finished") or (entry.grant and workload.has("Admitted")):
            return None
        queue, refusal = entry.posting.queue if entry.posting else None, _refusal_of(entry)
        key = (queue, refusal.shortages)
        if key not in holders:
            ranked = (
                sorted(_holders(queue, refusal), key=lambda each: -each.amount) if queue else []
            )
            holders[key] = tuple(ranked[:_MOST_HOLDERS])
        name, local = queue.name if queue else "", workload.spec.queue_name
        return Waiting(workload.ref, local, name, entry.priority, position, refusal, holders[key])


def _refusal_of(entry: Entry) -> Refusal:
    if entry.grant is None or entry.grant.phase is Phase.PLEDGED:
        return entry.refusal or _UNTRIED
    unready = [
        f"admission check {each.name} is {each.state}"
        + (f": {each.message}" if each.message else "")
        for each in entry.workload.status.admission_checks
        if each.state != "Ready"
    ]
    return Refusal(Stage.CHECKS, "QuotaReserved", "; ".join(unready)) if unready else _ADMITTING


def _holders(queue: Queue, refusal: Refusal) -> Iterator[Holder]:
    for shortage in refusal.shortages:
        for other in queue.tree.queues:
            for entry, usage in other.holders.items():
                if amount := usage.get(shortage.stock):
                    yield Holder(entry.workload.ref, other.name, shortage.stock, amount)


def _use_of(queue: Queue) -> QueueUse:
    tally, stocks = queue.tally, []
    for stock in dict.fromkeys([*queue.quotas, *+tally.reserved]):
        quota, reserved = queue.quotas.get(stock, Quota()), tally.reserved[stock]
        borrowed = max(0, reserved - quota.nominal) if queue.parent else 0
        available = queue.available(stock) if stock in queue.quotas else 0
        stocks.append(StockUse(stock, quota, reserved, borrowed, available))
    cohorts = tuple(each.name for each in queue.ancestors())
    return QueueUse(
        queue.name, cohorts, queue.state, tally.admitted, tally.reserving, tuple(stocks)
    )
