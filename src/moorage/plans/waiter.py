"""What a feature supplies for a unit that may get a plan, and the plan itself."""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple, Protocol

from moorage.holds.ends import grace_of
from moorage.holds.hold_set import HoldSet
from moorage.kube.meta import ApiObject
from moorage.kube.pod import Pod
from moorage.ledger.arrays import Floats, Ints
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import PlacedPod
from moorage.placement.units import Unit


class Line(NamedTuple):
    """The units that take turns to have a plan: a ClusterQueue's, or a namespace's unqueued."""

    queue: str = ""
    namespace: str = ""


class QuotaAsk(Protocol):
    """The quota that a Workload needs under one choice of flavors."""

    def earliest(self, after: float, length: float) -> float | None:
        """Return when the quota is free for so long: infinity if unknown, `None` if never."""

    def keep(self, plan: "Plan") -> None:
        """Keep the quota for the plan's time."""

    def release(self) -> None: ...


class Way(NamedTuple):
    """One way for a unit to start: the pods that need room, and the quota."""

    units: Sequence[Unit]
    quota: QuotaAsk | None = None


class Waiter:
    """A unit that waits, as plans see it. Each feature subclasses it."""

    line: Line
    priority: int
    since: float
    """When its wait began."""
    likeness: Hashable
    """Equal for waiters that ask for the same. It changes when the unit does."""
    evicts_below: float = -math.inf
    """`may_evict` is false of this priority and all above, but for borrowers."""
    reclaims: bool = False
    """Whether `may_evict` can be true of other queues' Workloads that borrow."""
    may_borrow: bool = False
    """Whether `yields_to` can be true of anybody."""

    @property
    def preempts(self) -> bool:
        return self.reclaims or self.evicts_below > -math.inf

    @property
    def subject(self) -> ApiObject:
        """The object that carries the planned start."""
        raise NotImplementedError

    def ways(self) -> Sequence[Way]:
        """List the ways in which the unit could start in an empty cluster, the best first."""
        raise NotImplementedError

    def length(self) -> float:
        """Return the longest that the unit can run; infinity if it has no limit."""
        raise NotImplementedError

    def uids(self) -> Sequence[str]:
        """Return the UIDs of the unit's pods or stand-ins."""
        raise NotImplementedError

    def lead(self) -> bool:
        """Hear that the unit is next for a plan, and return whether it is known not to fit now.

        If not, the feature tries it before its equals, and calls `Plans.refused` if that fails.
        """
        return True

    def step_back(self) -> None:
        """Hear that the unit leads no longer."""

    def may_evict(self, pod: Pod) -> bool:
        """Whether the unit is sure to be allowed to preempt this pod or stand-in."""
        return False

    def has_borrowers(self) -> bool:
        """Whether `may_evict` is true of some borrower that runs now."""
        return False

    def yields_to(self, pod: Pod) -> bool:
        """Whether the plan is for borrowed quota, and this stand-in's Workload need not borrow."""
        return False

    def victims_for_quota(self) -> Iterable[Pod]:
        """Return the stand-ins of the Workloads that the unit may preempt for their quota."""
        return ()

    def notice(self, rows: Iterable[Row]) -> float:
        """Return the longest grace period among those whom the unit may preempt on these nodes."""
        there = (each.pod for row in rows for each in row.occupants)
        victims = (*filter(self.may_evict, there), *self.victims_for_quota())
        return max(map(grace_of, victims), default=0)

    def evict(self, plan: "Plan", in_the_way: Sequence[PlacedPod]) -> None:
        """Preempt these pods, and whoever else was let into the plan's quota."""
        raise NotImplementedError


class Delay(Enum):
    """Why a plan may move later."""

    PRIORITY = "a higher priority"
    NODE = "a lost node"
    QUOTA = "a lowered quota"
    LENDER = "a lowered quota, as a lender uses its own"
    OUTSTAYING = "a pod that outstays its end"
    EDIT = "a change to its own pods"


@dataclass(slots=True, eq=False)
class Plan:
    """The promise that one unit starts no later than a time, with the room and quota for that."""

    waiter: Waiter
    serial: int
    start: float = math.inf
    """Infinity if unknown."""
    until: float = math.inf
    way: Way = Way(())  # noqa: RUF009
    likeness: Hashable = None
    """Its waiter's, when the room was found."""
    uids: Sequence[str] = ()
    held: "HoldSet[Plan] | None" = None
    """`None` if it needs only quota, or if other plans have all the room that it could use."""
    taken: tuple[Ints, dict[str, Floats]] | None = None
    """The rows of its holds, and how much of each resource they take on each."""
    notice: float = 0.0
    """The longest grace period among the pods that it may have to preempt."""
    is_clearing: bool = False
    """Whether it has begun to preempt, so that no more victims are let in."""
    overdue: int = 0
    """How often its start has passed in vain."""

    @property
    def seniority(self) -> tuple[int, int]:
        """Lowest first."""
        return -self.waiter.priority, self.serial


def backfill_order(created_at: float, length: float) -> float:
    """Return what sorts equal priorities under protection: the shorter limit, then the older.

    It takes the place of the time of creation in a rank, so those with no limit come last.
    """
    return created_at if length == math.inf else round(length) + created_at / 1e12
