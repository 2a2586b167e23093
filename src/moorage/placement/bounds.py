"""The most of a unit's pods that each domain could take, worked out without placing any."""

from collections.abc import Callable, Hashable

import numpy as np

from moorage.ledger.arrays import Floats, Ints
from moorage.placement.applicant import Applicant, Scope
from moorage.placement.placer import Placer
from moorage.placement.units import PodSet, Unit

Room = Callable[[str], Floats | Ints]
"""How much of a resource each node has to give."""

_MOST_SORTS = 32


class Bounds:
    """For a unit that takes no holds. A bound may be too high, but is never too low."""

    def __init__(self, placer: Placer, unit: Unit, scope: Scope, room: Room) -> None:
        self._placer = placer
        self._scope = scope
        self._give = room
        self._rooms: dict[str, Floats] = {}
        alike: dict[Hashable, list[PodSet]] = {}
        for each in unit.pod_sets:
            shape = each.who.shape
            alike.setdefault((shape.row_key, shape.scheduler_name, shape.stances), []).append(each)
        sorts = [(sum(each.size for each in sets), sets) for sets in alike.values()]
        sorts.sort(key=lambda each: -each[0])
        self._sorts = [(size, self._slots(sets)) for size, sets in sorts[:_MOST_SORTS]]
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

    def _slots(self, sets: list[PodSet]) -> Floats:
        who = sets[0].who
        profile = self._placer.profile(who.shape)
        most = 1 if who.shape.ports and profile.checks_ports else sum(each.size for each in sets)
        slots: Floats = np.where(profile.sheets.eligible(who, self._scope), float(most), 0.0)
        for key in self._shunned_keys(who, sets):
            labelled = self._placer.ledger.nodes.label(key).of_row > 0
            slots[labelled] = np.minimum(slots[labelled], 1)
        for name, amount in profile.checked(who.shape).items():
            slots = np.minimum(slots, np.floor(self._room(name) / amount + 1e-9))
        return slots

    def _shunned_keys(self, who: Applicant, sets: list[PodSet]) -> list[str]:
        """The labels in whose domains no two of these pods can be together."""
        includes = self._placer.ledger.census.includes
        return [
            stance.topology_key
            for stance in who.shape.stances
            if stance.kind == "forbid"
            and self._placer.profile(who.shape).checks_pod_affinity
            and all(includes(stance.peers, each.who.shape.identity) for each in sets)
        ]


def least_in_all(placer: Placer, unit: Unit) -> dict[str, int]:
    """What the unit's minimum asks for in sum, at the least."""
    asks = [(placer.profile(s.who.shape).checked(s.who.shape), s.size) for s in unit.pod_sets]
    totals = {}
    for name in dict.fromkeys(name for asked, _ in asks for name in asked):
        total, left = 0, unit.needed
        for amount, size in sorted((asked.get(name, 0), size) for asked, size in asks):
            total, left = total + amount * min(size, left), max(0, left - size)
        totals[name] = total
    return totals
