"""Chooses how many pods to admit, and prefers a plan that frees its room sooner."""

import math

from moorage.queueing.admission.planning.batch import AdmissionBatch
from moorage.queueing.admission.planning.flavors import FlavorSearch
from moorage.queueing.admission.planning.plan import AdmissionPlan, Denial
from moorage.queueing.admission.planning.preemption import (
    PlanningParts,
)
from moorage.queueing.admission.planning.surveys import QuotaSurvey
from moorage.queueing.quota.accounts import ClusterQueueState
from moorage.queueing.workloads.refusal import AdmissionRefusal
from moorage.queueing.workloads.state import WorkloadState

_MOST_HORIZONS = 4


class AdmissionPlanner:
    """Finds the way to admit a batch. It changes nothing: the caller commits the plan."""

    def __init__(self, parts: PlanningParts) -> None:
        self.parts = parts
        self.queues = parts.queues
        self.gangs = parts.gangs
        self.room = parts.room

    def plan(self, state: WorkloadState, queue: ClusterQueueState) -> AdmissionPlan | Denial:
        """Plan for as many of the Workload's pods as can be admitted."""
        if isinstance(batch := self.gangs.batch_for(state, queue), AdmissionRefusal):
            return Denial(batch, is_blind=True)
        best = FlavorSearch(self.parts, batch).run([each.full for each in batch.asks])
        if isinstance(best, Denial):
            best = self._with_fewer_pods(batch) or best
        return best if isinstance(best, Denial) or not best.preemption else self._hasten(best)

    def _with_fewer_pods(self, batch: AdmissionBatch) -> AdmissionPlan | Denial | None:
        """Plan for the most pods that fit, by bisection; `None` if the batch takes all or none."""
        if not (total := sum([each.full - each.least for each in batch.asks])):
            return None

        def without(cut: int) -> AdmissionPlan | Denial:
            counts = [ask.full - (ask.full - ask.least) * cut // total for ask in batch.asks]
            return FlavorSearch(self.parts, batch).run(counts)

        # If even the least it would take fails, that is what the user must make room for.
        best, fails, fits = without(total), 0, total
        while isinstance(best, AdmissionPlan) and fits - fails > 1:
            middle = (fails + fits) // 2
            if isinstance(found := without(middle), AdmissionPlan):
                best, fits = found, middle
            else:
                fails = middle
        return best

    def _hasten(self, plan: AdmissionPlan) -> AdmissionPlan:
        """Replace a plan that takes over ten minutes by one that is sooner, in any flavor."""
        departures, counts = self.parts.core.departures, [each.count for each in plan.choices]
        for _ in range(_MOST_HORIZONS):
            free_at = plan.preemption.free_at if plan.preemption else -math.inf
            if (horizon := departures.worth_evicting_by(free_at)) is None:
                break
            if isinstance(
                sooner := FlavorSearch(self.parts, plan.batch, horizon).run(counts), Denial
            ):
                break
            plan = sooner
        return plan

    def plans_but_for_room(
        self, state: WorkloadState, queue: ClusterQueueState
    ) -> list[AdmissionPlan]:
        """List the choices of flavors that have quota for the fewest pods, the best first."""
        if isinstance(batch := self.gangs.batch_for(state, queue), AdmissionRefusal):
            return []
        survey = QuotaSurvey(self.parts, batch)
        survey.run([each.least for each in batch.asks])
        return survey.plans
