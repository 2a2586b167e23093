"""One unit's holds, and what a feature supplies for them."""

import math
from collections import Counter, OrderedDict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from enum import Enum
from typing import Any, Generic, NamedTuple, TypeVar

from moorage.cluster.clock import Timer
from moorage.cluster.tasks import Task
from moorage.ledger.hold_policy import HoldPolicy
from moorage.ledger.nodes import Presence, Row
from moorage.ledger.occupants import Hold, Occupant, PlacedPod
from moorage.placement.access import Access
from moorage.placement.applicant import Applicant
from moorage.placement.placer import Placer, Spot
from moorage.placement.placing import place_unit
from moorage.placement.units import PodSet, Seat, Shortfall, Unit
from moorage.placement.waiting import Rank

T = TypeVar("T")


class Change(Enum):
    """What a holder is told of one of its sets.

    `TAKEN`, `RETURNED` and `DOUBTED` are told while the ledger announces a change, so the holder
    may only take note of them. On the others it may act at once.
    """

    OPENED = "The set was made. Its holder knows that, so only others are told."
    RESTORED = "The set was made from its record."
    TAKEN = "A pod, or a deeper hold, has come to lie in one of its holds."
    RETURNED = "What lay in one of its holds has gone, or is leaving."
    USED = "A bound pod has used up one of its holds for good."
    DOUBTED = "The node of a hold that cannot move has changed, or has got a stranger."
    READY = "The pods that it waited for have left, or its ordered nodes have arrived."
    MOVED = "Its holds are not where they were, so its record is out of date."
    SHORT = "It lacks holds, and there is no room for them. `HoldSet.shortfall` says why."
    ENDED = "It lost its room, was displaced or given up, or its wait ran out."
    RELEASED = "Its own holder has let it go."
    TRANSFERRED = "Its room is now that of `HoldSet.successor`."


class Span(NamedTuple):
    """From when and until when a set keeps its room."""

    start: float = -math.inf
    until: float = math.inf


ALWAYS = Span()


class HoldSet(Generic[T]):
    """The holds of one unit. It is to holds what a ReplicaSet is to pods: it knows how many are
    wanted, and `Holds` keeps them.

    Each hold is for one of the unit's pod sets, which are told apart by `PodSet.key`. In a wide
    unit one hold may be a block for several pods, so count with `pods` and `pods_by_row`.
    """

    __slots__ = (
        "_by_key",
        "_key_of",
        "_pods",
        "awaits",
        "deadline",
        "has_lost",
        "holder",
        "is_over",
        "is_waiting",
        "listeners",
        "policy",
        "rank",
        "refills",
        "served",
        "shortfall",
        "span",
        "subject",
        "successor",
        "unit",
        "wanted",
    )

    def __init__(self, holder: "Holder[T]", subject: T, unit: Unit, rank: Rank) -> None:
        self.holder = holder
        self.policy = holder.policy
        self.subject = subject
        """The holder's own object for the unit, such as a Workload's state."""
        self.unit = unit
        self.span = ALWAYS
        """Only `Ahead` opens sets with another."""
        self.rank = rank
        """Of sets that lack holds, the lowest gets room first."""
        self.wanted = {each.key: each.size for each in unit.pod_sets}
        """How many holds each pod set should have. A hold that is used up is wanted no more."""
        self.is_waiting = False
        """Whether its room is still occupied, so that its holds count only *soon*."""
        self.awaits: list[PlacedPod] = []
        """The pods that must leave first. Some may have left already."""
        self.deadline: Timer | None = None
        """Ends a set whose pods overstay."""
        self.refills = holder.policy.when_lost == "moves"
        """Whether missing holds are placed anew. A holder turns it off for a unit that is going."""
        self.has_lost = False
        """Whether a hold was lost since it last looked for room."""
        self.shortfall: Shortfall | None = None
        self.served: set[str] = set()
        """The UIDs of the pods that have used up a hold."""
        self.is_over = False
        self.successor: HoldSet[Any] | None = None
        self.listeners: list[Listener] = []
        """For others than its holder. They hear of no single hold's `TAKEN` or `RETURNED`."""
        self._by_key: dict[str, OrderedDict[Hold, None]] = {}
        self._key_of: dict[Hold, str] = {}
        self._pods: dict[str, int] = {}

    def __iter__(self) -> Iterator[Hold]:
        return iter(self._key_of)

    def __contains__(self, hold: object) -> bool:
        return hold in self._key_of

    @property
    def holds(self) -> list[Hold]:
        """A copy, oldest first."""
        return list(self._key_of)

    @property
    def rows(self) -> list[Row]:
        return list(dict.fromkeys(hold.row for hold in self._key_of))

    @property
    def has_arrived(self) -> bool:
        """Whether none of its holds is on a node that is only ordered."""
        return all(hold.row.presence is not Presence.ORDERED for hold in self._key_of)

    def of(self, key: str) -> Collection[Hold]:
        """Return one pod set's holds, the idle ones first."""
        return self._by_key.get(key, ())

    def idle(self, key: str) -> Iterator[Hold]:
        """Yield one pod set's holds in which nothing stays."""
        return filter(is_idle, self._by_key.get(key, ()))

    def key_of(self, hold: Hold) -> str:
        return self._key_of[hold]

    def pods(self, key: str | None = None) -> int:
        """Return how many pods of one pod set, or of all, have their room held."""
        return sum(self._pods.values()) if key is None else self._pods.get(key, 0)

    def pods_by_row(self, key: str | None = None) -> Counter[Row]:
        """Like `pods`, for each node."""
        counts: Counter[Row] = Counter()
        for hold in self._key_of if key is None else self.of(key):
            counts[hold.row] += hold.pods
        return counts

    def missing(self, key: str) -> int:
        """Return how many holds the pod set lacks; below zero if it has too many."""
        return self.wanted.get(key, 0) - self._pods.get(key, 0)

    def lack(self) -> Unit:
        """Return the unit of the pods that have no hold, tied to the domain of the others."""
        unit = self.unit
        sets = [s._replace(size=n) for s in unit.pod_sets if (n := self.missing(s.key)) > 0]
        pins = [*unit.pins, *self.rows] if unit.topology else ()
        return unit._replace(pod_sets=sets, minimum=None, minimum_by_name={}, pins=pins)

    def _add(self, key: str, hold: Hold) -> None:
        self._pods[key] = self._pods.get(key, 0) + hold.pods
        self._list(key, hold)

    def _list(self, key: str, hold: Hold) -> None:
        self._key_of[hold] = key
        if (holds := self._by_key.get(key)) is None:
            holds = self._by_key[key] = OrderedDict()
        holds[hold] = None

    def _drop(self, hold: Hold) -> None:
        self._pods[self._key_of[hold]] -= hold.pods
        self._unlist(hold)

    def _unlist(self, hold: Hold) -> None:
        del self._by_key[self._key_of.pop(hold)][hold]

    def _sort(self, hold: Hold) -> None:
        """Keep the idle holds in front, so that a pod finds one at once."""
        self._by_key[self._key_of[hold]].move_to_end(hold, last=not is_idle(hold))


Listener = Callable[[HoldSet[Any], Change], object]


def is_idle(hold: Hold) -> bool:
    """Whether nothing that stays lies in the hold."""
    return not (hold.members and any(m.standing and m.standing.soon for m in hold.members))


class Recorded(NamedTuple, Generic[T]):
    """One set, as its holder reads it back from the API objects."""

    subject: T
    unit: Unit
    seats: Iterable[tuple[PodSet, Row | Spot]] = ()
    """One for each hold whose node is known. A row is checked first; a spot is taken as a fact.
    It is read one at a time, each once the hold before it is on the ledger; a wide unit's are
    read a node at a time, and one seat ahead."""
    pods: Iterable[tuple[PodSet, PlacedPod]] = ()
    """The unit's pods that are bound already. Each gets its hold before any idle one is made."""
    awaits: Collection[PlacedPod] | None = None
    """Set, even if empty, for a set whose room is still occupied."""
    rank: Rank | None = None
    extends: "HoldSet[T] | None" = None
    """The set to add the seats to, if an earlier record has made it already."""


class Holder(Generic[T]):
    """What a feature supplies for one kind of hold. Subclass it, and give it to `Holds.register`.

    `T` is the type of `HoldSet.subject`.
    """

    policy: HoldPolicy

    def access(self, who: Applicant) -> Access | None:
        """Say which of these holds the pod may take; `None` for a stranger.

        Every pod is asked about, so it must be quick. It changes nothing.
        """
        return None

    def record(self, held: HoldSet[T]) -> Task[bool]:
        """Write the set into the unit's objects, and return whether that was done.

        Only `Holds.on_record` calls it. A holder whose feature writes the record leaves it out.
        """
        raise NotImplementedError

    def resume_evictions(self) -> None:
        """Tell `Departures` of the pods that an earlier process had chosen to go."""

    def recorded(self) -> Iterable[Recorded[T]]:
        """Read the sets back at the start. Each is on the ledger before the next is read, and
        comes back through `changed`, as `RESTORED` or, if its room is gone, as `ENDED`."""
        return ()

    def unrecorded(self) -> Iterable[Recorded[T]]:
        """Like `recorded`, for sets that must not take room before any other is restored.

        Their records do not say for sure where they are: the nodes had no name yet, so that any
        like node will do, or the record lists none, or more than the unit still has.
        """
        return ()

    def changed(self, held: HoldSet[T], change: Change, by: Occupant | None) -> None:
        """Hear what became of a set. `by` is the pod or hold that caused it, if one did."""

    def place(
        self, placer: Placer, held: HoldSet[T], lack: Unit, seat: Seat[Hold]
    ) -> list[tuple[PodSet, Hold]] | Shortfall:
        """Find room for the holds that a set lacks. Override it to allow other nodes, or fewer."""
        return place_unit(placer, lack, seat, in_blocks=True)


Seats = Sequence[tuple[PodSet, Hold]]
"""Holds that are on the ledger, each with the pod set that it is for."""
