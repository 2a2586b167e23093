"""Room that a pending reservation has preempted for, kept until its victims have left."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from moorage.disruption.preemption.eligibility import Preemptor, overdue_at
from moorage.disruption.preemption.eviction import VictimEviction
from moorage.disruption.preemption.planner import PreemptionPlan, nominate, still_fits
from moorage.feature import Core
from moorage.holds.policy import NEW_NODE
from moorage.kube.meta import Json
from moorage.kube.reservation import DISABLE_PREEMPTIBLE, NOMINATED, Reservation
from moorage.ledger.columns import View
from moorage.ledger.occupants import Hold, PlacedPod
from moorage.placement.applicant import Applicant, Scope
from moorage.placement.placer import Spot
from moorage.placement.units import Unit
from moorage.reservations.state import ReservationState

OWN_HOLDS = Scope(takes=frozenset({NEW_NODE}))
"""A stand-in is a stranger to every hold but its share of an ordered node."""


@dataclass(slots=True, eq=False)
class _Nomination:
    holds: dict[ReservationState, Hold]
    eviction: VictimEviction | None = None
    unrecorded: int = 0


class Nominations:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._ledger = core.ledger
        self._of: dict[ReservationState, _Nomination] = {}

    def holds(self, states: Iterable[ReservationState]) -> list[Hold]:
        return [self._of[each].holds[each] for each in states if each in self._of]

    def preempt(
        self,
        unit: Unit,
        states: dict[str, ReservationState],
        on_failure: Callable[[], object],
    ) -> bool:
        """Return whether the unit has room coming. `states` has its members by UID."""
        core = self._core
        if unit.priority <= core.preemption.planner.residents.lowest_priority:
            return False
        if core.access.has_ordered_for(each.who for each in unit.pod_sets):
            return False
        plan = core.preemption.plan(unit, Preemptor(unit.priority, _may_evict))
        if not isinstance(plan, PreemptionPlan):
            return False
        members = [states[each.who.pod.metadata.uid] for each, _ in plan.seats]

        def give_up(_: str) -> None:
            self.drop(members[0])
            on_failure()

        nomination = _Nomination({}, core.evictor.prepare(plan, give_up), len(members))
        for state, (pod_set, spot) in zip(members, plan.seats, strict=True):
            nomination.holds[state] = nominate(core.placer, unit, pod_set.who, spot)
            self._of[state] = nomination
            self._record(state, partial(self._on_recorded, state, nomination))
        return True

    def restore(self, state: ReservationState, who: Applicant) -> None:
        """On start. If its victims were never deleted, it plans afresh."""
        placer = self._core.placer
        row = self._ledger.nodes.get(state.reservation.metadata.annotations.get(NOMINATED, ""))
        spot = row and placer.find_on(who, row, OWN_HOLDS._replace(view=View.SOON))
        if isinstance(spot, Spot):
            hold = nominate(placer, Unit(state.ref, (), priority=who.priority), who, spot)
            self._of[state] = _Nomination({state: hold})

    def wait_until(self, states: Iterable[ReservationState]) -> float | None:
        """How long their nominations are worth waiting for; `None` if they are not, or are none."""
        holds, now = self.holds(states), self._core.cluster.clock.now
        if not all(
            hold.standing and still_fits(self._core.placer, hold, OWN_HOLDS) for hold in holds
        ):
            return None
        leaving = (
            occupant.pod
            for hold in holds
            for occupant in hold.row.occupants
            if isinstance(occupant, PlacedPod) and not occupant.charged.seen_soon
        )
        return min((at for pod in leaving if (at := overdue_at(pod, now)) > now), default=None)

    def drop(self, state: ReservationState) -> None:
        """With those of the others that it preempted with."""
        if (nomination := self._of.get(state)) is None:
            return
        if nomination.eviction is not None:
            nomination.eviction.cancel()
        for each, hold in nomination.holds.items():
            del self._of[each]
            self._ledger.remove(hold)
            self._record(each)

    def forget_stale_record(self, state: ReservationState) -> None:
        if state not in self._of and NOMINATED in state.reservation.metadata.annotations:
            self._record(state)

    def _record(self, state: ReservationState, then: Callable[[], object] | None = None) -> None:
        patch, publisher = partial(self._patch, state), self._core.cluster.publisher
        publisher.publish(state.reservation, patch, subresource="", topic=NOMINATED, then=then)

    def _patch(self, state: ReservationState, current: Reservation) -> Json | None:
        node = next((hold.row.name for hold in self.holds([state])), None)
        if current.metadata.annotations.get(NOMINATED) == node:
            return None
        return {"metadata": {"annotations": {NOMINATED: node}}}

    def _on_recorded(self, state: ReservationState, nomination: _Nomination) -> None:
        nomination.unrecorded -= 1
        if self._of.get(state) is nomination and nomination.eviction and not nomination.unrecorded:
            nomination.eviction.start()


def _may_evict(occupant: PlacedPod) -> bool:
    return occupant.pod.metadata.labels.get(DISABLE_PREEMPTIBLE) != "true"
