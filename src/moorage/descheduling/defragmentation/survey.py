"""Which pods could move, and what arithmetic alone says about making room with them."""

import math
from collections import Counter
from collections.abc import Generator, Hashable, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from moorage.descheduling.defragmentation.trials import MoveTrials
from moorage.descheduling.framework.order import eviction_order
from moorage.holds.policy import PLACE
from moorage.ledger.arrays import ALL
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import PlacedPod
from moorage.ledger.shape import Shape
from moorage.placement.applicant import AS_STRANGER, Applicant
from moorage.placement.fitting.bounds import Bounds, least_in_all
from moorage.placement.fitting.domains import required_domains
from moorage.placement.units import PodSet, bulk


class AlikeMembers(NamedTuple):
    """The members that every node answers alike."""

    who: Applicant
    asks: Mapping[str, int]
    size: int
    rows: Mapping[Row, None]
    """The nodes that would take one if they were empty."""


class CandidateDomain(NamedTuple):
    """Nodes among which the whole unit could be seated, with a bound on the cost."""

    fewest: int
    """No smaller set of moves can make room for the unit here."""
    rows: list[Row]


class Survey:
    """Finds the movable pods for one unit, and ranks its domains by a lower bound on moves."""

    def __init__(self, trials: MoveTrials) -> None:
        self._trials = trials
        self._ledger = trials.ledger
        self.sorts: dict[object, AlikeMembers] = {}
        self.movable: dict[Row, list[PlacedPod]] = {}
        """The smallest first, and among equals the last in eviction order."""
        self.reluctance: dict[Row, tuple[int, int, bool]] = {}
        """The last of each node's movable pods in eviction order."""
        self.domains: list[CandidateDomain] = []
        """The most promising first."""
        self.first_costs: dict[tuple[object, Row], int] = {}
        """By sort and node, the fewest moves that one member would need."""
        self._granted: dict[Row, Counter[str]] = {}
        self._wary: list[PlacedPod] = []
        self._feuds: dict[Shape, list[tuple[PlacedPod, str]]] = {}
        self._rooms_elsewhere: dict[object, list[int]] = {}

    def run(self) -> Generator[None, None, None]:
        if not self._take_stock():
            return
        area = self._trials.profile.area
        for row in area.rows if self.is_social else list(filter(self._may_matter, area.rows)):
            self.movable[row] = self._movable_on(row)
            self._trials.spend(len(row.occupants))
            self._wary += [each for each in self.movable[row] if each.shape.affinity_terms]
            yield
        unit, nodes = self._trials.unit, self._ledger.nodes
        of_row = required_domains(self._ledger, unit)
        by_domain: dict[int, list[Row]] = {}
        for row in nodes:
            if of_row[row.index] and any(row in sort.rows for sort in self.sorts.values()):
                by_domain.setdefault(int(of_row[row.index]), []).append(row)
        for _, rows in sorted(by_domain.items()):
            if (fewest := (yield from self._fewest_in(rows))) is not None:
                self.domains.append(CandidateDomain(fewest, rows))
        self.domains.sort(key=lambda each: each.fewest)

    @property
    def is_social(self) -> bool:
        """Whether pods on other nodes may have a say in where a member goes."""
        shapes = [each.who.shape for each in self.sorts.values()]
        return any(each.affinity_terms or each.spreads or each.volumes for each in shapes)

    def staying_on(self, row: Row) -> list[PlacedPod]:
        return [each for each in self.movable.get(row, ()) if each.charged.seen_soon]

    def feuds(self, shape: Shape) -> list[tuple[PlacedPod, str]]:
        """List the movable pods that must not share a domain with such a member, each with its
        key."""
        if shape not in self._feuds:
            includes = self._ledger.pod_counts.includes
            own = [each for each in shape.affinity_terms if each.kind == "forbid"]
            pods = (
                [c for occupants in self.movable.values() for c in occupants] if own else self._wary
            )
            self._trials.spend(len(pods) // 4)
            self._feuds[shape] = [
                (occupant, term.topology_key)
                for occupant in pods
                for affinity_terms, other in (
                    (own, occupant.shape),
                    (occupant.shape.affinity_terms, shape),
                )
                for term in affinity_terms
                if term.kind == "forbid" and includes(term.peers, other.identity)
            ]
        return self._feuds[shape]

    def free_on(self, row: Row, name: str) -> int:
        granted = self._granted[row][name] if row in self._granted else 0
        return row.capacity.get(name, 0) - row.soon.get(name, 0) + granted

    def slots(self, sort: AlikeMembers, row: Row, without: Sequence[PlacedPod] = ()) -> int:
        """Return the most members that the node could take."""
        most = sort.size if row in sort.rows else 0
        for name, amount in sort.asks.items():
            if not most:
                break
            freed = sum([_frees(occupant, name) for occupant in without]) if without else 0
            most = min(most, max(0, self.free_on(row, name) + freed) // amount)
        return most

    def costs(self, sort: AlikeMembers, row: Row, most: int) -> list[int]:
        """List the fewest moves that would let one member onto the node, two members, and so on."""
        occupants = self.staying_on(row)
        self._trials.spend(2 + len(occupants) // 2)
        costs = [0] * min(most, self.slots(sort, row, occupants))
        for name, amount in sort.asks.items():
            free = self.free_on(row, name)
            if free < amount * len(costs):
                sizes = sorted((_frees(occupant, name) for occupant in occupants), reverse=True)
                room, count = list(accumulate(sizes, initial=free)), 0
                for members in range(len(costs)):
                    while room[count] < amount * (members + 1):
                        count += 1
                    costs[members] = max(costs[members], count)
        return costs

    def _take_stock(self) -> bool:
        """Sort the unit's members. False means that no moves can help, as they add no room in
        sum."""
        trials, placer = self._trials, self._trials.placer
        unit, scope = trials.unit, trials.unit.scope
        granted = [terms for each in unit.pod_sets for terms in placer.access.to(each.who, scope)]
        for hold in dict.fromkeys(h for each in granted for h in (*each.holds, *each.ignores)):
            self._granted.setdefault(hold.row, Counter()).update(hold.charged.soon)
        trials.spend(20 + len(unit.pod_sets))
        for name, amount in least_in_all(placer, unit).items():
            free = np.maximum(self._ledger.columns[name].free_soon, 0).sum(dtype=float)
            if free + sum(each[name] for each in self._granted.values()) < amount * (1 - 1e-9):
                return False
        if self._is_too_large():
            return False
        alike: dict[object, list[PodSet]] = {}
        for each in unit.pod_sets:
            alike.setdefault(sort_of(each.who.shape), []).append(each)
        for key, (first, *others) in alike.items():
            who, profile = first.who, placer.profile(first.who.shape)
            eligible = np.flatnonzero(profile.cache.eligible(who, scope)).tolist()
            rows = dict.fromkeys(self._ledger.nodes[index] for index in eligible)
            size = first.size + sum(each.size for each in others)
            self.sorts[key] = AlikeMembers(who, profile.checked(who.shape), size, rows)
        return True

    def _is_too_large(self) -> bool:
        """Whether the unit would not fit the nodes that it may use, even if they were empty."""
        unit, columns = self._trials.unit, self._ledger.columns
        of_row = required_domains(self._ledger, unit)
        bounds = Bounds(
            self._trials.placer,
            unit,
            unit.scope,
            lambda name: columns[name].capacity,
        )
        most = bounds.by_domain(of_row, int(of_row.max(initial=0)) + 1)
        return not (most[1:] >= unit.needed).any()

    def _may_matter(self, row: Row) -> bool:
        if any(row in sort.rows for sort in self.sorts.values()):
            return True
        return any(occupant.shape.affinity_terms for occupant in row.occupants)

    def _movable_on(self, row: Row) -> list[PlacedPod]:
        profile, mover = self._trials.profile, self._trials.mover
        movable = [
            occupant
            for occupant in profile.occupancy.staying_on(row)
            # Nothing replaces a pod with no controller, and a Reservation stays where it is.
            if occupant.pod.metadata.controller
            and all(hold.policy is PLACE for hold in occupant.around())
            and self._trials.goes_in_time(occupant)
            and not mover.sets.is_stuck(occupant.pod)
            and self._has_room_elsewhere(occupant)
            and profile.evictor.filter(occupant.pod)
            and not (
                profile.state.tally.limit_reached(occupant.pod)
                or mover.limits.refusal(occupant.pod)
            )
        ]
        order = {occupant: eviction_order(occupant.pod) for occupant in movable}
        if order:
            self.reluctance[row] = max(order.values())
        movable.sort(key=order.__getitem__, reverse=True)
        return sorted(movable, key=lambda each: bulk(each.shape))

    def _has_room_elsewhere(self, occupant: PlacedPod) -> bool:
        shape = occupant.shape
        if (found := self._rooms_elsewhere.get(sort_of(shape))) is None:
            self._trials.spend(50)
            cache = self._trials.placer.profile(shape).cache
            fits = cache.has_room(Applicant(occupant.pod, shape), AS_STRANGER, ALL)
            found = self._rooms_elsewhere[sort_of(shape)] = np.flatnonzero(fits)[:2].tolist()
        return any(index != occupant.row.index for index in found)

    def _fewest_in(self, rows: Sequence[Row]) -> Generator[None, None, int | None]:
        """Return a lower bound on the moves needed on these nodes; `None` if none would do."""
        unit = self._trials.unit
        spare = sum(sort.size for sort in self.sorts.values()) - unit.needed
        fewest = room = 0
        for key, sort in self.sorts.items():
            prices: list[float] = []
            for row in (each for each in rows if each in sort.rows):
                if costs := self.costs(sort, row, sort.size):
                    self.first_costs[key, row] = costs[0]
                    prices += _prices(costs)
                yield
            room += min(len(prices), sort.size)
            cheapest = sorted(prices)[: max(0, sort.size - spare)]
            fewest = max(fewest, math.ceil(sum(cheapest) - 1e-6))
        return fewest if room >= unit.needed else None


def sort_of(shape: Shape) -> Hashable:
    return shape.row_key, shape.scheduler_name


def _prices(costs: list[int]) -> list[float]:
    """Price each member in moves, so that no number of members costs less than their sum."""
    free = costs.count(0)
    paid = costs[free:]
    rate = min((cost / members for members, cost in enumerate(paid, 1)), default=0)
    return [0.0] * free + [rate] * len(paid)


def _frees(occupant: PlacedPod, name: str) -> int:
    """Return what a pod's move frees. Its Workload's place goes too, and may be the larger."""
    own = occupant.shape.requests.get(name, 0)
    return max(own, occupant.inside.shape.requests.get(name, 0)) if occupant.inside else own
