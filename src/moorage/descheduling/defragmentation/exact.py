"""Tries every set of one pod, then of two, and so on, for as long as its work allows."""

import math
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence

import numpy as np

from moorage.descheduling.defragmentation.dependants import depends_on_others
from moorage.descheduling.defragmentation.survey import CandidateDomain, Survey
from moorage.descheduling.defragmentation.trials import Hop, MoveTrials, Proposal
from moorage.descheduling.framework.evictor import Wish
from moorage.ledger.columns import View
from moorage.ledger.gpus import device_room, has_devices_free
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Hold, PlacedPod
from moorage.ledger.shape import Shape
from moorage.placement.applicant import AS_STRANGER, Applicant
from moorage.placement.placer import Spot
from moorage.placement.units import PodSet, bulk, spelled_out

_MOST_SETS = 100_000
"""Of one size. With more to go through, the work would run out before much of them was seen."""
_MOST_MEMBERS = 24
_MOST_MOVES = 24
_MOST_REFUGES = 64
_EFFORT_PER_SET = 20_000
_PLACING_EFFORT = 100


class Exact:
    """Finds the fewest moves that seat a unit in one domain.

    For each set of pods that arithmetic does not rule out, it seats the members in every way with
    those pods gone, and then looks for destinations for the pods, backtracking at each choice.
    """

    def __init__(
        self, trials: MoveTrials, survey: Survey, domain: CandidateDomain, until: int
    ) -> None:
        """The search gives up once the trials' work reaches `until`."""
        self._trials = trials
        self._survey = survey
        self._ledger = trials.ledger
        self._domain = domain
        self._until = until
        self._set_until = until
        self._unit = trials.unit
        self._slots: dict[tuple[Row, tuple[PlacedPod, ...]], list[int]] = {}
        self._refuges: dict[PlacedPod, tuple[Mapping[str, int], list[Row]]] = {}
        self._members: list[PodSet] = []
        self._hosts: list[Row] = []
        self._movers: list[PlacedPod] = []
        self._proposal = Proposal([], [])

    def run(self, fewer_than: int | None) -> Generator[None, None, Proposal | None]:
        if self._unit.needed > _MOST_MEMBERS:
            return None
        pod_sets = spelled_out(self._ledger, self._unit.pod_sets)
        members = [each for each in pod_sets for _ in range(each.size)]
        self._members = sorted(members, key=lambda each: bulk(each.who.shape), reverse=True)
        kinds = self._kinds()
        most = min(sum(map(len, kinds)), _MOST_MOVES if fewer_than is None else fewer_than - 1)
        as_it_is = [self._slots_on(row, ()) for row in self._domain.rows]
        slots = [sum(each) for each in zip(*as_it_is, strict=True)]
        for count in range(self._domain.fewest, min(most, _MOST_MOVES) + 1):
            if math.comb(len(kinds), min(count, len(kinds) // 2)) > _MOST_SETS:
                return None
            for movers in _sets_of(kinds, count, self._may_all_go):
                if self._trials.work >= self._until:
                    return None
                if (
                    movers is not None
                    and self._may_suffice(movers, slots)
                    and (found := self._try(movers))
                ):
                    return found
                yield
        return None

    def _kinds(self) -> list[list[PlacedPod]]:
        """List the pods that matter, with those that nothing tells apart in one list."""
        survey, gangs = self._survey, self._trials.gangs
        rows = survey.movable if survey.is_social else self._domain.rows
        occupants = [occupant for row in rows for occupant in survey.staying_on(row)]
        for shape in dict.fromkeys(each.who.shape for each in self._members):
            occupants += [occupant for occupant, _ in survey.feuds(shape)]
        kinds: dict[object, list[PlacedPod]] = {}
        for occupant in reversed(dict.fromkeys(occupants)):
            left = self._trials.mover.history.nodes_left(occupant.pod)
            whose = occupant.pod.metadata.uid if gangs.of(occupant.pod) or occupant.inside else left
            kinds.setdefault((occupant.row, occupant.shape, occupant.minors, whose), []).append(
                occupant
            )
        return list(kinds.values())[::-1]

    def _slots_on(self, row: Row, without: tuple[PlacedPod, ...]) -> list[int]:
        if (row, without) not in self._slots:
            self._trials.spend(3)
            sorts = self._survey.sorts.values()
            self._slots[row, without] = [self._survey.slots(each, row, without) for each in sorts]
        return self._slots[row, without]

    def _refuges_of(self, occupant: PlacedPod) -> tuple[Mapping[str, int], list[Row]]:
        """Return what a pod asks for, and the other nodes that have that free now.

        The nodes are left out if more than `_MOST_REFUGES` would have to be looked at.
        """
        if (found := self._refuges.get(occupant)) is None:
            shape, rows = occupant.shape, []
            profile = self._trials.placer.profile(shape)
            asks = profile.checked(shape)
            eligible = profile.cache.eligible(Applicant(occupant.pod, shape), AS_STRANGER)
            indexes = np.flatnonzero(eligible).tolist()
            if len(indexes) <= _MOST_REFUGES:
                self._trials.spend(2 + len(indexes))
                others = (
                    self._ledger.nodes[each] for each in indexes if each != occupant.row.index
                )
                rows = [row for row in others if all(_free(row, n) >= asks[n] for n in asks)]
            found = self._refuges[occupant] = (asks, rows)
        return found

    def _may_all_go(self, movers: Sequence[PlacedPod]) -> bool:
        """Tell whether the nodes that could take these pods have room for them in sum."""
        if len(movers) < 2:
            return True
        self._trials.spend(1)
        wanted: dict[str, int] = {}
        offered: dict[str, dict[Row, int]] = {}
        for occupant in movers:
            asks, rows = self._refuges_of(occupant)
            for name, amount in asks.items() if rows else ():
                wanted[name] = wanted.get(name, 0) + amount
                offered.setdefault(name, {}).update((row, _free(row, name)) for row in rows)
        return all(amount <= sum(offered[name].values()) for name, amount in wanted.items())

    def _may_suffice(self, movers: Sequence[PlacedPod], slots: list[int]) -> bool:
        self._trials.spend(1 + len(movers) // 2)
        by_row: dict[Row, tuple[PlacedPod, ...]] = {}
        for occupant in movers:
            by_row[occupant.row] = (*by_row.get(occupant.row, ()), occupant)
        for row, occupants in by_row.items():
            if (row, ()) in self._slots:
                gains = zip(
                    self._slots_on(row, occupants), self._slots[row, ()], slots, strict=True
                )
                slots = [total + new - old for new, old, total in gains]
        sizes = (sort.size for sort in self._survey.sorts.values())
        return sum(map(min, slots, sizes)) >= self._unit.needed

    def _try(self, movers: Sequence[PlacedPod]) -> Proposal | None:
        if not self._may_all_go(movers):
            return None
        trials, survey = self._trials, self._survey
        self._set_until = min(self._until, trials.work + _EFFORT_PER_SET)
        self._movers = sorted(movers, key=lambda each: bulk(each.shape), reverse=True)
        self._movers.sort(key=lambda each: depends_on_others(each.shape))
        self._proposal = Proposal([], [])
        with trials.trial() as moves:
            if not all(trials.begin(Wish(each.pod, is_removal=True), moves) for each in movers):
                return None
            for occupant in movers:
                trials.set_leaving(occupant)
            sorts = survey.sorts.values()
            trials.spend(len(self._domain.rows))
            self._hosts = [r for r in self._domain.rows if any(survey.slots(s, r) for s in sorts)]
            if not self._seat(0, 0, Counter(self._unit.minimum_by_name)):
                return None
        with trials.trial() as moves:
            return self._proposal if trials.replay(self._proposal, moves) is not None else None

    def _seat(self, first: int, first_host: int, lacking: Counter[str]) -> bool:
        """Seat enough of the members from `first` on, and then find places for the movers."""
        trials, members, seats = self._trials, self._members, self._proposal.seats
        short = max(self._unit.needed - len(seats), sum((+lacking).values()))
        if short <= 0:
            return self._send(())
        for index in range(first, len(members) - short + 1):
            member = members[index]
            if index > first and _are_twins(member, members[index - 1]):
                continue
            if lacking[member.name] <= 0 and short <= sum((+lacking).values()):
                continue
            start = first_host if seats and _are_twins(member, seats[-1][0]) else 0
            for at, row in enumerate(self._hosts[start:], start):
                if trials.work >= self._set_until:
                    return False
                for spot in self._spots(member, row):
                    with self._ledger.transaction():
                        trials.seat(member, spot)
                        seats.append((member, spot))
                        if self._seat(index + 1, at, lacking - Counter([member.name])):
                            return True
                        seats.pop()
        return False

    def _spots(self, member: PodSet, row: Row) -> list[Spot]:
        if (spot := self._trials.spot_on(member, row)) is None:
            return []
        choices = _device_choices(row, member.who.shape, spot.minors, View.SOON)
        return [spot.with_minors(each) for each in choices]

    def _send(self, held: tuple[Hold, ...]) -> bool:
        """Find places for the movers after those that have these."""
        if len(held) == len(self._movers):
            return self._trials.dependants.survive(self._proposal.shapes, held)
        trials, occupant, hops = self._trials, self._movers[len(held)], self._proposal.hops
        cache = trials.placer.profile(occupant.shape).cache
        untried = cache.totals(Applicant(occupant.pod, occupant.shape), AS_STRANGER) > 0
        untried[occupant.row.index] = False
        while untried.any() and trials.work < self._set_until:
            trials.spend(_PLACING_EFFORT)
            hold = trials.evictor.destination(Wish(occupant.pod, to=untried), occupant)
            if isinstance(hold, str):
                return False
            untried[hold.row.index] = False
            for minors in _device_choices(hold.row, occupant.shape, hold.minors, View.BOTH):
                hold.move_to(hold.row, hold.allocation._replace(minors=minors))
                with self._ledger.transaction():
                    self._ledger.add(hold)
                    hops.append(Hop(occupant, hold.row, minors))
                    if self._send((*held, hold)):
                        return True
                    hops.pop()
        return False


def _free(row: Row, name: str) -> int:
    return row.capacity.get(name, 0) - row.now.get(name, 0)


def _sets_of(
    kinds: Sequence[list[PlacedPod]],
    count: int,
    may_all_go: Callable[[Sequence[PlacedPod]], bool],
    first: int = 0,
    chosen: Sequence[PlacedPod] = (),
) -> Iterator[Sequence[PlacedPod] | None]:
    """Yield each way to add so many pods, and `None` for each branch that is cut off."""
    if not count:
        yield chosen
        return
    left = sum(map(len, kinds[first:])) if count > 1 else len(kinds) - first
    for index in range(first, len(kinds)):
        if count > 1 and left < count:
            return
        left -= len(kinds[index])
        for taken in range(min(count, len(kinds[index])), 0, -1):
            more = [*chosen, *kinds[index][:taken]]
            if taken == count or may_all_go(more):
                yield from _sets_of(kinds, count - taken, may_all_go, index + 1, more)
            else:
                yield None


def _are_twins(one: PodSet, other: PodSet) -> bool:
    return one.who.shape is other.who.shape and one.name == other.name


def _device_choices(
    row: Row, shape: Shape, usual: tuple[int, ...], view: View
) -> list[tuple[int, ...]]:
    """List placement's choice of devices, and for a share of a GPU each unlike device too."""
    if len(usual) != 1:
        return [usual]
    now, soon = device_room(row, View.BOTH), device_room(row, View.SOON)
    choices = {(now[usual[0]], soon[usual[0]]): usual}
    for minor in range(row.minor_count):
        if has_devices_free(row, shape.gpu, (minor,), view):
            choices.setdefault((now[minor], soon[minor]), (minor,))
    return list(choices.values())
