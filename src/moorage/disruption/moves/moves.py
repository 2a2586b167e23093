"""The moves and removals under way, and their part of the ledger.

A move begins in a trial, where its pod counts as leaving and its destination as taken. One that is
then committed is told to `Departures`, and its destination becomes a `HoldSet`. So every plugin
sees the move as done, while no plan counts on the pod's room before its eviction is accepted.
"""

import math
from collections.abc import Callable, Collection
from typing import Any

from moorage.cluster import Cluster
from moorage.disruption.moves.move import Move, MovePhase
from moorage.disruption.moves.pod_index import PodOwner, owner_of
from moorage.holds.departures import set_staying
from moorage.holds.hold_set import Change, Holder, HoldSet
from moorage.holds.holds import Holds
from moorage.holds.policy import MOVE, RESERVATION
from moorage.kube.pod import Pod
from moorage.kube.reservation import Reservation
from moorage.ledger.nodes import Presence
from moorage.ledger.occupants import Hold, Occupant
from moorage.placement.applicant import AS_STRANGER, Applicant
from moorage.placement.units import PodSet, Unit


class Moves:
    """Keeps the moves that are under way, by pod, by owner and by Reservation."""

    def __init__(self, cluster: Cluster, holds: Holds) -> None:
        self._clock = cluster.clock
        self._holds = holds
        self._departures = holds.departures
        self._ledger = holds.placer.ledger
        self._by_pod: dict[str, Move] = {}
        self._by_owner: dict[PodOwner | None, dict[Move, None]] = {}
        self._by_record: dict[str, Move] = {}
        self._committed: dict[Move, HoldSet[Any] | None] = {}
        """Each with the set that holds its destination: its own, and then its Reservation's."""
        self._by_set: dict[HoldSet[Any], Move] = {}
        self._terminating: dict[str, Move] = {}
        """Moves that are over but for the time at which their pods are gone, by the pod's UID."""
        self.doubted: set[Move] = set()
        """Those whose destinations have changed since they were last checked."""
        self.listeners: list[Callable[[Move, int], None]] = []
        """Told 1 when a move begins, and -1 when it is given up with its pod still in place."""
        self.wakers: list[Callable[[Move], None]] = []
        """Told of a move that whoever carries it out should look at again."""
        cluster.store[Pod].listen(self._on_pod)

    def __bool__(self) -> bool:
        return bool(self._by_pod)

    def of(self, pod: Pod) -> Move | None:
        return self._by_pod.get(pod.metadata.uid)

    def of_owner(self, owner: PodOwner | None) -> Collection[Move]:
        return self._by_owner.get(owner, ())

    def recorded_in(self, reservation: str) -> Move | None:
        return self._by_record.get(reservation)

    def is_open(self, move: Move) -> bool:
        return self._by_pod.get(move.uid) is move

    def is_staying(self, pod: Pod) -> bool:
        """Whether the pod is bound, and neither terminating nor chosen to go."""
        if not pod.spec.node_name or pod.is_leaving or self.of(pod) is not None:
            return False
        occupant = self._ledger.pods.get(pod.metadata.uid)
        return occupant is None or occupant.charged.seen_soon

    def is_destination(self, occupant: Occupant) -> bool:
        return isinstance(occupant, Hold) and (
            occupant.policy is MOVE
            or (occupant.policy is RESERVATION and occupant.owner.name in self._by_record)
        )

    def idle_hold(self, move: Move) -> Hold | None:
        """Return the hold on the move's destination, unless a pod has taken that."""
        hold = move.hold
        return hold if hold and hold.standing and not hold.members else None

    def begin(self, move: Move) -> None:
        """Begin a move in a trial. It must be committed or ended before the trial is over."""
        move.began_at = self._clock.now
        self.show(move)
        for listener in self.listeners:
            listener(move, 1)

    def commit(self, move: Move, holder: Holder[Move]) -> None:
        """Make a move that has begun outlast its trial."""
        self._committed[move] = None
        self.expect(move)
        self._open(move, holder)

    def expect(self, move: Move) -> None:
        """Tell `Departures` that the pod is to go, and whether its eviction was accepted."""
        has_destination = move.destination is not None
        self._departures.expect(move.uid, move, is_sure=move.is_evicted, with_holds=has_destination)

    def name_record(self, move: Move, name: str) -> None:
        """Say which Reservation is to take over the move's destination."""
        move.record = name
        self._by_record[name] = move

    def use_reservation(self, move: Move, reservation: Reservation) -> None:
        """Take the room of a Reservation that is Available already for the move's destination."""
        self.name_record(move, reservation.metadata.name)
        if (held := self._holds.of(RESERVATION, reservation.ref)) is not None:
            self._follow(move, held)

    def redirect(self, move: Move, hold: Hold, holder: Holder[Move]) -> None:
        """Give the move another destination, which has yet to be recorded."""
        self._let_go(move)
        move.hold, move.destination, move.record = hold, hold.row, ""
        self._holds.put_on((hold,))
        self._open(move, holder)

    def note_arrival(self, move: Move, namespace: str, name: str) -> None:
        move.arrived_at = min(move.arrived_at, self._clock.now)
        move.replacement = (namespace, name)

    def end(self, move: Move) -> None:
        """Take the move off the ledger. If its pod was not evicted, the move is given up."""
        if not self.is_open(move):
            return
        if move in self._committed:
            self._unlist(move)
            self._let_go(move)
            del self._committed[move]
            self._departures.cancel(move.uid, move)
        else:
            self.hide(move)
        if not move.is_evicted:
            self.retract(move)
            return
        move.arrived_at = min(move.arrived_at, self._clock.now)
        if move.gone_at == math.inf:
            self._terminating[move.uid] = move

    def retract(self, move: Move) -> None:
        """Tell everybody that a move, which is off the ledger already, will not happen."""
        move.phase = MovePhase.GIVEN_UP
        for listener in self.listeners:
            listener(move, -1)
        if move.set is not None:
            self.wake(*move.set.moves)

    def wake(self, *moves: Move) -> None:
        for move in moves:
            for waker in self.wakers:
                waker(move)

    def show(self, move: Move) -> None:
        """Put a move that is not committed on the ledger, in a trial."""
        self._by_pod[move.uid] = move
        self._by_owner.setdefault(owner_of(move.pod), {})[move] = None
        self._suppose(move, stays=False)
        if move.hold is not None and move.hold.row.presence is Presence.PRESENT:
            self._holds.put_on((move.hold,))

    def hide(self, move: Move) -> None:
        """Undo `show`, which keeps a dry run's moves out of everybody else's sight."""
        self._unlist(move)
        self._suppose(move, stays=True)
        if move.hold is not None:
            self._holds.take_off((move.hold,))

    def _suppose(self, move: Move, *, stays: bool) -> None:
        if (placed := self._ledger.pods.get(move.uid)) is not None:
            set_staying(self._ledger, placed, stays=stays, with_holds=move.destination is not None)

    def _unlist(self, move: Move) -> None:
        del self._by_pod[move.uid]
        owner = owner_of(move.pod)
        del self._by_owner[owner][move]
        if not self._by_owner[owner]:
            del self._by_owner[owner]

    def _open(self, move: Move, holder: Holder[Move]) -> None:
        if (hold := move.hold) is not None:
            pod_set = PodSet(Applicant(hold.pod, hold.shape, is_stand_in=True))
            unit = Unit(hold.owner, (pod_set,), scope=AS_STRANGER)
            self._follow(move, self._holds.open(holder, move, unit, [(pod_set, hold)]))

    def _follow(self, move: Move, held: HoldSet[Any]) -> None:
        self._committed[move], self._by_set[held] = held, move
        move.hold = next((hold for hold in held if hold.row is move.destination), None)
        held.listeners.append(self._on_destination)

    def _let_go(self, move: Move) -> None:
        """Stop following the destination, and release it unless a Reservation has taken it over."""
        self.doubted.discard(move)
        if self._by_record.get(move.record) is move:
            del self._by_record[move.record]
        held, self._committed[move], move.hold = self._committed[move], None, None
        if held is not None:
            self._by_set.pop(held, None)
            held.listeners.remove(self._on_destination)
            if held.policy is MOVE:
                self._holds.release(held)

    def _on_destination(self, held: HoldSet[Any], change: Change) -> None:
        if (move := self._by_set.get(held)) is None:
            return
        if change is Change.DOUBTED:
            self.doubted.add(move)
        elif held.successor is not None:
            del self._by_set[held]
            self._follow(move, held.successor)
        # Until the eviction only the Reservation's status matters, as a last look precedes that.
        if move.is_evicted:
            self.wake(move)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if new is None and old is not None:
            uid = old.metadata.uid
            if (move := self._by_pod.get(uid) or self._terminating.pop(uid, None)) is not None:
                move.gone_at = self._clock.now
