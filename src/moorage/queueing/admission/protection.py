"""Puts the waiting Workloads of protected ClusterQueues in line for plans."""

import math
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from itertools import filterfalse

from moorage.cluster.work import WorkQueue
from moorage.kube.meta import ApiObject
from moorage.kube.planning import PLANNED_START
from moorage.kube.pod import Pod
from moorage.kube.policy import PriorityClass
from moorage.ledger.occupants import PlacedPod
from moorage.plans.records import describe
from moorage.plans.waiter import Delay, Line, Plan, Waiter, Way
from moorage.queueing.admission.planning.bounds import highest_victim, may_reclaim
from moorage.queueing.admission.planning.plan import AdmissionPlan, supposing
from moorage.queueing.admission.planning.preemption import PlanningParts
from moorage.queueing.admission.planning.surveys import EmptySurvey
from moorage.queueing.admission.planning.victims import PreemptionReason, is_entitled
from moorage.queueing.quota.accounts import ClusterQueueState
from moorage.queueing.quota.ahead import KeptQuota
from moorage.queueing.quota.shares import sides
from moorage.queueing.workloads.refusal import AdmissionRefusal
from moorage.queueing.workloads.state import QuotaPhase, WorkloadState
from moorage.queueing.workloads.usage import FlavorResource, Usage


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
        self.kept: _QuotaAsk | None = None
        """The quota of its plan."""
        self._own_below = self._borrowers_below = self._pods_below = -math.inf
        self._asked: Sequence[FlavorResource] = ()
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
        self._weigh_rights(survey.plans)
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

    def _weigh_rights(self, ways: Sequence[AdmissionPlan]) -> None:
        """Work out below which priorities it may preempt, whichever way it starts."""
        parts, queue, policy = self.protection.parts, self.queue, self.queue.spec.preemption
        asked = [item for each in ways for item in each.usage.items()]
        self._own_below = self._borrowers_below = self._pods_below = -math.inf
        if all(is_entitled(queue, key, amount) for key, amount in asked):
            self._own_below = highest_victim(self.priority, queue) + 1
        is_nominal = all(amount <= queue.subtree[key] for key, amount in asked)
        if is_nominal and may_reclaim(queue) and queue.tree.fairness is None:
            takes_any = policy.reclaim_within_cohort == "Any"
            self._borrowers_below = math.inf if takes_any else self.priority
            self._asked = [key for key, amount in asked if amount]
        if ways and all(
            len(e.pods.units) == 1 and parts.unqueued.may_preempt(e.pods) for e in ways
        ):
            lowest = min([0, *(each.value for each in parts.core.cluster.store[PriorityClass])])
            if (priority := ways[0].unit.priority) > lowest:
                self._pods_below = priority
        self.evicts_below = max(self._own_below, self._pods_below)
        self.reclaims = self._borrowers_below > -math.inf
        self.may_borrow = queue.parent is not None

    def yields_to(self, pod: Pod) -> bool:
        other = self.protection.state_of(pod)
        queue = other and self.protection.parts.queues.counted_in(other)
        if not (other and queue and self.kept) or queue is self.queue:
            return False
        if queue.tree is not self.queue.tree or not self.kept.borrows():
            return False
        is_stand_in = any(each.key == pod.metadata.uid for each in other.demands)
        return is_stand_in and self.kept.is_owned_by(other, queue)

    def may_evict(self, pod: Pod) -> bool:
        if not self.preempts:
            return False
        if (other := self.protection.state_of(pod)) is not None:
            return self.may_preempt(other)
        return self.protection.parts.core.unqueued.is_plain_victim(pod, self._pods_below)

    def may_preempt(self, other: WorkloadState) -> bool:
        queue = self.protection.parts.queues.counted_in(other)
        if queue is self.queue:
            return self.may_preempt_own(other)
        if queue is None or queue.tree is not self.queue.tree:
            return False
        if other.priority >= self._borrowers_below or (self.kept and self.kept.borrows()):
            return False
        # Only what is too large for its own side of the tree is sure to be borrowing at the start.
        side = sides(queue, self.queue)[0]
        return all(
            _amount_of(other, key.resource) > max(queue.subtree[key], side.subtree[key])
            for key in self._asked
        )

    def may_preempt_own(self, other: WorkloadState) -> bool:
        """Like `may_preempt`, for a Workload of its own ClusterQueue."""
        is_behind = other.priority < self.priority or other.rank[1] > self.since
        return other.priority < self._own_below and is_behind

    def borrowers(self) -> Iterator[WorkloadState]:
        """Yield the Workloads of other ClusterQueues that have quota, and that it may preempt."""
        for queue in self.queue.tree.queues if self.reclaims else ():
            if queue is not self.queue:
                yield from filter(self.may_preempt, queue.holders)

    def has_borrowers(self) -> bool:
        return any(self.borrowers())

    def _victims(self) -> list[WorkloadState]:
        return [*self.borrowers(), *filter(self.may_preempt_own, self.queue.holders)]

    def victims_for_quota(self) -> Iterator[Pod]:
        return (demand.pod for each in self._victims() for demand in each.demands)

    def evict(self, plan: Plan, in_the_way: Sequence[PlacedPod]) -> None:
        protection, queue, ask = self.protection, self.queue, plan.way.quota
        core, queues, gangs, _, _ = protection.parts
        assert isinstance(ask, _QuotaAsk)
        states = {each: protection.state_of(each.pod) for each in in_the_way}
        core.unqueued.evict(plan, [each for each, state in states.items() if state is None])
        # A place keeps its room even while it has no pod.
        victims = dict.fromkeys(filter(None, states.values()))
        staying = (each for each in self._victims() if queues.ahead.end_of(each) > plan.start)
        spare = [each for each in staying if each not in victims]
        spare.sort(key=lambda each: (each.is_leaving, each not in queue.holders, each.rank))
        if any(each not in queue.holders for each in (*victims, *spare)):
            # It may reclaim only once it is within its nominal quota.
            own = [each for each in spare if each in queue.holders]
            while own and ask.borrows_without(plan.start, victims):
                victims[own.pop()] = None
        while spare and not ask.is_free_without(plan.start, victims):
            victims[spare.pop()] = None
        mates = [mate for mate, _ in gangs.left_short_by(victims) if self.may_preempt(mate)]
        for victim in (*victims, *mates):
            has_quota = victim.quota is not None and victim.quota.phase is not QuotaPhase.PENDING
            if has_quota and not victim.is_leaving:
                is_own = victim in queue.holders
                reason = PreemptionReason.OWN_QUEUE if is_own else PreemptionReason.RECLAIM
                victim.eviction = reason.eviction(self.subject.ref)
                protection.review(victim)


def _amount_of(state: WorkloadState, resource: str) -> int:
    """Return how much of a resource a Workload has, or else the least that it would take."""
    if state.quota is not None:
        return sum(amount for key, amount in state.usage().items() if key.resource == resource)
    return sum(
        each.requests.get(resource, 0) * min(state.needed(each), each.min_count or each.count)
        for each in state.demands
    )


class _QuotaAsk:
    """A waiting Workload's usage under one choice of flavors."""

    def __init__(self, waiter: WorkloadWaiter, usage: Usage) -> None:
        self._waiter, self._usage = waiter, usage
        self._ahead = waiter.protection.parts.queues.ahead
        self._start = math.inf
        self._borrows: tuple[Hashable, bool] | None = None

    def borrows(self) -> bool:
        """Whether the kept quota is beyond the queue's nominal quota at the planned start."""
        holders, protection = self._waiter.queue.holders, self._waiter.protection
        now = protection.parts.core.cluster.clock.now
        basis = (now, self._start, protection.terms, len(holders), next(reversed(holders), None))
        if self._borrows is None or self._borrows[0] != basis:
            nominal_from = self._nominal_from(self._usage, self._waiter.may_preempt_own)
            self._borrows = basis, nominal_from is None or nominal_from > self._start
        return self._borrows[1]

    def borrows_without(self, at: float, victims: Collection[WorkloadState]) -> bool:
        nominal_from = self._nominal_from(self._usage, victims.__contains__)
        return nominal_from is None or nominal_from > at

    def is_owned_by(self, state: WorkloadState, queue: ClusterQueueState) -> bool:
        """Whether another Workload is within its own queue's nominal quota of these resources."""
        amounts = {key: _amount_of(state, key.resource) for key, n in self._usage.items() if n}
        held = queue.holders.get(state, {})
        return any(amounts.values()) and not any(
            queue.borrows(key, amount - held.get(key, 0))
            for key, amount in amounts.items()
            if amount
        )

    def _nominal_from(self, usage: Usage, is_gone: Callable[[WorkloadState], bool]) -> float | None:
        """Return from when a usage is within the queue's nominal quota; `None` if never."""
        queue, end_of = self._waiter.queue, self._ahead.end_of
        spare = {key: queue.subtree[key] - amount for key, amount in usage.items() if amount}
        if min(spare.values(), default=0) < 0:
            return None
        for holder in sorted(filterfalse(is_gone, queue.holders), key=end_of, reverse=True):
            spare = {key: left - queue.holders[holder].get(key, 0) for key, left in spare.items()}
            if min(spare.values(), default=0) < 0:
                return end_of(holder)
        return -math.inf

    def _bars(self, state: WorkloadState, queue: ClusterQueueState, usage: Usage) -> bool:
        """Whether a Workload would make the plan borrow, which could then not reclaim."""
        waiter = self._waiter
        if queue is not waiter.queue:
            return False
        if not any(self._ahead.end_of(each) > self._start for each in waiter.borrowers()):
            return False
        both = {key: amount + usage.get(key, 0) for key, amount in self._usage.items()}
        nominal_from = self._nominal_from(both, waiter.may_preempt_own)
        return nominal_from is None or nominal_from > self._start

    def earliest(self, after: float, length: float) -> float | None:
        waiter = self._waiter
        if waiter.has_borrowers():
            # It can reclaim from those only once it need not borrow.
            nominal_from = self._nominal_from(self._usage, waiter.may_preempt_own)
            if nominal_from is None or nominal_from == math.inf:
                return nominal_from
            after = max(after, nominal_from)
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
        waiter.kept, self._start = self, plan.start
        kept = KeptQuota(
            waiter.queue.name,
            self._usage,
            plan.start,
            plan.until,
            describe(plan),
            lets_in=lambda state: plans.passing.is_open_to(plan, state.demands[0].pod),
            evicts=waiter.may_preempt if waiter.preempts else None,
            bars=self._bars if waiter.preempts else None,
        )
        self._ahead.keep(waiter, kept)

    def release(self) -> None:
        self._waiter.kept = None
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
        self.resuming: set[WorkloadState] = set()
        """The preemptors whose wait was cut short, and that have not been tried since."""
        self.terms = 0
        """Counts the changes to the queues."""
        self._plans = parts.core.plans
        self._for_all = parts.core.unqueued.protect_after
        self._plans.passing.priority_of = self._priority_of
        self._plans.passing.has_preempted = self._has_preempted
        self._plans.sources.append(self._recorded)
        parts.queues.hold_listeners.append(self._on_new_holder)

    @property
    def is_on(self) -> bool:
        """Whether any unit can have a plan."""
        queues = self.parts.queues.by_name.values()
        return self._for_all is not None or any(e.protect_after is not None for e in queues)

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

    def tried(self, state: WorkloadState) -> None:
        """Hear that a Workload leaves its class. If it was resuming, it may have passed plans."""
        if state in self.resuming:
            self.resuming.discard(state)
            for plan in self._plans:
                self._plans.doubt(plan, Delay.PRIORITY)

    def refused(self, state: WorkloadState) -> None:
        self.resuming.discard(state)
        if (waiter := self.waiters.get(state)) is not None and waiter.leads:
            self._plans.refused(waiter)

    def note_new_terms(self) -> None:
        self.terms += 1
        self._plans.note_new_terms()

    def _priority_of(self, pod: Pod) -> int:
        state = self.state_of(pod)
        return (pod.spec.priority or 0) if state is None else state.priority

    def _has_preempted(self, pod: Pod) -> bool:
        return bool(self.resuming) and self.state_of(pod) in self.resuming

    def _recorded(self) -> list[WorkloadWaiter]:
        waiters = self.waiters.values()
        return [each for each in waiters if PLANNED_START in each.subject.metadata.annotations]

    def _on_new_holder(self, queue: ClusterQueueState, usage: Usage, priority: int) -> None:
        for plan in self._plans:
            waiter = plan.waiter
            if not isinstance(waiter, WorkloadWaiter) or waiter.queue.tree is not queue.tree:
                continue
            if priority > waiter.priority:
                self._plans.doubt(plan, Delay.PRIORITY)
            elif queue is not waiter.queue and waiter.kept and waiter.kept.borrows():
                self._plans.doubt(plan, Delay.LENDER)
