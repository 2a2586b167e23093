"""Keeps for a preemptor the quota and room that its victims are giving up."""

from collections.abc import Callable, Sequence
from functools import partial

from moorage.cluster.clock import Clock
from moorage.queueing.entry import Entry, Eviction, Grant
from moorage.queueing.places import Places
from moorage.queueing.queues import Queue, Queues
from moorage.queueing.refusal import Refusal, Stage
from moorage.queueing.status import StatusWriter
from moorage.queueing.victims import Ground, Victim

_PREEMPTING = "WaitingForPreemptedWorkloads"
_MOVING = "WaitingForMovedPods"
_PATIENCE_SECONDS = 60
"""Victims can be slow to leave, and by then there may be room elsewhere."""
_MOVES_SECONDS = 900


def was_preempting(entry: Entry) -> bool:
    """Its status is the record of its pledge, which a restart would otherwise lose."""
    found = entry.condition("QuotaReserved")
    return found is not None and found.reason == _PREEMPTING


def was_awaiting_moves(entry: Entry) -> bool:
    found = entry.condition("QuotaReserved")
    return found is not None and found.reason == _MOVING


class Pledges:
    def __init__(
        self,
        clock: Clock,
        queues: Queues,
        places: Places,
        status_writer: StatusWriter,
        review: Callable[[Entry], None],
    ) -> None:
        self._clock = clock
        self._queues = queues
        self._places = places
        self._status_writer = status_writer
        self._review = review
        self._pledged: dict[Entry, int | None] = {}
        """With the state of their nodes when these were last found still occupied."""

    def all(self) -> list[Entry]:
        return list(self._pledged)

    def is_ahead_of(self, entry: Entry, queue: Queue) -> bool:
        return any(each in queue.holders and each.rank < entry.rank for each in self._pledged)

    def make(self, entry: Entry, victims: Sequence[Victim]) -> list[Entry]:
        """Returns the victims that had only a pledge themselves, which the caller revokes."""
        grant, ref = entry.grant, entry.workload.ref
        assert grant is not None
        displaced = [each.entry for each in victims if each.entry in self._pledged]
        grant.victims = tuple(each.entry for each in victims if each.entry not in displaced)
        for victim, _, ground, _ in victims:
            if ground is not Ground.LEAVING and victim not in displaced:
                message = f"Preempted to accommodate a workload ({ref}) due to {ground.why}"
                victim.eviction = Eviction("Preempted", message, ground.reason)
                victim.evictor = entry
                self._queues.post(victim)
            elif victim.evictor in displaced:
                victim.evictor = entry
        others = tuple(dict.fromkeys(each.workload.ref for each in grant.victims))
        message = f"Pending the preemption of {len(others)} workload(s)"
        message = message if others else "Waiting for pods that are leaving"
        entry.obstacle = Refusal(Stage.PREEMPTION, _PREEMPTING, message, waits_for=others)
        self._pledged[entry] = None
        self._queues.post(entry)
        self._clock.after(_PATIENCE_SECONDS, partial(_void, grant))
        self._status_writer.publish(entry, then=partial(self._let_evictions_go, entry, grant))
        return displaced

    def await_moves(self, entry: Entry, on_record: Callable[[], object] | None) -> None:
        """Whoever makes the moves says how long they may take. After a restart, which leaves no
        `on_record`, there may be nobody."""
        assert entry.grant is not None
        message = "Waiting for pods that are being moved to make room"
        entry.obstacle = Refusal(Stage.PREEMPTION, _MOVING, message)
        self._pledged[entry] = None
        self._queues.post(entry)
        if on_record is None:
            self._clock.after(_MOVES_SECONDS, partial(_void, entry.grant))
        self._status_writer.publish(entry, then=on_record)

    def drop(self, entry: Entry) -> None:
        """Victims whose eviction has not begun are spared."""
        assert entry.grant is not None
        self._pledged.pop(entry, None)
        for victim in entry.grant.victims:
            if victim.evictor is entry:
                victim.eviction = victim.evictor = None
                self._queues.post(victim)
                self._review(victim)

    def is_hopeless(self, entry: Entry) -> bool:
        assert entry.grant is not None
        return entry.grant.is_void or not (self._queues.leaving or _has_quota(entry))

    def fulfil(self, entry: Entry) -> bool:
        """Whether its quota and its places are free now. If so it is pledged no longer."""
        assert entry.grant is not None
        if self._pledged[entry] == _state_of_nodes(entry.grant) or not _has_quota(entry):
            return False
        if self._places.make_firm(entry):
            self.drop(entry)
            return True
        self._pledged[entry] = _state_of_nodes(entry.grant)
        return False

    def _let_evictions_go(self, entry: Entry, grant: Grant) -> None:
        for victim in grant.victims:
            if victim.evictor is entry:
                victim.evictor = None
                self._review(victim)


def _void(grant: Grant) -> None:
    grant.is_void = True


def _has_quota(entry: Entry) -> bool:
    assert entry.grant is not None
    queue = entry.grant.queue
    return all(
        queue.available(stock) >= 0 for stock, amount in queue.holders[entry].items() if amount
    )


def _state_of_nodes(grant: Grant) -> int:
    return sum(hold.row.version for share in grant.shares.values() for hold in share.places)
