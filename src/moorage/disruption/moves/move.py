"""One move, and the set of moves that it may belong to."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

from moorage.holds.hold_set import HoldSet
from moorage.kube.migration import DeleteOptions
from moorage.kube.pod import Pod
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Hold


class MovePhase(Enum):
    """How far a move has come."""

    SUPPOSED = "supposed"
    """The move is part of a dry run or a trial, and goes no further."""
    PLANNED = "planned"
    """The destination is held, but not yet on record."""
    READY = "ready"
    """The destination is on record, so the pod may go once its whole set is ready."""
    EVICTING = "evicting"
    """The eviction was sent, and its answer is not known."""
    EVICTED = "evicted"
    GIVEN_UP = "given up"


class MoveCause(NamedTuple):
    """Who asked for a move and why, and how they want the pod deleted."""

    asker: str = ""
    """A plugin or a PodMigrationJob."""
    reason: str = ""
    delete_options: DeleteOptions | None = None
    profile: str = ""


@dataclass(slots=True, eq=False)
class Move:
    """The eviction of one running pod, with room held for its replacement if it needs any."""

    pod: Pod
    """As it was when the move began."""
    source: Row
    destination: Row | None
    """`None` for a removal."""
    cause: MoveCause
    hold: Hold | None = None
    """The room on the destination, which is the Reservation's once that is Available."""
    phase: MovePhase = MovePhase.PLANNED
    record: str = ""
    """The name of the Reservation."""
    set: "MoveSet | None" = None
    began_at: float = 0
    overdue_at: float = math.inf
    """When the pod should have been gone for a while."""
    gone_at: float = math.inf
    arrived_at: float = math.inf
    replacement: tuple[str, str] | None = None
    """The namespace and name of the pod that took its place."""

    @property
    def uid(self) -> str:
        return self.pod.metadata.uid

    @property
    def is_sent(self) -> bool:
        """Whether the eviction was sent, and has not been refused."""
        return self.phase in (MovePhase.EVICTING, MovePhase.EVICTED)

    @property
    def is_evicted(self) -> bool:
        return self.phase is MovePhase.EVICTED

    @property
    def is_abandoned(self) -> bool:
        """Whether the move's set is void, so that evicting the pod would serve nobody."""
        return self.set is not None and self.set.is_void

    @property
    def delete_options(self) -> DeleteOptions:
        return self.cause.delete_options or DeleteOptions()

    @property
    def grace_seconds(self) -> int:
        given = self.delete_options.grace_period_seconds
        return self.pod.spec.termination_grace_period_seconds if given is None else given

    @property
    def description(self) -> str:
        onward = f", to be replaced on {self.destination.name}" if self.destination else ""
        reason = f": {self.cause.reason}" if self.cause.reason else ""
        return f"{self.cause.asker} evicts it from {self.source.name}{onward}{reason}"


class MoveSet:
    """Moves that are of use only together, such as those that make room for one waiting unit.

    No pod is evicted until every move is ready, and the freed room is on record as the unit's.
    """

    def __init__(self, moves: Iterable[Move] = (), unit: str = "") -> None:
        self.moves: list[Move] = []
        self.unit = unit
        """Names the unit that the moves make room for, if there is one."""
        self.room: HoldSet[Any] | None = None
        """The unit's holds on the room that the moves free."""
        self.is_room_recorded = False
        for move in moves:
            self.add(move)

    def add(self, move: Move) -> None:
        self.moves.append(move)
        move.set = self

    @property
    def is_wanted(self) -> bool:
        """Whether the unit, if there is one, still waits for the room."""
        room = self.room
        return not self.unit or (room is not None and room.is_waiting and not room.is_over)

    @property
    def is_void(self) -> bool:
        return not self.is_wanted or any(move.phase is MovePhase.GIVEN_UP for move in self.moves)

    @property
    def is_ready(self) -> bool:
        return (self.is_room_recorded or not self.unit) and all(
            move.phase is not MovePhase.PLANNED for move in self.moves
        )
