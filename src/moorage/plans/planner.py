"""Finds, checks, keeps and releases the room and quota of one plan among the others."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial

from moorage.cluster.clock import Clock, backoff_seconds
from moorage.cluster.work import WorkQueue
from moorage.holds.ahead import UNKNOWN
from moorage.holds.hold_set import HoldSet, Span
from moorage.placement.applicant import ANYWHERE, Applicant
from moorage.placement.contracts import PluginFailed
from moorage.plans.passing import Passing
from moorage.plans.records import PlanRecords
from moorage.plans.search import Found, SearchParts, StartSearch, taken_by
from moorage.plans.waiter import Delay, Plan, Waiter

_FIRST_PATIENCE_SECONDS, _LONGEST_PATIENCE_SECONDS = 5, 600


class StartPlanner:
    """Has the standing plans, and gives each its start and places. `Plans` says when to look.

    A plan's seniors are those of a higher priority, and those of its own that were made earlier.
    It always leaves them their room and quota, and takes its juniors' only where it must.
    """

    def __init__(
        self, clock: Clock, parts: SearchParts, passing: Passing, records: PlanRecords
    ) -> None:
        self.plans: dict[Waiter, Plan] = {}
        self.timed: WorkQueue[Plan] = WorkQueue(clock)
        self.is_releasing = False
        """Whether the news of nodes just now is only that a plan has left them."""
        self._clock, self._parts, self._passing, self._records = clock, parts, passing, records
        self._holds, self._ahead, _ = parts

    @contextmanager
    def searching(
        self, plan: Plan, *, over_juniors: bool, alone: bool = False
    ) -> Iterator[Callable[..., StartSearch]]:
        """Yield a maker of searches for a plan, which never mind a lower priority."""

        def is_overlooked(other: Plan) -> bool:
            if alone or other is plan or other.waiter.priority < plan.waiter.priority:
                return True
            return other.seniority > plan.seniority and (over_juniors or other.start == math.inf)

        others = [each for each in self.plans.values() if not is_overlooked(each)]
        with self._passing.overlooking(is_overlooked):
            yield partial(StartSearch, self._parts, plan.waiter, others, self._clock.now)

    def find(self, plan: Plan) -> Found | None:
        """Find the plan's earliest start after its seniors'; `None` if the unit can never start."""
        ways = plan.waiter.ways()
        try:
            with self.searching(plan, over_juniors=True) as search:
                found = _earliest(map(search, ways), math.inf) or _some_day(map(search, ways))
            if found is None and len(self.plans) > 1:
                with self.searching(plan, over_juniors=True, alone=True) as search:
                    found = _some_day(map(search, ways))
                return found and found._replace(seats=[])
        except PluginFailed:
            return None
        return found

    def find_better(self, plan: Plan) -> Found | None:
        """Find an earlier start that delays no other plan, or nodes that are nearer to free."""
        with self.searching(plan, over_juniors=False) as search:
            searches = [search(way) for way in plan.waiter.ways()]
            found = _earliest(searches, plan.start)
            if found is not None or plan.start < math.inf:
                return found
            rows = plan.held.rows if plan.held else []
            found = _some_day(each for each in searches if each.is_nearer(rows))
        return None if found and {hold.row for _, hold in found.seats} == set(rows) else found

    def resume(self, plan: Plan, start: float) -> bool:
        """Give a plan places for just this start, and return whether there were any."""
        with self.searching(plan, over_juniors=False) as search:
            tries = (search(way).at(max(start, self._clock.now)) for way in plan.waiter.ways())
            found = next(filter(None, tries), None)
        if found is not None:
            self.plans[plan.waiter] = plan
            self.settle(plan, found._replace(start=start))
        return found is not None

    def likely_cause(self, plan: Plan) -> Delay:
        """Name what delayed a plan while no process was there to see it."""
        with self.searching(plan, over_juniors=True) as search:
            ways = plan.waiter.ways()
            has_quota = any(search(way).has_quota_at(plan.start) for way in ways)
        if any(each.waiter.priority > plan.waiter.priority for each in self.plans.values()):
            return Delay.PRIORITY
        if plan.start <= self._clock.now:
            return Delay.OUTSTAYING
        return Delay.NODE if has_quota else Delay.QUOTA

    def is_sound(self, plan: Plan) -> bool:
        """Whether a plan's room and quota are still sure to be free at its start."""
        held, placer = plan.held, self._holds.placer
        if plan.likeness != plan.waiter.likeness or (held is not None and held.is_over):
            return False
        for hold in held or ():
            who = Applicant(hold.pod, hold.shape, is_stand_in=True)
            if not placer.profile(hold.shape).cache.eligible(who, ANYWHERE)[hold.row.index]:
                return False
        if plan.start == math.inf:
            return False  # No sum tells whether it could still start some day.
        with self.searching(plan, over_juniors=True) as search:
            if not search(plan.way).has_quota_at(plan.start):
                return False
        if held is not None and self._runs_into_others(held):
            return False
        if held is None or self._ahead.is_kept(held):
            return True
        juniors = [
            each.held
            for each in self.plans.values()
            if each.held and each.seniority > plan.seniority
        ]
        with self._ahead.without(*juniors):
            return self._ahead.is_kept(held)

    def _runs_into_others(self, held: HoldSet[Plan]) -> bool:
        """Whether a window, booking or senior plan that starts while the unit runs lacks room."""
        plan = held.subject
        for row in held.rows:
            for other in self._ahead.on(row):
                is_junior = (
                    other.holder is self._passing and other.subject.seniority > plan.seniority
                )
                is_within = held.span.start < other.span.start < held.span.until
                if is_within and not is_junior and not self._ahead.is_kept(other, [row]):
                    return True
        return False

    def set_timer(self, plan: Plan) -> None:
        """Have a plan come up in `timed` when it must preempt, or else when it is overdue."""
        self.timed.discard(plan)
        if plan.start == math.inf:
            return
        pause = backoff_seconds(
            plan.overdue + 1, _FIRST_PATIENCE_SECONDS, _LONGEST_PATIENCE_SECONDS
        )
        must_clear = plan.waiter.preempts and not plan.is_clearing
        self.timed.add_at(plan.start - plan.notice if must_clear else plan.start + pause, plan)

    def settle(self, plan: Plan, found: Found) -> None:
        """Give the plan this start, room and quota in place of what it had."""
        waiter, now = plan.waiter, self._clock.now
        self.release(plan)
        if found.start != plan.start:
            # A unit that could start now by preempting does so in its own turn.
            plan.is_clearing = found.start <= now
        plan.start, plan.way, plan.likeness = found.start, found.way, waiter.likeness
        plan.until = max(now, plan.start) + waiter.length()
        plan.uids = waiter.uids()
        self._passing.add(plan)
        if found.seats:
            span = Span(UNKNOWN) if plan.start == math.inf else Span(plan.start, plan.until)
            pod_sets = [each for unit in found.way.units for each in unit.pod_sets]
            unit = found.way.units[0]._replace(pod_sets=pod_sets)
            plan.held = self._ahead.open(self._passing, plan, unit, found.seats, span)
            plan.taken = taken_by([hold for _, hold in found.seats])
        if found.way.quota is not None:
            found.way.quota.keep(plan)
        if waiter.preempts:
            plan.notice = waiter.notice(plan.held.rows if plan.held else ())
        self.set_timer(plan)
        self._records.write(waiter.subject, plan.start)

    def release(self, plan: Plan) -> None:
        """Give up a plan's room and quota."""
        held, plan.held, plan.taken = plan.held, None, None
        self._passing.discard(plan)
        self.timed.discard(plan)
        if plan.way.quota is not None:
            plan.way.quota.release()
        if held is not None:
            self.is_releasing = True
            self._holds.release(held)
            self.is_releasing = False


def _earliest(searches: Iterable[StartSearch], before: float) -> Found | None:
    best = None
    for search in searches:
        best = search.earliest(best.start if best else before) or best
    return best


def _some_day(searches: Iterable[StartSearch]) -> Found | None:
    return next(filter(None, (each.some_day() for each in searches)), None)
