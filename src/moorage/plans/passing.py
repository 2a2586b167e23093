"""Says who may enter the room and quota that are planned for another."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from moorage.cluster.clock import Clock
from moorage.holds.ahead import Ahead
from moorage.holds.ahead_holder import AheadHolder
from moorage.holds.ends import Ends, grace_of
from moorage.holds.hold_set import Change, HoldSet
from moorage.holds.policy import PLAN
from moorage.kube.pod import Pod
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Hold, Occupant
from moorage.placement.applicant import Applicant
from moorage.placement.units import Unit
from moorage.plans.records import describe
from moorage.plans.waiter import Plan


class Passing(AheadHolder[Plan]):
    """The holder of the plans' room, which knows who need not mind a plan.

    Those that end in time are not asked about: `holds/ahead.py` lets them in by itself.
    """

    policy = PLAN

    def __init__(self, clock: Clock, ahead: Ahead, on_lost: Callable[[Plan], object]) -> None:
        """`on_lost` hears that a plan has lost its room with a node."""
        self.priority_of: Callable[[Pod], int] = lambda pod: pod.spec.priority or 0
        """The priority with which a pod or stand-in meets plans."""
        self.has_preempted: Callable[[Pod], bool] = lambda _: False
        """Whether a stand-in's Workload has evicted others, and must take their room anew."""
        self.preempting: dict[Plan, None] = {}
        self._clock, self._ahead, self._on_lost = clock, ahead, on_lost
        self._standing: dict[Plan, None] = {}
        self._borrowing: dict[Plan, None] = {}
        """Those whose quota may be borrowed."""
        self._by_uid: dict[str, Plan] = {}
        self._nominated: dict[str, float] = {}
        """By UID, the latest end that each pod or stand-in had when it got its nomination."""
        self._overlooked: Callable[[Plan], bool] | None = None
        """During a search, which plans it need not mind."""
        self._closed_to: tuple[float, float] | None = None
        """The range of priorities that neither outrank a plan nor can be preempted for one."""

    def add(self, plan: Plan) -> None:
        self._standing[plan] = self._closed_to = None
        self._by_uid |= dict.fromkeys(plan.uids, plan)
        if plan.waiter.preempts:
            self.preempting[plan] = None
        if plan.waiter.may_borrow:
            self._borrowing[plan] = None

    def discard(self, plan: Plan) -> None:
        self._closed_to = None
        for uid in plan.uids:
            self._by_uid.pop(uid, None)
        for group in (self._standing, self.preempting, self._borrowing):
            group.pop(plan, None)

    def note_nomination(self, held: HoldSet[Any], ends: Ends) -> None:
        """Hear that a nomination is made, or is over."""
        for hold in held:
            uid = hold.pod.metadata.uid
            if held.is_over:
                self._nominated.pop(uid, None)
            elif uid not in self._nominated:
                self._nominated[uid] = ends.of_occupant(hold)

    def plan_of(self, pod: Pod) -> Plan | None:
        """Return the plan that is for this pod or stand-in."""
        return self._by_uid.get(pod.metadata.uid)

    def is_open_to(self, plan: Plan, pod: Pod) -> bool:
        """Whether a pod or stand-in may use the plan's room and quota however long it runs."""
        if self._overlooked is not None:
            return self._overlooked(plan)
        now, own = self._clock.now, self._by_uid.get(pod.metadata.uid)
        if own is plan or self.priority_of(pod) > plan.waiter.priority:
            return True
        if own and own.seniority < plan.seniority:
            # A junior that starts while it is to run was planned beside it, and is not in its way.
            is_in_the_way = own.overdue or own.until <= plan.start
            if plan.start == math.inf or (own.start <= now and is_in_the_way):
                return True
        # A plan counts on a nominee's room only once the nominee has run, even if that starts late.
        end = self._nominated.get(pod.metadata.uid)
        is_ahead = end is not None and end <= plan.start
        if (is_ahead or self.has_preempted(pod)) and self.priority_of(pod) == plan.waiter.priority:
            return True
        if plan.waiter.may_borrow and plan.waiter.yields_to(pod):
            return True
        return (
            plan.waiter.preempts
            and not plan.is_clearing
            and now + grace_of(pod) < plan.start
            and plan.waiter.may_evict(pod)
        )

    def lets_in(self, held: HoldSet[Plan], who: Applicant) -> bool:
        return self.is_open_to(held.subject, who.pod)

    def may_let_in(self, who: Applicant) -> bool:
        uid = who.pod.metadata.uid
        if self._overlooked is not None or uid in self._by_uid or uid in self._nominated:
            return True
        if who.is_stand_in and (self._borrowing or self.has_preempted(who.pod)):
            return True
        if self._closed_to is None:
            self._closed_to = (
                max((each.waiter.evicts_below for each in self.preempting), default=-math.inf),
                min((each.waiter.priority for each in self._standing), default=math.inf),
            )
        return not self._closed_to[0] <= self.priority_of(who.pod) <= self._closed_to[1]

    def evicts(self, held: HoldSet[Plan], occupant: Occupant) -> bool:
        waiter = held.subject.waiter
        is_plan = isinstance(occupant, Hold) and occupant.policy is PLAN
        return waiter.preempts and not is_plan and waiter.may_evict(occupant.pod)

    def describe(self, held: HoldSet[Plan]) -> str:
        return describe(held.subject)

    def changed(self, held: HoldSet[Plan], change: Change, by: Occupant | None) -> None:
        if change is Change.ENDED and held.subject.held is held:
            self._on_lost(held.subject)

    def on(self, row: Row) -> list[Plan]:
        """Return the plans that have room on a node."""
        return [held.subject for held in self._ahead.on(row) if held.holder is self]

    def admits(self, plan: Plan, units: Sequence[Unit]) -> bool:
        """Like `is_open_to` for these units, even during a search."""
        outer, self._overlooked = self._overlooked, None
        try:
            return self.is_open_to(plan, units[0].pod_sets[0].who.pod)
        finally:
            self._overlooked = outer

    @contextmanager
    def overlooking(self, is_overlooked: Callable[[Plan], bool]) -> Iterator[None]:
        """Have whatever is placed meanwhile mind just the other plans, whoever it is."""
        outer, self._overlooked = self._overlooked, is_overlooked
        try:
            yield
        finally:
            self._overlooked = outer
