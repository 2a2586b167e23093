"""Finds the earliest time at which a unit has both room and quota, and the places."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from moorage.holds.ahead import UNKNOWN, Ahead
from moorage.holds.hold_set import ALWAYS, Seats, Span
from moorage.holds.holds import Holds
from moorage.holds.policy import PLAN, TRIAL
from moorage.kube.limits import HOLDS
from moorage.ledger.arrays import Floats, Ints
from moorage.ledger.columns import View
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Hold, Occupant
from moorage.placement.fitting.bounds import Bounds, Room, slots_of, sorts_of
from moorage.placement.fitting.domains import required_domains
from moorage.placement.placing import place_unit
from moorage.placement.units import PodSet, Shortfall, Unit
from moorage.plans.timeline import SOME_DAY, Timeline
from moorage.plans.waiter import Plan, Waiter, Way

_MOST_REREADS = 3


class Found(NamedTuple):
    """A start, which is infinity if unknown, with the way and the holds for it."""

    start: float
    way: Way
    seats: Seats


class SearchParts(NamedTuple):
    """What every search for a start reads."""

    holds: Holds
    ahead: Ahead
    timeline: Timeline


class StartSearch:
    """One look for the start of one unit in one way. It changes nothing.

    Sums over the timeline rule out the times that are too early, and choose few nodes. Only those
    are then shown as they will be, and the unit is placed on them under all its rules.
    """

    def __init__(
        self,
        parts: SearchParts,
        waiter: Waiter,
        others: Sequence[Plan],
        now: float,
        way: Way,
        newcomers: Sequence[Hold] = (),
    ) -> None:
        """`others` are the plans whose room must be left alone. `newcomers` are on the ledger
        only in the caller's trial, so that the timeline does not know them."""
        self._newcomers = newcomers
        self._holds, self._ahead, self._timeline = parts
        self._placer = self._holds.placer
        self._ledger = self._placer.ledger
        self._waiter = waiter
        self._way = way
        self._others = others
        self._now = now
        self._length = waiter.length()
        self._evicts_below = math.inf if waiter.has_borrowers() else waiter.evicts_below
        self._tried: list[Row] = []
        self._room_at = cache(self._sum_room)

    def earliest(self, before: float = math.inf) -> Found | None:
        """Find the first known start, if that is before a time."""
        found = self._first(before)
        if found is None or not self._waiter.preempts:
            return found
        rows = dict.fromkeys(hold.row for _, hold in found.seats)
        cleared = self._now + self._waiter.notice(rows)
        return found if cleared <= found.start else self._at_or_after(cleared, before)

    def _first(self, before: float) -> Found | None:
        soonest = self._with_quota(self._now)
        if soonest >= before:
            return None
        # Most reviews end here, before the times are listed.
        last = math.nextafter(before, 0)
        if before < math.inf and not (self._may_fit(last) or self._may_fit(soonest)):
            return None
        for _ in range(_MOST_REREADS):
            times = self._times(soonest, before)
            first = 0
            if not self._may_fit(soonest):
                if not self._may_fit(times[-1]):
                    return None
                first = bisect_left(times, True, lo=1, key=self._may_fit)
            if found := self._at_or_after(times[first], before):
                return found
            if not self._timeline.reread(self._tried):
                break
            self._room_at.cache_clear()
        attempt = cache(lambda at: self._at_or_after(at, before))
        if attempt(times[-1]) is None:
            return None
        return attempt(times[bisect_left(times, True, first, key=lambda at: bool(attempt(at)))])

    def at(self, start: float) -> Found | None:
        """Find places for just this start."""
        if not self.has_quota_at(start) or not self._may_fit(start):
            return None
        seats = self._seat(start)
        return None if seats is None else Found(start, self._way, seats)

    def has_quota_at(self, start: float) -> bool:
        start = max(start, self._now)
        return self._with_quota(start) == start

    def some_day(self) -> Found | None:
        """Find places on the nodes nearest to free, given that all that can end has ended."""
        quota = self._way.quota
        if quota is not None and quota.earliest(self._now, self._length) is None:
            return None
        seats = self._seat(SOME_DAY) if self._may_fit(SOME_DAY) else None
        return None if seats is None else Found(math.inf, self._way, seats)

    def is_nearer(self, rows: Iterable[Row]) -> bool:
        """Whether other nodes are nearer to free than these, as far as sums can tell."""
        if not self._way.units or not self._may_fit(SOME_DAY):
            return False
        lack, best = self._lack(), self._best_rows(SOME_DAY)
        held = [row.index for row in rows]
        return bool(lack[best].sum() < lack[held].sum() - 1e-9) or not held

    def _with_quota(self, after: float) -> float:
        if self._way.quota is None:
            return after
        start = self._way.quota.earliest(after, self._length)
        return math.inf if start is None else start

    def _times(self, first: float, before: float) -> list[float]:
        """List the times at which room may come free."""
        ends = self._timeline.times()
        later = {each.span.until for each in self._ahead if first < each.span.until < before}
        return sorted({first, *later, *ends[(ends > first) & (ends < before)].tolist()})

    def _at_or_after(self, at: float, before: float) -> Found | None:
        start = self._with_quota(at)
        return self.at(start) if start < before else None

    def _sum_room(self, name: str, start: float) -> Floats:
        room = self._timeline.room(name, start, self._evicts_below)
        capacity = self._ledger.columns[name].capacity
        for hold in self._newcomers:
            if hold.standing is not None and self._timeline.end_of(hold) <= start:
                room[hold.row.index] += hold.amounts.get(name, 0)
        for other in self._others:
            if other.taken is None or (amounts := other.taken[1].get(name)) is None:
                continue
            rows = other.taken[0]
            if other.start == math.inf or other.start <= start < other.until:
                room[rows] -= amounts
            elif start == SOME_DAY or start < other.start < start + self._length:
                room[rows] = np.minimum(room[rows], capacity[rows] - amounts)
        return room

    def _room(self, start: float) -> Room:
        return lambda name: self._room_at(name, start)

    def _roomy_domains(self, unit: Unit, start: float) -> tuple[Ints, Ints]:
        """Return each node's required domain, and the domains that may take the unit."""
        of_row = required_domains(self._ledger, unit)
        bounds = Bounds(self._placer, unit, unit.scope, self._room(start))
        most = bounds.by_domain(of_row, int(of_row.max(initial=0)) + 1)
        return of_row, np.flatnonzero(most[1:] >= unit.needed) + 1

    def _may_fit(self, start: float) -> bool:
        """Whether sums allow each unit. They say nothing of one that may take holds."""
        return all(
            len(self._roomy_domains(unit, start)[1]) or not self._holds.is_stranger(unit)
            for unit in self._way.units
        )

    def _lack(self) -> Floats:
        """Return how far each node is from having room now for the unit's commonest pod."""
        who = sorts_of(self._placer, self._way.units[0])[0][1].who
        shape, lack = who.shape, np.zeros(self._ledger.nodes.size)
        if (plenty := self._placer.devices.plenty(who, View.BOTH)) is not None:
            lack = np.maximum(lack, 1 - plenty)
        for name, amount in self._placer.profile(shape).checked(shape).items():
            lack = np.maximum(lack, 1 - self._ledger.columns[name].left / amount)
        return lack

    def _best_rows(self, start: float) -> list[int]:
        """Choose just enough nodes by sums.

        A known start takes the nodes that are busy now, and so leaves the free ones to others.
        """
        lack, chosen = self._lack(), dict[int, None]()
        order = np.argsort(lack if start == SOME_DAY else -lack, kind="stable")
        for unit in self._way.units:
            of_row, domains = self._roomy_domains(unit, start)
            covers = []
            for size, sort in sorts_of(self._placer, unit):
                slots = slots_of(self._placer, sort, unit.scope, self._room(start))
                covers.append((min(size, unit.needed), slots))
            rows_of = [
                [row for size, slots in covers for row in _cover(order, slots * inside, size)]
                for inside in (of_row == each for each in domains[: 64 if start == SOME_DAY else 1])
            ]
            best = min(rows_of, key=lambda rows: float(lack[rows].sum()), default=[])
            chosen |= dict.fromkeys(best)
        return list(chosen)

    def _row_choices(self, start: float) -> Iterator[list[int]]:
        """Yield the nodes to try: the few that sums choose, and then all."""
        best = self._best_rows(start)
        if best:
            yield best
        if len(every := np.flatnonzero(self._ledger.nodes.present).tolist()) > len(best):
            yield every

    def _seat(self, start: float) -> Seats | None:
        if not self._way.units:
            return []
        if sum(unit.needed for unit in self._way.units) > HOLDS.most:
            return None
        for indexes in self._row_choices(start):
            self._tried = [self._ledger.nodes[each] for each in indexes]
            if (seats := self._try(start, self._tried)) is not None:
                return seats
        return None

    def _try(self, start: float, rows: list[Row]) -> Seats | None:
        units = self._way.units
        span = Span(UNKNOWN) if start == SOME_DAY else Span(start, start + self._length)
        among = self._ledger.nodes.nowhere()
        among[[row.index for row in rows]] = True
        # Pods that it must be near may be on any node, and may be gone by then.
        shapes = (each.who.shape for unit in units for each in unit.pod_sets)
        is_social = any(each.affinity_terms or each.spreads for each in shapes)
        shown = list(self._ledger.nodes) if is_social else rows
        seats: list[tuple[PodSet, Hold]] = []
        rebates = self._rebates(start, rows)
        shown = [row for row in shown if row not in rebates]
        with self._ahead.at(span, units[0].pod_sets[0].who, shown):
            self._holds.put_on(rebates.values())
            if start == SOME_DAY or self._waiter.preempts:
                for gone in [e for row in shown for e in row.occupants if self._goes(e, start)]:
                    self._ledger.remove(gone)
            for unit in units:
                narrowed = unit._replace(scope=unit.scope._replace(among=among))
                placed = place_unit(self._placer, narrowed, self._holds.seat(PLAN, unit))
                if isinstance(placed, Shortfall):
                    return None
                seats += placed
        return seats

    def _rebates(self, start: float, rows: list[Row]) -> dict[Row, Hold]:
        """Return, for each node on which only amounts matter, one hold of negative size that
        stands for all the pods that have left by then. That spares removing them one by one."""
        units, rebates = self._way.units, dict[Row, Hold]()
        for shape in dict.fromkeys(each.who.shape for unit in units for each in unit.pod_sets):
            has_ties = shape.affinity_terms or shape.spreads or shape.conflict_keys or shape.volumes
            if has_ties or shape.wants_devices or self._placer.profile(shape).plugin_filters:
                return rebates
        who, shares_gpus = units[0].pod_sets[0].who, self._ledger.nodes.shares_gpus
        for row in rows:
            if self._ahead.on(row) or shares_gpus[row.index]:
                continue
            if any(isinstance(each, Hold) or each.shape.affinity_terms for each in row.occupants):
                continue
            amounts: dict[str, int] = {}
            for each in row.occupants:
                if each.charged.soon and (
                    self._timeline.end_of(each) <= start or self._waiter.may_evict(each.pod)
                ):
                    for name, amount in each.amounts.items():
                        amounts[name] = amounts.get(name, 0) - amount
                elif not each.charged.soon:
                    break  # A pod that is leaving counts differently in the two views.
            else:
                rebates[row] = Hold(who.pod, who.shape, row, policy=TRIAL, owner=units[0].owner)
                rebates[row].amounts = amounts
        return rebates

    def _goes(self, occupant: Occupant, start: float) -> bool:
        if (held := self._holds.set_of.get(occupant)) is not None and held.span is not ALWAYS:
            return False
        if start == SOME_DAY and self._timeline.end_of(occupant) <= SOME_DAY:
            return True
        return self._waiter.may_evict(occupant.pod)


def taken_by(holds: Sequence[Hold]) -> tuple[Ints, dict[str, Floats]]:
    """Return the rows of these holds, and how much of each resource they take on each."""
    rows, line = np.unique([each.row.index for each in holds], return_inverse=True)
    names = dict.fromkeys(name for each in holds for name in each.shape.requests)
    amounts = {name: [float(each.amounts.get(name, 0)) for each in holds] for name in names}
    return rows, {name: np.bincount(line, each).astype(float) for name, each in amounts.items()}


def _cover(order: Ints, slots: Floats, size: int) -> list[int]:
    """Return the first nodes in this order that have so many slots in sum."""
    rows = order[slots[order] > 0]
    chosen: list[int] = rows[: int(np.searchsorted(np.cumsum(slots[rows]), size)) + 1].tolist()
    return chosen
