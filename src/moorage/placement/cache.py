"""Each recent shape's fit and score on every node, repaired only where the ledger changed.

Most pods are like the one before, and one bind changes one node. So two things are kept:

- Which nodes are eligible, by their Node objects alone, for each set of `NodeRules`.
- Each node's total score, or 0 for no room, for each shape's `row_key` and view. The totals carry
  the ledger's cursor. On the next use, only the rows that changed since are worked out again, or
  all rows if many did. The totals that were used least recently make way for new.

A change to a node empties both. Rules that depend on other nodes, on volumes or on third parties
are not cached: `Placer` applies those on top.
"""

from collections import OrderedDict

import numpy as np

from moorage.ledger.arrays import ALL, Floats, Mask, Rows, Values
from moorage.ledger.ledger import Ledger
from moorage.ledger.shape import NodeRules
from moorage.placement.applicant import Applicant, Scope
from moorage.placement.rules.contracts import Filter, NodeScore

_MOST_CELLS = 2_000_000
_MOST_MASKS = 1024
_FEW_ROWS = 4
_MANY_ROWS = 256


class _Totals:
    """One shape's total on every node, and the point in the ledger's history at which that held."""

    __slots__ = ("cursor", "totals")

    def __init__(self, totals: Floats, cursor: int) -> None:
        self.totals = totals
        self.cursor = cursor


class ShapeCache:
    """One profile's cached filter results and scores."""

    def __init__(
        self,
        ledger: Ledger,
        node_filters: list[Filter],
        room_filters: list[Filter],
        scores: list[tuple[str, int, NodeScore]],
    ) -> None:
        self._ledger = ledger
        self._node_filters = node_filters
        self._room_filters = room_filters
        self._scores = scores
        self._version = -1
        self._eligible: dict[tuple[NodeRules, bool], Mask] = {}
        self._totals: OrderedDict[object, _Totals] = OrderedDict()

    def eligible(self, who: Applicant, scope: Scope) -> Mask:
        """The nodes that would take the pod if they were empty, by their Node objects alone."""
        self._follow_nodes()
        key = (who.shape.rules, scope.with_ordered)
        mask = self._eligible.get(key)
        if mask is None:
            mask = self._ledger.nodes.open_to(with_ordered=scope.with_ordered)
            for each in self._node_filters:
                for _, refused in each.vetoes(who, scope, ALL):
                    mask &= ~refused
            if len(self._eligible) >= _MOST_MASKS:
                self._eligible.clear()
            self._eligible[key] = mask
        return mask

    def totals(self, who: Applicant, scope: Scope) -> Floats:
        """One more than each node's score, or 0 where it is ineligible or has no room.

        The array is the cache's own: read it at once, and never change it.
        """
        self._follow_nodes()
        ledger = self._ledger
        key = (who.shape.row_key, scope.view, scope.with_ordered)
        cached = self._totals.get(key)
        changed = None if cached is None else ledger.changed_since(cached.cursor)
        if cached is None or changed is None:
            if len(self._totals) > min(512, _MOST_CELLS // (ledger.nodes.size + 1)):
                self._totals.popitem(last=False)
            cached = self._totals[key] = _Totals(self._work_out(who, scope, ALL), ledger.cursor)
        elif changed:
            cached.cursor = ledger.cursor
            distinct = set(changed)
            for rows in distinct if len(distinct) <= _FEW_ROWS else (np.array(list(distinct)),):
                cached.totals[rows] = self._work_out(who, scope, rows)
        self._totals.move_to_end(key)
        return cached.totals

    def has_room(self, who: Applicant, scope: Scope, rows: Rows) -> Values:
        """Whether each of these nodes is eligible and has room."""
        fits = self.eligible(who, scope)[rows]
        if isinstance(rows, int):
            if not fits:
                return False
            for each in self._room_filters:
                for _, refused in each.vetoes(who, scope, rows):
                    if refused:
                        return False
            return True
        for each in self._room_filters:
            for _, refused in each.vetoes(who, scope, rows):
                fits = fits > refused
        return fits

    def forget_scores(self) -> None:
        self._totals.clear()

    def _work_out(self, who: Applicant, scope: Scope, rows: Rows) -> Values:
        fits = self.has_room(who, scope, rows)
        if isinstance(fits, bool):
            return self._score(who, rows) if fits else 0.0
        if rows is ALL and len(fits) > _MANY_ROWS and 2 * np.count_nonzero(fits) < len(fits):
            # On a busy cluster few nodes have room, and the others need no score.
            totals, fitting = np.zeros(len(fits)), np.flatnonzero(fits)
            if len(fitting):
                totals[fitting] = self._score(who, fitting)
            return totals
        return self._score(who, rows) * fits

    def _score(self, who: Applicant, rows: Rows) -> Values:
        total: Values = 1.0
        for _, weight, score in self._scores:
            if (scores := score.scores(who.shape, rows)) is not None:
                total = total + (scores if weight == 1 else scores * weight)
        return total

    def _follow_nodes(self) -> None:
        if self._version != self._ledger.nodes.version:
            self._version = self._ledger.nodes.version
            self._eligible.clear()
            self._totals.clear()
