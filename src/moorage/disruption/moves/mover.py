"""Carries out moves. Each is one task, `Mover._carry_out`:

1. Record the destination as a Reservation, and wait until that is Available.
2. Wait for the other moves of the set, and for the sponsor's leave.
3. Evict the pod.
4. Wait for the replacement to take the destination.

A move that ends before step 3 is given up, and its pod stays. The tasks go on only in `step`, so
that a pod is evicted only when the engine may decide, and has taken in all its news.
"""

import logging
import math
from collections.abc import Callable

from moorage.cluster import Cluster
from moorage.cluster.sure_writes import Ended, PodEnd
from moorage.cluster.tasks import Running, Task, Until
from moorage.cluster.work import WORK_PER_STEP, WorkQueue
from moorage.disruption.moves.destinations import Destinations, Replacements
from moorage.disruption.moves.effort import Effort
from moorage.disruption.moves.history import MEMORY_SECONDS, MoveHistory
from moorage.disruption.moves.holder import MoveHolder
from moorage.disruption.moves.limits import DisruptionLimits
from moorage.disruption.moves.move import Move, MovePhase
from moorage.disruption.moves.moves import Moves
from moorage.disruption.moves.pod_index import PodIndex, owner_of
from moorage.disruption.moves.records import (
    MoveRecord,
    as_move,
    name_for,
    record_on,
    reservation_json,
)
from moorage.disruption.moves.safeguards import Safeguards
from moorage.disruption.moves.sets import MoveSets
from moorage.disruption.moves.sponsor import Sponsor
from moorage.holds.holds import Holds
from moorage.kube.migration import Preconditions
from moorage.kube.pod import Pod
from moorage.kube.reservation import ALLOCATED, Reservation
from moorage.kube.text import printable
from moorage.kube.times import format_duration
from moorage.kube.writes import Create, Delete, Outcome, Result
from moorage.ledger.occupants import Hold

_log = logging.getLogger("moorage")

_RECORDING_SECONDS = 120
_WAITING_SECONDS = 300
_SPARE_TTL_SECONDS = 1800
"""The Reservation's own expiry matters only if no descheduler runs any more."""


class Mover:
    """Runs the task of each move, and gathers the parts that planning a move takes."""

    def __init__(self, cluster: Cluster, holds: Holds, replacements: Replacements) -> None:
        self.on_restore: Callable[[], object] = lambda: self.resume(Sponsor(), lambda *_: False)
        """Takes over an earlier process's moves: by default only those that have evicted."""
        placer = holds.placer
        self._cluster = cluster
        self._clock = cluster.clock
        self._pods = cluster.store[Pod]
        self._reservations = cluster.store[Reservation]
        self._ledger = placer.ledger
        self.effort = Effort()
        self.pod_index = PodIndex(cluster.store)
        self.moves = moves = Moves(cluster, holds)
        self.history = MoveHistory(cluster)
        self.destinations = Destinations(
            cluster.gangs, placer, replacements, moves, self.pod_index, self.effort
        )
        self.limits = DisruptionLimits(cluster, moves, self.effort)
        self.safeguards = Safeguards(cluster, replacements, moves, self.pod_index, self.effort)
        self.sets = MoveSets(cluster, holds, moves)
        self._holder = MoveHolder(
            cluster.clock,
            placer,
            moves,
            self.destinations,
            self.pod_index,
            lambda: self.on_restore(),
        )
        self._tasks: dict[Move, tuple[Running, Sponsor]] = {}
        self._due: WorkQueue[Move] = WorkQueue(cluster.clock)
        self._has_started = False
        moves.wakers.append(self._wake)
        self._pods.listen_while(self._tasks, self._on_pod)
        self._reservations.listen(self._on_reservation)
        holds.register(self._holder)

    @property
    def is_busy(self) -> bool:
        return bool(self._due)

    def step(self) -> None:
        for move in self._due.take(WORK_PER_STEP // 4):
            self._tasks[move][0].resume()

    def commit(self, move: Move) -> None:
        """Make a move that has begun real. It then lasts until it is closed, or its task ends."""
        self.moves.commit(move, self._holder)

    def carry(self, move: Move, sponsor: Sponsor) -> None:
        """Start the task of a committed move. If it has one, the sponsor is asked again."""
        if move in self._tasks:
            self._due.add(move)
        else:
            self._start(move, sponsor, self._carry_out(move, sponsor))

    def watch(self, move: Move) -> None:
        """Record and keep the destination of a move whose pod something else will end."""
        self._note_sent(move)
        self._start(move, Sponsor(), self._watch(move))

    def close(self, move: Move) -> None:
        """End a move at any point. If its pod is still in place, its whole set is given up."""
        self._due.discard(move)
        running, sponsor = self._tasks.pop(move, (None, None))
        if running is not None:
            running.cancel()
        self.moves.end(move)
        self.limits.forget(move)
        self._holder.review(owner_of(move.pod))
        self.moves.wake(move)
        if sponsor and not sponsor.keeps_record and (reservation := self._record_of(move)):
            self._discard(reservation)

    def resume(self, sponsor: Sponsor, is_wanted: Callable[[str, Pod], bool]) -> None:
        """Take over an earlier process's moves, but for those of PodMigrationJobs.

        `is_wanted` is asked, with the profile's name, about each pod that was not evicted yet.
        """
        self._has_started = True
        for reservation in list(self._reservations):
            record = record_on(reservation)
            if record is None or record.job:
                continue
            pod = self._pods.find(record.stand_in().ref)
            goes_on = pod is None or pod.is_leaving or is_wanted(record.profile, pod)
            if goes_on and (move := self.revive(record, reservation)):
                self.carry(move, sponsor)
            else:
                self._discard(reservation)

    def revive(self, record: MoveRecord, reservation: Reservation) -> Move | None:
        """Begin the move that an Available Reservation records, unless its pod is in another."""
        found = self._pods.find(record.stand_in().ref)
        pod = found or record.stand_in()
        if reservation.status.phase != "Available" or self.moves.of(pod) is not None:
            return None
        row = self._ledger.row
        move = Move(pod, row(record.source), row(reservation.status.node_name), record.cause)
        self.moves.begin(move)
        self.commit(move)
        self.moves.use_reservation(move, reservation)
        if record.unit:
            self.sets.resume(record.unit, move)
        if found is None:
            move.gone_at = self._clock.now
        if self._has_left(move):
            self._note_evicted(move)
        return move

    def _carry_out(self, move: Move, sponsor: Sponsor) -> Task[None]:
        if not move.is_evicted:
            if not sponsor.keeps_record and not (yield from self._record(move)):
                return
            while (yield from self._await_readiness(move, sponsor)):
                ended = yield from self._evict(move, sponsor)
                goes_on = move.is_evicted or sponsor.tries_again(move, ended)
                self.moves.wake(move)
                if move.is_evicted or not goes_on:
                    break
                yield from self._await_turn(move)
        if move.is_evicted:
            yield from self._await_replacement(move, sponsor)

    def _watch(self, move: Move) -> Task[None]:
        if (yield from self._record(move)):
            while not self._has_left(move):
                if not (yield from self._sleep(move, move.began_at + _WAITING_SECONDS)):
                    return
            self._note_accepted(move)
            yield from self._await_replacement(move, Sponsor())

    def _record(self, move: Move) -> Task[bool]:
        """Create the Reservation for the move's destination. False means that this was refused."""
        if move.destination is None or move.record:
            return True
        self.moves.name_record(move, name_for(move))
        ttl = format_duration(min(move.grace_seconds, 10**9) + _SPARE_TTL_SECONDS)
        body = reservation_json(move.record, move.pod, ttl, self._clock.now)
        outcome: Outcome = yield Create(Reservation.KIND, as_move(body, MoveRecord.of(move)))
        if outcome.result in (Result.REFUSED, Result.GONE):
            problem = printable(outcome.message)
            _log.warning("cannot record the move of %s, so it stays: %s", move.pod.ref, problem)
            return False
        yield from self._await_turn(move)
        return True

    def _await_readiness(self, move: Move, sponsor: Sponsor) -> Task[bool]:
        """Wait until the pod may be evicted. False means that the move must be given up."""
        deadline = math.inf if sponsor.keeps_record else move.began_at + _RECORDING_SECONDS
        while not move.is_abandoned:
            reservation = self._record_of(move)
            is_recorded = (
                reservation.status.phase == "Available" if reservation else not move.record
            )
            if reservation.is_final if reservation else not (is_recorded or _is_planned(move)):
                return False
            if is_recorded and _is_planned(move):
                move.phase = MovePhase.READY
                if move.set is not None and move.set.is_ready:
                    self.moves.wake(*move.set.moves)
            if _is_planned(move) or not (move.set is None or move.set.is_ready):
                if not (yield from self._sleep(move, deadline)):
                    return False
            elif (pause := sponsor.delay(move)) is not None:
                yield from self._sleep(move, pause.when, awaited=pause.awaited)
            else:
                return True
        return False

    def _evict(self, move: Move, sponsor: Sponsor) -> Task[Ended]:
        """End the move's pod, unless a last look finds that it must stay."""
        means, options = sponsor.prepare(move), move.delete_options
        pod, wanted = self._pods.find(move.pod.ref), options.preconditions or Preconditions()
        if pod is None or pod.is_leaving or wanted.uid not in ("", move.uid):
            return Ended(PodEnd.MISSING, "the pod is gone or terminating")
        if wanted.resource_version not in ("", pod.metadata.resource_version):
            return Ended(PodEnd.REFUSED, "the pod does not meet deleteOptions.preconditions")
        if refusal := self._refusal(move, pod, by_delete=means is Delete):
            return Ended(PodEnd.REFUSED, refusal)
        self._note_sent(move)
        write = means(pod.ref, options.grace_period_seconds)
        ended = yield from self._cluster.sure_writes.end_pod(write)
        if ended.answer is PodEnd.ACCEPTED:
            self._note_accepted(move)
        else:
            move.phase = MovePhase.READY
            self.limits.refund(move)
            self.history.revoke(move)
            self._cluster.counters["evictions", ended.answer.value] += 1
        return ended

    def _refusal(self, move: Move, pod: Pod, *, by_delete: bool) -> str:
        if move.destination is not None and not self.destinations.can_take(pod, move):
            return f"the place on {move.destination.name} no longer suits the pod"
        refusal = self.limits.budget_refusal(pod) if by_delete else ""
        if move.cause.profile:
            refusal = refusal or self.safeguards.refusal(pod, with_planned=False)
        return refusal or self.limits.gang_refusal(pod)

    def _note_sent(self, move: Move) -> None:
        move.phase = MovePhase.EVICTING
        self.limits.spend(move)
        self.history.pass_on(move)

    def _note_evicted(self, move: Move) -> None:
        move.phase = MovePhase.EVICTED
        self.moves.expect(move)
        self._holder.follow(move)

    def _note_accepted(self, move: Move) -> None:
        self._note_evicted(move)
        self._cluster.counters["evictions", "accepted"] += 1
        source = move.cause.profile or "moorage"
        self._cluster.outbox.tell(
            move.pod.ref, "Descheduled", move.description, action="Descheduling", source=source
        )

    def _await_replacement(self, move: Move, sponsor: Sponsor) -> Task[None]:
        """Wait until the pod has left, and its destination is taken, lost or not worth keeping."""
        yield from self._await_turn(move)
        patience = math.inf if sponsor.keeps_record else _WAITING_SECONDS
        while True:
            if not (sponsor.keeps_record or move.replacement):
                self._relocate_if_spoiled(move)
                if not (yield from self._record(move)):
                    return
            reservation = self._record_of(move)
            if reservation is not None and (owners := reservation.status.current_owners):
                self.moves.note_arrival(move, owners[0].namespace, owners[0].name)
            is_available = reservation is not None and reservation.status.phase == "Available"
            is_awaited = (is_available or self.moves.idle_hold(move)) and not move.replacement
            if not is_awaited and self._has_left(move):
                return
            if not (yield from self._sleep(move, move.gone_at + patience)):
                return

    def _relocate_if_spoiled(self, move: Move) -> None:
        """Find the replacement other room if the destination no longer suits it.

        An eviction cannot be taken back, and the replacement may be a grace period away.
        """
        nodes, lost = self._ledger.nodes, move.destination
        is_doubted = move in self.moves.doubted
        self.moves.doubted.discard(move)
        occupant, reservation = self._ledger.pods.get(move.uid), self._record_of(move)
        if lost is None or occupant is None or (reservation and reservation.status.current_owners):
            return
        if nodes.ready[lost.index] and (
            not is_doubted
            or not self.moves.idle_hold(move)
            or self.destinations.can_take(occupant.pod, move)
        ):
            return
        found = self.destinations.find(occupant, ~nodes.named((lost.name,)))
        if isinstance(found, Hold):
            self.moves.redirect(move, found, self._holder)
            self._holder.review(owner_of(move.pod))
            if reservation is not None:
                self._discard(reservation)

    def _start(self, move: Move, sponsor: Sponsor, steps: Task[None]) -> None:
        def run() -> Task[None]:
            yield from self._await_turn(move)
            yield from steps
            self.close(move)

        running = self._cluster.tasks.start(
            run(), doing="move pod", about=move.pod.ref, on_error=lambda _: self.close(move)
        )
        self._tasks[move] = running, sponsor

    def _await_turn(self, move: Move) -> Task[None]:
        self._due.add(move)
        yield Until()

    def _sleep(self, move: Move, until: float, *, awaited: bool = False) -> Task[bool]:
        """Wait for news of the move, or for a time. False means that the time had come already."""
        if self._clock.now >= until:
            return False
        if until < math.inf:
            self._due.add_at(until, move, awaited=awaited)
        yield Until()
        return True

    def _wake(self, move: Move) -> None:
        if move in self._tasks:
            self._due.add(move)

    def _has_left(self, move: Move) -> bool:
        pod = self._pods.find(move.pod.ref)
        return pod is None or pod.is_leaving

    def _record_of(self, move: Move) -> Reservation | None:
        return self._reservations.get(move.record) if move.record else None

    def _discard(self, reservation: Reservation) -> None:
        """Delete a move's Reservation. A used one holds nothing, and stays for people to see."""

        def delete() -> Task[None]:
            if reservation.status.phase == "Succeeded":
                yield Until(reservation.metadata.created_at + MEMORY_SECONDS)
            yield from self._cluster.sure_writes.delete_until_gone(reservation.ref)

        self._cluster.tasks.start(delete(), doing="delete Reservation", about=reservation.ref)

    def _on_reservation(self, old: Reservation | None, new: Reservation | None) -> None:
        either = new or old
        assert either is not None
        if (move := self.moves.recorded_in(either.metadata.name)) is not None:
            self._wake(move)
        elif old is None and self._has_started and (record := record_on(either)) and not record.job:
            # Its creation was in doubt, or slow, and the move has been given up since.
            self._discard(either)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if old is not None and (move := self.moves.of(old)) is not None:
            self._wake(move)
        elif new is not None and new.spec.node_name and not (old and old.spec.node_name):
            self._settle_elsewhere(new)

    def _settle_elsewhere(self, pod: Pod) -> None:
        """Stop waiting for a replacement that was bound outside the room held for it."""
        moves = self.moves.of_owner(owner_of(pod))
        taken = pod.metadata.annotations.get(ALLOCATED, "")
        if any(move.record and move.record in taken for move in moves):
            return
        for move in moves:
            is_newer = pod.metadata.created_at >= int(move.began_at)
            if move.is_sent and is_newer and not move.replacement and self.moves.idle_hold(move):
                self.moves.note_arrival(move, pod.metadata.namespace, pod.metadata.name)
                self._wake(move)
                return


def _is_planned(move: Move) -> bool:
    return move.phase is MovePhase.PLANNED
