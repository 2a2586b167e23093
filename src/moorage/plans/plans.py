"""Makes plans, says who may enter their room, and moves them as the cluster changes."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from operator import attrgetter
from typing import Any

from moorage.cluster import Cluster
from moorage.cluster.clock import backoff_seconds
from moorage.cluster.work import WORK_PER_STEP, WorkQueue
from moorage.holds.ahead import UNKNOWN, Ahead, AheadHolder
from moorage.holds.ends import Ends, grace_of
from moorage.holds.hold_set import ALWAYS, Change, HoldSet, Span
from moorage.holds.holds import Holds
from moorage.holds.policy import PLAN, TRIAL
from moorage.kube.meta import ApiObject
from moorage.kube.planning import planned_start
from moorage.kube.pod import Pod
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Hold, Occupant, PlacedPod, Standing
from moorage.placement.applicant import ANYWHERE, Applicant
from moorage.placement.contracts import PluginFailed
from moorage.placement.fitting.bounds import least_in_all
from moorage.placement.placing import place_unit
from moorage.placement.units import Shortfall, Unit
from moorage.plans.lines import Lines
from moorage.plans.records import PlanRecords, describe
from moorage.plans.search import Found, Future, StartSearch, taken_by
from moorage.plans.timeline import SOME_DAY, Timeline, can_end
from moorage.plans.waiter import Delay, Line, Plan, Waiter

MOST_IN_A_LINE = 4
"""A line has more than one plan only when a higher priority comes after a lower one has its own."""
MOST_UNQUEUED = 128
_HASTENED_PER_SECOND = 8
_MOST_RESTORE_ORDERS = 8
_FIRST_PATIENCE_SECONDS, _LONGEST_PATIENCE_SECONDS = 5, 600

_seniority = attrgetter("seniority")


class Plans(AheadHolder[Plan]):
    """Holds every plan, and is the stage that reviews them.

    A feature says who `waits` and who `leaves`. The first of a line that has waited long enough
    leads it, and gets a plan once it is `refused`. A plan starts nothing: its unit takes its turns
    as before, and finds its room free in time because others were kept out.
    """

    policy = PLAN

    def __init__(self, cluster: Cluster, holds: Holds, ahead: Ahead, ends: Ends) -> None:
        self.priority_of: Callable[[Pod], int] = lambda pod: pod.spec.priority or 0
        """The priority with which a pod or stand-in meets plans."""
        self.sources: list[Callable[[], Iterable[Waiter]]] = []
        """Each gives, at the start, the waiters whose objects carry a planned start."""
        self._cluster, self._clock = cluster, cluster.clock
        self._holds, self._ahead, self._ends = holds, ahead, ends
        self._ledger = ledger = holds.placer.ledger
        self._timeline = Timeline(ledger, ends, lambda pod: self.priority_of(pod))
        self._future = Future(holds, ahead, self._timeline)
        self._lines = Lines(cluster.clock)
        self._records = PlanRecords(cluster)
        self._plans: dict[Waiter, Plan] = {}
        self._by_uid: dict[str, Plan] = {}
        self._preempting: dict[Plan, None] = {}
        self._serials = itertools.count()
        self._doubted: dict[Plan, Delay] = {}
        self._hopeful: dict[Plan, None] = {}
        """Those that may be able to move earlier."""
        self._timed: WorkQueue[Plan] = WorkQueue(cluster.clock)
        self._latest_freed = -math.inf
        """The latest end among the occupants that have left since the last review."""
        self._second, self._hastened = -math.inf, 0
        self._overlooked: Callable[[Plan], bool] | None = None
        """During a search, which plans it need not mind."""
        self._closed_to: tuple[float, float] | None = None
        """The range of priorities that neither outrank a plan nor can be preempted for one."""
        self._is_releasing = False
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

    def is_open_to(self, plan: Plan, pod: Pod) -> bool:
        """Whether a pod or stand-in may use the plan's room and quota however long it runs."""
        if self._overlooked is not None:
            return self._overlooked(plan)
        now, own = self._clock.now, self._by_uid.get(pod.metadata.uid)
        if own is plan or self.priority_of(pod) > plan.waiter.priority:
            return True
        if own and own.seniority < plan.seniority and (plan.start == math.inf or own.start <= now):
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
        if self._overlooked is not None or who.pod.metadata.uid in self._by_uid:
            return True
        if self._closed_to is None:
            lowest = max((each.waiter.priority for each in self._preempting), default=-math.inf)
            self._closed_to = lowest, min((each.waiter.priority for each in self), default=math.inf)
        return not self._closed_to[0] <= self.priority_of(who.pod) <= self._closed_to[1]

    def evicts(self, held: HoldSet[Plan], occupant: Occupant) -> bool:
        waiter = held.subject.waiter
        is_plan = isinstance(occupant, Hold) and occupant.policy is PLAN
        return waiter.preempts and not is_plan and waiter.may_evict(occupant.pod)

    def describe(self, held: HoldSet[Plan]) -> str:
        return describe(held.subject)

    def changed(self, held: HoldSet[Plan], change: Change, by: Occupant | None) -> None:
        if change is Change.ENDED and held.subject.held is held:
            self._doubted[held.subject] = Delay.NODE

    def make_way(self, units: Sequence[Unit]) -> bool:
        """Move plans to other places, at the same times, so that these units fit now.

        Return whether any moved.
        """
        movable = [each for each in self if each.held and self._clock.now < each.start < math.inf]
        if not movable or self._crowds_out(min(movable, key=attrgetter("start")), units):
            return False
        with self._ledger.transaction():
            seated: list[Hold] = []
            with self._overlooking(lambda plan: plan.start < math.inf or self._admits(plan, units)):
                for unit in units:
                    seat = self._holds.seat(TRIAL, unit)
                    placed = place_unit(self._holds.placer, unit, seat, in_blocks=True)
                    if isinstance(placed, Shortfall):
                        return False
                    seated += [hold for _, hold in placed]
            rows = dict.fromkeys(hold.row for hold in seated)
            moves: list[tuple[Plan, Found]] = []
            for plan in dict.fromkeys(each for row in rows for each in self._on(row)):
                assert plan.held is not None
                shared = [row for row in plan.held.rows if row in rows]
                if self._admits(plan, units) or self._ahead.is_kept(plan.held, shared):
                    continue
                with self._searching(plan, over_juniors=False) as search:
                    found = search(plan.way, seated).at(plan.start) if plan in movable else None
                if found is None:
                    return False
                moves.append((plan, found))
        if moves:
            self._settle(*moves[0])
        if moves[1:]:
            # The others' places were found before the first had moved.
            self.make_way(units)
        return bool(moves)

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
            lost = [each for each in order if not self._resume(each, starts[each.waiter])]
            if not (lost and tries_left) or lost == order[: len(lost)]:
                break
            for plan in order:
                self._release(plan)
                self._plans.pop(plan.waiter, None)
            order = lost + [each for each in order if each not in lost]
        for plan in plans:
            if plan.waiter not in self._plans:
                self._plans[plan.waiter] = plan
                self._replan(plan, self._likely_cause(plan))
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
        return bool(self._doubted or self._timed or self._lines.stirred or is_hopeful)

    def step(self) -> None:
        if not self.is_busy:
            return
        for plan in self._timed.take():
            self._on_time(plan)
        for _ in range(WORK_PER_STEP):
            if not self._doubted:
                break
            plan = min(self._doubted, key=_seniority)
            cause = self._doubted.pop(plan)
            if not self._is_sound(plan):
                self._replan(plan, cause)
        self._hasten()
        for line in list(self._lines.stirred):
            self.elect(line)

    def _count_unqueued(self) -> int:
        return sum(not each.line.queue for each in self._plans)

    def _on(self, row: Row) -> list[Plan]:
        return [held.subject for held in self._ahead.on(row) if held.holder is self]

    def _crowds_out(self, plan: Plan, units: Sequence[Unit]) -> bool:
        """Whether sums alone show that the whole cluster is too small for both at the start."""
        if len(units) != 1 or units[0].needed < 2 or plan.taken is None or plan.waiter.preempts:
            return False
        unit, placer = units[0], self._holds.placer
        if self._admits(plan, units) or any(
            placer.access.to(e.who, unit.scope) for e in unit.pod_sets
        ):
            return False
        if min(self._ends.of(each.who) for each in unit.pod_sets) <= plan.start:
            return False
        asked = least_in_all(placer, unit)
        return any(
            self._timeline.room(name, plan.start, -math.inf).clip(min=0).sum()
            < asked[name] + amounts.sum()
            for name, amounts in plan.taken[1].items()
            if name in asked
        )

    def _admits(self, plan: Plan, units: Sequence[Unit]) -> bool:
        outer, self._overlooked = self._overlooked, None
        try:
            return self.is_open_to(plan, units[0].pod_sets[0].who.pod)
        finally:
            self._overlooked = outer

    @contextmanager
    def _overlooking(self, is_overlooked: Callable[[Plan], bool]) -> Iterator[None]:
        outer, self._overlooked = self._overlooked, is_overlooked
        try:
            yield
        finally:
            self._overlooked = outer

    @contextmanager
    def _searching(
        self, plan: Plan, *, over_juniors: bool, alone: bool = False
    ) -> Iterator[Callable[..., StartSearch]]:
        """Yield a maker of searches for a plan, which never mind a lower priority."""

        def is_overlooked(other: Plan) -> bool:
            if alone or other is plan or other.waiter.priority < plan.waiter.priority:
                return True
            return other.seniority > plan.seniority and (over_juniors or other.start == math.inf)

        others = [each for each in self if not is_overlooked(each)]
        with self._overlooking(is_overlooked):
            yield partial(StartSearch, self._future, plan.waiter, others, self._clock.now)

    def _find(self, plan: Plan) -> Found | None:
        """Find the plan's earliest start after its seniors'; `None` if the unit can never start."""
        ways = plan.waiter.ways()
        try:
            with self._searching(plan, over_juniors=True) as search:
                found = _earliest(map(search, ways), math.inf) or _some_day(map(search, ways))
            if found is None and len(self._plans) > 1:
                with self._searching(plan, over_juniors=True, alone=True) as search:
                    found = _some_day(map(search, ways))
                return found and found._replace(seats=[])
        except PluginFailed:
            return None
        return found

    def _make(self, waiter: Waiter) -> None:
        plan = self._plans[waiter] = Plan(waiter, next(self._serials))
        if (found := self._find(plan)) is None:
            del self._plans[waiter]
            self._lines.set_aside(waiter)
            waiter.step_back()
            return
        self._settle(plan, found)
        if plan.start > self._clock.now:
            self._records.planned(plan)
        self._doubt_juniors(plan, Delay.PRIORITY)
        in_line = [self._plans[e] for e in self._lines.leaders[waiter.line] if e in self._plans]
        for last in sorted(in_line, key=_seniority)[MOST_IN_A_LINE:]:
            self._records.delayed(last, last.start, None, Delay.PRIORITY)
            self._drop(last.waiter)
            self._lines.demote(last.waiter)
            last.waiter.step_back()

    def _resume(self, plan: Plan, start: float) -> bool:
        with self._searching(plan, over_juniors=False) as search:
            tries = (search(way).at(max(start, self._clock.now)) for way in plan.waiter.ways())
            found = next(filter(None, tries), None)
        if found is not None:
            self._plans[plan.waiter] = plan
            self._settle(plan, found._replace(start=start))
        return found is not None

    def _likely_cause(self, plan: Plan) -> Delay:
        """Name what delayed a plan while no process was there to see it."""
        with self._searching(plan, over_juniors=True) as search:
            ways = plan.waiter.ways()
            has_quota = any(search(way).has_quota_at(plan.start) for way in ways)
        if any(each.waiter.priority > plan.waiter.priority for each in self):
            return Delay.PRIORITY
        if plan.start <= self._clock.now:
            return Delay.OUTSTAYING
        return Delay.NODE if has_quota else Delay.QUOTA

    def _is_sound(self, plan: Plan) -> bool:
        held, placer = plan.held, self._holds.placer
        if plan.likeness != plan.waiter.likeness or (held is not None and held.is_over):
            return False
        for hold in held or ():
            who = Applicant(hold.pod, hold.shape, is_stand_in=True)
            if not placer.profile(hold.shape).cache.eligible(who, ANYWHERE)[hold.row.index]:
                return False
        if plan.start == math.inf:
            return False  # No sum tells whether it could still start some day.
        with self._searching(plan, over_juniors=True) as search:
            if not search(plan.way).has_quota_at(plan.start):
                return False
        if held is not None and self._runs_into_others(held):
            return False
        if held is None or self._ahead.is_kept(held):
            return True
        juniors = [each.held for each in self if each.held and each.seniority > plan.seniority]
        with self._ahead.without(*juniors):
            return self._ahead.is_kept(held)

    def _runs_into_others(self, held: HoldSet[Plan]) -> bool:
        """Whether a window, booking or senior plan that starts while the unit runs lacks room."""
        plan = held.subject
        for row in held.rows:
            for other in self._ahead.on(row):
                is_junior = other.holder is self and other.subject.seniority > plan.seniority
                is_within = held.span.start < other.span.start < held.span.until
                if is_within and not is_junior and not self._ahead.is_kept(other, [row]):
                    return True
        return False

    def _replan(self, plan: Plan, cause: Delay) -> None:
        """Find a plan other places for its time, or else the earliest time that is left."""
        was = plan.start
        if self._clock.now < was < math.inf and self._resume(plan, was):
            return
        if (found := self._find(plan)) is None:
            self._records.delayed(plan, was, None, cause)
            self._drop(plan.waiter)
            self._lines.set_aside(plan.waiter)
            plan.waiter.step_back()
            return
        if found.start > was:
            self._records.delayed(plan, was, found.start, cause)
        self._settle(plan, found)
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
        self._hopeful |= dict.fromkeys(sorted(hopeful, key=_seniority))
        if now >= self._second:
            self._second, self._hastened = now + 1, 0
        while self._hopeful and self._may_hasten():
            del self._hopeful[plan := next(iter(self._hopeful))]
            self._hastened += 1
            if self._hastened == _HASTENED_PER_SECOND:
                self._clock.at(self._second, lambda: None)
            with self._searching(plan, over_juniors=False) as search:
                searches = [search(way) for way in plan.waiter.ways()]
                found = _earliest(searches, plan.start)
                if found is None and plan.start == math.inf:
                    rows = plan.held.rows if plan.held else []
                    found = _some_day(each for each in searches if each.is_nearer(rows))
                    if found and {hold.row for _, hold in found.seats} == set(rows):
                        found = None
            if found is not None:
                was = plan.start
                self._settle(plan, found)
                if found.start < was and len(self._plans) > 1:
                    self._doubt_juniors(plan, Delay.PRIORITY)
                    self.note_freed()

    def _on_time(self, plan: Plan) -> None:
        """Preempt those that were let in on that condition, or give up on a start that is past."""
        if not plan.is_clearing and plan.waiter.preempts:
            plan.is_clearing = True
            is_held = plan.held is not None and not plan.held.is_over
            plan.waiter.evict(
                plan, self._ahead.in_the_way(plan.held) if plan.held and is_held else []
            )
            self._set_timer(plan)
        elif plan.start < self._clock.now:
            plan.overdue += 1
            self._replan(plan, Delay.OUTSTAYING)
        else:
            self._set_timer(plan)

    def _set_timer(self, plan: Plan) -> None:
        self._timed.discard(plan)
        if plan.start == math.inf:
            return
        pause = backoff_seconds(
            plan.overdue + 1, _FIRST_PATIENCE_SECONDS, _LONGEST_PATIENCE_SECONDS
        )
        must_clear = plan.waiter.preempts and not plan.is_clearing
        self._timed.add_at(plan.start - plan.notice if must_clear else plan.start + pause, plan)

    def _settle(self, plan: Plan, found: Found) -> None:
        """Give the plan this start, room and quota in place of what it had."""
        waiter, now = plan.waiter, self._clock.now
        self._release(plan)
        if found.start != plan.start:
            # A unit that could start now by preempting does so in its own turn.
            plan.is_clearing = found.start <= now
        plan.start, plan.way, plan.likeness = found.start, found.way, waiter.likeness
        plan.until = max(now, plan.start) + waiter.length()
        plan.uids = waiter.uids()
        self._by_uid |= dict.fromkeys(plan.uids, plan)
        if found.seats:
            span = Span(UNKNOWN) if plan.start == math.inf else Span(plan.start, plan.until)
            pod_sets = [each for unit in found.way.units for each in unit.pod_sets]
            unit = found.way.units[0]._replace(pod_sets=pod_sets)
            plan.held = self._ahead.open(self, plan, unit, found.seats, span)
            plan.taken = taken_by([hold for _, hold in found.seats])
        if found.way.quota is not None:
            found.way.quota.keep(plan)
        if waiter.preempts:
            self._preempting[plan] = None
            plan.notice = waiter.notice(plan.held.rows if plan.held else ())
        self._closed_to = None
        self._set_timer(plan)
        self._records.write(waiter.subject, plan.start)

    def _release(self, plan: Plan) -> None:
        held, plan.held, plan.taken = plan.held, None, None
        self._closed_to = None
        for uid in plan.uids:
            self._by_uid.pop(uid, None)
        self._preempting.pop(plan, None)
        self._timed.discard(plan)
        if plan.way.quota is not None:
            plan.way.quota.release()
        if held is not None:
            self._is_releasing = True
            self._holds.release(held)
            self._is_releasing = False

    def _drop(self, waiter: Waiter) -> None:
        if (plan := self._plans.pop(waiter, None)) is None:
            return
        self._release(plan)
        self._doubted.pop(plan, None)
        self._hopeful.pop(plan, None)
        self._records.write(waiter.subject, None)
        self.note_freed()
        if not waiter.line.queue and self._count_unqueued() == MOST_UNQUEUED - 1:
            self._lines.stir_all()

    def _on_occupant(self, occupant: Occupant, before: Standing | None) -> None:
        after = occupant.standing
        if after is None or not after.soon:
            if self._plans:
                self._latest_freed = max(self._latest_freed, self._timeline.known_end(occupant))
            if self._lines.has_hopeless and not can_end(occupant):
                self._lines.renew_hope()
        elif before is None and self._plans:
            self._on_newcomer(occupant)

    def _on_newcomer(self, occupant: Occupant) -> None:
        pod = occupant.pod
        is_foreign = type(occupant) is PlacedPod and bool(pod.spec.node_name)
        if occupant.inside is None or occupant.inside.policy.is_shared:
            for plan in self._on(occupant.row):
                own = self._by_uid.get(pod.metadata.uid)
                if own is not plan and self.priority_of(pod) > plan.waiter.priority:
                    self.doubt(plan, Delay.PRIORITY)
                elif own is not plan and (is_foreign or own):
                    self.doubt(plan, Delay.OUTSTAYING if own else Delay.NODE)
        for plan in self._preempting:
            if grace_of(pod) > plan.notice and plan.waiter.may_evict(pod):
                plan.notice = grace_of(pod)
                self._set_timer(plan)

    def _on_node(self, row: Row) -> None:
        version, self._nodes_version = self._nodes_version, self._ledger.nodes.version
        if self._is_releasing or not self._lines:
            return
        self._timeline.note(row)
        self._lines.renew_hope()
        self.note_freed()
        for plan in self._on(row):
            self.doubt(plan, Delay.OUTSTAYING if version == self._nodes_version else Delay.NODE)

    def _on_set(self, held: HoldSet[Any], change: Change) -> None:
        """Notice a maintenance window or booking that comes to lie on planned room."""
        if self._plans and change is Change.OPENED and held.holder is not self:
            for row in held.rows if held.span is not ALWAYS else ():
                for plan in self._on(row):
                    self.doubt(plan, Delay.NODE)


def _earliest(searches: Iterable[StartSearch], before: float) -> Found | None:
    best = None
    for search in searches:
        best = search.earliest(best.start if best else before) or best
    return best


def _some_day(searches: Iterable[StartSearch]) -> Found | None:
    return next(filter(None, (each.some_day() for each in searches)), None)
