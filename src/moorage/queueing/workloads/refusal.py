"""Why a Workload waits, as recorded by the code that refused it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from moorage.kube.meta import Ref
from moorage.placement.units import PodSet
from moorage.queueing.workloads.usage import FlavorResource

PREEMPTING = "WaitingForPreemptedWorkloads"
MOVING = "WaitingForMovedPods"
"""Reasons of `QuotaReserved` from which a successor learns what a Workload was waiting for."""

_AMOUNT = re.compile(r"(?<![^ (])[0-9][0-9./]*(?:[mkMGTPE]i?|Ki)?(?![^ ),])")


class AdmissionStage(Enum):
    """How far a waiting Workload got towards admission."""

    QUEUE = "queue"
    """It is in no backlog: its queue is missing or stopped, or it is inactive or unsupported."""
    IMPORT = "import"
    """Its pod runs already, and its admission is for the importer to write."""
    BACKOFF = "backoff"
    ORDER = "order"
    """It has not been looked at, because others are ahead of it."""
    FLAVOR = "flavor"
    QUOTA = "quota"
    PRECEDENCE = "precedence"
    """The quota is there, but the head of another queue comes first."""
    ROOM = "room"
    PREEMPTION = "preemption"
    """Quota and room are kept for it while others leave."""
    CHECKS = "checks"


class Shortage(NamedTuple):
    """Quota that a Workload asked for and could not have."""

    flavor_resource: FlavorResource
    wanted: int
    available: int
    most: int
    """What its ClusterQueue could have if nobody used anything."""


@dataclass(frozen=True, slots=True)
class AdmissionRefusal:
    """Why a Workload is not admitted."""

    stage: AdmissionStage
    reason: str
    """As in the condition `QuotaReserved`."""
    message: str
    shortages: tuple[Shortage, ...] = ()
    crowded: tuple[str, ...] = ()
    """For each choice of flavors that had quota, why the nodes had no room."""
    waits_for: tuple[Ref, ...] = ()
    """The Workload ahead of it, or the victims that have yet to leave."""
    unseated: Sequence[PodSet] = field(default=(), compare=False)
    """Its pods under the first choice of flavors that had quota but no room."""
    may_order: bool = False
    """Whether new nodes could have been ordered for those."""


class QuotaHolder(NamedTuple):
    """A Workload that has quota which another lacks."""

    workload: Ref
    cluster_queue: str
    flavor_resource: FlavorResource
    amount: int
    borrowed: int = 0
    """How much its ClusterQueue has beyond its nominal quota, if that is not the waiter's own."""


@dataclass(frozen=True, slots=True)
class WaitingWorkload:
    """All that is known of one Workload that is not admitted."""

    workload: Ref
    local_queue: str
    cluster_queue: str
    priority: int
    position: int | None
    """Its place in its ClusterQueue, from 1; `None` if it is in no backlog."""
    refusal: AdmissionRefusal
    holders: tuple[QuotaHolder, ...]
    """Who has the quota that it lacks: borrowers first, and of each kind the largest."""
    standings: tuple[str, ...] = ()
    """Under fair sharing, sentences on whose share or past usage is ahead."""
    planned_start: float | None = None
    """What its annotation promises, if it has a plan. Infinity is an unknown time."""
    cause: str = ""
    """What lies behind Kueue's words for a queue that is missing or inactive."""
    passing_limit: int | None = None
    """The longest time limit, in seconds, with which it would be admitted now, if any."""

    @property
    def why(self) -> str:
        """The refusal's message, with its cause."""
        return ": ".join(filter(None, (self.refusal.message, self.cause)))


def differ_only_in_amounts(first: str, second: str) -> bool:
    """Tell whether two messages give the same reasons. Reasons of nodes are sorted by count."""

    def words(message: str) -> list[str]:
        return sorted(_AMOUNT.sub("", message).replace(",", " ").split())

    return first == second or words(first) == words(second)


def misconfigured(message: str) -> AdmissionRefusal:
    return AdmissionRefusal(AdmissionStage.QUEUE, "Misconfigured", message)


def suspended(message: str) -> AdmissionRefusal:
    return AdmissionRefusal(AdmissionStage.QUEUE, "Suspended", message)
