"""Quota, use and who waits for what, for people to read. No decision depends on it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from moorage.kube.conditions import Condition
from moorage.kube.kueue import Quota
from moorage.kube.workload import Workload
from moorage.queueing.backlog import Line
from moorage.queueing.entry import Entry, Phase
from moorage.queueing.flavors import Denial, Plan, plan_for
from moorage.queueing.queues import Queue, Queues
from moorage.queueing.quota import Stock
from moorage.queueing.refusal import Holder, Refusal, Stage, Waiting
from moorage.queueing.room import Room

_MOST_HOLDERS = 10
_FITS = Refusal(Stage.ORDER, "PendingEvaluation", "judged alone it fits, and waits for its turn")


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
    def __init__(self, queues: Queues, room: Room, entries: Mapping[str, Entry]) -> None:
        self._room = room
        self._queues = queues
        self._entries = entries

    def queues(self) -> list[QueueUse]:
        return [use_of(queue) for _, queue in sorted(self._queues.by_name.items())]

    def queue(self, name: str) -> QueueUse | None:
        found = self._queues.by_name.get(name)
        return None if found is None else use_of(found)

    def waiting(self) -> list[Waiting]:
        """Every unfinished Workload that is not admitted, by ClusterQueue and then in order."""
        positions: dict[Entry, int] = {}
        for queue in self._queues.by_name.values():
            positions |= {entry: place for place, entry in enumerate(queue.backlog, 1)}
        memo = _Memo()
        found = (self._waiting(each, positions.get(each), memo) for each in self._entries.values())
        return sorted(
            filter(None, found), key=lambda each: (each.cluster_queue, each.position or 0)
        )

    def waiting_for(self, workload: Workload) -> Waiting | None:
        """`None` if it is admitted or finished."""
        entry = self._entries.get(workload.metadata.uid)
        if entry is None:
            return None
        position = list(entry.line.backlog).index(entry) + 1 if entry.line else None
        return self._waiting(entry, position, _Memo())

    def _waiting(self, entry: Entry, position: int | None, memo: "_Memo") -> Waiting | None:
        workload = entry.workload
        if workload.has("Finished") or (entry.grant and workload.has("Admitted")):
            return None
        queue = entry.posting.queue if entry.posting else None
        refusal = self._refusal_of(entry, queue, memo)
        key = (queue, refusal.shortages)
        if key not in memo.holders:
            ranked = (
                sorted(_holders(queue, refusal), key=lambda each: -each.amount) if queue else []
            )
            memo.holders[key] = tuple(ranked[:_MOST_HOLDERS])
        name, local = queue.name if queue else "", workload.spec.queue_name
        return Waiting(
            workload.ref, local, name, entry.priority, position, refusal, memo.holders[key]
        )

    def _refusal_of(self, entry: Entry, queue: Queue | None, memo: "_Memo") -> Refusal:
        if entry.grant is not None and entry.grant.phase is not Phase.PLEDGED:
            return _checks_of(entry)
        recorded, line = entry.refusal, entry.line
        if line is None or queue is None:
            return recorded or _FITS
        if recorded is not None and recorded.stage in (Stage.ORDER, Stage.PRECEDENCE):
            return recorded
        # A line is tried again only when it might pass, so its figures may be old, or missing.
        if line not in memo.answers:
            answer = plan_for(entry, queue, self._queues, self._room)
            memo.answers[line] = answer.refusal if isinstance(answer, Denial) else _passing(answer)
        return memo.answers[line]


@dataclass(slots=True)
class _Memo:
    answers: dict[Line, Refusal] = field(default_factory=dict)
    holders: dict[object, tuple[Holder, ...]] = field(default_factory=dict)


def _passing(plan: Plan) -> Refusal:
    if plan.victims is None:
        return _FITS
    victims = tuple(each.entry.workload.ref for each in plan.victims)
    message = f"it fits once {len(victims)} other Workload(s) and all leaving pods are gone"
    return Refusal(Stage.ORDER, "PendingEvaluation", message, waits_for=victims)


def _checks_of(entry: Entry) -> Refusal:
    unready = [
        f"admission check {each.name} is {each.state}"
        + (f": {each.message}" if each.message else "")
        for each in entry.workload.status.admission_checks
        if each.state != "Ready"
    ]
    return Refusal(Stage.CHECKS, "QuotaReserved", "; ".join(unready)) if unready else _FITS


def _holders(queue: Queue, refusal: Refusal) -> Iterator[Holder]:
    for shortage in refusal.shortages:
        for other in queue.tree.queues:
            for entry, usage in other.holders.items():
                if amount := usage.get(shortage.stock):
                    yield Holder(entry.workload.ref, other.name, shortage.stock, amount)


def use_of(queue: Queue) -> QueueUse:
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
