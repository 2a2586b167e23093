"""Finds room for a unit's members in turn, evicting on paper where none is free.

Working out a node's victims is costly, so it is done for few nodes. For each member:

1. Free room is taken if there is any.
2. `Prospects` drops the nodes where no eviction could help.
3. `estimate` prices the rest at once, by resources and counts of devices, and they go on a
   shortlist. Nodes whose estimate may be wrong go first, if they are few.
4. `NodeSearch` judges nodes from the top of the list by the real filters, until no estimate beats
   the best exact cost, or the limit on comparisons is reached.
5. The best node's victims count as leaving, and the nodes that they leave are priced again.

Like members share a shortlist, so a gang does not price the cluster once for each pod.
"""

import math
from collections.abc import Callable, Hashable, Iterable
from functools import partial

import numpy as np

from moorage.cluster.gangs import Gang
from moorage.disruption.preemption.candidates import Candidates
from moorage.disruption.preemption.estimate import Estimates, estimate
from moorage.disruption.preemption.prospects import Prospects
from moorage.disruption.preemption.shortlist import Entry, Shortlist
from moorage.disruption.preemption.victims import NodeSearch, NodeVictims
from moorage.holds.departures import set_staying
from moorage.ledger.arrays import Ints, Mask
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Hold, PlacedPod
from moorage.placement.applicant import Applicant, Scope
from moorage.placement.placer import Placer, Spot

_MOST_DOUBTED = 100
"""Up to so many nodes whose estimate may be wrong are all looked at closely."""
_MOST_COMPARED = 128
_COMPARED_IN_ALL = 512
"""Once a large gang has used these up, each member takes the first node that works."""
_UNKNOWN = (-math.inf,) * 5

_Judge = Callable[[Row], NodeVictims | None]


class Search:
    """The search for victims in one attempt of one unit, inside that attempt's transaction."""

    def __init__(
        self, placer: Placer, candidates: Candidates, on_node: NodeSearch, evictable: Mask
    ) -> None:
        self._placer = placer
        self._ledger = placer.ledger
        self._candidates = candidates
        self._on_node = on_node
        self._evictable = evictable
        self._prospects = Prospects(placer, on_node.allows)
        self._shortlists: dict[Hashable, tuple[Shortlist, Applicant]] = {}
        self._comparisons_left = _COMPARED_IN_ALL
        self._hopeless: set[Hashable] = set()
        self.victims: dict[PlacedPod, Applicant] = {}
        """Each with the member that it makes room for."""
        self.broken: list[Gang] = []

    def find(self, who: Applicant, scope: Scope) -> Spot | None:
        spot = self._placer.find(who, scope) or self._make_room(who, scope)
        if spot is not None:
            self._hopeless.clear()
        return spot

    def _make_room(self, who: Applicant, scope: Scope) -> Spot | None:
        granted = self._placer.access.to(who, scope)
        if who.shape.unsupported or any(access.waits_for for access in granted):
            return None
        joins = [hold for access in granted for hold in access.holds]
        with self._placer.seen_under(granted, scope) as narrowed:
            hopeful, is_plain = self._prospects.of(who, narrowed)
        if any(access.only_holds for access in granted):
            hopeful[:] = False
        held = {hold.row for hold in (*joins, *(h for access in granted for h in access.ignores))}
        key = (who.shape.row_key, id(scope.among), hopeful.tobytes(), frozenset(held))
        if key in self._hopeless:
            return None
        hopeful[[row.index for row in held]] = True
        asked = self._placer.profile(who.shape).checked(who.shape)
        is_of_amounts = is_plain and not who.shape.wants_devices
        judge = partial(
            self._judge, who, scope, joins, asked if is_of_amounts and not granted else None
        )
        known = self._shortlists.get(key[:2])
        if known is not None and (spot := self._take(known[0], who, scope, hopeful, judge)):
            return spot
        shortlist = self._list(who, hopeful, held, is_plain=is_plain)
        self._shortlists[key[:2]] = (shortlist, who)
        if (
            (spot := self._take(shortlist, who, scope, hopeful, judge)) is None
            and is_plain
            and (is_of_amounts or not granted)
        ):
            self._hopeless.add(key)
        return spot

    def _list(self, who: Applicant, hopeful: Mask, held: set[Row], *, is_plain: bool) -> Shortlist:
        others = hopeful.copy()
        others[[row.index for row in held]] = False
        rows, costs, are_plain = self._estimate(who, np.flatnonzero(others))
        doubted = ~(are_plain & is_plain)
        if np.count_nonzero(doubted) <= _MOST_DOUBTED:
            costs[0] = np.where(doubted, -math.inf, costs[0])
        shortlist = Shortlist([*costs, self._candidates.name_ranks[rows], rows])
        for row in held:
            shortlist.add(self._entry(_UNKNOWN, row))
        return shortlist

    def _estimate(self, who: Applicant, rows: Ints) -> Estimates:
        asked = self._placer.profile(who.shape).checked(who.shape)
        devices = self._placer.devices.filter.missing(who) if who.shape.wants_devices else None
        return estimate(self._ledger, self._candidates, asked, self._evictable, rows, devices)

    def _entry(self, cost: Iterable[float], row: Row) -> Entry:
        return (*cost, float(self._candidates.name_ranks[row.index]), row.index)

    def _take(
        self, shortlist: Shortlist, who: Applicant, scope: Scope, hopeful: Mask, judge: _Judge
    ) -> Spot | None:
        while (best := self._cheapest(shortlist, hopeful, judge)) is not None:
            row, choice = best
            with self._ledger.transaction() as transaction:
                for victim in choice.victims:
                    set_staying(self._ledger, victim, stays=False)
                # The pod may have needed a member of a broken gang that ran on another node.
                if (spot := self._placer.find_on(who, row, scope)) is None:
                    continue
                transaction.keep()
            self._on_node.charge(choice.victims)
            self.victims.update(dict.fromkeys(choice.victims, who))
            self.broken += choice.broken
            self._reconsider(row, choice.victims)
            return spot
        return None

    def _cheapest(
        self, shortlist: Shortlist, hopeful: Mask, judge: _Judge
    ) -> tuple[Row, NodeVictims] | None:
        """Take the cheapest node off the shortlist, and drop those that turn out to be useless."""
        judged: dict[Row, tuple[Entry, NodeVictims]] = {}
        aside: list[Entry] = []
        best: Row | None = None
        most = min(_MOST_COMPARED, self._comparisons_left)
        while (entry := shortlist.first) is not None:
            if best is not None and (entry >= judged[best][0] or len(judged) >= most):
                break
            shortlist.drop_first()
            row = self._ledger.nodes[int(entry[-1])]
            if not hopeful[row.index]:
                aside.append(entry)
            elif row not in judged and (choice := judge(row)):
                judged[row] = (self._entry(choice.cost, row), choice)
                if best is None or judged[row][0] < judged[best][0]:
                    best = row
        winner = None if best is None else (best, judged.pop(best)[1])
        self._comparisons_left -= len(judged)
        for entry in aside + [entry for entry, _ in judged.values()]:
            shortlist.add(entry)
        return winner

    def _judge(
        self,
        who: Applicant,
        scope: Scope,
        joins: list[Hold],
        asked: dict[str, int] | None,
        row: Row,
    ) -> NodeVictims | None:
        around = [each for hold in joins if hold.row is row for each in (hold, *hold.around())]
        return self._on_node.choose(
            row, lambda: bool(self._placer.find_on(who, row, scope)), around, asked
        )

    def _reconsider(self, seat: Row, victims: list[PlacedPod]) -> None:
        """Price again the nodes that the victims leave, which may cost less than they did."""
        self._evictable = self._candidates.without(self._evictable, victims)
        rows = dict.fromkeys([seat, *(victim.row for victim in victims)])
        indexes = np.array([row.index for row in rows])
        for shortlist, who in self._shortlists.values():
            if len(shortlist) <= _MOST_DOUBTED:
                entries = [self._entry(_UNKNOWN, row) for row in rows]
            else:
                at, costs, _ = self._estimate(who, indexes)
                parts = (*costs, self._candidates.name_ranks[at], at)
                entries = list(zip(*(part.tolist() for part in parts), strict=True))
            for entry in entries:
                shortlist.add(entry)
