"""Carries out the moves that no PodMigrationJob does: record, evict, await the replacement."""

import logging
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from moorage.descheduling.evictions import EvictionAnswer
from moorage.descheduling.history import MEMORY_SECONDS
from moorage.descheduling.moves import Move
from moorage.descheduling.pod_index import owner_of
from moorage.descheduling.records import MoveRecord, as_move, name_for, record_on, reservation_json
from moorage.descheduling.work_queue import WorkQueue
from moorage.kube.pod import Pod
from moorage.kube.reservation import ALLOCATED, Reservation
from moorage.kube.text import printable
from moorage.kube.times import format_duration
from moorage.kube.writes import Create, Outcome, Result
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Hold, Occupant, PlacedPod, Standing

if TYPE_CHECKING:
    from moorage.descheduling.world import World

_log = logging.getLogger("moorage")

_RECORDING_SECONDS = 120
_WAITING_SECONDS = 300
_SPARE_TTL_SECONDS = 1800
"""The Reservation's own expiry matters only if no descheduler runs any more."""


class Mover:
    def __init__(self, world: "World") -> None:
        self._world = world
        self._cluster = world.core.cluster
        self._reservations = world.store[Reservation]
        self._carried: dict[Move, bool] = {}
        """Whether it is for us to evict, and not for an evict plugin."""
        self._doubted: dict[Move, None] = {}
        """Those whose destination has changed since it was last checked."""
        self._has_started = False
        self.work = WorkQueue(self._cluster, self._advance)
        world.store[Pod].listen(self._on_pod)
        self._reservations.listen(self._on_reservation)
        world.ledger.node_listeners.append(self._doubt)
        world.ledger.occupant_listeners.append(self._on_occupant)

    def carry(self, move: Move) -> None:
        self._open(move, is_ours=True)

    def watch(self, move: Move) -> None:
        """Keep the destination while something else ends the pod."""
        self._open(move, is_ours=False)
        move.is_evicting = move.is_recorded = True
        self._world.disruptions.spend(move)
        self._world.history.pass_on(move)

    def resume(self, is_wanted: Callable[[str, Pod], bool]) -> None:
        """Take over from an earlier process. `is_wanted` has the profile and the pod."""
        self._has_started = True
        for reservation in list(self._reservations):
            record = record_on(reservation)
            if record is None or record.job:
                continue
            pod = self._world.store[Pod].find(record.stand_in().ref)
            goes_on = pod is None or pod.is_leaving or is_wanted(record.profile, pod)
            if goes_on and (move := self.revive(record, reservation)):
                self._open(move, is_ours=True)
            else:
                self._discard(reservation)

    def revive(self, record: MoveRecord, reservation: Reservation) -> Move | None:
        """The move that an Available Reservation records, unless its pod is in another."""
        world = self._world
        found = world.store[Pod].find(record.stand_in().ref)
        pod = found or record.stand_in()
        if reservation.status.phase != "Available" or world.moves.of(pod) is not None:
            return None
        rows = world.ledger.row(record.source), world.ledger.row(reservation.status.node_name)
        move = Move(pod, *rows, record.options, profile=record.profile)
        world.moves.name_record(move, reservation.metadata.name)
        world.moves.begin(move)
        if record.unit:
            world.clearings.resume(record.unit, move)
        if found is None:
            move.gone_at = world.clock.now
        if found is None or found.is_leaving:
            world.evictions.assume_accepted(move)
        return move

    def close(self, move: Move) -> None:
        """End any move. If its pod is still in place, the rest of its set is given up too."""
        self._world.moves.end(move)
        self._world.steering.review(owner_of(move.pod))
        self.touch_set(move)

    def touch_set(self, move: Move) -> None:
        for other in move.together:
            if other is not move and other.wake is not None:
                other.wake()

    def _open(self, move: Move, *, is_ours: bool) -> None:
        self._carried[move] = is_ours
        move.wake = partial(self.work.add, move)
        self.work.add(move)

    def _advance(self, move: Move) -> None:
        if move not in self._carried:
            return
        pod = self._world.store[Pod].find(move.pod.ref)
        has_left = pod is None or pod.is_leaving
        if not self._carried[move] and has_left and not move.is_evicted:
            self._world.evictions.note_accepted(move)
        if move.is_evicted and not move.replacement[1]:
            self._relocate_if_spoiled(move)
        if move.destination is not None and not move.record:
            self._record(move)
        if move.is_evicted:
            self._await_replacement(move, has_left=has_left)
        elif not self._carried[move]:
            self._wait(move, move.began_at + _WAITING_SECONDS)
        elif not move.is_evicting:
            self._evict_if_recorded(move)

    def _relocate_if_spoiled(self, move: Move) -> None:
        """An eviction cannot be taken back, and the replacement may be a grace period away."""
        world, lost = self._world, move.destination
        is_doubted = move in self._doubted
        self._doubted.pop(move, None)
        occupant, reservation = world.ledger.pods.get(move.uid), self._reservations.get(move.record)
        if lost is None or occupant is None or (reservation and reservation.status.current_owners):
            return
        if world.ledger.nodes.ready[lost.index] and (
            not is_doubted
            or not world.moves.idle_hold(move)
            or world.places.can_take(occupant.pod, move)
        ):
            return
        found = world.places.find(occupant, ~world.ledger.nodes.named((lost.name,)))
        if isinstance(found, Hold):
            world.moves.redirect(move, found)
            world.steering.review(owner_of(move.pod))
            if reservation is not None:
                self._discard(reservation)

    def _record(self, move: Move) -> None:
        name, now = name_for(move), self._world.clock.now
        self._world.moves.name_record(move, name)
        ttl = format_duration(min(move.grace_seconds, 10**9) + _SPARE_TTL_SECONDS)
        body = as_move(reservation_json(name, move.pod, ttl, now), MoveRecord.of(move))
        self._world.outbox.send(Create(Reservation.KIND, body), partial(self._created, move))

    def _created(self, move: Move, outcome: Outcome) -> None:
        if outcome.result in (Result.REFUSED, Result.GONE):
            problem = printable(outcome.message)
            _log.warning("cannot record the move of %s, so it stays: %s", move.pod.ref, problem)
            self._release(move)

    def _evict_if_recorded(self, move: Move) -> None:
        reservation = self._reservations.get(move.record) if move.record else None
        phase = reservation.status.phase if reservation else ""
        if (
            move.is_abandoned
            or phase in ("Succeeded", "Failed")
            or (move.is_recorded and move.record and not phase)
        ):
            self._release(move)
            return
        if not move.is_recorded and (move.destination is None or phase == "Available"):
            move.is_recorded = True
            if move.is_set_recorded:
                self.touch_set(move)
        if move.is_recorded and move.is_set_recorded:
            self._world.evictions.send(move, partial(self._answered, move))
        else:
            self._wait(move, move.began_at + _RECORDING_SECONDS)

    def _answered(self, move: Move, answer: EvictionAnswer, message: str) -> None:
        if answer is EvictionAnswer.ACCEPTED:
            self.work.add(move)
            return
        if answer is EvictionAnswer.REFUSED:
            _log.info("the eviction of %s was refused: %s", move.pod.ref, printable(message))
            if self._world.policy.reports_refusals:
                text = f"{move.options.plugin_name} could not evict the pod: {message}"
                tell = partial(self._world.outbox.warn, action="Descheduling", source=move.profile)
                tell(move.pod.ref, "EvictionFailed", text)
        self._release(move)

    def _await_replacement(self, move: Move, *, has_left: bool) -> None:
        reservation = self._reservations.get(move.record) if move.record else None
        if reservation is not None and (owners := reservation.status.current_owners):
            self._world.moves.note_arrival(move, owners[0].namespace, owners[0].name)
        is_available = reservation is not None and reservation.status.phase == "Available"
        if (is_available or self._world.moves.idle_hold(move)) and not move.replacement[1]:
            self._wait(move, move.gone_at + _WAITING_SECONDS)
        elif has_left:
            self._release(move)

    def _wait(self, move: Move, until: float) -> None:
        if self._world.clock.now >= until:
            self._release(move)
        elif until < float("inf"):
            self.work.add_at(until, move)

    def _release(self, move: Move) -> None:
        if self._carried.pop(move, None) is None:
            return
        self._doubted.pop(move, None)
        self.close(move)
        if move.record and (reservation := self._reservations.get(move.record)):
            self._discard(reservation)

    def _discard(self, reservation: Reservation) -> None:
        """One that was used holds nothing, and stays a while for people to see."""
        delete = partial(self._cluster.delete_until_gone, reservation.ref)
        if reservation.status.phase == "Succeeded":
            self._world.clock.at(reservation.metadata.created_at + MEMORY_SECONDS, delete)
        else:
            delete()

    def _on_occupant(self, occupant: Occupant, before: Standing | None) -> None:
        if before is None and isinstance(occupant, PlacedPod):
            self._doubt(occupant.row)

    def _doubt(self, row: Row) -> None:
        for occupant in row.occupants if self._carried else ():
            move = (
                self._world.moves.recorded_in(occupant.owner.name)
                if type(occupant) is Hold
                else None
            )
            if move is not None and move in self._carried:
                self._doubted[move] = None
                self.work.add(move)

    def _on_reservation(self, old: Reservation | None, new: Reservation | None) -> None:
        either = new or old
        assert either is not None
        if (move := self._world.moves.recorded_in(either.metadata.name)) is not None:
            self.work.add(move)
        elif old is None and self._has_started and (record := record_on(either)) and not record.job:
            # Its creation was in doubt, or slow, and the move has been given up since.
            self._discard(either)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if not self._carried:
            return
        if old is not None and (move := self._world.moves.of(old)) is not None:
            self.work.add(move)
        elif new is not None and new.spec.node_name and not (old and old.spec.node_name):
            self._settle_elsewhere(new)

    def _settle_elsewhere(self, pod: Pod) -> None:
        """A replacement that did not take its place leaves nobody to wait for."""
        moves = self._world.moves.of_owner(owner_of(pod))
        taken = pod.metadata.annotations.get(ALLOCATED, "")
        if any(move.record and move.record in taken for move in moves):
            return
        for move in moves:
            is_newer = pod.metadata.created_at >= int(move.began_at)
            if (
                move in self._carried
                and move.is_evicting
                and is_newer
                and not move.replacement[1]
                and self._world.moves.idle_hold(move)
            ):
                self._world.moves.note_arrival(move, pod.metadata.namespace, pod.metadata.name)
                self.work.add(move)
                return
