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
from moorage.reservations.matching.owners import OwnerEntry, traits
from moorage.reservations.state import ReservationState

Level = tuple[tuple[str, int, int], ...]
"""Each resource's name, size and use."""

_Ranked = Iterator[tuple[tuple[float, int], ReservationState]]
_RANK, _STATE = itemgetter(0), itemgetter(1)


class OwnerGroup:
    """The Reservations that have the same `owners`, ranked by order and level."""

    __slots__ = ("levels", "orders", "owners", "states", "with_terms")

    def __init__(self, owners: tuple[OwnerEntry, ...]) -> None:
        self.owners = owners
        self.states: dict[ReservationState, tuple[float, Level] | None] = {}
        """Where each is ranked; `None` while it is taken."""
        self.with_terms: dict[ReservationState, None] = {}
        self.orders: list[float] = []
        self.levels: dict[float, dict[Level, dict[ReservationState, int]]] = {}
        """With the number of members that each had when it was ranked."""

    def rank(self, state: ReservationState) -> None:
        self.unrank(state)
        if state.is_taken or state.hold is None:
            return
        order, level = self.states[state] = state.spec.order, _level(state)
        if order not in self.levels:
            insort(self.orders, order)
            self.levels[order] = {}
        self.levels[order].setdefault(level, {})[state] = len(state.hold.members)

    def unrank(self, state: ReservationState) -> None:
        place, self.states[state] = self.states.get(state), None
        if place is not None:
            order, level = place
            levels = self.levels[order]
            del levels[level][state]
            if not levels[level]:
                del levels[level]
            if not levels:
                del self.levels[order], self.orders[bisect_left(self.orders, order)]

    def ranked(self, requests: Mapping[str, int]) -> _Ranked:
        for order in self.orders:
            scored = [(_fullness(each, requests), of) for each, of in self.levels[order].items()]
            scored.sort(key=_RANK, reverse=True)
            # Inside a transaction, earlier members of a unit may have filled one up.
            demoted: list[tuple[int, ReservationState]] = []
            for score, states in scored:
                for state, members in states.items():
                    assert state.hold is not None
                    actual = score
                    if len(state.hold.members) != members:
                        actual = _fullness(_level(state), requests)
                    if actual >= score:
                        yield (order, -actual), state
                    else:
                        demoted.append((actual, state))
            for score, state in sorted(demoted, key=_RANK, reverse=True):
                yield (order, -score), state


class Directory:
    """The Available Reservations, by name and by who owns them."""

    def __init__(self) -> None:
        self.by_name: dict[str, ReservationState] = {}
        self._groups: dict[tuple[OwnerEntry, ...], OwnerGroup] = {}
        self._group_of: dict[ReservationState, OwnerGroup] = {}
        self._index: SelectorIndex[OwnerGroup] = SelectorIndex()

    def add(self, state: ReservationState) -> None:
        self.remove(state)
        owners = state.spec.owners
        group = self._groups.get(owners)
        if group is None:
            group = self._groups[owners] = OwnerGroup(owners)
            for owner in owners:
                self._index.add(owner.clues, group)
        self._group_of[state] = group
        self.by_name[state.ref.name] = state
        group.rank(state)
        if state.hold is not None and state.hold.shape.affinity_terms:
            group.with_terms[state] = None

    def remove(self, state: ReservationState) -> None:
        if (group := self._group_of.pop(state, None)) is None:
            return
        group.unrank(state)
        group.with_terms.pop(state, None)
        del group.states[state], self.by_name[state.ref.name]
        if not group.states:
            del self._groups[group.owners]
            for owner in group.owners:
                self._index.remove(owner.clues, group)

    def note_use(self, state: ReservationState) -> None:
        if (group := self._group_of.get(state)) is not None:
            group.rank(state)

    def owned_by(self, pod: Pod) -> list[OwnerGroup]:
        if not (self._groups and (candidates := self._index.candidates(traits(pod)))):
            return []
        return list({each: None for each in candidates for owner in each.owners if owner.fits(pod)})


def best_first(groups: list[OwnerGroup], requests: Mapping[str, int]) -> Iterator[ReservationState]:
    """Yield the groups' Reservations by the order label, and then the fullest first."""
    if len(groups) == 1:
        return map(_STATE, groups[0].ranked(requests))
    return map(_STATE, heapq.merge(*(each.ranked(requests) for each in groups), key=_RANK))


def _level(state: ReservationState) -> Level:
    hold = state.hold
    assert hold is not None
    inner = [occupant.charged.now for occupant in hold.within()]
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
