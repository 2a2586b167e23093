"""Makes plans, and moves them as the cluster changes."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

from moorage.cluster import Cluster
from moorage.cluster.tasks import Task
from moorage.cluster.work import WORK_PER_STEP
from moorage.holds.ahead import Ahead
from moorage.holds.ends import Ends, grace_of
from moorage.holds.hold_set import ALWAYS, Change, HoldSet
from moorage.holds.holds import Holds
from moorage.holds.policy import NOMINATION
from moorage.kube.meta import ApiObject
from moorage.kube.planning import planned_start
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Occupant, PlacedPod, Standing
from moorage.placement.units import Unit
from moorage.plans.lines import Lines
from moorage.plans.making_way import MakingWay
from moorage.plans.passing import Passing
from moorage.plans.planner import StartPlanner
from moorage.plans.records import PlanRecords
from moorage.plans.search import SearchParts
from moorage.plans.timeline import SOME_DAY, Timeline, can_end
from moorage.plans.waiter import Delay, Line, Plan, Waiter

MOST_IN_A_LINE = 4
"""A line has more than one plan only when a higher priority comes after a lower one has its own."""
MOST_UNQUEUED = 128
_HASTENED_PER_SECOND = 8
_MOST_RESTORE_ORDERS = 8

_seniority = attrgetter("seniority")


class Plans:
    """The stage that makes plans, and keeps each true or says why it is later.

    A feature says who `waits` and who `leaves`. The first of a line that has waited long enough
    leads it, and gets a plan once it is `refused`. A plan starts nothing: its unit takes its turns
    as before, and finds its room free in time because others were kept out.
    """

    def __init__(self, cluster: Cluster, holds: Holds, ahead: Ahead, ends: Ends) -> None:
        self.sources: list[Callable[[], Iterable[Waiter]]] = []
        """Each gives, at the start, the waiters whose objects carry a planned start."""
        self._clock = clock = cluster.clock
        self._ahead, self._ends, self._tasks = ahead, ends, cluster.tasks
        self._ledger = ledger = holds.placer.ledger
        self._doubted: dict[Plan, Delay] = {}
        self.passing = Passing(clock, ahead, lambda plan: self._doubted.update({plan: Delay.NODE}))
        self._timeline = Timeline(ledger, ends, lambda pod: self.passing.priority_of(pod))
        self._lines = Lines(clock)
        self._records = PlanRecords(cluster)
        parts = SearchParts(holds, ahead, self._timeline)
        self._planner = StartPlanner(clock, parts, self.passing, self._records)
        self._making_way = MakingWay(clock, parts, ends, self.passing, self._planner)
        self._plans = self._planner.plans
        self._serials = itertools.count()
        self._hopeful: dict[Plan, None] = {}
        """Those that may be able to move earlier."""
        self._latest_freed = -math.inf
        """The latest end among the occupants that have left since the last review."""
        self._second, self._hastened = -math.inf, 0
        self._nodes_version = ledger.nodes.version
        ledger.listen_while(self._lines, self._on_occupant)
        ledger.node_listeners.append(self._on_node)
        holds.listeners.append(self._on_set)

    def __iter__(self) -> Iterator[Plan]:
        return iter(self._plans.values())

    def __len__(self) -> int:
        return len(self._plans)

    def waits(self, waiter: Waiter, protect_after: float) -> None:
        """Put a unit in its line."""
        self._lines.add(waiter, protect_after)

    def leaves(self, waiter: Waiter) -> None:
        """Take a unit out of its line, with its plan: it has room, or waits no longer."""
        self._drop(waiter)
        self._lines.remove(waiter)

    def starts(self, waiter: Waiter) -> Callable[[], None]:
        """Like `leaves`, but the planned start stays on record until the result is called.

        So a unit whose Binds are lost in a crash still has its plan.
        """
        had_plan = self._end(waiter)
        self._lines.remove(waiter)
        return partial(self._records.write, waiter.subject, None) if had_plan else lambda: None

    def refused(self, waiter: Waiter) -> None:
        """Hear that a unit does not fit now, and give it a plan if it leads."""
        if (plan := self._plans.get(waiter)) is not None:
            if plan.likeness != waiter.likeness:
                self._doubted.setdefault(plan, Delay.EDIT)
        elif self._lines.leads(waiter):
            self._make(waiter)

    def edited(self, waiter: Waiter) -> None:
        """Hear that a unit asks for something else than before."""
        self._lines.renew_hope(waiter)
        if waiter in self._plans:
            self.refused(waiter)

    def elect(self, line: Line) -> None:
        """Find the line's next leader, if it is due one."""
        if line not in self._lines.stirred:
            return
        for _ in range(WORK_PER_STEP):
            is_full = not line.queue and self._count_unqueued() >= MOST_UNQUEUED
            if is_full or (waiter := self._lines.next_in(line)) is None:
                self._lines.stirred.discard(line)
                return
            self._lines.promote(waiter)
            if waiter.lead():
                self._make(waiter)

    def mark(self) -> int:
        """Return a serial that is above those of all plans so far, and below all to come."""
        return next(self._serials)

    def note_freed(self) -> None:
        """Hear that quota has come free."""
        if self._plans:
            self._latest_freed = math.inf

    def note_new_terms(self) -> None:
        """Hear that quotas have changed."""
        self._lines.renew_hope()
        self.note_freed()
        for plan in self:
            self.doubt(plan, Delay.QUOTA)

    def doubt(self, plan: Plan, cause: Delay) -> None:
        """Have a plan checked, as it may have lost its room or quota."""
        self._doubted.setdefault(plan, cause)

    def make_way(self, units: Sequence[Unit]) -> bool:
        """Move plans to other places so that these units fit now, and return whether any moved."""
        return self._making_way.make_way(units)

    def prepare(self) -> None:
        """Read every occupant's end now, so that the first plan need not."""
        self._timeline.times()

    def restore(self, annotated: Iterable[ApiObject]) -> None:
        """Make the plans again that these objects record, each for its recorded time.

        Their places are not on record. So a plan that finds its room taken by another goes first
        in the next try.
        """
        waiters = [each for source in self.sources for each in source()]
        starts = {each: planned_start(each.subject) or math.inf for each in waiters}
        waiters.sort(key=lambda each: (-each.priority, starts[each], each.since))
        for waiter in waiters:
            self._lines.promote(waiter)
            waiter.lead()
        plans = [Plan(each, next(self._serials), starts[each]) for each in waiters]
        order = [each for each in plans if each.start < math.inf]
        for tries_left in reversed(range(_MOST_RESTORE_ORDERS)):
            lost = [each for each in order if not self._planner.resume(each, starts[each.waiter])]
            if not (lost and tries_left) or lost == order[: len(lost)]:
                break
            for plan in order:
                self._planner.release(plan)
                self._plans.pop(plan.waiter, None)
            order = lost + [each for each in order if each not in lost]
        for plan in plans:
            if plan.waiter not in self._plans:
                self._plans[plan.waiter] = plan
                self._replan(plan, self._planner.likely_cause(plan))
        self.note_freed()
        kept = {each.subject.ref for each in self._plans}
        for each in annotated:
            if each.ref not in kept:
                self._records.write(each, None)

    @property
    def is_busy(self) -> bool:
        if not self._lines:
            return bool(self._lines.stirred)
        is_hopeful = self._latest_freed > -math.inf or (self._hopeful and self._may_hasten())
        return bool(self._doubted or self._planner.timed or self._lines.stirred or is_hopeful)

    def step(self) -> None:
        if not self.is_busy:
            return
        for plan in self._planner.timed.take():
            self._on_time(plan)
        for _ in range(WORK_PER_STEP):
            if not self._doubted:
                break
            plan = min(self._doubted, key=_seniority)
            cause = self._doubted.pop(plan)
            if not self._planner.is_sound(plan):
                self._replan(plan, cause)
        self._hasten()
        for line in list(self._lines.stirred):
            self.elect(line)

    def _count_unqueued(self) -> int:
        return sum(not each.line.queue for each in self._plans)

    def _make(self, waiter: Waiter) -> None:
        plan = self._plans[waiter] = Plan(waiter, next(self._serials))
        if (found := self._planner.find(plan)) is None:
            del self._plans[waiter]
            self._lines.set_aside(waiter)
            waiter.step_back()
            return
        self._planner.settle(plan, found)
        if plan.start > self._clock.now:
            self._records.planned(plan)
        self._doubt_juniors(plan, Delay.PRIORITY)
        in_line = [self._plans[e] for e in self._lines.leaders[waiter.line] if e in self._plans]
        for last in sorted(in_line, key=_seniority)[MOST_IN_A_LINE:]:
            self._records.delayed(last, last.start, None, Delay.PRIORITY)
            self._drop(last.waiter)
            self._lines.demote(last.waiter)
            last.waiter.step_back()

    def _replan(self, plan: Plan, cause: Delay) -> None:
        """Find a plan other places for its time, or else the earliest time that is left."""
        was = plan.start
        if self._clock.now < was < math.inf and self._planner.resume(plan, was):
            return
        if cause is Delay.LENDER and was < math.inf:
            # A borrower that is put off goes behind the other plans, and so puts off none.
            plan.serial = next(self._serials)
        if (found := self._planner.find(plan)) is None:
            self._records.delayed(plan, was, None, cause)
            self._drop(plan.waiter)
            self._lines.set_aside(plan.waiter)
            plan.waiter.step_back()
            return
        if found.start > was:
            self._records.delayed(plan, was, found.start, cause)
        self._planner.settle(plan, found)
        self._doubt_juniors(plan, cause)

    def _doubt_juniors(self, plan: Plan, cause: Delay) -> None:
        for other in self:
            if other.seniority > plan.seniority:
                self.doubt(other, cause)

    def _may_hasten(self) -> bool:
        is_few = len(self._plans) <= _HASTENED_PER_SECOND
        return is_few or self._hastened < _HASTENED_PER_SECOND or self._clock.now >= self._second

    def _hasten(self) -> None:
        """Move plans earlier. Where there are many, only so many are looked at in a second."""
        now, latest = self._clock.now, self._latest_freed
        self._latest_freed = -math.inf
        # What would have been gone before a plan's start was never what it waited for.
        hopeful = (
            each for each in self if now < each.start and min(each.start, SOME_DAY) <= latest
        )
        if latest > now:
            self._hopeful |= dict.fromkeys(sorted(hopeful, key=_seniority))
        if now >= self._second:
            self._second, self._hastened = now + 1, 0
        while self._hopeful and self._may_hasten():
            del self._hopeful[plan := next(iter(self._hopeful))]
            self._hastened += 1
            if self._hastened == _HASTENED_PER_SECOND:
                self._clock.at(self._second, lambda: None)
            if (found := self._planner.find_better(plan)) is not None:
                was = plan.start
                self._planner.settle(plan, found)
                if found.start < was and len(self._plans) > 1:
                    self._doubt_juniors(plan, Delay.PRIORITY)
                    self.note_freed()

    def _on_time(self, plan: Plan) -> None:
        """Preempt those that were let in on that condition, or give up on a start that is past."""
        if not plan.is_clearing and plan.waiter.preempts:
            plan.is_clearing = True
            self._tasks.start(self._clear(plan), doing="preempt for", about=plan.waiter.subject.ref)
            self._planner.set_timer(plan)
        elif plan.start < self._clock.now:
            plan.overdue += 1
            self._replan(plan, Delay.OUTSTAYING)
        else:
            self._planner.set_timer(plan)

    def _clear(self, plan: Plan) -> Task[None]:
        """Evict nobody for a plan that a successor would not know of."""
        start = plan.start
        is_recorded = yield from self._records.written(plan)
        if is_recorded and plan.start == start and self._plans.get(plan.waiter) is plan:
            held = plan.held
            plan.waiter.evict(
                plan, self._ahead.in_the_way(held) if held and not held.is_over else []
            )

    def _drop(self, waiter: Waiter) -> None:
        if self._end(waiter):
            self._records.write(waiter.subject, None)

    def _end(self, waiter: Waiter) -> bool:
        """Let go of what a unit's plan keeps, and return whether it had one."""
        if (plan := self._plans.pop(waiter, None)) is None:
            return False
        self._planner.release(plan)
        self._doubted.pop(plan, None)
        self._hopeful.pop(plan, None)
        self.note_freed()
        if not waiter.line.queue and self._count_unqueued() == MOST_UNQUEUED - 1:
            self._lines.stir_all()
        return True

    def _on_occupant(self, occupant: Occupant, before: Standing | None) -> None:
        after = occupant.standing
        if after is None or not after.soon:
            if self._plans and (end := self._timeline.known_end(occupant)) > self._latest_freed:
                self._latest_freed = end
            if self._lines.has_hopeless and not can_end(occupant):
                self._lines.renew_hope()
        elif before is None and (self.passing.preempting or self._ahead.on(occupant.row)):
            self._on_newcomer(occupant)

    def _on_newcomer(self, occupant: Occupant) -> None:
        pod = occupant.pod
        is_foreign = type(occupant) is PlacedPod and bool(pod.spec.node_name)
        if occupant.inside is None or occupant.inside.policy.is_shared:
            own = self.passing.plan_of(pod)
            for plan in self.passing.on(occupant.row):
                if own is plan:
                    continue
                # Only a senior whose own start has come passes for having been kept waiting.
                is_lender = own and (own.start > self._clock.now or own.seniority > plan.seniority)
                if self.passing.priority_of(pod) > plan.waiter.priority:
                    self.doubt(plan, Delay.PRIORITY)
                elif plan.waiter.may_borrow and (is_lender or plan.waiter.yields_to(pod)):
                    self.doubt(plan, Delay.LENDER)
                elif is_foreign or own:
                    self.doubt(plan, Delay.OUTSTAYING if own else Delay.NODE)
        for plan in self.passing.preempting:
            if grace_of(pod) > plan.notice and plan.waiter.may_evict(pod):
                plan.notice = grace_of(pod)
                self._planner.set_timer(plan)

    def _on_node(self, row: Row) -> None:
        version, self._nodes_version = self._nodes_version, self._ledger.nodes.version
        if self._planner.is_releasing or not self._lines:
            return
        self._timeline.note(row)
        self._lines.renew_hope()
        self.note_freed()
        for plan in self.passing.on(row):
            self.doubt(plan, Delay.OUTSTAYING if version == self._nodes_version else Delay.NODE)

    def _on_set(self, held: HoldSet[Any], change: Change) -> None:
        """Notice nominations, and a maintenance window or booking that comes onto planned room."""
        if held.policy is NOMINATION:
            self.passing.note_nomination(held, self._ends)
        if self._plans and change is Change.OPENED and held.holder is not self.passing:
            for row in held.rows if held.span is not ALWAYS else ():
                for plan in self.passing.on(row):
                    self.doubt(plan, Delay.NODE)
