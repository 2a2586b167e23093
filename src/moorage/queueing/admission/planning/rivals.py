"""Finds the waiting Workload that would preempt another as soon as moves had made it room."""

from collections.abc import Iterator, Sequence

from moorage.feature import Core
from moorage.holds.departures import own_holds
from moorage.holds.policy import TRIAL
from moorage.ledger.occupants import PlacedPod
from moorage.placement.placing import place_unit
from moorage.queueing.admission.planning.bounds import highest_victim, may_reclaim
from moorage.queueing.admission.planning.plan import AdmissionPlan, Denial, supposing
from moorage.queueing.admission.tournament import Contender, Decide
from moorage.queueing.quota.accounts import ClusterQueueState
from moorage.queueing.workloads.state import WorkloadState


def has_rival(core: Core, decide: Decide, plan: AdmissionPlan, movers: Sequence[PlacedPod]) -> bool:
    """Tell whether, with these pods gone, a Workload that may preempt the plan's would fit in its
    stead, and not beside it. Nothing changes."""
    if not (entitled := list(_entitled(plan))):
        return False
    with core.ledger.transaction():
        for each in [e for placed in movers for e in (placed, *own_holds(placed))]:
            if each.standing is not None:
                core.ledger.remove(each)
        for state, queue in entitled:
            other = decide(state, queue)
            if isinstance(other, Denial) or not _goes_first(other, plan):
                continue
            with core.ledger.transaction(), supposing([(plan.batch.queue, plan.usage, 1)]):
                place_unit(core.placer, plan.unit, core.holds.seat(TRIAL, plan.unit))
                beside = decide(state, queue)
            if isinstance(beside, Denial) or len(beside.victims) > len(other.victims):
                return True
    return False


def _entitled(plan: AdmissionPlan) -> Iterator[tuple[WorkloadState, ClusterQueueState]]:
    """Yield the heads of the refused classes whose policies could make the plan's a victim."""
    own, victim = plan.batch.queue, plan.batch.head
    for queue in own.tree.queues:
        if queue is not own and not (plan.level and may_reclaim(queue)):
            continue
        for state in (each.states[0] for each in queue.backlog.classes if each.is_blocked):
            if queue is own:
                is_ahead = state.rank < victim.rank
                may_preempt = is_ahead and victim.priority <= highest_victim(state.priority, queue)
            else:
                takes_any = queue.spec.preemption.reclaim_within_cohort == "Any"
                may_preempt = takes_any or victim.priority < state.priority
            if may_preempt and state not in plan.batch.members:
                yield state, queue


def _goes_first(rival: AdmissionPlan, plan: AdmissionPlan) -> bool:
    """Of two plans at most one goes first, so that two Workloads never wait for each other."""
    first, second = (Contender(e.batch.head, e.batch.queue, e.usage) for e in (rival, plan))
    if first.queue is second.queue:
        return True
    if first.queue.tree.fairness is not None:
        return first.goes_before(second)
    if rival.level != plan.level:
        return rival.level < plan.level
    preempts_to_borrow = first.queue.spec.preemption.borrow_within_cohort.policy != "Never"
    return preempts_to_borrow and first.state.priority > second.state.priority
