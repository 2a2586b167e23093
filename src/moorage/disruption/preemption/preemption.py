"""Plans a unit's preemption and carries it out: hold the room, record that, and then evict."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

from moorage.binder.binder import Binder
from moorage.cluster import Cluster
from moorage.cluster.tasks import Task
from moorage.disruption.preemption.eligibility import Preemptor
from moorage.disruption.preemption.eviction import VictimEviction, VictimEvictor
from moorage.disruption.preemption.planner import Planner, PreemptionPlan
from moorage.holds.departures import set_staying
from moorage.holds.displacement import Displacement
from moorage.holds.hold_set import Holder, HoldSet
from moorage.holds.holds import Holds
from moorage.holds.soundness import still_fits
from moorage.ledger.occupants import PlacedPod
from moorage.placement.applicant import Applicant
from moorage.placement.contracts import Status
from moorage.placement.fitting.excess import excess_of_preemptors
from moorage.placement.refusal import Reason, Refusal, Subject
from moorage.placement.units import Shortfall, Unit
from moorage.placement.waiting import Rank

T = TypeVar("T")

_MOST_PLANS = 16
_MOST_HORIZONS = 4
_NOBODY = -(2**31)


class Preemption:
    """Evicts pods of lower priority for a unit, and keeps their room for it meanwhile."""

    def __init__(
        self, cluster: Cluster, holds: Holds, displacement: Displacement, binder: Binder
    ) -> None:
        self.planner = Planner(cluster, holds.placer, holds.departures)
        self.candidates = self.planner.candidates
        self.evictor = VictimEvictor(cluster, holds, binder)
        self.evictor.listeners.append(self.candidates.announce)
        self._cluster = cluster
        self._holds = holds
        self._departures = holds.departures
        self._ledger = holds.placer.ledger
        self._displacement = displacement
        self._binder = binder

    def plan(self, unit: Unit, preemptor: Preemptor) -> PreemptionPlan | Shortfall:
        """Choose the victims. Nothing changes. Raises `PluginFailed`.

        Room that frees by itself is best, then a lesser nomination's, and only then new victims'.
        But a plan that takes more than ten minutes gives way to one that is sooner.
        """
        if excess := excess_of_preemptors(self._holds.placer, unit):
            why = Reason(excess, Subject.ROOM)
            return Shortfall(0, unit.needed, None, Refusal(excess, {why: 0}))
        best = self._plan_among_rivals(unit, preemptor, math.inf)
        for _ in range(_MOST_HORIZONS):
            if isinstance(best, Shortfall):
                break
            if (horizon := self._departures.worth_evicting_by(self.free_at(best))) is None:
                break
            if isinstance(sooner := self._plan_among_rivals(unit, preemptor, horizon), Shortfall):
                break
            best = sooner
            if self.free_at(best) > horizon:
                break
        return best

    def carry_out(
        self,
        plan: PreemptionPlan,
        holder: Holder[T],
        subject: T,
        *,
        on_failure: Callable[[str], object],
        rank: Rank | None = None,
    ) -> HoldSet[T] | None:
        """Hold the plan's seats, and evict its victims once that is on record.

        Victims that have not been deleted yet are spared if the set ends. `on_failure` hears of
        one that cannot be deleted. `None` means that the plan counted on the victims of a
        nomination that it has just ousted, so that the unit must plan again.
        """
        unit, holds = plan.unit, self._holds
        eviction = self.evictor.prepare(plan, on_failure)
        seat = holds.seat(holder.policy, unit, waits=True)
        seats = [(pod_set, seat(pod_set, spot)) for pod_set, spot in plan.seats]
        taken = [hold for _, hold in seats]
        if self._displacement.oust(unit, taken) and not all(
            still_fits(holds.placer, hold, unit.scope) for hold in taken
        ):
            eviction.cancel()
            holds.take_off(taken)
            return None
        held = holds.open(holder, subject, unit, seats, awaits=plan.victims, rank=rank)
        self.evictor.tie(eviction, held)
        self._cluster.counters["preemptions", "planned"] += 1
        self._cluster.tasks.start(
            self._evict(held, eviction), doing="preempt for", about=unit.owner
        )
        return held

    def _evict(self, held: HoldSet[Any], eviction: VictimEviction) -> Task[None]:
        if not (yield from self._holds.on_record(held)):
            return
        for fate in eviction.counts_on:
            yield from fate
        placer, scope = self._holds.placer, held.unit.scope
        if eviction.counts_on and not all(still_fits(placer, hold, scope) for hold in held):
            self._holds.end(held)
        if not held.is_over:
            eviction.start()

    def free_at(self, plan: PreemptionPlan) -> float:
        """Return when the pods that the plan may have to wait for should be gone."""
        leaving = self._departures.leaving(spot.row for _, spot in plan.seats)
        pods = (each.pod for each in (*plan.victims, *leaving))
        return max(map(self._departures.gone_at, pods), default=0.0)

    def _plan_among_rivals(
        self, unit: Unit, preemptor: Preemptor, gone_by: float
    ) -> PreemptionPlan | Shortfall:
        if not (lesser := self._displacement.lesser(unit.owner, unit.priority)):
            return self._checked_plan(unit, preemptor, gone_by)
        harmless = self._checked_plan(unit, preemptor._replace(priority=_NOBODY), gone_by)
        if not isinstance(harmless, Shortfall):
            return harmless
        self.candidates.refresh()
        with self._ledger.transaction():
            self._ledger.lift(lesser)
            # Or it would oust them in vain, they would plan again, and so on for ever.
            if spared := self.evictor.spared_without(map(self._holds.set_of.get, lesser)):
                with self._ledger.transaction():
                    for placed in spared:
                        set_staying(self._ledger, placed, stays=True)
                    alone = self._checked_plan(unit, preemptor, gone_by)
                if isinstance(alone, Shortfall):
                    return alone
            return self._checked_plan(unit, preemptor, gone_by)

    def _checked_plan(
        self, unit: Unit, preemptor: Preemptor, gone_by: float
    ) -> PreemptionPlan | Shortfall:
        """Make a plan whose victims the plugins accept.

        A victim that a plugin's check refuses fails its plan, and the next leaves it alone.
        """
        spared, may_evict = set(self.evictor.undeletable), preemptor.may_evict

        def is_allowed(placed: PlacedPod) -> bool:
            is_in_time = gone_by == math.inf or self._departures.gone_at(placed.pod) <= gone_by
            return is_in_time and placed.pod.metadata.uid not in spared and may_evict(placed)

        preemptor, why = preemptor._replace(may_evict=is_allowed), ""
        for _ in range(_MOST_PLANS):
            plan = self.planner.plan(unit, preemptor, gone_by)
            if isinstance(plan, Shortfall):
                if not why:
                    return plan
                break
            if (refusal := self._refusal(plan)) is None:
                return plan
            status, victim = refusal
            whom = f"to evict {victim.pod.ref}" if victim else "the preemption"
            why = f'plugin "{status.plugin}" refused {whom}: {status.message}'.removesuffix(": ")
            if victim is None:
                break
            spared.add(victim.pod.metadata.uid)
        return Shortfall(0, unit.needed, None, Refusal(why, {Reason(why, Subject.PLUGIN): 0}))

    def _refusal(self, plan: PreemptionPlan) -> tuple[Status, PlacedPod | None] | None:
        members: dict[int, tuple[Applicant, list[PlacedPod]]] = {}
        for placed, who in plan.victims.items():
            members.setdefault(id(who), (who, []))[1].append(placed)
        checks = self._binder.pipeline(plan.seats[0][0].who.shape).victims
        return checks.refusal(list(members.values()), plan.overspent)
