"""Hold sets with a start: room that is kept from a later time, and is open to others until then.

Their holds are not on the ledger, whose views are about the present. Placement asks here instead,
and refuses a node to a pod that would outlast a set's start if the node could not then take both.
"""

import math
from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import numpy as np

from moorage.cluster import Cluster
from moorage.holds.ahead_holder import AheadHolder
from moorage.holds.ahead_table import AheadTable
from moorage.holds.ends import Ends
from moorage.holds.forecast import Forecast, Spare, asked_by, fits_beside_all
from moorage.holds.hold_set import Change, HoldSet, Seats, Span
from moorage.holds.holds import Holds
from moorage.holds.policy import BOOKING, PLAN
from moorage.kube.job import Job
from moorage.kube.meta import Ref
from moorage.kube.pod import Pod
from moorage.kube.workload import Workload
from moorage.ledger.arrays import Floats, Ints, Mask
from moorage.ledger.nodes import Presence, Row
from moorage.ledger.occupants import Hold, Occupant, PlacedPod
from moorage.placement.applicant import Applicant
from moorage.placement.refusal import Reason, Subject
from moorage.placement.units import Unit

T = TypeVar("T")

UNKNOWN = -math.inf
"""The start of a set that keeps its room as that frees, since nothing is known to end in time."""

_MOST_NAMED = 3
_FEW_SETS = 8
_MANY_OCCUPANTS = 16
_FOR_OTHERS = Reason("node(s) were kept for others", Subject.ROOM, is_curable=True)


class Ahead:
    """Keeps the sets that have a start, and tells placement which nodes they close to whom."""

    def __init__(self, cluster: Cluster, holds: Holds, ends: Ends) -> None:
        self._clock = cluster.clock
        self._holds = holds
        self._ends = ends
        self._placer = holds.placer
        self._ledger = holds.placer.ledger
        self._forecast = Forecast(holds.placer, ends, holds.departures)
        self._holders: dict[HoldSet[Any], AheadHolder[Any]] = {}
        self._on_rows: dict[Row, dict[HoldSet[Any], list[Hold]]] = {}
        self._with_devices: dict[HoldSet[Any], list[Hold]] = {}
        self._spares: dict[Row, tuple[int, dict[tuple[HoldSet[Any], bool], Spare]]] = {}
        """With the row's version that they were worked out for."""
        self._table: AheadTable | None = None
        self._cursor = 0
        self._hidden: list[HoldSet[Any]] = []
        self._trial: Span | None = None
        self._ended: dict[Row, list[Occupant]] = {}
        self._placer.devices.filter.ahead = self
        holds.listeners.append(self._on_set)
        self._ledger.node_listeners.append(self._on_node)
        cluster.store[Pod].listen_while(self._holders, self._on_pod)
        cluster.store[Job].listen_while(self._holders, self._on_job)
        cluster.store[Workload].listen_while(self._holders, self._on_workload)

    def __iter__(self) -> Iterator[HoldSet[Any]]:
        return iter(self._holders)

    def __len__(self) -> int:
        return len(self._holders)

    @property
    def entry_time(self) -> float:
        """When what is placed would come onto its node: now, or inside `at` the span's start."""
        return self._clock.now if self._trial is None else max(self._clock.now, self._trial.start)

    def open(
        self, holder: AheadHolder[T], subject: T, unit: Unit, seats: Seats, span: Span
    ) -> HoldSet[T]:
        """Make a set of holds that are not on the ledger, such as those of a trial in `at`.

        `Holds.release` ends the set, and so does the loss of one of its nodes.
        """
        held = self._holds.open(holder, subject, unit, seats, span=span)
        self._holders[held] = holder
        for hold in held:
            self._on_rows.setdefault(hold.row, {}).setdefault(held, []).append(hold)
        if with_devices := [hold for hold in held if hold.allocation.claims]:
            self._with_devices[held] = with_devices
        for row in held.rows:
            self._ledger.touch(row)
        self._table, self._placer.ahead = None, self
        return held

    def on(self, row: Row) -> Collection[HoldSet[Any]]:
        """Return the sets that have a hold on the node."""
        return self._on_rows.get(row, ())

    def holds_on(self, who: Applicant, row: Row) -> Iterator[tuple[Hold, bool]]:
        """Yield a node's holds, each with whether the applicant outlasts its start."""
        for held, holds in self._on_rows.get(row, {}).items():
            if held not in self._hidden:
                yield from ((hold, held.span.start < self._stay_of(who)[1]) for hold in holds)

    def ended_on(self, row: Row) -> Sequence[Occupant] | None:
        """Inside `at`, return the occupants with devices that it has taken off a node."""
        return None if self._trial is None else self._ended.get(row, ())

    def devices_against(self, who: Applicant) -> list[tuple[Reason, Sequence[Hold]]]:
        """Return, set by set, the holds whose devices the applicant must stay off."""
        if not self._with_devices:
            return []
        after, end = self._stay_of(who)
        sets = sorted(self._with_devices, key=lambda each: each.span.start)
        ahead = (h for h in sets if h.span.start < end and (after is None or h.span.start > after))
        return [
            (self._reason(held) if at < _MOST_NAMED else _FOR_OTHERS, self._with_devices[held])
            for at, held in enumerate(each for each in ahead if not self._is_passed(each, who))
        ]

    def has_set_of(self, owner: Ref) -> bool:
        return bool(self._holders) and any(h in self._holders for h in self._holds.owned_by(owner))

    def times(self, after: float) -> list[float]:
        """Return the later times at which an occupant or a set is known to end, in order."""
        nodes = self._ledger.nodes
        rows = map(nodes.__getitem__, np.flatnonzero(nodes.present).tolist())
        ends = {self._forecast.end_of(each) for row in rows for each in row.occupants}
        ends.update(held.span.until for held in self._holders)
        return sorted(each for each in ends if after < each < math.inf)

    @contextmanager
    def at(
        self, span: Span, who: Applicant | None = None, rows: Collection[Row] | None = None
    ) -> Iterator[None]:
        """Try things, and undo them, on the ledger as it is sure to be at the start of the span.

        What has ended by then is off it, and the sets of that time are on it. Whatever is placed
        counts as staying for the whole span, and so minds the sets that start within it. The sets
        that let `who` in are left out. With `rows`, only those nodes are fit to be asked about.
        """
        ledger, nodes = self._ledger, self._ledger.nodes
        if rows is None:
            rows = [nodes[index] for index in np.flatnonzero(nodes.present).tolist()]
        passed = [] if who is None else self._letting_in(who, span)
        outer = (self._trial, self._forecast.trial_end, self._ended)
        ended: dict[Row, list[Occupant]] = {}
        with self.without(*passed), self._placer.devices.claims.later(), ledger.transaction():
            for row in rows:
                staying = self._forecast.staying(row, span.start, lambda _: False)
                for occupant in list(row.occupants):
                    if occupant not in staying:
                        ledger.remove(occupant)
                        if occupant.allocation.claims:
                            ended.setdefault(row, []).append(occupant)
                self._holds.put_on(self._holds_at(row, span.start))
            self._trial, self._forecast.trial_end, self._ended = span, span.until, ended
            try:
                yield
            finally:
                self._trial, self._forecast.trial_end, self._ended = outer

    def _letting_in(self, who: Applicant, span: Span) -> list[HoldSet[Any]]:
        outer, self._trial = self._trial, span
        try:
            return [held for held, holder in self._holders.items() if holder.lets_in(held, who)]
        finally:
            self._trial = outer

    @contextmanager
    def without(self, *sets: HoldSet[Any]) -> Iterator[None]:
        """Have placement overlook these sets for a while."""
        before, self._hidden = self._hidden, [*self._hidden, *sets]
        rows = [row for held in sets for row in held.rows]
        for row in rows:
            self._ledger.touch(row)
        try:
            yield
        finally:
            self._hidden = before
            for row in rows:
                self._ledger.touch(row)

    def is_kept(self, held: HoldSet[Any], rows: Collection[Row] | None = None) -> bool:
        """Whether the set's room, on these nodes or on all, is sure to be free at its start."""
        rows = held.rows if rows is None else rows
        spares = (self._spare(row, held, for_newcomer=False) for row in rows)
        return all(amount >= 0 for spare in spares for amount in spare.values())

    def in_the_way(self, held: HoldSet[Any]) -> list[PlacedPod]:
        """Return the pods that the holder must evict for the set to have its room at its start.

        Of those that it `evicts`, as many are spared as fit, the most important and oldest first.
        """
        found, start, forecast = [], held.span.start, self._forecast
        evicts = partial(self._holders[held].evicts, held)
        for row in held.rows:
            holds, staying = self._holds_at(row, start), forecast.staying(row, start, evicts)
            least = forecast.spare(row, staying, holds)
            there = forecast.staying(row, start, lambda each: type(each) is not PlacedPod)
            pods = [each for each in there if isinstance(each, PlacedPod) and each not in staying]
            for placed in sorted(pods, key=lambda each: -(each.pod.spec.priority or 0)):
                more = staying | dict.fromkeys((placed, *filter(evicts, placed.around())))
                spare = forecast.spare(row, more, holds)
                if all(amount >= min(0, least[name]) for name, amount in spare.items()):
                    staying = more
                else:
                    found.append(placed)
        return found

    def strike_out(self, who: Applicant, totals: Floats) -> Floats:
        """Return the nodes' scores with zero for those that the applicant must stay off."""
        if len(self._holders) > _FEW_SETS and self._trial is None and not self._hidden:
            table = self._table or self._current_table()
            if not (starts := bisect_left(table.starts, self._ends.of(who))):
                return totals
            for holder in table.holders:
                if holder.may_let_in(who):
                    break
            else:
                # Like pods that outlast the same sets get the same answer, until a line changes.
                key, known = (who.shape.row_key, starts, len(totals)), self._current_table().open
                if (is_open := known.get(key)) is None:
                    is_open = known[key] = self._struck(who, np.ones_like(totals))
                return totals * is_open
        return self._struck(who, totals)

    def _struck(self, who: Applicant, totals: Floats) -> Floats:
        table, lines = self._lines_against(who, totals > 0)
        if len(lines):
            totals = totals.copy()
            totals[table.row[lines]] = 0
        return totals

    def vetoes(self, who: Applicant, among: Mask) -> list[tuple[Reason, Mask]]:
        """Return the nodes that the applicant must stay off, by reason, naming the first sets."""
        table, lines = self._lines_against(who, among)
        found: dict[Reason, Mask] = {}
        reasons: dict[HoldSet[Any], Reason] = {}
        for line in lines[np.argsort(table.start[lines], kind="stable")].tolist():
            row, held = table.lines[line]
            if held not in reasons:
                reasons[held] = self._reason(held) if len(found) < _MOST_NAMED else _FOR_OTHERS
                found.setdefault(reasons[held], np.zeros_like(among))
            found[reasons[held]][row.index] = True
        return list(found.items())

    def reason(self, who: Applicant, row: Row) -> Reason | None:
        """Say why the applicant must stay off this node, if so."""
        held = self.keeping_out(who, row)
        return None if held is None else self._reason(held)

    def keeping_out(self, who: Applicant, row: Row) -> HoldSet[Any] | None:
        """Return the earliest set that keeps the applicant off this node."""
        if row not in self._on_rows or self._has_ample_room(who, row):
            return None
        return next((held for held, most in self._room_under(who, row) if most < 1), None)

    def reason_by_now(self, who: Applicant, row: Row) -> Reason | None:
        """Like `reason`, for a pod that was seated a while ago, whose limit has yet to begin.

        Only starts that cannot move count. A plan may be the very one that waits for this pod.
        """
        late = (held for held, most in self._room_under(who, row) if most < 1)
        held = next((each for each in late if each.policy is not PLAN), None)
        return None if held is None else self._reason(held)

    def reason_by_devices(self, placed: Occupant) -> Reason | None:
        """Like `reason_by_now`, for the claimed devices that the pod was given then."""
        who, row = Applicant(placed.pod, placed.shape), placed.row
        shortage, end = self._placer.devices.shortage, self._ends.of(who)
        for held, holds in self._on_rows.get(row, {}).items():
            is_met = held in self._with_devices and held.span.start < end
            if not is_met or held.policy is PLAN or self._is_passed(held, who):
                continue
            if shortage(row, [placed], holds) > shortage(row, [], holds):
                return self._reason(held)
        return None

    def room_for(self, who: Applicant, row: Row, most: int) -> int:
        """Return how many such pods, up to `most`, the sets on the node leave room for."""
        return int(min([most, *(max(0, each) for _, each in self._room_under(who, row))]))

    def _has_ample_room(self, who: Applicant, row: Row) -> bool:
        """Whether a crowded node would take the applicant and all its sets even if nobody left.

        That spares reading every occupant's end for each pod that comes.
        """
        if len(row.occupants) < _MANY_OCCUPANTS:
            return False
        holds = [hold for holds in self._on_rows[row].values() for hold in holds]
        return fits_beside_all(who.shape, row, holds)

    def _room_under(self, who: Applicant, row: Row) -> Iterator[tuple[HoldSet[Any], float]]:
        """Yield each set on the node that the applicant must mind, with how many such pods fit."""
        if not (sets := self._on_rows.get(row)):
            return
        after, end = self._stay_of(who)
        passed = [held for held in sets if self._is_passed(held, who)]
        # A booking that lets a pod in will be there all the same, beside the later starts.
        yielding = [held for held in passed if held.policy is not BOOKING]
        asked = asked_by(who.shape)
        for held in sorted(sets, key=lambda each: each.span.start):
            start = held.span.start
            if start < end and (after is None or start > after) and held not in passed:
                spare = self._spare(row, held, yielding)
                fitting = (spare[name] // each for name, each in asked.items() if name in spare)
                yield held, min(fitting, default=math.inf)

    def _lines_against(self, who: Applicant, among: Mask) -> tuple[AheadTable, Ints]:
        table, (after, end) = self._current_table(), self._stay_of(who)
        hit = among[table.row] & (table.start < end)
        if after is not None:
            hit &= table.start > after
        if not hit.any():
            return table, np.flatnonzero(hit)
        for line in np.flatnonzero(hit & table.is_stale).tolist():
            if self._has_ample_room(who, table.lines[line][0]):
                hit[line] = False
            else:
                table.put(line, self._spare(*table.lines[line]))
        is_short = np.zeros_like(hit)
        for name, amount in asked_by(who.shape).items():
            if name in table.spare:
                is_short |= table.spare[name] < amount
        hit &= is_short
        if not self._hidden and not any(each.may_let_in(who) for each in table.holders):
            return table, np.flatnonzero(hit)
        closed = np.zeros_like(among)
        closed[table.row[hit]] = True
        near = np.flatnonzero(np.bincount(table.set[closed[table.row]])).tolist()
        if passed := [number for number in near if self._is_passed(table.sets[number], who)]:
            is_passed = np.isin(table.set, passed)
            hit &= ~is_passed
            # The other lines of such a node have counted holds that this applicant need not mind.
            for line in np.flatnonzero(hit & np.isin(table.row, table.row[is_passed])).tolist():
                hit[line] = self.keeping_out(who, table.lines[line][0]) is table.lines[line][1]
        return table, np.flatnonzero(hit)

    def _current_table(self) -> AheadTable:
        if (table := self._table) is None:
            table = self._table = AheadTable(self._on_rows, self._holders.values())
        else:
            table.note_changed(self._ledger.changed_since(self._cursor))
        self._cursor = self._ledger.cursor
        return table

    def _stay_of(self, who: Applicant) -> tuple[float | None, float]:
        """Return up to which start the sets are on the ledger already, and the applicant's end."""
        return (None, self._ends.of(who)) if self._trial is None else self._trial

    def _is_passed(self, held: HoldSet[Any], who: Applicant) -> bool:
        return held in self._hidden or self._holders[held].lets_in(held, who)

    def _holds_at(self, row: Row, when: float, but: Collection[HoldSet[Any]] = ()) -> list[Hold]:
        return [
            hold
            for held, holds in self._on_rows.get(row, {}).items()
            if held.span.start <= when < held.span.until or when == held.span.start
            if held not in but and held not in self._hidden
            for hold in holds
        ]

    def _spare(
        self,
        row: Row,
        held: HoldSet[Any],
        but: Collection[HoldSet[Any]] = (),
        *,
        for_newcomer: bool = True,
    ) -> Spare:
        """Return what the node has left at the set's start, without the sets in `but`."""
        version, known = self._spares.get(row, (-1, {}))
        if version != row.version:
            self._spares[row] = (row.version, known := {})
        start, holder, set_of = held.span.start, self._holders[held], self._holds.set_of
        key = held, for_newcomer
        if not but and key in known:
            return known[key]
        evicts = holder.evicts_in_time if for_newcomer else holder.evicts

        def is_gone(occupant: Occupant) -> bool:
            # A trial has put such a hold on the ledger, and `_holds_at` counts it.
            return set_of.get(occupant) in self._holders or evicts(held, occupant)

        staying = self._forecast.staying(row, start, is_gone)
        spare = self._forecast.spare(row, staying, self._holds_at(row, start, but))
        if not but:
            known[key] = spare
        return spare

    def _reason(self, held: HoldSet[Any]) -> Reason:
        text = f"node(s) were {self._holders[held].describe(held)}"
        return Reason(text, Subject.ROOM, is_curable=True)

    def _on_set(self, held: HoldSet[Any], _: Change) -> None:
        if not held.is_over or self._holders.pop(held, None) is None:
            return
        self._table = None
        self._with_devices.pop(held, None)
        if not self._holders:
            self._placer.ahead = None
        for row in (rows := held.rows):
            del self._on_rows[row][held]
            if not self._on_rows[row]:
                del self._on_rows[row]
                self._spares.pop(row, None)
        for row in rows:
            self._ledger.announce(row)

    def _on_node(self, row: Row) -> None:
        if row.presence is Presence.ABSENT:
            for held in list(self.on(row)):
                self._holds.end(held)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if old is None or new is None:
            return
        placed = self._ledger.pods.get(new.metadata.uid)
        if placed is None or placed.row not in self._on_rows:
            return
        if old.spec.active_deadline_seconds != new.spec.active_deadline_seconds:
            self._ledger.announce(placed.row)
        else:
            self._ledger.touch(placed.row)

    def _on_job(self, old: Job | None, new: Job | None) -> None:
        if old and new and old.spec.active_deadline_seconds != new.spec.active_deadline_seconds:
            self._forget_ends()

    def _on_workload(self, old: Workload | None, new: Workload | None) -> None:
        if old is None or new is None or old.status.admission is None:
            return
        if old.spec.maximum_execution_time_seconds != new.spec.maximum_execution_time_seconds:
            self._forget_ends()

    def _forget_ends(self) -> None:
        for row in list(self._on_rows):
            self._ledger.announce(row)
