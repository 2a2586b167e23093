"""Moves plans to other places, at the same times, for a unit that they keep out."""

import math
from collections.abc import Sequence
from operator import attrgetter

from moorage.cluster.clock import Clock
from moorage.holds.ends import Ends
from moorage.holds.policy import TRIAL
from moorage.ledger.occupants import Hold
from moorage.placement.fitting.bounds import least_in_all, most_pods
from moorage.placement.placing import place_unit
from moorage.placement.units import Shortfall, Unit
from moorage.plans.passing import Passing
from moorage.plans.planner import StartPlanner
from moorage.plans.search import Found, SearchParts
from moorage.plans.waiter import Plan


class MakingWay:
    """Seats a unit as if there were no plans, and then seeks other room for those that it meets."""

    def __init__(
        self, clock: Clock, parts: SearchParts, ends: Ends, passing: Passing, planner: StartPlanner
    ) -> None:
        self._clock, self._ends, self._passing, self._planner = clock, ends, passing, planner
        self._holds, self._ahead, self._timeline = parts
        self._ledger = self._holds.placer.ledger

    def make_way(self, units: Sequence[Unit]) -> bool:
        """Move plans to other places, at the same times, so that these units fit now.

        Return whether any moved.
        """
        now, plans = self._clock.now, self._planner.plans.values()
        movable = [each for each in plans if each.held and now < each.start < math.inf]
        if not movable or any(map(self._lacks_room, units)):
            return False
        if self._crowds_out(min(movable, key=attrgetter("start")), units):
            return False
        with self._ledger.transaction():
            seated: list[Hold] = []
            with self._passing.overlooking(
                lambda plan: plan.start < math.inf or self._passing.admits(plan, units)
            ):
                for unit in units:
                    seat = self._holds.seat(TRIAL, unit)
                    placed = place_unit(self._holds.placer, unit, seat, in_blocks=True)
                    if isinstance(placed, Shortfall):
                        return False
                    seated += [hold for _, hold in placed]
            rows = dict.fromkeys(hold.row for hold in seated)
            moves: list[tuple[Plan, Found]] = []
            for plan in dict.fromkeys(each for row in rows for each in self._passing.on(row)):
                assert plan.held is not None
                shared = [row for row in plan.held.rows if row in rows]
                if self._passing.admits(plan, units) or self._ahead.is_kept(plan.held, shared):
                    continue
                with self._planner.searching(plan, over_juniors=False) as search:
                    found = search(plan.way, seated).at(plan.start) if plan in movable else None
                if found is None:
                    return False
                moves.append((plan, found))
        if moves:
            self._planner.settle(*moves[0])
        if moves[1:]:
            # The others' places were found before the first had moved.
            self.make_way(units)
        return bool(moves)

    def _crowds_out(self, plan: Plan, units: Sequence[Unit]) -> bool:
        """Whether sums alone show that the whole cluster is too small for both at the start."""
        if len(units) != 1 or units[0].needed < 2 or plan.taken is None or plan.waiter.preempts:
            return False
        unit, placer = units[0], self._holds.placer
        if self._passing.admits(plan, units) or not self._holds.is_stranger(unit):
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

    def _lacks_room(self, unit: Unit) -> bool:
        """Whether sums alone show that the unit would not fit now even without plans."""
        placer, columns, scope = self._holds.placer, self._ledger.columns, unit.scope
        if len(unit.pod_sets) != 1 or unit.needed < 2 or not self._holds.is_stranger(unit):
            return False
        most = most_pods(placer, unit.pod_sets[0], scope, lambda n: columns[n].room(scope.view))
        return most < unit.needed
