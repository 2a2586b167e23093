"""Weighs Workloads against unqueued pods as the victims for one choice of flavors."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from moorage.disruption.preemption.planner import MOST_DOMAINS_WEIGHED
from moorage.feature import Core
from moorage.kube.pod import Pod
from moorage.placement.fitting.domains import elsewhere
from moorage.queueing.admission.planning.batch import AdmissionBatch
from moorage.queueing.admission.planning.fair_victims import FairVictimSearch
from moorage.queueing.admission.planning.gangs import QueuedGangs
from moorage.queueing.admission.planning.room import BatchPods, RoomFinder
from moorage.queueing.admission.planning.unqueued import UnqueuedPods
from moorage.queueing.admission.planning.vacancy import Vacancy, WorkloadPreemption
from moorage.queueing.admission.planning.victims import (
    PreemptionReason,
    WorkloadVictim,
    WorkloadVictimSearch,
    has_policy,
    is_entitled,
)
from moorage.queueing.quota.queues import Queues
from moorage.queueing.workloads.refusal import PREEMPTING
from moorage.queueing.workloads.state import WorkloadState
from moorage.queueing.workloads.usage import FlavorResource, Usage


class PlanningParts(NamedTuple):
    """What every search for a plan reads."""

    core: Core
    queues: Queues
    gangs: QueuedGangs
    room: RoomFinder
    unqueued: UnqueuedPods


def may_take_unqueued(parts: PlanningParts, batch: AdmissionBatch, pods: BatchPods) -> bool:
    """Tell whether a batch may get room from unqueued pods, or has evicted some for that."""
    has_begun = len(pods.units) == 1 and batch.head.waits_with(PREEMPTING)
    return has_begun or parts.unqueued.are_outranked_by(pods)


class PreemptionSearch:
    """Finds who must leave for a batch that lacks quota, room or both.

    As few Workloads as possible are taken, and unqueued pods give whatever room still lacks. If
    more Workloads could go in place of those pods, they do, unless their own pods rank higher.
    """

    def __init__(
        self,
        parts: PlanningParts,
        batch: AdmissionBatch,
        pods: BatchPods,
        usage: Usage,
        short: list[FlavorResource],
        gone_by: float,
    ) -> None:
        self._parts = parts
        self._batch = batch
        self._pods = pods
        self._usage = usage
        self._short = short
        self._gone_by = gone_by
        self.keys: Sequence[FlavorResource] = ()
        """What the victims were chosen for. Where room lacks, that is all that is asked."""
        self.met_quota = False
        """Whether some choice of victims freed enough quota, with or without room."""
        self.next_exposure = math.inf
        """When a Workload that it might then preempt has had its minimum run time."""

    def run(self) -> WorkloadPreemption | None:
        """Where a level of a tree is required, the domain that loses least work is cleared."""
        best = last = self._run_once()
        keys, units = self.keys, self._pods.units
        for _ in range(MOST_DOMAINS_WEIGHED - 1 if len(units) == 1 else 0):
            if best is None or last is None or not (best.victims and last.rows):
                break
            if (
                other := elsewhere(self._parts.core.ledger, self._pods.units[0], last.rows)
            ) is None:
                break
            self._pods = self._pods._replace(units=[other])
            if (last := self._run_once()) and self._cost(last) < self._cost(best):
                of_pods = last.of_pods and last.of_pods._replace(unit=units[0])
                best, keys = last._replace(of_pods=of_pods), self.keys
        self.keys = keys
        return best

    def _cost(self, plan: WorkloadPreemption) -> tuple[float, ...]:
        """Order plans as victims are ordered, by their reasons and priorities, and then by work."""
        core = self._parts.core
        victims = [each for each in plan.victims if each.reason is not PreemptionReason.LEAVING]
        placed = (core.ledger.pods.get(uid) for each in victims for uid in each.state.pods)
        return (
            any(each.reason is PreemptionReason.OWN_QUEUE for each in victims),
            max((each.state.priority for each in victims), default=-math.inf),
            max((self._priority_of(each.pod) for each in plan.pods), default=-math.inf),
            *core.preemption.planner.work_lost([*filter(None, placed), *plan.pods]),
            sum(demand.count for each in victims for demand in each.state.demands),
        )

    def _run_once(self) -> WorkloadPreemption | None:
        if not may_take_unqueued(self._parts, self._batch, self._pods):
            return self._search(None)
        self._parts.core.preemption.candidates.refresh()
        found = self._search(self._parts.unqueued)
        if found is None or found.of_pods is None:
            return found
        keys, other = self.keys, self._search(None)
        top = max((self._priority_of(each.pod) for each in found.pods), default=-math.inf)
        if other is not None and self._top_priority(other, found) <= top:
            return other
        self.keys = keys
        return found

    def _search(self, unqueued: UnqueuedPods | None) -> WorkloadPreemption | None:
        core, queues, gangs, room, _ = self._parts
        queue, preemptor = self._batch.queue, self._batch.preemptor
        short, usage = self._short, self._usage
        asked = [key for key, amount in usage.items() if amount]
        vacancy = Vacancy(
            core, room, self._pods, gone_by=self._gone_by, is_crowded=not short, unqueued=unqueued
        )
        spared: Collection[WorkloadState] = gangs.kin_of(preemptor)
        if short and self._gone_by < math.inf:
            holders = (state for each in queue.tree.queues for state in each.holders)
            slow = (each for each in holders if vacancy.quota_free_at(each) > self._gone_by)
            spared = {*spared, *slow}
        with core.ledger.transaction():
            for keys in (short, asked) if short and short != asked else (asked,):
                may_preempt = has_policy(queue) and all(
                    is_entitled(queue, k, usage[k]) for k in keys
                )
                if not may_preempt and (
                    short or not may_take_unqueued(self._parts, self._batch, self._pods)
                ):
                    break
                search = (FairVictimSearch if queue.tree.fairness else WorkloadVictimSearch)(
                    preemptor, queue, usage, keys if may_preempt else (), queues.leaving, spared
                )
                victims = search.run(vacancy.fits_without, core.cluster.clock.now)
                self.next_exposure = min(self.next_exposure, search.next_exposure)
                if victims is not None:
                    self.keys = keys
                    return vacancy.preemption(self._with_mates(victims), for_quota=bool(short))
                if not search.met_quota:
                    break
                self.met_quota = True
        return None

    def _with_mates(self, victims: Sequence[WorkloadVictim]) -> Sequence[WorkloadVictim]:
        """Add the rest of each gang that the victims break, which would hold quota for nothing.

        The reason that allows a victim's preemption covers no other queue and no higher priority.
        """
        chosen = {v.state: v for v in victims if v.reason is not PreemptionReason.LEAVING}
        mates = {
            mate: replace(chosen[victim], state=mate)
            for mate, victim in self._parts.gangs.left_short_by(chosen)
            if mate in chosen[victim].queue.holders and mate.priority <= victim.priority
        }
        return [*victims, *mates.values()]

    def _priority_of(self, pod: Pod) -> int:
        return self._parts.unqueued.priority_of(pod)

    def _top_priority(self, plan: WorkloadPreemption, beside: WorkloadPreemption) -> float:
        """Return the highest pod priority among the Workloads that only the first plan evicts."""
        anyway = {each.state for each in beside.victims}
        return max(
            (
                self._priority_of(demand.pod)
                for each in plan.victims
                if each.reason is not PreemptionReason.LEAVING and each.state not in anyway
                for demand in each.state.demands
            ),
            default=-math.inf,
        )
