"""Puts the waiting Workloads of protected ClusterQueues in line for plans."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence

from moorage.cluster.work import WorkQueue
from moorage.kube.meta import ApiObject
from moorage.kube.planning import PLANNED_START
from moorage.kube.pod import Pod
from moorage.ledger.occupants import PlacedPod
from moorage.plans.records import describe
from moorage.plans.waiter import Delay, Line, Plan, Waiter, Way
from moorage.queueing.admission.planning.plan import supposing
from moorage.queueing.admission.planning.preemption import PlanningParts
from moorage.queueing.admission.planning.surveys import EmptySurvey
from moorage.queueing.admission.planning.victims import PreemptionReason, is_entitled
from moorage.queueing.quota.accounts import ClusterQueueState
from moorage.queueing.quota.ahead import KeptQuota
from moorage.queueing.workloads.refusal import AdmissionRefusal
from moorage.queueing.workloads.state import Eviction, QuotaPhase, WorkloadState
from moorage.queueing.workloads.usage import Usage


class WorkloadWaiter(Waiter):
    """A Workload in the line of its ClusterQueue."""

    def __init__(
        self, protection: "Protection", state: WorkloadState, queue: ClusterQueueState
    ) -> None:
        self.protection, self.state, self.queue = protection, state, queue
        self.line, self.priority, self.since = Line(queue.name), state.priority, state.rank[1]
        self.protect_after = protection.delay_in(queue)
        self.leads = False
        self.likeness: Hashable = None
        self._members = [state]
        self._ways: tuple[Hashable, list[Way]] | None = None

    @property
    def subject(self) -> ApiObject:
        return self.state.workload

    def ways(self) -> Sequence[Way]:
        parts = self.protection.parts
        basis = (self.likeness, self.protection.terms, parts.core.ledger.nodes.version)
        # A gang's batch is made of whichever of its Workloads wait just now.
        if self._ways is None or self._ways[0] != basis or self.state.gang:
            self._ways = (basis, self._survey())
        return self._ways[1]

    def _survey(self) -> list[Way]:
        parts, queue = self.protection.parts, self.queue
        if isinstance(batch := parts.gangs.batch_for(self.state, queue), AdmissionRefusal):
            return []
        self._members = list(batch.members)
        survey = EmptySurvey(parts, batch)
        survey.run([each.least for each in batch.asks])
        self.preempts = queue.spec.preemption.within_cluster_queue != "Never" and all(
            is_entitled(queue, key, amount)
            for each in survey.plans
            for key, amount in each.usage.items()
        )
        return [
            Way(() if each.pods.may_order else each.pods.units, _QuotaAsk(self, each.usage))
            for each in survey.plans
        ]

    def length(self) -> float:
        return self.protection.length_of(self.state)

    def uids(self) -> Sequence[str]:
        return [each.key for state in self._members for each in state.demands]

    def lead(self) -> bool:
        self.leads = True
        self.protection.refile(self.state, self.queue)
        return False

    def step_back(self) -> None:
        self.leads = False
        self.protection.changed.add(self.state)

    def may_evict(self, pod: Pod) -> bool:
        other = self.protection.state_of(pod) if self.preempts else None
        return other is not None and self.may_preempt(other)

    def may_preempt(self, other: WorkloadState) -> bool:
        """Only within its own queue: whether another queue will still borrow is not known."""
        is_near = self.protection.parts.queues.counted_in(other) is self.queue
        return self.preempts and is_near and other.priority < self.priority and not other.gang

    def victims_for_quota(self) -> Iterator[Pod]:
        victims = filter(self.may_preempt, self.queue.holders)
        return (demand.pod for each in victims for demand in each.demands)

    def evict(self, plan: Plan, in_the_way: Sequence[PlacedPod]) -> None:
        protection, queue, ask = self.protection, self.queue, plan.way.quota
        assert isinstance(ask, _QuotaAsk)
        ahead = protection.parts.queues.ahead
        staying = [each for each in queue.holders if ahead.end_of(each) > plan.start]
        # A place keeps its room even while it has no pod.
        victims = dict.fromkeys(filter(None, (protection.state_of(e.pod) for e in in_the_way)))
        spare = [each for each in staying if self.may_preempt(each) and each not in victims]
        spare.sort(key=lambda each: (each.is_leaving, each.rank))
        while spare and not ask.is_free_without(plan.start, victims):
            victims[spare.pop()] = None
        reason = PreemptionReason.OWN_QUEUE
        message = f"Preempted to accommodate a workload ({self.subject.ref}) due to {reason.why}"
        for victim in victims:
            has_quota = victim.quota is not None and victim.quota.phase is not QuotaPhase.PENDING
            if has_quota and not victim.is_leaving:
                victim.eviction = Eviction("Preempted", message, reason.condition_reason)
                protection.review(victim)


class _QuotaAsk:
    """A waiting Workload's usage under one choice of flavors."""

    def __init__(self, waiter: WorkloadWaiter, usage: Usage) -> None:
        self._waiter, self._usage = waiter, usage
        self._ahead = waiter.protection.parts.queues.ahead

    def earliest(self, after: float, length: float) -> float | None:
        waiter = self._waiter
        is_gone = waiter.may_preempt if waiter.preempts else None
        return self._ahead.earliest(waiter.queue, self._usage, after, length, waiter.state, is_gone)

    def is_free_without(self, at: float, victims: dict[WorkloadState, None]) -> bool:
        queue, end_of = self._waiter.queue, self._ahead.end_of
        gone = [
            (each, used, -1)
            for each in queue.tree.queues
            for holder, used in each.holders.items()
            if holder in victims or end_of(holder) <= at
        ]
        with supposing(gone):
            return queue.fits(self._usage)

    def keep(self, plan: Plan) -> None:
        waiter, plans = self._waiter, self._waiter.protection.parts.core.plans
        kept = KeptQuota(
            waiter.queue.name,
            self._usage,
            plan.start,
            plan.until,
            describe(plan),
            lets_in=lambda state: plans.is_open_to(plan, state.demands[0].pod),
            evicts=waiter.may_preempt if waiter.preempts else None,
        )
        self._ahead.keep(waiter, kept)

    def release(self) -> None:
        self._ahead.release(self._waiter)


class Protection:
    """Keeps a waiter for each Workload in the backlog of a protected ClusterQueue."""

    def __init__(
        self,
        parts: PlanningParts,
        refile: Callable[[WorkloadState, ClusterQueueState], None],
        review: Callable[[WorkloadState], None],
    ) -> None:
        """`refile` puts a waiting Workload in the equivalence class that it now belongs to."""
        self.parts, self.refile, self.review = parts, refile, review
        self.state_of: Callable[[Pod], WorkloadState | None] = lambda _: None
        """The Workload of a pod or stand-in."""
        self.waiters: dict[WorkloadState, WorkloadWaiter] = {}
        self.changed: WorkQueue[WorkloadState] = WorkQueue(parts.core.cluster.clock)
        """Those that have left their backlog, maybe only for a moment, or lead no longer."""
        self.terms = 0
        """Counts the changes to the queues."""
        self._plans = parts.core.plans
        self._for_all = parts.core.unqueued.protect_after
        self._plans.priority_of = self._priority_of
        self._plans.sources.append(self._recorded)
        parts.queues.hold_listeners.append(self._on_new_holder)

    def delay_in(self, queue: ClusterQueueState) -> float | None:
        """Return how long a Workload waits there for a plan; `None` if protection is off.

        The head of a StrictFIFO queue never waits for one, or any Workload could pass it.
        """
        seconds = self._for_all if queue.protect_after is None else queue.protect_after
        return 0 if seconds and queue.spec.queueing_strategy == "StrictFIFO" else seconds

    def limit_of(self, state: WorkloadState, queue: ClusterQueueState) -> float | None:
        """Return how long a waiting Workload would run; `None` while that decides nothing."""
        matters = self.parts.core.ahead or self.parts.queues.ahead
        return self.length_of(state) if matters or self.delay_in(queue) is not None else None

    def length_of(self, state: WorkloadState) -> float:
        """Return the longest that a waiting Workload would keep its quota, in whole seconds."""
        end = self.parts.queues.ahead.end_of(state)
        return end if end == math.inf else max(0, round(end - self.parts.core.cluster.clock.now))

    def follow(self, state: WorkloadState, queue: ClusterQueueState, likeness: Hashable) -> bool:
        """Hear that a Workload is in a protected queue's backlog. Return whether it leads there."""
        waiter, delay = self.waiters.get(state), self.delay_in(queue)
        assert delay is not None
        if waiter is not None:
            is_same = waiter.queue is queue and waiter.priority == state.priority
            if not (is_same and (waiter.leads or waiter.protect_after == delay)):
                self.forget(state)
        if (waiter := self.waiters.get(state)) is None:
            waiter = self.waiters[state] = WorkloadWaiter(self, state, queue)
            waiter.likeness = (queue, likeness)
            self._plans.waits(waiter, delay)
        elif waiter.likeness != (queue, likeness):
            waiter.likeness = (queue, likeness)
            self._plans.edited(waiter)
        return waiter.leads

    def forget(self, state: WorkloadState) -> None:
        if self.waiters and (waiter := self.waiters.pop(state, None)):
            self._plans.leaves(waiter)

    def catch_up(self) -> None:
        for state in self.changed.take():
            if state not in self.parts.queues.classes:
                self.forget(state)
            elif waiter := self.waiters.get(state):
                self.refile(state, waiter.queue)

    def refused(self, state: WorkloadState) -> None:
        if (waiter := self.waiters.get(state)) is not None and waiter.leads:
            self._plans.refused(waiter)

    def note_new_terms(self) -> None:
        self.terms += 1
        self._plans.note_new_terms()

    def _priority_of(self, pod: Pod) -> int:
        state = self.state_of(pod)
        return (pod.spec.priority or 0) if state is None else state.priority

    def _recorded(self) -> list[WorkloadWaiter]:
        waiters = self.waiters.values()
        return [each for each in waiters if PLANNED_START in each.subject.metadata.annotations]

    def _on_new_holder(self, queue: ClusterQueueState, usage: Usage, priority: int) -> None:
        for plan in self._plans:
            waiter = plan.waiter
            is_near = isinstance(waiter, WorkloadWaiter) and waiter.queue.tree is queue.tree
            if is_near and priority > waiter.priority:
                self._plans.doubt(plan, Delay.PRIORITY)
