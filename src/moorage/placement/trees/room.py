"""How many of some pods each node of a tree seems to take. It may be too high, never too low."""

from collections.abc import Sequence

import numpy as np

from moorage.ledger.arrays import Floats, Ints, Mask
from moorage.ledger.tree_index import TreeIndex
from moorage.placement.applicant import Applicant, Scope
from moorage.placement.fitting.bounds import AlikePods, Room, slots_of, sorts_of
from moorage.placement.placer import Placer
from moorage.placement.trees.counting import NodeRoom
from moorage.placement.units import PodSet, Unit
from moorage.placement.verdict import verdict

_MOST_SORTS = 32


class RoomCounter:
    """Counts room for one attempt at a unit, as the ledger stands at each call."""

    def __init__(
        self, placer: Placer, unit: Unit, scope: Scope, room: Room | None, *, only_held: bool
    ) -> None:
        """`room` is what the nodes could give if pods went. With `only_held`, pods that may take
        holds count no other room."""
        self._placer = placer
        self._unit = unit
        self._scope = scope
        self._room = room
        self._only_held = only_held

    def of(self, index: TreeIndex, pod_sets: Sequence[PodSet], leader: PodSet | None) -> NodeRoom:
        nodes, scope = self._placer.ledger.nodes, self._scope
        is_open = nodes.ready & ~nodes.cordoned
        is_open = is_open if scope.among is None else is_open & scope.among
        sorts = [sort for _, sort in sorts_of(self._placer, self._unit._replace(pod_sets=pod_sets))]
        if len(sorts) > _MOST_SORTS:
            return NodeRoom(is_open[index.rows] * sum(each.size for each in pod_sets))

        def most(of: Sequence[AlikePods], beside: Applicant | None = None) -> Ints:
            slots = [self._slots(sort, beside) for sort in of]
            # Pods of several sorts fill a node no better than each sort would alone.
            total: Floats = np.sum(slots, axis=0) * is_open
            return total[index.rows].astype(np.int64)

        if leader is None:
            return NodeRoom(most(sorts))
        takes_leader = most([AlikePods(leader.who, ())]) > 0
        return NodeRoom(most(sorts), takes_leader, most(sorts, leader.who) * takes_leader)

    def _slots(self, sort: AlikePods, beside: Applicant | None) -> Floats:
        placer, who, scope = self._placer, sort.who, self._scope
        columns, shape = placer.ledger.columns, who.shape
        granted = placer.access.to(who, scope)
        offered = dict.fromkeys(hold for each in granted for hold in each.holds)
        lifted = [*offered, *(hold for each in granted for hold in each.ignores)]
        taken = placer.profile(beside.shape).checked(beside.shape) if beside else {}

        def give(name: str) -> Floats:
            room = (self._room(name) if self._room else columns[name].room(scope.view)) + 0.0
            if self._only_held and offered and any(h.charged.soon.get(name) for h in offered):
                room[:] = 0
            for hold in lifted:
                room[hold.row.index] += hold.charged.soon.get(name, 0)
            return room - taken.get(name, 0)

        slots = slots_of(placer, sort, scope, give, is_free_room=self._room is None and not lifted)
        if any(each.only_holds for each in granted) or (self._only_held and offered):
            held: Mask = placer.ledger.nodes.nowhere()
            held[[hold.row.index for hold in offered]] = True
            slots = slots * held
        # Evictions may lift a refusal, and so may the unit's own pods that others are drawn to.
        is_drawn = any(term.kind == "require" for term in shape.affinity_terms)
        if self._room is None and not is_drawn and not shape.spreads:
            return slots * verdict(placer, who, scope).fits
        return slots
