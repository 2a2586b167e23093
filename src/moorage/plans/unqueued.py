"""Puts the pods, gangs and Reservations that no queue admits under protection."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from moorage.cluster import Cluster
from moorage.disruption.preemption.eligibility import Eligibility
from moorage.disruption.preemption.eviction import VictimEvictor
from moorage.holds.ends import Ends
from moorage.kube.meta import ApiObject
from moorage.kube.pod import Pod
from moorage.ledger.occupants import PlacedPod
from moorage.placement.units import Unit
from moorage.plans.plans import Plans
from moorage.plans.waiter import Line, Plan, Waiter, Way, backfill_order


class UnqueuedRequest(NamedTuple):
    """What a unit outside any queue asked for when it was last refused."""

    subject: ApiObject
    unit: Unit
    since: float
    may_preempt: bool = False


class UnqueuedWaiter(Waiter):
    """A pod, a gang or a Reservation in the line of its namespace."""

    def __init__(self, unqueued: "Unqueued", request: UnqueuedRequest) -> None:
        self._unqueued = unqueued
        self.line = Line(namespace=request.subject.metadata.namespace)
        self.priority, self.since = request.unit.priority, request.since
        self.follow(request)

    def follow(self, request: UnqueuedRequest) -> None:
        self._request, unit = request, request.unit
        self.evicts_below = unit.priority if request.may_preempt else -math.inf
        shapes = tuple(each.who.shape for each in unit.pod_sets)
        keys = () if len(shapes) == 1 else tuple(each.key for each in unit.pod_sets)
        self.likeness = (shapes, keys, unit.needed, unit.priority, tuple(unit.pins), self.preempts)

    @property
    def subject(self) -> ApiObject:
        return self._request.subject

    def ways(self) -> Sequence[Way]:
        return [Way([self._request.unit])]

    def length(self) -> float:
        unqueued = self._unqueued
        return max(0.0, unqueued.ends.of_unit(self._request.unit) - unqueued.cluster.clock.now)

    def uids(self) -> Sequence[str]:
        return [each.key for each in self._request.unit.pod_sets]

    def may_evict(self, pod: Pod) -> bool:
        return self.preempts and self._unqueued.is_plain_victim(pod, self.priority)

    def evict(self, plan: Plan, in_the_way: Sequence[PlacedPod]) -> None:
        self._unqueued.evict(plan, in_the_way)


class Unqueued:
    """Follows the turns of units outside any queue, if protection is on for all."""

    def __init__(
        self,
        cluster: Cluster,
        plans: Plans,
        ends: Ends,
        evictor: VictimEvictor,
        protect_after: float | None,
    ) -> None:
        self.cluster, self.ends, self._evictor = cluster, ends, evictor
        self.protect_after = protect_after
        self.is_on = protect_after is not None
        self.is_queued: Callable[[Pod], bool] = lambda _: False
        self._plans = plans
        self._eligibility = Eligibility(cluster)
        self._waiters: dict[Hashable, UnqueuedWaiter] = {}
        self._binding: dict[Hashable, Callable[[], None]] = {}
        """For each unit with Binds under way, what takes its planned start off the record."""

    def order(self, created_at: float, end: float) -> float:
        """Return what sorts a unit with this latest end among its equals."""
        if end == math.inf:
            return created_at
        return backfill_order(created_at, end - self.cluster.clock.now)

    def waiter(self, turn: Hashable, request: UnqueuedRequest) -> Waiter:
        """Return the waiter of whoever takes the turn, and put that in line if it is new."""
        assert self.protect_after is not None
        waiter = self._waiters.get(turn)
        if waiter and (waiter.subject.ref, waiter.priority) == (
            request.subject.ref,
            request.unit.priority,
        ):
            before = waiter.likeness
            waiter.follow(request)
            if waiter.likeness != before:
                self._plans.edited(waiter)
            return waiter
        self.forget(turn)
        self.answered(turn)
        waiter = self._waiters[turn] = UnqueuedWaiter(self, request)
        self._plans.waits(waiter, self.protect_after)
        return waiter

    def refused(self, turn: Hashable, request: UnqueuedRequest) -> None:
        """Hear that a unit lacks room. If it is due a plan, it has one before the next turn."""
        if not self.is_queued(request.unit.pod_sets[0].who.pod):
            self._plans.elect(self.waiter(turn, request).line)

    def started(self, turn: Hashable) -> None:
        """Hear that a unit is on the ledger. The next in its line is planned before any turn."""
        if (waiter := self._waiters.pop(turn, None)) is not None:
            self._binding[turn] = self._plans.starts(waiter)
            self._plans.step()

    def answered(self, turn: Hashable) -> None:
        """Hear that a pod of a unit that has started is bound, or has lost its room again."""
        if self._binding and (erase := self._binding.pop(turn, None)) is not None:
            erase()

    def forget(self, turn: Hashable) -> None:
        """Hear that a unit has room promised, or asks for none any more."""
        if self._waiters and (waiter := self._waiters.pop(turn, None)):
            self._plans.leaves(waiter)

    def evict(self, plan: Plan, in_the_way: Sequence[PlacedPod]) -> None:
        """Preempt these unqueued pods for a plan, while it soon needs room on their nodes."""
        victims = [each for each in in_the_way if not each.pod.is_leaving]
        rows, start = {each.row for each in victims}, plan.start

        def is_wanted() -> bool:
            if plan.held is None or rows.isdisjoint(plan.held.rows):
                return False
            # One that is put off evicts them again when its new time comes.
            return plan.is_clearing or plan.start <= max(
                start, self.cluster.clock.now + plan.notice
            )

        if victims:
            who = plan.way.units[0].pod_sets[0].who
            self._evictor.evict(dict.fromkeys(victims, who), [], is_wanted=is_wanted)

    def is_plain_victim(self, pod: Pod, priority: float) -> bool:
        """Whether a real pod can be preempted by this priority at any time, and alone."""
        return (
            (pod.spec.priority or 0) < priority
            and self.cluster.store[Pod].find(pod.ref) is not None
            and self.cluster.gangs.of(pod) is None
            and self._eligibility.protected_until(pod) == -math.inf
            and not self.is_queued(pod)
        )
