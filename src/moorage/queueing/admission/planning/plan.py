"""The two answers that a batch can get: a plan, or a denial."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from moorage.placement.units import Unit
from moorage.placement.waiting import Need
from moorage.queueing.admission.planning.batch import AdmissionBatch
from moorage.queueing.admission.planning.room import BatchPods
from moorage.queueing.admission.planning.vacancy import WorkloadPreemption
from moorage.queueing.admission.planning.victims import (
    PreemptionReason,
    WorkloadVictim,
)
from moorage.queueing.quota.accounts import ClusterQueueState
from moorage.queueing.workloads.demand import FlavorChoice
from moorage.queueing.workloads.refusal import AdmissionRefusal
from moorage.queueing.workloads.usage import FlavorResource, Usage


class FlavorMode(IntEnum):
    """What a Workload must do to get a flavor, from the least harmful on."""

    FITS = 0
    RECLAIMS = 1
    PREEMPTS = 2
    """Within its own ClusterQueue."""


@dataclass(slots=True)
class AdmissionPlan:
    """A way to admit a Workload: flavors for each pod set, and whom that preempts."""

    batch: AdmissionBatch
    choices: tuple[FlavorChoice, ...]
    """One for each of the batch's asks."""
    usage: Usage
    """In the ClusterQueue of the batch's head."""
    pods: BatchPods
    levels: Mapping[FlavorResource, int]
    """How far it borrows, once its victims are gone."""
    preemption: WorkloadPreemption | None = None
    """`None` if it fits at once."""
    short: Sequence[FlavorResource] = ()
    """What it preempts for."""

    @property
    def victims(self) -> Sequence[WorkloadVictim]:
        return self.preemption.victims if self.preemption else ()

    @property
    def unit(self) -> Unit:
        """All the pods that need places, in the name of the batch's head."""
        units = self.pods.units
        return (
            units[0] if len(units) == 1 else self.pods.unit_of(self.batch.head, self.pods.pod_sets)
        )

    @property
    def level(self) -> int:
        return max(self.levels.values(), default=0)

    def fits_beside(
        self, queue: ClusterQueueState, kept: list[tuple[ClusterQueueState, Usage]]
    ) -> bool:
        with supposing(charges_without(self.victims) + [(each, usage, 1) for each, usage in kept]):
            return queue.fits(self.usage)

    def judged_by(self, keys: Sequence[FlavorResource]) -> tuple[FlavorMode, int]:
        level = max(map(self.levels.__getitem__, keys))
        if not self.short or not any(key in self.short for key in keys):
            return FlavorMode.FITS, level
        at_home = any(victim.reason is PreemptionReason.OWN_QUEUE for victim in self.victims)
        return FlavorMode.PREEMPTS if at_home else FlavorMode.RECLAIMS, level


class Denial(NamedTuple):
    """Why a Workload has no plan, and what would make another try worthwhile."""

    refusal: AdmissionRefusal
    claim: Usage | None = None
    """Quota that it is entitled to but could not get by preemption."""
    need: Need | None = None
    """Room that would let it in."""
    is_blind: bool = False
    """Nothing tells when it would be worth another try."""
    is_simple: bool = False
    """Whether it was about one pod set of one Workload."""
    sought_victims: bool = False
    """Whether the bounds allowed a preemption, for which no victims were found."""
    until: float | None = None
    """When the next pod or Workload that it could evict loses its protection."""
    minds_ahead: bool = False
    """Whether quota that is kept for a plan or a booking was in its way."""
    crowded: Sequence[BatchPods] = ()
    """Its pods under each choice of flavors that had quota but no room."""


def charges_without(
    victims: Iterable[WorkloadVictim],
) -> list[tuple[ClusterQueueState, Usage, int]]:
    """List the charges that take the victims' usage off their queues."""
    return [(each.queue, each.queue.holders[each.state], -1) for each in victims]


@contextmanager
def supposing(charges: list[tuple[ClusterQueueState, Usage, int]]) -> Iterator[None]:
    """Add (1) or take off (-1) each usage in its queue, for the time of the block."""
    for queue, usage, sign in charges:
        queue.charge(usage, sign)
    try:
        yield
    finally:
        for queue, usage, sign in charges:
            queue.charge(usage, -sign)


def usage_of(choices: Iterable[FlavorChoice]) -> dict[FlavorResource, int]:
    """Return the quota that these choices take together."""
    usage: dict[FlavorResource, int] = defaultdict(int)
    for choice in choices:
        for resource, flavor in choice.flavors.items():
            usage[FlavorResource(flavor, resource)] += choice.amounts[resource]
    return dict(usage)
