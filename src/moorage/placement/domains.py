"""Job-level affinity: tries a unit in one topology domain after another."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from moorage.cluster.gang_rules import Topology
from moorage.ledger.arrays import Floats, Ints
from moorage.ledger.ledger import Ledger
from moorage.ledger.nodes import Row
from moorage.placement.applicant import ANYWHERE, Scope
from moorage.placement.bounds import Bounds, Room
from moorage.placement.placer import Placer
from moorage.placement.units import C, Find, PodSet, Seat, Shortfall, Unit, place_unit

_UNSELECTED = "node(s) didn't match the pod group's node selector"


class Layout(NamedTuple):
    topology: Topology
    pins: Sequence[Row] = ()
    """The nodes of the members that have one already."""


class _Level(NamedTuple):
    """A division of the nodes. Domain 0 has those that are out; the rest are in order of trial."""

    keys: tuple[str, ...]
    of_row: Ints
    size: int


def place_in_domains(
    placer: Placer,
    unit: Unit,
    seat: Seat[C],
    scope: Scope,
    layout: Layout | None,
    *,
    finder: Callable[[], Find] | None = None,
    room: Room | None = None,
    known: Shortfall | None = None,
) -> list[tuple[PodSet, C]] | Shortfall:
    """Like `place_unit`, in the first domain that takes the whole minimum.

    `room` is what the nodes can give if that is more than is free. `known` is the last answer for
    this same unit: it is given again, with no pod placed, if just as many would fit at the most.
    """
    if layout is None and unit.needed == 1:
        return place_unit(placer, unit, seat, scope, finder)
    ledger = placer.ledger
    levels = _levels(ledger, layout, scope)
    bounds = None
    if not any(each.scope or placer.access.to(each.who, scope) for each in unit.pod_sets):
        bounds = Bounds(placer, unit, scope, room or (lambda n: ledger.columns[n].room(scope.view)))
    shortfalls = []
    for level in levels:
        most = bounds.by_domain(level.of_row, level.size) if bounds else np.full(level.size, np.inf)
        most[0] = -1
        for domain in np.flatnonzero(most >= unit.needed).tolist():
            placed = place_unit(placer, unit, seat, _within(ledger, scope, level, domain), finder)
            if not isinstance(placed, Shortfall):
                return placed
            shortfalls.append(placed)
    if shortfalls:
        best = max(reversed(shortfalls), key=lambda each: each.placed)
        if (
            layout is None
            and bounds
            and best.placed
            and (keys := _shared_keys(ledger, unit, scope))
        ):
            # The first member chose the domain for all of them, and may have chosen a small one.
            together = Layout(Topology(keys))
            placed = place_in_domains(placer, unit, seat, scope, together, finder=finder, room=room)
            return best if isinstance(placed, Shortfall) else placed
        return best
    if known is not None and known.placed == most.max():
        return known
    # It fits nowhere. Try the roomiest domain all the same, to say what stops it there.
    roomiest = _within(ledger, scope, levels[-1], int(most.argmax()))
    return place_unit(placer, unit, seat, roomiest, finder)


def required_domains(ledger: Ledger, layout: Layout | None, scope: Scope) -> Ints:
    """Each node's domain, numbered in the order of trial; 0 for one that the unit may not use."""
    return _levels(ledger, layout, scope)[-1].of_row


def is_kept_by(ledger: Ledger, layout: Layout, rows: Sequence[Row]) -> bool:
    """Whether these nodes are all in one domain that the unit may use."""
    domains = required_domains(ledger, layout, ANYWHERE)[[row.index for row in rows]]
    return bool(domains.min() == domains.max() != 0)


def most_in_a_domain(ledger: Ledger, topology: Topology | None, by_row: Floats) -> float:
    """The largest sum over the nodes of one required domain."""
    if topology is None:
        return float(by_row.sum())
    level = _levels(ledger, Layout(topology._replace(preferred=())), ANYWHERE)[-1]
    return float(np.bincount(level.of_row, by_row, level.size)[1:].max(initial=0))


def _shared_keys(ledger: Ledger, unit: Unit, scope: Scope) -> tuple[str, ...]:
    """The keys by which all members need to be near one another, having nobody else to be near."""
    pod_counts, shapes = ledger.pod_counts, [each.who.shape for each in unit.pod_sets]
    return tuple(
        term.topology_key
        for term in shapes[0].affinity_terms
        if term.kind == "require"
        and all(
            term in s.affinity_terms and pod_counts.includes(term.peers, s.identity) for s in shapes
        )
        and not pod_counts.selected((term.peers,)).rows[scope.view]
    )


def _within(ledger: Ledger, scope: Scope, level: _Level, domain: int) -> Scope:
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


def _levels(ledger: Ledger, layout: Layout | None, scope: Scope) -> list[_Level]:
    """The finest first, and last that of the required keys."""
    nodes = ledger.nodes
    inside = nodes.open_to(with_ordered=scope.with_ordered)
    if scope.among is not None:
        inside &= scope.among
    if layout is None:
        return [_Level((), inside.astype(np.int64), 2)]
    topology = layout.topology
    if topology.selector is not None:
        inside &= nodes.matching_any(topology.selector)
    pins = [row.index for row in layout.pins]
    required = [nodes.label(key).of_row for key in topology.required]
    if (pin := next((i for i in pins if all(each[i] for each in required)), None)) is not None:
        for values in required:
            inside &= values == values[pin]
    levels = [_Level((), inside.astype(np.int64), 2)]
    for keys in (topology.required, *((key,) for key in topology.preferred)):
        levels.append(_divided(ledger, levels[-1], keys, topology, pins) if keys else levels[-1])
    return levels[:0:-1]


def _divided(
    ledger: Ledger, parent: _Level, keys: tuple[str, ...], topology: Topology, pins: list[int]
) -> _Level:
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
    return _Level((*parent.keys, *keys), of_row, len(first) + 1)


def _by_name(ledger: Ledger, key: str) -> Ints:
    """Each node's value of the label as its place in the alphabet, or 0 if it has none."""
    label = ledger.nodes.label(key)
    ranks = np.zeros(len(label.numbers), np.int64)
    named = sorted((value, number) for value, number in label.numbers.items() if value is not None)
    ranks[[number for _, number in named]] = np.arange(1, len(named) + 1)
    return ranks[label.of_row]
