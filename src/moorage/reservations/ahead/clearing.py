"""Evicts the pods that a booking let into its room, in time for them to be gone by its start."""

import math
from collections import Counter

from moorage.feature import Core
from moorage.holds.ends import grace_of
from moorage.holds.hold_set import HoldSet
from moorage.kube.pod import Pod
from moorage.kube.reservation import DISABLE_PREEMPTIBLE
from moorage.ledger.occupants import PlacedPod
from moorage.placement.applicant import Applicant
from moorage.reservations.state import ReservationState

_LEAD_SECONDS = 5
"""For the writes that mark and delete a pod, before its grace period begins."""


def outranks(state: ReservationState, pod: Pod) -> bool:
    """Whether the Reservation has a priority of its own, and may evict the pod by it."""
    return (
        state.spec.has_priority
        and (pod.spec.priority or 0) < (state.spec.stand_in.spec.priority or 0)
        and pod.metadata.labels.get(DISABLE_PREEMPTIBLE) != "true"
    )


def eviction_time(held: HoldSet[ReservationState], pod: Pod) -> float:
    """Return when the pod must be evicted to be gone by the booking's start."""
    return held.span.start - grace_of(pod) - _LEAD_SECONDS


def clear_room(core: Core, held: HoldSet[ReservationState]) -> float:
    """Evict the pods in the booking's way whose time has come. Return when the next one's does."""
    now = core.cluster.clock.now
    times = {
        placed: eviction_time(held, placed.pod)
        for placed in core.ahead.in_the_way(held)
        if placed.charged.seen_soon
    }
    if due := [placed for placed, when in times.items() if when <= now]:
        _evict(core, due, held)
    return min((when for when in times.values() if when > now), default=math.inf)


def _evict(core: Core, due: list[PlacedPod], held: HoldSet[ReservationState]) -> None:
    """A gang that would be left below its minimum goes whole, as in any preemption."""
    victims: dict[PlacedPod, Applicant | None] = dict.fromkeys(due, held.unit.pod_sets[0].who)
    losses = Counter(filter(None, (core.cluster.gangs.of(each.pod) for each in due)))
    broken = [
        gang
        for gang, lost in losses.items()
        if gang.rules.goes_whole or len(gang.counted) - lost < gang.rules.minimum
    ]
    for uid in (uid for gang in broken for uid in gang.pods):
        if (mate := core.ledger.pods.get(uid)) is not None and mate.charged.seen_soon:
            victims.setdefault(mate, None)

    [row] = held.rows

    def is_wanted() -> bool:
        # From its start on, the booking's set may have given way to the Reservation's own hold.
        own = held.subject.hold
        return not held.is_over or (own is not None and own.row is row)

    core.preemption.evictor.evict(victims, broken, is_wanted=is_wanted)
