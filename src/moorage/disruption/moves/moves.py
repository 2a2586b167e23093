"""The moves and removals under way, and their part of the ledger.

From the moment a move begins its pod stands as leaving and its destination is held, so that
every plugin, and the scheduler, sees it as done.
"""

from collections.abc import Callable, Collection

from moorage.cluster import Cluster
from moorage.disruption.moves.move import Move, MovePhase, MoveSet
from moorage.disruption.moves.pod_index import PodOwner, owner_of
from moorage.holds.policy import MOVE, PLACE, RESERVATION
from moorage.kube.pod import Pod
from moorage.kube.reservation import Reservation
from moorage.ledger.ledger import Ledger
from moorage.ledger.nodes import Presence
from moorage.ledger.occupants import Hold, Occupant


class Moves:
    """Keeps the moves that are under way, by pod, by owner and by Reservation."""

    def __init__(self, cluster: Cluster, ledger: Ledger) -> None:
        self._clock = cluster.clock
        self._ledger = ledger
        self._by_pod: dict[str, Move] = {}
        self._by_owner: dict[PodOwner | None, dict[Move, None]] = {}
        self._by_record: dict[str, Move] = {}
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
        for occupant in move.destination.occupants if move.destination else ():
            if type(occupant) is Hold and (
                occupant is move.hold
                or (
                    occupant.owner.kind is Reservation.KIND
                    and occupant.owner.name == move.record != ""
                )
            ):
                return None if occupant.members else occupant
        return None

    def begin(self, move: Move) -> None:
        move.began_at = self._clock.now
        occupant = self._ledger.pods.get(move.uid)
        if move.destination and occupant and occupant.inside and occupant.inside.policy is PLACE:
            move.place = occupant.inside
        self.show(move)
        for listener in self.listeners:
            listener(move, 1)

    def name_record(self, move: Move, name: str) -> None:
        move.record = name
        self._by_record[name] = move
        if move.hold is not None:
            move.hold.owner = move.hold.owner._replace(name=name)

    def redirect(self, move: Move, hold: Hold) -> None:
        """Give the move another destination, which has yet to be recorded."""
        self._by_record.pop(move.record, None)
        if move.hold is not None:
            self._ledger.remove(move.hold)
        move.hold, move.destination, move.record = hold, hold.row, ""
        self._ledger.add(hold)

    def note_arrival(self, move: Move, namespace: str, name: str) -> None:
        move.arrived_at = min(move.arrived_at, self._clock.now)
        move.replacement = (namespace, name)

    def end(self, move: Move) -> None:
        """Take the move off the ledger. If its pod was not evicted, the move is given up."""
        if not self.is_open(move):
            return
        self.hide(move)
        if self._by_record.get(move.record) is move:
            del self._by_record[move.record]
        if move.is_evicted:
            move.arrived_at = min(move.arrived_at, self._clock.now)
            move.gone_at = min(move.gone_at, self._clock.now)
        else:
            self.retract(move)

    def retract(self, move: Move) -> None:
        """Tell everybody that a move, which is off the ledger already, will not happen."""
        move.phase = MovePhase.GIVEN_UP
        for listener in self.listeners:
            listener(move, -1)
        if move.set is not None:
            self.void(move.set)

    def void(self, moves: MoveSet) -> None:
        """Have the set's moves given up, but for those whose evictions were sent."""
        moves.is_void = True
        self.wake(*moves.moves)

    def wake(self, *moves: Move) -> None:
        for move in moves:
            for waker in self.wakers:
                waker(move)

    def show(self, move: Move) -> None:
        """Put the move on the ledger. With `hide`, this keeps a dry run out of others' sight."""
        self._by_pod[move.uid] = move
        self._by_owner.setdefault(owner_of(move.pod), {})[move] = None
        self._set_staying(move.uid, is_staying=False)
        self._set_place(move, is_staying=False)
        if move.hold is not None and move.hold.row.presence is Presence.PRESENT:
            self._ledger.add(move.hold)

    def hide(self, move: Move) -> None:
        del self._by_pod[move.uid]
        owner = owner_of(move.pod)
        del self._by_owner[owner][move]
        if not self._by_owner[owner]:
            del self._by_owner[owner]
        self._set_staying(move.uid, is_staying=not move.is_evicted)
        self._set_place(move, is_staying=True)
        if move.hold is not None:
            self._ledger.remove(move.hold)

    def _set_staying(self, uid: str, *, is_staying: bool) -> None:
        occupant = self._ledger.pods.get(uid)
        if occupant is not None and occupant.standing is not None:
            soon = is_staying and not occupant.pod.is_leaving
            self._ledger.add(occupant, occupant.standing._replace(soon=soon))

    def _set_place(self, move: Move, *, is_staying: bool) -> None:
        if move.place is not None and move.place.standing is not None:
            self._ledger.add(move.place, move.place.standing._replace(soon=is_staying))

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if old is None or (move := self._by_pod.get(old.metadata.uid)) is None:
            return
        if new is None:
            move.gone_at = self._clock.now
        else:
            # The ledger has just taken the pod's standing from the object again.
            self._set_staying(move.uid, is_staying=False)
