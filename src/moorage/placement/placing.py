"""The one routine that places a unit, for every feature."""

from collections.abc import Callable

import numpy as np

from moorage.cluster.gang_rules import Topology
from moorage.ledger.affinity import AffinityTerm
from moorage.placement.fitting.attempts import place_within
from moorage.placement.fitting.blocks import block_size, run_size
from moorage.placement.fitting.bounds import Bounds, Room
from moorage.placement.fitting.domains import DomainLevel, levels_of, within
from moorage.placement.fitting.excess import past_a_limit
from moorage.placement.placer import Placer
from moorage.placement.refusal import Refusal
from moorage.placement.trees.seating import TreeSearch
from moorage.placement.units import C, Find, PodSet, Seat, Shortfall, Unit, spelled_out

_FEW_PODS = 32


def place_unit(
    placer: Placer,
    unit: Unit,
    seat: Seat[C],
    *,
    finder: Callable[[], Find] | None = None,
    room: Room | None = None,
    known: Shortfall | None = None,
    in_blocks: bool = False,
) -> list[tuple[PodSet, C]] | Shortfall:
    """Seat the unit's minimum in the first topology domain that takes all of it, or seat nobody.

    Domains are tried from the finest preferred level to the required one, skipping those that
    arithmetic shows to be too small. Pods with affinity only to one another, or that share a
    volume yet to be made, have a topology without saying so, and are tried in its domains too.

    A unit that asks something of a tree is shared out among its domains by `TreeSearch`.

    On success the occupants stay on the ledger; to only try, call this inside a transaction.
    `finder` gives each attempt something to use in place of `placer.find`. `room` is what the
    nodes can give, if that is more than is free. `known` is the last answer for this same unit,
    which is given again, with no pod placed, if just as many would fit at the most.
    With `in_blocks`, a seat of a wide unit may be for several pods, as `Occupant.pods` says.
    """
    ledger, scope = placer.ledger, unit.scope
    if (pod_sets := spelled_out(ledger, unit.pod_sets)) is not unit.pod_sets:
        unit = unit._replace(pod_sets=pod_sets)
    needed = unit.needed
    if unit.topology is None and needed <= 1:
        return place_within(placer, unit, seat, scope, finder)
    if (excess := past_a_limit(placer, unit)) is not None:
        return excess
    topology = unit.topology
    if topology and topology.gatherings and not topology.has_outer_domain:
        block = block_size(unit.pod_sets) if in_blocks else 1
        return TreeSearch(placer, unit, seat, scope, finder, room, block).run()
    if topology and topology.gathering and topology.gathering.slices:
        both = "unsupported: podCountMultiple beside a topology request of Kueue's; keep one"
        return Shortfall(0, needed, None, Refusal.because(both))
    return _place_by_domain(placer, unit, seat, finder, room, known, in_blocks=in_blocks)


def _place_by_domain(
    placer: Placer,
    unit: Unit,
    seat: Seat[C],
    finder: Callable[[], Find] | None,
    room: Room | None,
    known: Shortfall | None,
    *,
    in_blocks: bool,
) -> list[tuple[PodSet, C]] | Shortfall:
    ledger, scope, topology, needed = placer.ledger, unit.scope, unit.topology, unit.needed
    is_stranger = not any(each.scope or placer.access.to(each.who, scope) for each in unit.pod_sets)
    block = block_size(unit.pod_sets) if in_blocks else 1
    run = run_size(needed) if is_stranger and not in_blocks else 1

    def attempt(level: DomainLevel, domain: int) -> list[tuple[PodSet, C]] | Shortfall:
        narrowed = scope if unit.topology is None else within(ledger, scope, level, domain)
        if topology and topology.parts:
            return TreeSearch(placer, unit, seat, narrowed, finder, room, block).run()
        return place_within(placer, unit, seat, narrowed, finder, block, run)

    levels, bounds = levels_of(ledger, unit.topology, unit.pins, scope), None
    # A few pods that may go anywhere are placed sooner than bounded.
    is_few = topology is None and known is None and needed <= _FEW_PODS
    if is_stranger and not is_few:
        give = room or (lambda name: ledger.columns[name].room(scope.view))
        bounds = Bounds(placer, unit, scope, give, is_free_room=room is None and finder is None)
    shortfalls = []
    for level in levels:
        most = bounds.by_domain(level.of_row, level.size) if bounds else np.full(level.size, np.inf)
        most[0] = -1
        for domain in np.flatnonzero(most >= needed).tolist():
            if not isinstance(placed := attempt(level, domain), Shortfall):
                return placed
            shortfalls.append(placed)
    if not shortfalls:
        if known is not None and known.placed == most.max():
            return known
        # It fits nowhere. Try the roomiest domain all the same, to say what stops it there.
        return attempt(levels[-1], int(most.argmax()))
    best = max(reversed(shortfalls), key=lambda each: each.placed)
    if best.placed and (together := with_implied_topology(placer, unit)) is not unit:
        # The first member chose the domain for all of them, and may have chosen a small one.
        placed = place_unit(placer, together, seat, finder=finder, room=room, in_blocks=in_blocks)
        return best if isinstance(placed, Shortfall) else placed
    return best


def with_implied_topology(placer: Placer, unit: Unit) -> Unit:
    """Require of the unit the keys by which its pods must be near one another, having nobody else
    to be near, or sharing what is yet to be allocated. If there are none, return the same unit."""
    topology = unit.topology or Topology()
    # Only a leader may lack the term, so one of any two pod sets has it.
    terms = (term for each in unit.pod_sets[:2] for term in each.who.shape.affinity_terms)
    implied = [
        term.topology_key
        for term in dict.fromkeys(terms)
        if term.kind == "require" and _keeps_together(placer, unit, term)
    ]
    if pods := [(s.who, s.size) for s in unit.pod_sets if s.who.shape.needs_allocation]:
        for allocator in placer.allocators(pods[0][0].shape):
            implied += allocator.topology_keys(pods)
    keys = [key for key in dict.fromkeys(implied) if key not in topology.required]
    if not keys:
        return unit
    return unit._replace(topology=topology._replace(required=(*topology.required, *keys)))


def _keeps_together(placer: Placer, unit: Unit, term: AffinityTerm) -> bool:
    """Tell whether a required term has all of the unit's pods follow one another, or one leader."""
    counts, pod_sets = placer.ledger.pod_counts, unit.pod_sets
    leaders = [each for each in pod_sets if term not in each.who.shape.affinity_terms]
    return (
        sum(each.size for each in leaders) <= 1
        and all(placer.profile(each.who.shape).checks_pod_affinity for each in pod_sets)
        and all(counts.includes(term.peers, e.who.shape.identity) for e in leaders or pod_sets)
        and not counts.selected((term.peers,)).rows[unit.scope.view]
    )
