"""Divides the nodes into the domains of a unit's topology, such as racks, in order of trial."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from moorage.cluster.gang_rules import Topology
from moorage.cluster.trees import Gathering, Part
from moorage.ledger.arrays import Floats, Ints, Mask
from moorage.ledger.ledger import Ledger
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Occupant
from moorage.placement.applicant import ANYWHERE, Scope
from moorage.placement.units import PodSet, Unit

_UNSELECTED = "node(s) didn't match the pod group's node selector"


class DomainLevel(NamedTuple):
    """A division of the nodes. Domain 0 has those that are out; the rest are in order of trial."""

    keys: tuple[str, ...]
    of_row: Ints
    size: int


def required_domains(ledger: Ledger, unit: Unit) -> Ints:
    """Return each node's domain, numbered in the order of trial; 0 if the unit may not use it."""
    topology = unit.topology
    if topology and topology.parts and not topology.has_outer_domain:
        first = topology.parts[0]
        if all(each.key in first.keys for each in unit.pod_sets):
            topology = Topology(gathering=first.gathering)
    return levels_of(ledger, topology, unit.pins, unit.scope)[-1].of_row


def elsewhere(ledger: Ledger, unit: Unit, rows: Iterable[Row]) -> Unit | None:
    """Return the unit, barred from the required domains of these nodes in its tree as well.

    `None` if it requires no level of a tree, so that there is no other domain to weigh.
    """
    topology = unit.topology or Topology()
    if (asked := next((each for each in topology.gatherings if each.required), None)) is None:
        return None
    of_row = ledger.trees.of(asked.tree).of_row(asked.required)
    used = np.flatnonzero(np.isin(of_row, of_row[[row.index for row in rows]]))
    if not len(used):
        return None
    return unit._replace(topology=topology._replace(avoided=(*topology.avoided, *used.tolist())))


def is_gathered(ledger: Ledger, unit: Unit, seats: Sequence[tuple[PodSet, Occupant]]) -> bool:
    """Whether seats that no search in a tree chose keep the unit's required levels and slices."""
    topology = unit.topology or Topology()
    parts = list(topology.parts)
    if topology.gathering:
        keys, pins = (each.key for each, _ in seats), (row.index for row in unit.pins)
        parts.append(Part(tuple(keys), topology.gathering, pins=tuple(pins)))
    for part in parts:
        index, own = ledger.trees.of(part.gathering.tree), frozenset(part.keys)
        rows = [seat.row.index for e, seat in seats if e.key in own for _ in range(seat.pods)]
        rows += part.pins
        domains = index.of_row(part.gathering.required)[rows]
        if part.gathering.exclusive:
            return False  # Only the search looks at who else is in a domain.
        if rows and not domains.min() == domains.max() != 0:
            return False
        for depth, size in part.gathering.slices:
            if np.count_nonzero(np.bincount(index.of_row(depth)[rows]) % size) > (
                len(rows) % size > 0
            ):
                return False
    return True


def is_kept_by(ledger: Ledger, unit: Unit, rows: Sequence[Row]) -> bool:
    """Whether these nodes are all in one domain that the unit's topology allows."""
    if unit.topology is None or not rows:
        return True
    of_row = levels_of(ledger, unit.topology, unit.pins, ANYWHERE)[-1].of_row
    domains = of_row[[row.index for row in rows]]
    return bool(domains.min() == domains.max() != 0)


def most_in_a_domain(ledger: Ledger, topology: Topology | None, by_row: Floats) -> float:
    """Return the largest sum over the nodes of one required domain."""
    if topology is None:
        return float(by_row.sum())
    level = levels_of(ledger, topology._replace(preferred=()), (), ANYWHERE)[-1]
    return float(np.bincount(level.of_row, by_row, level.size)[1:].max(initial=0))


def within(ledger: Ledger, scope: Scope, level: DomainLevel, domain: int) -> Scope:
    """Narrow the scope to one domain, with the reason that the other nodes will give."""
    among = level.of_row == (domain or -1)
    if not level.keys:
        is_narrowed = scope.among is None and (among < ledger.nodes.present).any()
        outside = _UNSELECTED if is_narrowed else scope.outside
        return scope._replace(among=among, outside=outside)
    if not domain:
        lacking = f"node(s) were in no domain of {', '.join(level.keys)} that the pod group may use"
        return scope._replace(among=among, outside=lacking)
    labels = ledger.nodes[int(among.argmax())].node.metadata.labels
    name = ", ".join(f"{key}={labels[key]}" for key in level.keys)
    return scope._replace(among=among, outside=f"node(s) were outside the domain {name}")


def levels_of(
    ledger: Ledger, topology: Topology | None, pinned: Sequence[Row], scope: Scope
) -> list[DomainLevel]:
    """Divide the nodes by a topology: the finest level first, the required one last."""
    nodes = ledger.nodes
    inside = nodes.open_to(with_ordered=scope.with_ordered)
    if scope.among is not None:
        inside &= scope.among
    if topology is None:
        return [DomainLevel((), inside.astype(np.int64), 2)]
    if topology.gathering is not None:
        return _levels_in_tree(ledger, topology.gathering, pinned, inside)
    if topology.selector is not None:
        inside &= nodes.matching_any(topology.selector)
    pins = [row.index for row in pinned]
    required = [nodes.label(key).of_row for key in topology.required]
    if (pin := next((i for i in pins if all(each[i] for each in required)), None)) is not None:
        for values in required:
            inside &= values == values[pin]
    levels = [DomainLevel((), inside.astype(np.int64), 2)]
    for keys in (topology.required, *((key,) for key in topology.preferred)):
        levels.append(_divided(ledger, levels[-1], keys, topology, pins) if keys else levels[-1])
    return levels[:0:-1]


def _levels_in_tree(
    ledger: Ledger, asked: Gathering, pinned: Sequence[Row], inside: Mask
) -> list[DomainLevel]:
    index = ledger.trees.of(asked.tree)
    required = index.of_row(asked.required)
    if pins := [domain for row in pinned if (domain := required[row.index])]:
        inside = inside & (required == pins[0])
    return [
        DomainLevel((), index.of_row(depth) * inside, len(index.parents[depth]) + 1)
        for depth in range(min(asked.start, index.depth), asked.required - 1, -1)
    ]


def _divided(
    ledger: Ledger, parent: DomainLevel, keys: tuple[str, ...], topology: Topology, pins: list[int]
) -> DomainLevel:
    values = [_by_name(ledger, key) for key in keys]
    rows = np.flatnonzero(np.minimum.reduce([parent.of_row, *values]))
    domain = parent.of_row[rows]
    for each in values:
        _, first, domain = np.unique(
            domain * (each.max(initial=0) + 1) + each[rows], return_index=True, return_inverse=True
        )
    is_pinned = np.bincount(domain, np.isin(rows, pins), len(first)) > 0
    sums: list[Floats | Ints] = []
    for resource, by_available, is_descending in topology.sortings:
        column = ledger.columns[resource]
        amounts = np.maximum(column.left, 0) if by_available else column.capacity
        sums.append(np.bincount(domain, amounts[rows], len(first)) * (-1 if is_descending else 1))
    # The sort is stable, so equal domains stay in the order of their names.
    order = np.lexsort([*reversed(sums), ~is_pinned, parent.of_row[rows[first]]])
    of_row = np.zeros_like(parent.of_row)
    of_row[rows] = order.argsort()[domain] + 1
    return DomainLevel((*parent.keys, *keys), of_row, len(first) + 1)


def _by_name(ledger: Ledger, key: str) -> Ints:
    """Each node's value of the label as its place in the alphabet, or 0 if it has none."""
    label = ledger.nodes.label(key)
    ranks = np.zeros(len(label.numbers), np.int64)
    named = sorted((value, number) for value, number in label.numbers.items() if value is not None)
    ranks[[number for _, number in named]] = np.arange(1, len(named) + 1)
    return ranks[label.of_row]
