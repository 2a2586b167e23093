"""Finds a pod's reservations, best first, without looking at the others.

Reservations with the same `owners` form a group, which one match serves. Within it, those of
the same order, size and use form a level, which one score serves.
"""

import heapq
from bisect import bisect_left, insort
from collections.abc import Iterator, Mapping
from operator import itemgetter

from moorage.cluster.selector_index import SelectorIndex
from moorage.kube.pod import Pod
from moorage.kube.quantity import PODS
from moorage.reservations.booking import Booking
from moorage.reservations.owners import Owner, traits

Level = tuple[tuple[str, int, int], ...]
"""Each resource's name, size and use."""

_Ranked = Iterator[tuple[tuple[float, int], Booking]]
_RANK, _BOOKING = itemgetter(0), itemgetter(1)


class OwnerGroup:
    __slots__ = ("bookings", "levels", "orders", "owners", "with_stances")

    def __init__(self, owners: tuple[Owner, ...]) -> None:
        self.owners = owners
        self.bookings: dict[Booking, tuple[float, Level] | None] = {}
        """Where each is ranked; `None` while it is taken."""
        self.with_stances: dict[Booking, None] = {}
        self.orders: list[float] = []
        self.levels: dict[float, dict[Level, dict[Booking, int]]] = {}
        """With the number of members that each had when it was ranked."""

    def rank(self, booking: Booking) -> None:
        self.unrank(booking)
        if booking.is_taken or booking.hold is None:
            return
        order, level = self.bookings[booking] = booking.spec.order, _level(booking)
        if order not in self.levels:
            insort(self.orders, order)
            self.levels[order] = {}
        self.levels[order].setdefault(level, {})[booking] = len(booking.hold.members)

    def unrank(self, booking: Booking) -> None:
        place, self.bookings[booking] = self.bookings.get(booking), None
        if place is not None:
            order, level = place
            levels = self.levels[order]
            del levels[level][booking]
            if not levels[level]:
                del levels[level]
            if not levels:
                del self.levels[order], self.orders[bisect_left(self.orders, order)]

    def ranked(self, requests: Mapping[str, int]) -> _Ranked:
        for order in self.orders:
            scored = [(_fullness(each, requests), of) for each, of in self.levels[order].items()]
            scored.sort(key=_RANK, reverse=True)
            # Inside a transaction, earlier members of a unit may have filled one up.
            demoted: list[tuple[int, Booking]] = []
            for score, bookings in scored:
                for booking, members in bookings.items():
                    assert booking.hold is not None
                    actual = score
                    if len(booking.hold.members) != members:
                        actual = _fullness(_level(booking), requests)
                    if actual >= score:
                        yield (order, -actual), booking
                    else:
                        demoted.append((actual, booking))
            for score, booking in sorted(demoted, key=_RANK, reverse=True):
                yield (order, -score), booking


class Directory:
    """Of the Available reservations."""

    def __init__(self) -> None:
        self.by_name: dict[str, Booking] = {}
        self._groups: dict[tuple[Owner, ...], OwnerGroup] = {}
        self._group_of: dict[Booking, OwnerGroup] = {}
        self._index: SelectorIndex[OwnerGroup] = SelectorIndex()

    def add(self, booking: Booking) -> None:
        self.remove(booking)
        owners = booking.spec.owners
        group = self._groups.get(owners)
        if group is None:
            group = self._groups[owners] = OwnerGroup(owners)
            for owner in owners:
                self._index.add(owner.clues, group)
        self._group_of[booking] = group
        self.by_name[booking.ref.name] = booking
        group.rank(booking)
        if booking.hold is not None and booking.hold.shape.stances:
            group.with_stances[booking] = None

    def remove(self, booking: Booking) -> None:
        if (group := self._group_of.pop(booking, None)) is None:
            return
        group.unrank(booking)
        group.with_stances.pop(booking, None)
        del group.bookings[booking], self.by_name[booking.ref.name]
        if not group.bookings:
            del self._groups[group.owners]
            for owner in group.owners:
                self._index.remove(owner.clues, group)

    def note_use(self, booking: Booking) -> None:
        if (group := self._group_of.get(booking)) is not None:
            group.rank(booking)

    def owned_by(self, pod: Pod) -> list[OwnerGroup]:
        if not (self._groups and (candidates := self._index.candidates(traits(pod)))):
            return []
        return list({each: None for each in candidates for owner in each.owners if owner.fits(pod)})


def best_first(groups: list[OwnerGroup], requests: Mapping[str, int]) -> Iterator[Booking]:
    """By the order label, and then the fullest."""
    if len(groups) == 1:
        return map(_BOOKING, groups[0].ranked(requests))
    return map(_BOOKING, heapq.merge(*(each.ranked(requests) for each in groups), key=_RANK))


def _level(booking: Booking) -> Level:
    hold = booking.hold
    assert hold is not None
    inner = [claim.charged.now for claim in hold.within()]
    return tuple(
        (name, amount, sum(each.get(name, 0) for each in inner))
        for name, amount in hold.shape.requests.items()
        if name != PODS
    )


def _fullness(level: Level, requests: Mapping[str, int]) -> int:
    total = 0
    for name, size, used in level:
        if (wanted := used + requests.get(name, 0)) <= size:
            total += 100 * wanted // size
    return total // len(level) if level else 0
