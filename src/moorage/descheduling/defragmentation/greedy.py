"""Seats one member after another, each on the node where that takes the fewest moves."""

import heapq
from collections import Counter
from collections.abc import Generator, Iterator, Sequence

import numpy as np

from moorage.descheduling.defragmentation.dependants import depends_on_others
from moorage.descheduling.defragmentation.survey import Survey, sort_of
from moorage.descheduling.defragmentation.trials import Hop, MoveTrials, Proposal
from moorage.descheduling.framework.evictor import Wish
from moorage.disruption.moves.move import Move
from moorage.kube.gpu import GPU_CORE, WHOLE_GPU
from moorage.kube.quantity import CPU, MEMORY, PODS
from moorage.ledger.arrays import Ints, Mask
from moorage.ledger.ledger import Ledger
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import PlacedPod
from moorage.ledger.shape import Shape
from moorage.placement.units import PodSet, Unit, bulk, spelled_out

_EFFORT_PER_TRIAL = 6000
_EFFORT_IN_VAIN = 300_000
"""How much may go into nodes that turn out to be of no use."""
_NEVER_CLEARED = 1000


class Greedy:
    """Finds moves that seat a unit in one domain, quickly but not always the fewest.

    Nodes wait in a heap under the fewest moves that they may take. Each member tries the cheapest:
    all movable pods leave, those that can stay come back, and the rest are given destinations. A
    pod with no destination is spared, and the node is tried again without it.
    """

    def __init__(self, trials: MoveTrials, survey: Survey, rows: Sequence[Row]) -> None:
        self._trials = trials
        self._survey = survey
        self._ledger = trials.ledger
        self._rows = sorted(rows, key=lambda row: survey.reluctance.get(row, ()))
        """Among nodes that take as many moves, the earlier is cleared."""
        self._proposal = Proposal([], [])
        self._moves: list[Move] = []
        self._heaps: dict[object, list[tuple[int, int]]] = {}
        """By shape: nodes, as places in `rows`, under the fewest moves that they may take."""
        self._worth: dict[Row, int] = {}
        """Pods are sent where making room would cost most, so as not to spoil the cheap nodes."""
        self._ranks: Ints = np.zeros(0, np.int64)
        self._wasted = 0
        for (_, row), cost in survey.first_costs.items():
            self._worth[row] = min(cost, self._worth.get(row, cost))

    def run(self) -> Generator[None, None, Proposal | None]:
        trials, work = self._trials, self._seat_members()
        while True:
            with trials.trial() as self._moves:
                start = trials.effort.spent
                if trials.replay(self._proposal, self._moves) is None:
                    return None
                self._ranks = self._rank_nodes()
                # Each trial begins by doing the earlier ones again, so it must outlast that.
                until = trials.effort.spent + max(_EFFORT_PER_TRIAL, trials.effort.spent - start)
                try:
                    while trials.effort.spent < until:
                        next(work)
                except StopIteration as stop:
                    return self._proposal if stop.value else None
            yield

    def _seat_members(self) -> Generator[None, None, bool]:
        unit = self._trials.unit
        lacking, needed = Counter(unit.minimum_by_name), unit.needed
        for member in _in_order(self._trials.ledger, unit):
            if lacking[member.name] <= 0 and needed <= sum((+lacking).values()):
                continue
            if (yield from self._seat(member)):
                lacking[member.name] -= 1
                needed -= 1
        return needed <= 0 and not +lacking

    def _seat(self, member: PodSet) -> Generator[None, None, bool]:
        heap = self._heap_for(member.who.shape)
        sort = self._survey.sorts[sort_of(member.who.shape)]
        while heap and self._wasted < _EFFORT_IN_VAIN:
            yield
            start, (_, place) = self._trials.work, heapq.heappop(heap)
            row, spared = self._rows[place], set[PlacedPod]()
            while (movers := self._movers(member, row, spared)) is not None:
                if heap and len(movers) > heap[0][0]:
                    heapq.heappush(heap, (len(movers), place))
                    break
                if (refused := self._clear(member, row, movers)) is None:
                    for cost in self._survey.costs(sort, row, 1):
                        heapq.heappush(heap, (cost, place))
                    return True
                if not refused:
                    break
                spared.update(refused)
            self._wasted += self._trials.work - start
        return False

    def _heap_for(self, shape: Shape) -> list[tuple[int, int]]:
        sort = sort_of(shape)
        key = (sort, shape.affinity_terms, shape.spreads, tuple(shape.volumes))
        if key not in self._heaps:
            costs = self._survey.first_costs
            rows = enumerate(self._rows)
            self._heaps[key] = sorted((costs[sort, r], at) for at, r in rows if (sort, r) in costs)
        return self._heaps[key]

    def _movers(self, member: PodSet, row: Row, spared: set[PlacedPod]) -> list[PlacedPod] | None:
        """Find pods without which the member would fit the node, none of them needless."""
        trials = self._trials
        if trials.spot_on(member, row) is not None:
            return []
        suspects = dict.fromkeys((*self._survey.staying_on(row), *self._repellers(member, row)))
        occupants = [each for each in suspects if each not in spared]
        movers: list[PlacedPod] = []
        with self._ledger.transaction():
            for occupant in occupants:
                trials.set_leaving(occupant)
            if not occupants or trials.spot_on(member, row) is None:
                return None
            for occupant in occupants:
                trials.set_leaving(occupant, leaves=False)
                if trials.spot_on(member, row) is None:
                    trials.set_leaving(occupant)
                    movers.insert(0, occupant)
        # The largest first, but a pod that follows another can be placed only after it.
        return sorted(movers, key=lambda each: depends_on_others(each.shape))

    def _repellers(self, member: PodSet, row: Row) -> Iterator[PlacedPod]:
        """Yield the pods whose anti-affinity to the member, or its to them, reaches this node."""
        labels = row.node.metadata.labels
        for occupant, key in self._survey.feuds(member.who.shape):
            is_near = key in labels and occupant.row.node.metadata.labels.get(key) == labels[key]
            if is_near and occupant.charged.seen_soon:
                yield occupant

    def _clear(self, member: PodSet, row: Row, movers: list[PlacedPod]) -> list[PlacedPod] | None:
        """Move the pods and seat the member. If that fails, return who could not be moved."""
        trials, moves, before = self._trials, self._moves, len(self._moves)
        with self._ledger.transaction() as transaction:
            refused = next(
                (c for c in movers if not trials.begin(self._wish(c, member, row), moves)), None
            )
            if refused is not None or (spot := trials.spot_on(member, row)) is None:
                trials.take_back(moves, before)
                return [refused] if refused else []
            trials.seat(member, spot)
            changed = {member.who.shape, *(occupant.shape for occupant in movers)}
            if not trials.dependants.survive(changed, (each.hold for each in moves)):
                trials.take_back(moves, before)
                return []
            transaction.keep()
        for occupant, move in zip(movers, moves[before:], strict=True):
            assert move.hold is not None
            self._proposal.hops.append(Hop(occupant, move.hold.row, move.hold.minors))
        self._proposal.seats.append((member, spot))
        return None

    def _wish(self, occupant: PlacedPod, member: PodSet, row: Row) -> Wish:
        nodes = self._ledger.nodes
        allowed: Mask = nodes.everywhere()
        allowed[row.index] = False
        for other, key in self._survey.feuds(member.who.shape):
            if other is occupant and (domains := nodes.label(key).of_row)[row.index]:
                allowed &= domains != domains[row.index]
        # Among equals the tightest fit, which leaves the larger gaps to larger pods.
        asked = occupant.shape.requests
        name = next(each for each in (WHOLE_GPU, GPU_CORE, CPU, MEMORY, PODS) if each in asked)
        column = self._ledger.columns[name]
        idle = (np.clip(column.left / column.divisor, 0, 1) * 16).astype(np.int64)
        return Wish(occupant.pod, to=allowed, rank=self._ranks * 32 - idle)

    def _rank_nodes(self) -> Ints:
        ranks = np.full(self._ledger.nodes.size, _NEVER_CLEARED)
        for row in self._rows:
            ranks[row.index] = self._worth.get(row, _NEVER_CLEARED)
        return ranks


def _in_order(ledger: Ledger, unit: Unit) -> list[PodSet]:
    """List the smallest members that make up the minimum, largest first; then the rest."""
    members = [each for each in spelled_out(ledger, unit.pod_sets) for _ in range(each.size)]
    members.sort(key=lambda each: bulk(each.who.shape))
    lacking, named, others = Counter(unit.minimum_by_name), list[PodSet](), list[PodSet]()
    for each in members:
        (named if lacking[each.name] > 0 else others).append(each)
        lacking[each.name] -= 1
    more = max(0, unit.needed - len(named))
    chosen = sorted(named + others[:more], key=lambda each: bulk(each.who.shape), reverse=True)
    return chosen + others[more:]
