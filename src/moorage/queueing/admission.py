"""Rounds in which the head of each ClusterQueue is admitted, preempts, or steps aside."""

import heapq
import itertools
import logging
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from moorage.cluster.work import WORK_PER_STEP
from moorage.feature import Core, Waiter, Want
from moorage.ledger.columns import View
from moorage.ledger.occupants import Hold, HoldKind, Occupant, PlacedPod, Standing
from moorage.placement.contracts import PluginFailed
from moorage.placement.rules.affinity import SHUNNED
from moorage.placement.units import PodSet, Shortfall, Unit
from moorage.placement.waiting import Rank
from moorage.queueing.backlog import STRICT, Line
from moorage.queueing.bounds import lowest_level
from moorage.queueing.entry import Entry, Grant, Phase, Share
from moorage.queueing.flavors import Denial, Plan, plan_for, plans_but_for_room
from moorage.queueing.inadmissible import Inadmissible
from moorage.queueing.places import Places
from moorage.queueing.pledges import Pledges, was_awaiting_moves, was_preempting
from moorage.queueing.queues import Queue, Queues
from moorage.queueing.quota import Usage
from moorage.queueing.refusal import Refusal, Stage
from moorage.queueing.room import FOR_PLACES, Room
from moorage.queueing.status import StatusWriter

_log = logging.getLogger("moorage")

_OFFERED = (HoldKind.RESERVATION, HoldKind.SLOT)

Turn = tuple[bool, int, Rank]
"""Lowest first: a preemptor that a restart interrupted, then by borrowing level and rank."""


class _Guard(NamedTuple):
    """Unused quota that a refused head keeps from the heads after it."""

    turn: Turn
    queue: Queue
    usage: Usage


class Admission:
    def __init__(
        self,
        core: Core,
        queues: Queues,
        room: Room,
        places: Places,
        status_writer: StatusWriter,
        review: Callable[[Entry], None],
    ) -> None:
        self._clock = core.cluster.clock
        self._counters = core.cluster.counters
        self._queues = queues
        self._room = room
        self._places = places
        self._status_writer = status_writer
        self._review = review
        self._serials = itertools.count()
        self._inadmissible = Inadmissible(core, queues)
        self._guards: dict[Line, _Guard] = {}
        """Those of StrictFIFO heads, which never step aside."""
        self._pledges = Pledges(self._clock, queues, places, status_writer, review)
        self._offers_epoch = 0
        self.unready: dict[Entry, None] = {}
        """While there are any, `blockAdmission` lets nobody else in."""
        self.blocks_on_unready = False
        self._has_resumed = False
        core.ledger.occupant_listeners.append(self._on_occupant)
        core.waiters.append(self._waiters)

    @property
    def is_busy(self) -> bool:
        return self._inadmissible.is_stirred and not self.unready

    def enqueue(self, entry: Entry, queue: Queue, rank: Rank) -> None:
        line = entry.line
        if line is None or line.backlog is not queue.backlog or entry.rank != rank:
            self.dequeue(entry)
            entry.rank = rank
            self._line_up(entry, queue, self._likeness(entry, queue))

    def dequeue(self, entry: Entry) -> None:
        if (line := entry.line) is None:
            return
        line.backlog.remove(entry)
        if not line.entries or (line.likeness is STRICT and line.refusal is None):
            self._forget(line)
        if line.likeness is STRICT and entry.posting and entry.posting.queue:
            self._inadmissible.due[entry.posting.queue] = None

    def note_freed(self, queue: Queue) -> None:
        self._inadmissible.note_freed(queue)

    def note_new_terms(self) -> None:
        """The queues changed, so every refusal may be out of date."""
        self._inadmissible.reopen_all()

    def note_new_room(self) -> None:
        self._inadmissible.reopen_crowded()

    def revoke(self, entry: Entry) -> None:
        """Take back its quota and its places."""
        grant = entry.grant
        assert grant is not None
        self._places.release(entry)
        self._pledges.drop(entry)
        self.unready.pop(entry, None)
        entry.grant = entry.eviction = entry.evictor = entry.withdrawal = None
        if grant.phase is Phase.PLEDGED:
            entry.obstacle = None
        entry.has_started = False
        self._queues.post(entry)
        self._inadmissible.note_freed(grant.queue)

    def review_pledges(self) -> None:
        for entry in self._pledges.all():
            if self._pledges.is_hopeless(entry):
                self.revoke(entry)
                self._review(entry)
            elif not self.unready and self._pledges.fulfil(entry):
                self._grant(entry)

    def step(self) -> None:
        if not self._has_resumed:
            self._has_resumed = True
            self._resume_awaiting_moves()
        work = WORK_PER_STEP
        while work > 0 and self.is_busy:
            work -= 1 + self._play_round()

    def _on_occupant(self, occupant: Occupant, before: Standing | None) -> None:
        if before is None and isinstance(occupant, Hold) and occupant.kind in _OFFERED:
            self._offers_epoch += 1
            self.note_new_room()

    def _waiters(self) -> Iterator[Waiter]:
        for queue in self._queues.by_name.values():
            for line in queue.backlog.lines:
                yield Waiter(line.rank, partial(self._wants_of_head, line, queue))

    def _wants_of_head(self, line: Line, queue: Queue) -> list[Want]:
        refusal = line.refusal if line.is_blocked else None
        if not line.entries or self.unready or (refusal and refusal.stage is not Stage.ROOM):
            return []
        entry = line.entries[0]
        if line.likeness is STRICT and self._pledges.is_ahead_of(entry, queue):
            return []
        return [
            Want(
                *(Unit(entry.workload.ref, plan.party.pod_sets), FOR_PLACES, None),
                partial(self._room.hold, plan.party, View.SOON),
                partial(self._await_moves, queue, plan),
            )
            for plan in plans_but_for_room(entry, queue, self._queues, self._room)
            if plan.party.pod_sets and self._spares_guards(queue, plan, entry)
        ]

    def _spares_guards(self, queue: Queue, plan: Plan, entry: Entry) -> bool:
        ahead = [
            (guard.queue, guard.usage)
            for line, guard in self._guards.items()
            if line.is_blocked and line is not entry.line
            if guard.queue.tree is queue.tree and guard.turn < (True, plan.level, entry.rank)
        ]
        return plan.fits_beside(queue, ahead)

    def _await_moves(
        self,
        queue: Queue,
        plan: Plan,
        held: list[tuple[PodSet, Hold]],
        movers: list[PlacedPod],
        on_record: Callable[[], object] | None,
    ) -> None:
        self._pledge(plan.party.entry, queue, plan, held)
        self._pledges.await_moves(plan.party.entry, on_record)

    def _resume_awaiting_moves(self) -> None:
        """Before anybody else can take the room. The pods being moved stand as leaving by now."""
        for queue in self._queues.by_name.values():
            for entry in filter(was_awaiting_moves, list(queue.backlog)):
                for plan in plans_but_for_room(entry, queue, self._queues, self._room):
                    with suppress(PluginFailed):
                        if not isinstance(held := self._room.take(plan.party, ()), Shortfall):
                            self._await_moves(queue, plan, held, [], None)
                            break

    def _likeness(self, entry: Entry, queue: Queue) -> Hashable:
        if queue.spec.queueing_strategy == "StrictFIFO":
            return STRICT
        pod_sets = [
            (
                each.name,
                entry.needed(each),
                each.min_count,
                *each.requests.items(),
                self._room.likeness(each),
            )
            for each in entry.demands
        ]
        return entry.priority, *pod_sets

    def _line_up(self, entry: Entry, queue: Queue, likeness: Hashable) -> None:
        queue.backlog.add(entry, likeness)
        assert entry.line is not None
        if entry.line.entries[0] is entry:
            self._forget(entry.line)
            self._inadmissible.due[queue] = None

    def _forget(self, line: Line) -> None:
        self._guards.pop(line, None)
        self._inadmissible.forget(line)

    def _play_round(self) -> int:
        """Each queue has one turn. Returns the work done."""
        inadmissible = self._inadmissible
        inadmissible.wake()
        seen: dict[Queue, None] = {}
        turns = self._new_turns(seen)
        guards: list[_Guard] = []
        work, has_woken_borrowers = 0, False
        while turns or not has_woken_borrowers:
            if not has_woken_borrowers and (not turns or turns[0][0][:2] > (True, 0)):
                has_woken_borrowers = True
                inadmissible.wake_borrowers()
                turns = sorted(turns + self._new_turns(seen))
                continue
            turn, entry, queue = heapq.heappop(turns)
            inadmissible.due[queue] = None
            if self.unready or entry.line is None or entry.line.is_blocked:
                continue
            answer = inadmissible.standing_denial(entry.line) or self._decide(entry, queue)
            work += 1
            if isinstance(answer, Denial):
                self._refuse(entry, queue, answer, guards)
                continue
            true_turn = (turn[0], max(turn[1], answer.level), turn[2])
            is_early = answer.level > turn[1] and not has_woken_borrowers and turn[0]
            if is_early or (turns and turns[0][0] < true_turn):
                heapq.heappush(turns, (true_turn, entry, queue))
            elif not self._is_kept_off(entry, queue, answer, true_turn, guards):
                self._commit(entry, queue, answer)
                work += sum(choice.count for choice in answer.choices)
        return work

    def _new_turns(self, seen: dict[Queue, None]) -> list[tuple[Turn, Entry, Queue]]:
        turns, due, leaving = [], self._inadmissible.due, self._queues.leaving
        for queue in [each for each in due if each not in seen]:
            del due[queue]
            if (head := self._head_of(queue)) is not None:
                seen[queue] = None
                turn = (not was_preempting(head), lowest_level(head, queue, leaving), head.rank)
                turns.append((turn, head, queue))
        return sorted(turns)

    def _head_of(self, queue: Queue) -> Entry | None:
        head = queue.backlog.head
        if head is None or head.line is None or head.line.likeness is not STRICT:
            return head
        return None if self._pledges.is_ahead_of(head, queue) else head

    def _decide(self, entry: Entry, queue: Queue) -> Plan | Denial:
        try:
            return plan_for(entry, queue, self._queues, self._room)
        except Exception as error:
            # A fault that one Workload sets off must not stop the others.
            if not isinstance(error, PluginFailed):
                _log.exception("cannot admit %s; please report this fault", entry.workload.ref)
            return Denial(Refusal(Stage.ROOM, "PendingEvaluation", str(error)), is_blind=True)

    def _refuse(self, entry: Entry, queue: Queue, denial: Denial, guards: list[_Guard]) -> None:
        self._counters["admission_attempts", "inadmissible"] += 1
        if denial.need is not None:
            self._split_line(
                entry, queue, is_shunned=SHUNNED in denial.need.refusal.nodes_by_reason
            )
        line = entry.line
        assert line is not None
        self._block(line, queue, denial)
        if denial.claim and queue.parent and queue.spec.preemption.reclaim_within_cohort != "Any":
            turn = (True, queue.level(denial.claim), entry.rank)
            guard = _Guard(turn, queue, queue.unused_part(denial.claim))
            if line.likeness is STRICT:
                self._guards[line] = guard
            else:
                guards.append(guard)

    def _split_line(self, entry: Entry, queue: Queue, *, is_shunned: bool) -> None:
        """Labels and owners do not decide a line, but Reservations and anti-affinity read them."""
        line = entry.line
        assert line is not None
        if line.likeness is STRICT or len(line.entries) == 1:
            return
        if is_shunned:
            self.dequeue(entry)
            self._line_up(entry, queue, entry)
        elif line.offers_epoch != self._offers_epoch:
            line.offers_epoch = self._offers_epoch
            own = self._likeness(entry, queue)
            for other in line.entries[1:]:
                if (likeness := self._likeness(other, queue)) != own:
                    self.dequeue(other)
                    self._line_up(other, queue, (likeness, self._offers_epoch))

    def _block(self, line: Line, queue: Queue, denial: Denial) -> None:
        earlier, refusal = line.refusal, denial.refusal
        self._guards.pop(line, None)
        self._inadmissible.block(line, queue, denial)
        if earlier is None or (earlier.reason, earlier.stage) != (refusal.reason, refusal.stage):
            for entry in line.entries[:1] if line.likeness is STRICT else line.entries:
                self._status_writer.publish(entry)
        elif earlier.message != refusal.message:
            self._status_writer.publish_in_time(line.entries[0])

    def _is_kept_off(
        self, entry: Entry, queue: Queue, plan: Plan, turn: Turn, guards: list[_Guard]
    ) -> bool:
        def ahead(of: list[_Guard]) -> list[_Guard]:
            return [each for each in of if each.queue.tree is queue.tree and each.turn < turn]

        lasting = ahead([guard for line, guard in self._guards.items() if line.is_blocked])
        if lasting and not plan.fits_beside(queue, [(each.queue, each.usage) for each in lasting]):
            names = ", ".join(each.queue.name for each in lasting)
            message = (
                f"the unused quota is kept for the head of the StrictFIFO ClusterQueue {names}"
            )
            assert entry.line is not None
            self._block(
                entry.line, queue, Denial(Refusal(Stage.PRECEDENCE, "WaitingForQuota", message))
            )
            return True
        everyone = [(each.queue, each.usage) for each in lasting + ahead(guards)]
        return bool(everyone) and not plan.fits_beside(queue, everyone)

    def _commit(self, entry: Entry, queue: Queue, plan: Plan) -> None:
        party = plan.party
        victims = [each.entry for each in plan.victims or ()] if plan.needs_their_room else None
        placed = self._room.take(party, victims)
        if isinstance(placed, Shortfall):
            # Only a plugin that changes its mind gets here.
            assert entry.line is not None
            refusal = Refusal(Stage.ROOM, "WaitingForQuota", placed.refusal.message)
            self._block(entry.line, queue, Denial(refusal, is_blind=True))
            return
        self._pledge(entry, queue, plan, placed)
        if plan.victims is None:
            self._grant(entry)
            return
        for displaced in self._pledges.make(entry, plan.victims):
            self.revoke(displaced)
            self._review(displaced)

    def _pledge(
        self, entry: Entry, queue: Queue, plan: Plan, placed: list[tuple[PodSet, Hold]]
    ) -> None:
        party = plan.party
        self.dequeue(entry)
        shares = {
            each.demand.name: Share(each.demand.name, each.count, each.flavors, each.amounts)
            for each in plan.choices
        }
        entry.grant = Grant(queue, shares, Phase.PLEDGED, self._moment(), may_order=party.may_order)
        self._places.keep(entry, party, placed)

    def _moment(self) -> tuple[float, int]:
        return self._clock.now, next(self._serials)

    def _grant(self, entry: Entry) -> None:
        grant = entry.grant
        assert grant is not None
        grant.phase, grant.since, entry.obstacle = Phase.DECIDED, self._moment(), None
        self._counters["admission_attempts", "success"] += 1
        self._queues.post(entry)
        self._inadmissible.due[grant.queue] = None
        if self.blocks_on_unready:
            self.unready[entry] = None
        self._status_writer.publish(entry)
