"""Plans a preemption whose victims pass the victim checks."""

from moorage.binder.binder import Binder
from moorage.cluster import Cluster
from moorage.disruption.preemption.eligibility import Preemptor
from moorage.disruption.preemption.planner import Planner, PreemptionPlan
from moorage.disruption.preemption.rivals import Rivals
from moorage.ledger.occupants import PlacedPod
from moorage.placement.applicant import Applicant
from moorage.placement.contracts import Status
from moorage.placement.placer import Placer
from moorage.placement.refusal import Reason, Refusal, Subject
from moorage.placement.units import Shortfall, Unit

_MOST_PLANS = 16


class Preemption:
    def __init__(self, cluster: Cluster, placer: Placer, binder: Binder) -> None:
        self.planner = Planner(cluster, placer)
        self.rivals = Rivals(placer, self.planner.residents)
        self.undeletable: set[str] = set()
        """The UIDs of pods that lately could not be deleted."""
        self._binder = binder

    def plan(
        self,
        unit: Unit,
        preemptor: Preemptor,
    ) -> PreemptionPlan | Shortfall:
        """Nothing changes: `Evictor.prepare` acts on the plan. Raises `PluginFailed`.

        A victim that a check refuses fails that plan, and the next one leaves it alone.
        """
        spared, may_evict = set(self.undeletable), preemptor.may_evict
        preemptor = preemptor._replace(
            may_evict=lambda occupant: (
                occupant.pod.metadata.uid not in spared and may_evict(occupant)
            )
        )
        why = ""
        for _ in range(_MOST_PLANS):
            plan = self.planner.plan(unit, preemptor)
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
        for occupant, who in plan.victims.items():
            members.setdefault(id(who), (who, []))[1].append(occupant)
        checks = self._binder.pipeline(plan.seats[0][0].who.shape).victims
        return checks.refusal(list(members.values()), plan.overspent)
