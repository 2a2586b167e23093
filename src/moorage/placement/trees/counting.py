"""Shares pods out among a tree's nodes by their room alone, as Kueue does."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from moorage.cluster.trees import ROOT, Gathering
from moorage.ledger.arrays import Ints, Mask
from moorage.ledger.tree_index import TreeIndex

Domain = tuple[int, int]
"""A depth, and a number among that depth's domains."""


class NodeRoom(NamedTuple):
    """What each node of a tree takes, in tree order."""

    pods: Ints
    takes_leader: Mask | None = None
    """`None` if there is no leader to place."""
    pods_with_leader: Ints | None = None


class Allotment(NamedTuple):
    """Where the pods go."""

    domain: Domain
    """The one that has them all."""
    nodes: list[tuple[int, int]]
    """Nodes with their numbers of pods, in tree order."""
    leader: int | None = None


class Nearest(NamedTuple):
    """The domain that came closest to taking all the pods."""

    depth: int
    domain: int | None
    fitting: int
    needed: int
    slice_size: int
    """`fitting` and `needed` count slices of this size."""


class _Level(NamedTuple):
    """The room of each domain of one depth, without the leader and beside it."""

    pods: Ints
    slices: Ints
    pods_with_leader: Ints
    slices_with_leader: Ints
    takes_leader: Mask


class _Share(NamedTuple):
    """How many pods, or slices of them, one domain gets."""

    domain: int
    units: int
    has_leader: bool


class Tally:
    """The room of every domain, in pods and in the outermost slices."""

    def __init__(
        self, index: TreeIndex, asked: Gathering, room: NodeRoom, caps: Mapping[Domain, int]
    ) -> None:
        """`caps` are the most pods that some domains have turned out to take."""
        self._index = index
        self._asked = asked
        self._has_leader = room.takes_leader is not None
        self._slice_depth, self._size = asked.slices[0] if asked.slices else (index.depth, 1)
        pods = room.pods
        beside = pods if room.pods_with_leader is None else room.pods_with_leader
        leads = np.ones(len(pods), np.bool_) if room.takes_leader is None else room.takes_leader
        level = _Level(pods, pods, beside, beside, leads)
        self._levels = [self._limited(index.depth, level, caps)]
        for depth in range(index.depth - 1, -1, -1):
            self._levels.insert(0, self._limited(depth, self._summed(depth, self._levels[0]), caps))

    def _summed(self, depth: int, below: _Level) -> _Level:
        parents, size = self._index.parents[depth + 1], len(self._index.parents[depth])

        def total(of: Ints | Mask) -> Ints:
            return np.bincount(parents, of, size).astype(np.int64)

        def less_leader(whole: Ints, of: Ints, with_leader: Ints) -> Ints:
            if not self._has_leader:
                return whole
            cost, able = whole.copy(), below.takes_leader
            np.minimum.at(cost, parents[able], (of - with_leader)[able])
            return whole - cost

        pods, slices = total(below.pods), total(below.slices)
        return _Level(
            pods,
            slices,
            less_leader(pods, below.pods, below.pods_with_leader),
            less_leader(slices, below.slices, below.slices_with_leader),
            total(below.takes_leader) > 0,
        )

    def _limited(self, depth: int, level: _Level, caps: Mapping[Domain, int]) -> _Level:
        pods, slices, beside, slices_beside, leads = level
        if own := {domain: most for (at, domain), most in caps.items() if at == depth}:
            most = pods.copy()
            most[list(own)] = np.minimum(pods[list(own)], list(own.values()))
            leads = leads & (most >= 0)
            pods = np.maximum(most, 0)
            slices = np.minimum(slices, pods // self._size)
            beside, slices_beside = np.minimum(beside, pods), np.minimum(slices_beside, slices)
        if inner := dict(self._asked.slices[1:]).get(depth):
            pods, beside = pods // inner * inner, beside // inner * inner
        if depth >= self._slice_depth:
            slices, slices_beside = pods // self._size, beside // self._size
        if depth == self._slice_depth and self._index.tree.hyper_nodes:
            # A node that is in no HyperNode of the tier can take no partition.
            is_real = self._index.is_real[depth]
            slices, slices_beside = slices * is_real, slices_beside * is_real
        return _Level(pods, slices, beside, slices_beside, leads)

    def allot(self, count: int) -> Allotment | Nearest:
        """Find the tightest domain for this many pods, and fill it. A last short slice needs the
        room of a whole one."""
        asked, index, needed = self._asked, self._index, -(-count // self._size)
        depth = min(asked.start, index.depth)
        while (domain := self._tightest(depth, needed)) is None:
            if depth <= asked.required:
                return self._nearest(depth, needed)
            if asked.fills_gaps:
                if self._tightest(ROOT, needed) is None:
                    return self._nearest(ROOT, needed)
                break
            depth -= 1
        if domain is None:
            whole, everywhere = (ROOT, 0), np.arange(len(index.parents[depth]))
            shares = self._fill(depth, everywhere, needed, self._size, self._has_leader)
        else:
            whole, shares = (depth, domain), [_Share(domain, needed, self._has_leader)]
        # Down to the slices' level, the children of all the chosen domains are filled as one.
        while depth < self._slice_depth:
            pool = np.concatenate([index.children(depth, each.domain) for each in shares])
            depth += 1
            shares = self._fill(depth, pool, needed, self._size, self._has_leader)
        size = self._size
        for above in range(depth, index.depth):
            inner = next((n for at, n in asked.slices[1:] if at > above), 1)
            shares = [
                share
                for parent, units, leads in shares
                for share in self._fill(
                    above + 1, index.children(above, parent), units * size // inner, inner, leads
                )
            ]
            size = inner
        nodes, left = [], count
        for share in sorted(shares):
            if pods := min(left, share.units * size):
                nodes.append((share.domain, pods))
                left -= pods
        return Allotment(whole, nodes, next((e.domain for e in shares if e.has_leader), None))

    def _tightest(self, depth: int, needed: int) -> int | None:
        level = self._levels[depth]
        fits = level.takes_leader & (level.slices_with_leader >= needed)
        able = np.flatnonzero(fits & self._index.is_real[depth])
        order = np.lexsort((level.pods_with_leader[able], level.slices_with_leader[able]))
        return int(able[order[0]]) if len(able) else None

    def _nearest(self, depth: int, needed: int) -> Nearest:
        level = self._levels[depth]
        room = level.slices_with_leader * level.takes_leader * self._index.is_real[depth]
        fitting = int(room.max(initial=0))
        return Nearest(depth, int(room.argmax()) if fitting else None, fitting, needed, self._size)

    def _fill(self, depth: int, pool: Ints, needed: int, size: int, leads: bool) -> list[_Share]:
        """Share `needed` slices of this size out among some domains of one depth."""
        level, sign = self._levels[depth], 1 if self._asked.fills_gaps else -1
        if depth <= self._slice_depth:
            units, beside = level.slices[pool], level.slices_with_leader[pool]
        else:
            units, beside = level.pods[pool] // size, level.pods_with_leader[pool] // size
        shares: list[_Share] = []
        if leads:
            order = np.lexsort((pool, level.pods_with_leader[pool], sign * beside))
            leaves_enough = units.sum() - (units - beside) >= needed
            able = order[(level.takes_leader[pool] & leaves_enough)[order]]
            first = able[0]
            if sign < 0 and beside[first] >= needed:
                able = able[beside[able] >= needed]
                first = able[beside[able].argmin()]
            shares.append(_Share(int(pool[first]), min(needed, int(beside[first])), True))
            needed -= shares[0].units
            units[first] = 0
        order = np.lexsort((pool, level.pods[pool], sign * units))
        order = order[units[order] > 0]
        ranked, room = pool[order], units[order]
        for at in range(len(order)):
            if not needed:
                break
            best = at
            if sign < 0 and room[at] >= needed:
                best += int(room[at:][room[at:] >= needed].argmin())
            shares.append(_Share(int(ranked[best]), min(needed, int(room[best])), False))
            needed -= shares[-1].units
        return shares
