"""Scores for how full a node would be, and how evenly.

The columns are floats, but hold whole numbers, and each step rounds as kube-scheduler's integer
arithmetic does.
"""

import math
from collections.abc import Callable, Mapping
from itertools import pairwise
from operator import getitem
from typing import Any, NamedTuple

import numpy as np

from moorage.kube.quantity import CPU, EPHEMERAL_STORAGE, MEMORY
from moorage.ledger.arrays import Floats, Rows, Values
from moorage.ledger.ledger import Ledger
from moorage.ledger.shape import SCORED, Shape
from moorage.placement.config import Point, ScoringStrategy
from moorage.placement.rules.contracts import TOP_SCORE
from moorage.placement.rules.memo import NodeMemo

_ALWAYS_SCORED = (CPU, MEMORY, EPHEMERAL_STORAGE)


class _Math(NamedTuple):
    """The operations that a score needs, so that one formula serves a number or an array."""

    floor: Callable[[Any], Any]
    maximum: Callable[[Any, Any], Any]
    minimum: Callable[[Any, Any], Any]
    read: Callable[[Any, Any], Any]


# NumPy's functions take a microsecond on a single number, and one row is the common case.
_ONE = _Math(math.floor, max, min, np.ndarray.item)
_MANY = _Math(np.floor, np.maximum, np.minimum, getitem)


class _ResourceScore:
    """What the scores that read the resource columns have in common."""

    def __init__(self, ledger: Ledger, weights: Mapping[str, int]) -> None:
        self._columns = ledger.columns
        self._weights = weights
        always = all(name in _ALWAYS_SCORED for name in weights)
        self._fixed = tuple(weights) if always else None

    def _resources(self, shape: Shape) -> tuple[str, ...]:
        """The resources that count for this shape. An extended one counts only if asked for."""
        return self._fixed or tuple(
            name for name in self._weights if name in _ALWAYS_SCORED or name in shape.requests
        )


class Fullness(_ResourceScore):
    """NodeResourcesFit's three strategies."""

    def __init__(self, ledger: Ledger, strategy: ScoringStrategy) -> None:
        super().__init__(ledger, {each.name: each.weight or 1 for each in strategy.resources})
        self._spreads = strategy.type == "LeastAllocated"
        is_curve = strategy.type == "RequestedToCapacityRatio"
        self._curve = _curve(strategy.requested_to_capacity_ratio.shape) if is_curve else None
        self._total_weights = NodeMemo(ledger.nodes, self._total_weight)

    def scores(self, shape: Shape, rows: Rows) -> Values | None:
        if not (names := self._resources(shape)):
            return None
        if self._curve is not None:
            return self._along(self._curve, names, shape, rows)
        do = _ONE if isinstance(rows, int) else _MANY
        total: Values = None
        for name in names:
            part = self._percent(name, shape, rows, do)
            if self._weights[name] != 1:
                part *= self._weights[name]
            total = part if total is None else total + part
        return do.floor(total / do.read(self._total_weights[names], rows))

    def _percent(self, name: str, shape: Shape, rows: Rows, do: _Math) -> Values:
        """The part that would be left when spreading, else the part that would be used."""
        column = self._columns[SCORED.get(name, name)]
        wanted = shape.scored[name] if name in SCORED else shape.requests.get(name, 0)
        left = do.maximum(do.read(column.left, rows) - wanted, 0.0)
        capacity = do.read(column.divisor, rows)
        part = left if self._spreads else (capacity - left) * do.read(column.offered, rows)
        part *= TOP_SCORE
        part /= capacity
        return do.floor(part)

    def _along(self, curve: Floats, names: tuple[str, ...], shape: Shape, rows: Rows) -> Values:
        total = weights = 0.0
        for name in names:
            used = np.int64(self._percent(name, shape, rows, _MANY))
            score = curve[used] * self._columns[name].offered[rows]
            total = total + score * self._weights[name]
            weights = weights + (score > 0) * self._weights[name]
        return np.floor(total / np.maximum(weights, 1) + 0.5)

    def _total_weight(self, names: tuple[str, ...]) -> Floats:
        total: Floats = np.maximum(
            sum(self._weights[n] * self._columns[n].offered for n in names), 1
        )
        return total


def _curve(points: tuple[Point, ...]) -> Floats:
    """The score at each whole percentage of use."""
    scores = np.full(101, points[-1].score * 10.0)
    scores[: points[0].utilization + 1] = points[0].score * 10
    for low, high in pairwise(points):
        steps = np.arange(high.utilization - low.utilization + 1)
        rise = np.trunc((high.score - low.score) * 10 * steps / steps[-1])
        scores[low.utilization : high.utilization + 1] = low.score * 10 + rise
    return scores


class BalanceScore(_ResourceScore):
    """NodeResourcesBalancedAllocation."""

    def scores(self, shape: Shape, rows: Rows) -> Values | None:
        names, requests = self._resources(shape), shape.requests
        if requests.keys().isdisjoint(names):
            return None
        do = _ONE if isinstance(rows, int) else _MANY
        shares, offered = [], []
        for name in names:
            column = self._columns[name]
            capacity = do.read(column.divisor, rows)
            used = capacity - do.read(column.left, rows)
            used += requests.get(name, 0)
            used /= capacity
            shares.append(do.minimum(used, 1.0))
            offered.append(do.read(column.offered, rows))
        if len(names) == 2:
            deviation = abs(shares[0] - shares[1])
            deviation *= offered[0]
            deviation *= offered[1]
            deviation *= 0.5
        else:
            count = do.maximum(sum(offered), 1.0)
            pairs = list(zip(shares, offered, strict=True))
            mean = sum(share * counts for share, counts in pairs) / count
            deviation = (
                sum((share - mean) ** 2 * counts for share, counts in pairs) / count
            ) ** 0.5
        return do.floor((1 - deviation) * TOP_SCORE)
