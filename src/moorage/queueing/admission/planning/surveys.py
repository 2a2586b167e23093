"""Lists every choice of flavors that has quota, where `FlavorSearch` stops at the best."""

from collections.abc import Mapping

from moorage.queueing.admission.planning.batch import AdmissionBatch
from moorage.queueing.admission.planning.flavors import FlavorSearch
from moorage.queueing.admission.planning.plan import AdmissionPlan, usage_of
from moorage.queueing.admission.planning.preemption import PlanningParts
from moorage.queueing.workloads.demand import FlavorChoice
from moorage.queueing.workloads.usage import Usage


class QuotaSurvey(FlavorSearch):
    """A search that accepts no complete plan, and so collects every choice for the last ask."""

    def __init__(self, parts: PlanningParts, batch: AdmissionBatch) -> None:
        super().__init__(parts, batch)
        self.plans: list[AdmissionPlan] = []

    def _go_back(
        self, plans: list[AdmissionPlan], dead_ends: list[list[Mapping[str, str]]]
    ) -> bool:
        return not self.plans and super()._go_back(plans, dead_ends)

    def _attempt(self, choices: tuple[FlavorChoice, ...], *, seats: bool) -> AdmissionPlan | None:
        self._trials += 1
        usage, pods = usage_of(choices[self._first :]), self._room.pods_of(self._batch, choices)
        if not self._has_quota(usage) or self._room.is_hopeless(pods):
            return None
        plan = AdmissionPlan(self._batch, choices, usage, pods, self._levels(usage, ()))
        if len(choices) < len(self._batch.asks):
            return plan
        self.plans.append(plan)
        return None

    def _has_quota(self, usage: Usage) -> bool:
        return self._queue.fits(usage) and not self._is_kept_for_others(usage, ())


class EmptySurvey(QuotaSurvey):
    """A survey of the choices that would have quota if nobody used any."""

    def _is_within_reach(self, wanted: Usage) -> bool:
        return self._has_quota(wanted)

    def _has_quota(self, usage: Usage) -> bool:
        return all(each <= self._queue.most(key) for key, each in usage.items() if each)
