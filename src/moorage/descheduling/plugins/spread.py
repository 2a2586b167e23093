"""Evens out pods whose topology spread constraints are broken."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, Literal

import numpy as np

from moorage.cluster.selector_index import SelectorIndex
from moorage.descheduling.framework.args import Scoped, read_args
from moorage.descheduling.framework.evictor import Wish
from moorage.descheduling.framework.order import eviction_order
from moorage.descheduling.framework.profile import DeschedulerProfile
from moorage.descheduling.framework.protocols import Steps
from moorage.descheduling.framework.strategy import Strategy
from moorage.kube.node import Node
from moorage.ledger.affinity import Spread
from moorage.ledger.arrays import Ints, Mask, grown
from moorage.ledger.columns import View
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Occupant, PlacedPod
from moorage.ledger.shape import NodeRules, Shape
from moorage.placement.rules.nodes import selected_by, tainted_against


class _Args(Scoped, frozen=True):
    constraints: frozenset[Literal["DoNotSchedule", "ScheduleAnyway"]] = frozenset()
    topology_balance_node_fit: bool = True


@dataclass(slots=True, eq=False)
class _Division:
    """The domains that count, numbered from 1. Nodes that do not count are in domain 0."""

    of_row: Ints
    size: int


@dataclass(slots=True, eq=False)
class _Group:
    """One constraint, and the pods that carry it and that it counts."""

    spread: Spread
    division: _Division
    carriers: list[PlacedPod] = field(default_factory=list)


class RemovePodsViolatingTopologySpreadConstraint(Strategy):
    """Moves pods from the fullest domain while the skew is above its limit."""

    def __init__(self, given: Mapping[str, Any], profile: DeschedulerProfile) -> None:
        super().__init__(profile)
        args = read_args(_Args, given)
        self._scope = args.scope()
        self._hardness = {each == "DoNotSchedule" for each in args.constraints} or {True}
        self._barren: dict[Row, int] = {}
        """The nodes on which the last pass found no such constraint, with their rows' versions."""
        self.forget()

    def forget(self) -> None:
        self._groups: dict[tuple[Spread, _Division], _Group] = {}
        self._divisions: dict[tuple[object, ...], _Division] = {}
        self._watching: dict[str, SelectorIndex[_Group]] = {}

    def survey(self) -> Iterator[None]:
        carried: dict[Shape, list[_Group]] = {}
        was_barren, self._barren = self._barren, {}
        for row in self.profile.area.rows:
            if was_barren.get(row) == row.version:
                self._barren[row] = row.version
                continue
            if not any(map(self._is_constrained, row.occupants)):
                self._barren[row] = row.version
                self.effort.spent += len(row.occupants)
                yield
                continue
            for occupant in self.occupancy.staying_on(row, attrgetter("spreads")):
                shape = occupant.shape
                if occupant.pod in self._scope:
                    if shape not in carried:
                        carried[shape] = self._groups_of(shape)
                    for group in carried[shape]:
                        group.carriers.append(occupant)
            yield

    def balance(self, nodes: Sequence[Node]) -> Steps:
        for group in self._groups.values():
            yield from self._even_out(group)
            yield
        return None

    def forbids(self, occupant: PlacedPod, but: _Group | None = None) -> Mask | None:
        identity, pod_counts = occupant.shape.identity, self.ledger.pod_counts
        index = self._watching.get(identity.namespace)
        forbidden = [
            self._worsening(group, occupant)
            for group in (index.candidates(identity.labels) if index else ())
            if group is not but and pod_counts.includes(group.spread.peers, identity)
        ]
        return np.logical_or.reduce(forbidden) if forbidden else None

    def _is_constrained(self, occupant: Occupant) -> bool:
        spreads = occupant.shape.spreads
        return bool(spreads) and any(each.is_hard in self._hardness for each in spreads)

    def _even_out(self, group: _Group) -> Iterator[None]:
        counts, skew = self._counts(group), group.spread.max_skew
        if np.ptp(counts[1:]) <= skew:
            return
        untried: dict[int, list[PlacedPod]] = {}
        for occupant in sorted(group.carriers, key=_readiest, reverse=True):
            untried.setdefault(int(group.division.of_row[occupant.row.index]), []).append(occupant)
        untried.pop(0, None)
        self.effort.spent += 3 * len(group.carriers)
        while untried:
            domains = np.fromiter(untried, np.int64)
            fullest = int(domains[np.argmax(counts[domains])])
            if counts[fullest] - counts[1:].min() <= skew:
                return
            occupant = untried[fullest].pop()
            if not untried[fullest]:
                del untried[fullest]
            if occupant.charged.seen_soon:
                self.evictor.attempt(self._wish(group, occupant, counts))
                yield
                counts = self._counts(group)

    def _wish(self, group: _Group, occupant: PlacedPod, counts: Ints) -> Wish:
        of_row = group.division.of_row
        here, there = counts[of_row[occupant.row.index]], counts[of_row]
        allowed = (of_row > 0) & (there <= here - 2)
        if (forbidden := self.forbids(occupant, but=group)) is not None:
            allowed &= ~forbidden
        spread, skew = group.spread, np.ptp(counts[1:])
        reason = f"the skew over {spread.topology_key} is {skew}, above {spread.max_skew}"
        return Wish(occupant.pod, reason, allowed, -there)

    def _worsening(self, group: _Group, occupant: PlacedPod) -> Mask:
        """Return the nodes on which the pod would push the skew past its limit, or further past."""
        counts, of_row = self._counts(group), group.division.of_row
        before, source = np.ptp(counts[1:]), of_row[occupant.row.index]
        counts[source] -= 1
        fewest, most = counts[1:].min(), counts[1:].max()
        is_only_emptiest = (counts == fewest) & (np.count_nonzero(counts[1:] == fewest) == 1)
        after = np.maximum(most, counts + 1) - (fewest + is_only_emptiest)
        after[0] = most - fewest
        is_uphill = counts > counts[source]
        is_uphill[0] = False
        worse: Mask = (after > group.spread.max_skew) & (
            (after > before) | (is_uphill & (source > 0))
        )
        return worse[of_row]

    def _counts(self, group: _Group) -> Ints:
        ledger, division = self.ledger, group.division
        if len(division.of_row) != ledger.nodes.size:
            division.of_row = grown(division.of_row, ledger.nodes.size)
        rows = ledger.pod_counts.selected((group.spread.peers,)).rows[View.SOON]
        self.effort.spent += 20 + len(rows)
        counts = np.zeros(division.size, np.int64)
        np.add.at(counts, division.of_row[list(rows)], np.fromiter(rows.values(), np.int64))
        return counts

    def _groups_of(self, shape: Shape) -> list[_Group]:
        groups = []
        for spread in shape.spreads:
            self.effort.spent += 3
            if spread.is_hard not in self._hardness or not spread.counts_itself:
                continue
            division = self._division(spread, shape.rules)
            if division.size <= 2:
                continue
            group = self._groups.get((spread, division))
            if group is None:
                group = self._groups[spread, division] = _Group(spread, division)
                index = self._watching.setdefault(shape.identity.namespace, SelectorIndex())
                index.add(spread.peers.selector, group)
            groups.append(group)
        return groups

    def _division(self, spread: Spread, rules: NodeRules) -> _Division:
        key = (spread.topology_key, spread.honours_affinity, spread.honours_taints, rules)
        if key not in self._divisions:
            nodes, counted = self.ledger.nodes, self.profile.area.mask()
            if spread.honours_affinity:
                counted &= selected_by(nodes, rules)
            if spread.honours_taints:
                counted &= ~tainted_against(nodes, rules)
            values = nodes.label(spread.topology_key).of_row * counted
            used = np.zeros(values.max() + 1, np.bool_)
            used[values] = used[0] = True
            self._divisions[key] = _Division((np.cumsum(used) - 1)[values], int(used.sum()))
            self.effort.spent += 60
        return self._divisions[key]


def _readiest(occupant: PlacedPod) -> tuple[bool, tuple[int, int, bool]]:
    rules = occupant.shape.rules
    is_tied = rules.selector.requirements or rules.affinity.required or rules.affinity.preferred
    return bool(is_tied), eviction_order(occupant.pod)
