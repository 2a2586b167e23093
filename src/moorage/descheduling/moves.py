"""The moves and removals under way, and their part of the ledger.

From the moment a move begins its pod stands as leaving and its destination is held, so that
every plugin, and the scheduler, sees it as done.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from moorage.cluster import Cluster
from moorage.descheduling.framework.protocols import EvictOptions
from moorage.descheduling.pod_index import PodOwner, owner_of
from moorage.holds.policy import MOVE, PLACE, RESERVATION
from moorage.kube.migration import DeleteOptions
from moorage.kube.pod import Pod
from moorage.kube.reservation import Reservation
from moorage.ledger.ledger import Ledger
from moorage.ledger.nodes import Presence, Row
from moorage.ledger.occupants import Hold, Occupant


@dataclass(slots=True, eq=False)
class Purpose:
    """Shared by the moves that make room for one unit."""

    unit: str
    is_recorded: bool = False
    """The freed room is on record as the unit's."""
    is_void: bool = False
    """The unit no longer waits for that room."""


@dataclass(slots=True, eq=False)
class Move:
    pod: Pod
    """As it was when the move began."""
    source: Row
    destination: Row | None
    """`None` for a removal."""
    options: EvictOptions
    hold: Hold | None = None
    """Until the Reservation adopts it."""
    profile: str = ""
    is_dry: bool = False
    record: str = ""
    """The name of the Reservation."""
    is_recorded: bool = False
    is_evicting: bool = False
    """The eviction was sent, and has not been refused."""
    is_evicted: bool = False
    together: list["Move"] = field(default_factory=list)
    """The set that it belongs to. None is evicted until all are recorded."""
    purpose: Purpose | None = None
    place: Hold | None = None
    """The Workload's place that the pod is in, which the replacement takes along."""
    carry: Callable[["Move"], object] | None = None
    """What the evict plugin wants done once the whole set is accepted."""
    if_given_up: list[Callable[[], object]] = field(default_factory=list)
    wake: Callable[[], object] | None = None
    """Has whoever carries it out look at it again."""
    is_given_up: bool = False
    is_overdue: bool = False
    """Its pod should have been gone for a while."""
    began_at: float = 0
    gone_at: float = math.inf
    arrived_at: float = math.inf
    replacement: tuple[str, str] = ("", "")

    @property
    def uid(self) -> str:
        return self.pod.metadata.uid

    @property
    def is_set_recorded(self) -> bool:
        is_room_recorded = self.purpose is None or self.purpose.is_recorded
        return is_room_recorded and all(each.is_recorded for each in self.together)

    @property
    def is_abandoned(self) -> bool:
        """Another move of its set was given up, or the room is not wanted any more, so evicting
        this pod would serve nobody."""
        is_void = self.purpose is not None and self.purpose.is_void
        return is_void or any(each.is_given_up for each in self.together)

    @property
    def grace_seconds(self) -> int:
        given = (self.options.delete_options or DeleteOptions()).grace_period_seconds
        return self.pod.spec.termination_grace_period_seconds if given is None else given

    @property
    def description(self) -> str:
        onward = f", to be replaced on {self.destination.name}" if self.destination else ""
        reason = f": {self.options.reason}" if self.options.reason else ""
        return f"{self.options.plugin_name} evicts it from {self.source.name}{onward}{reason}"


class Moves:
    def __init__(self, cluster: Cluster, ledger: Ledger) -> None:
        self._clock = cluster.clock
        self._ledger = ledger
        self._by_pod: dict[str, Move] = {}
        self._by_owner: dict[PodOwner | None, dict[Move, None]] = {}
        self._by_record: dict[str, Move] = {}
        self.listeners: list[Callable[[Move, int], None]] = []
        """Told 1 when a move begins, and -1 when it is given up with its pod still in place."""
        cluster.store[Pod].listen(self._on_pod)

    def __bool__(self) -> bool:
        return bool(self._by_pod)

    def of(self, pod: Pod) -> Move | None:
        return self._by_pod.get(pod.metadata.uid)

    def of_owner(self, owner: PodOwner | None) -> Collection[Move]:
        return self._by_owner.get(owner, ())

    def is_open(self, move: Move) -> bool:
        return self._by_pod.get(move.uid) is move

    def is_destination(self, occupant: Occupant) -> bool:
        return isinstance(occupant, Hold) and (
            occupant.policy is MOVE
            or (occupant.policy is RESERVATION and occupant.owner.name in self._by_record)
        )

    def recorded_in(self, reservation: str) -> Move | None:
        return self._by_record.get(reservation)

    def idle_hold(self, move: Move) -> Hold | None:
        """Its destination, while that is held and no pod has taken it."""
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
        """Give it another destination, which has yet to be recorded."""
        self._by_record.pop(move.record, None)
        if move.hold is not None:
            self._ledger.remove(move.hold)
        move.hold, move.destination, move.record = hold, hold.row, ""
        self._ledger.add(hold)

    def note_arrival(self, move: Move, namespace: str, name: str) -> None:
        move.arrived_at = min(move.arrived_at, self._clock.now)
        move.replacement = (namespace, name)

    def end(self, move: Move) -> None:
        """A pod that was not evicted stands as it did before."""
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
        move.is_given_up = True
        for listener in self.listeners:
            listener(move, -1)
        for action in move.if_given_up:
            action()

    def show(self, move: Move) -> None:
        """With `hide`, this keeps a dry run's moves out of everybody else's sight."""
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
