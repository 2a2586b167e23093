"""Upper bounds on how many of a unit's pods fit, worked out without placing any."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from moorage.ledger.arrays import Floats, Ints, Mask
from moorage.placement.applicant import Applicant, Scope
from moorage.placement.placer import Placer
from moorage.placement.units import PodSet, Unit

Room = Callable[[str], Floats | Ints]
"""How much of a resource each node has to give."""

_MOST_SORTS = 32
_ANY_NUMBER = 1e9


class AlikePods(NamedTuple):
    """Pods of a unit that every node judges alike."""

    who: Applicant
    shunned_keys: tuple[str, ...]
    """The labels in whose domains no two of them can be together."""


class Bounds:
    """The most of a unit's pods that each topology domain could take.

    For a unit that takes no holds. A bound may be too high, but is never too low.
    """

    def __init__(
        self, placer: Placer, unit: Unit, scope: Scope, room: Room, *, is_free_room: bool = False
    ) -> None:
        """With `is_free_room` nobody is to leave, so that only free devices count."""
        self._give = room
        self._rooms: dict[str, Floats] = {}
        sorts = sorts_of(placer, unit)
        self._sorts = [
            (size, slots_of(placer, sort, scope, self._room, is_free_room=is_free_room))
            for size, sort in sorts[:_MOST_SORTS]
        ]
        self._others = sum(size for size, _ in sorts[_MOST_SORTS:])
        self._needed = unit.needed
        self._in_all = least_in_all(placer, unit)

    def by_domain(self, of_row: Ints, count: int) -> Floats:
        most = np.full(count, float(self._others))
        for size, slots in self._sorts:
            most += np.minimum(np.bincount(of_row, slots, count), size)
        for name, amount in self._in_all.items():
            is_short = np.bincount(of_row, self._room(name), count) < amount * (1 - 1e-9)
            most[is_short] = np.minimum(most[is_short], self._needed - 1)
        return most

    def _room(self, name: str) -> Floats:
        if name not in self._rooms:
            self._rooms[name] = np.maximum(self._give(name), 0.0)
        return self._rooms[name]


def sorts_of(placer: Placer, unit: Unit) -> list[tuple[int, AlikePods]]:
    """Group the unit's pods into sorts, each with its count, the commonest first."""
    alike: dict[Hashable, list[PodSet]] = {}
    for each in unit.pod_sets:
        shape = each.who.shape
        alike.setdefault((shape.row_key, shape.scheduler_name, shape.affinity_terms), []).append(
            each
        )
    sorts = [
        (sum(each.size for each in sets), AlikePods(sets[0].who, _shunned_keys(placer, sets)))
        for sets in alike.values()
    ]
    return sorted(sorts, key=lambda each: -each[0])


def slots_of(
    placer: Placer, sort: AlikePods, scope: Scope, room: Room, *, is_free_room: bool = False
) -> Floats:
    """The most of these pods that each node could take."""
    who = sort.who
    profile = placer.profile(who.shape)
    most = 1.0 if who.shape.ports and profile.checks_ports else _ANY_NUMBER
    slots: Floats = np.where(profile.cache.eligible(who, scope), most, 0.0)
    for key in sort.shunned_keys:
        labelled = placer.ledger.nodes.label(key).of_row > 0
        slots[labelled] = np.minimum(slots[labelled], 1)
    for name, amount in profile.checked(who.shape).items():
        slots = np.minimum(slots, np.floor(room(name) / amount + 1e-9))
    if is_free_room and (plenty := placer.devices.plenty(who, scope.view)) is not None:
        slots = np.minimum(slots, np.floor(plenty + 1e-9))
    return np.maximum(slots, 0.0)


def most_pods(
    placer: Placer, pod_set: PodSet, scope: Scope, room: Room, among: Mask | None = None
) -> int:
    """Return an upper bound on how many of the set's pods fit, by labels, taints and room."""
    who, profile = pod_set.who, placer.profile(pod_set.who.shape)
    usable = profile.cache.eligible(who, scope)
    slots = (usable if among is None else usable & among) * float(pod_set.size)
    for name, amount in profile.checked(who.shape).items():
        slots = np.minimum(slots, np.maximum(room(name), 0) // amount)
    return int(slots.sum())


def _shunned_keys(placer: Placer, sets: list[PodSet]) -> tuple[str, ...]:
    includes, shape = placer.ledger.pod_counts.includes, sets[0].who.shape
    return tuple(
        term.topology_key
        for term in shape.affinity_terms
        if term.kind == "forbid"
        and placer.profile(shape).checks_pod_affinity
        and all(includes(term.peers, each.who.shape.identity) for each in sets)
    )


def least_in_all(placer: Placer, unit: Unit) -> dict[str, int]:
    """What the unit's minimum asks for in sum, at the least."""
    alike: dict[Hashable, list[PodSet]] = {}
    for each in unit.pod_sets:
        alike.setdefault((each.who.shape.row_key, each.who.shape.scheduler_name), []).append(each)
    shapes = [(sets[0].who.shape, sum([each.size for each in sets])) for sets in alike.values()]
    asks = [(placer.profile(shape).checked(shape), size) for shape, size in shapes]
    totals, needed = {}, unit.needed
    for name in dict.fromkeys(name for asked, _ in asks for name in asked):
        total, left = 0, needed
        for amount, size in sorted((asked.get(name, 0), size) for asked, size in asks):
            total, left = total + amount * min(size, left), max(0, left - size)
        totals[name] = total
    return totals
