"""Tries moves and seats on the ledger, and undoes them before anybody else can look."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from moorage.descheduling.defragmentation.dependants import Dependants
from moorage.descheduling.framework.evictor import Wish
from moorage.descheduling.framework.profile import DeschedulerProfile
from moorage.disruption.moves.move import Move
from moorage.feature import Core
from moorage.holds.departures import set_staying
from moorage.ledger.columns import View
from moorage.ledger.gpus import has_devices_free
from moorage.ledger.hold_policy import HoldPolicy
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Hold, PlacedPod
from moorage.ledger.shape import Shape
from moorage.placement.fitting.domains import is_gathered, is_kept_by
from moorage.placement.placer import Spot
from moorage.placement.placing import place_unit
from moorage.placement.units import PodSet, Shortfall, Unit

_CHECK_EFFORT = 25


class Hop(NamedTuple):
    """One proposed move: a pod, and the node and devices that it would go to."""

    occupant: PlacedPod
    to: Row
    minors: tuple[int, ...]


class Proposal(NamedTuple):
    """With these moves made, in this order, the unit's minimum fits in these seats."""

    hops: list[Hop]
    seats: list[tuple[PodSet, Spot]]
    gone_by: float = math.inf
    """It counts on no pod that goes later than this."""

    @property
    def shapes(self) -> set[Shape]:
        """The shapes of the pods that come or go."""
        return {hop.occupant.shape for hop in self.hops} | {
            each.who.shape for each, _ in self.seats
        }


class MoveTrials:
    """One unit's search. The cluster may change between two trials, but never during one."""

    def __init__(
        self,
        core: Core,
        profile: DeschedulerProfile,
        unit: Unit,
        policy: HoldPolicy,
        supposed: Sequence[Hold] = (),
        gone_by: float = math.inf,
    ) -> None:
        """`policy` is that of the holds in which the unit would wait. `supposed` is the room that a
        dry run has given to earlier units. No pod that would go later than `gone_by` is moved or
        counted on."""
        self.profile = profile
        self.mover = profile.mover
        self.effort = profile.mover.effort
        self.gangs = core.cluster.gangs
        self._core = core
        self.evictor = profile.evictor
        self.ledger = profile.ledger
        self.placer = core.placer
        self.unit = unit
        self.seat = core.holds.seat(policy, unit, waits=True)
        owner = unit.owner
        self.reason = f"it makes room for {owner.kind.name} {owner}"
        self.work = 0
        self.dependants = Dependants(core.placer, profile.mover.moves, self.effort)
        self._supposed = supposed
        self._gone_by = gone_by
        self._discounted: list[PlacedPod] = []

    def spend(self, effort: int) -> None:
        self.work += effort
        self.effort.spent += effort

    def goes_in_time(self, occupant: PlacedPod) -> bool:
        return self._core.departures.gone_at(occupant.pod) <= self._gone_by

    @contextmanager
    def trial(self) -> Iterator[list[Move]]:
        """Open a transaction that is always undone. Moves that are put in the list end with it."""
        moves: list[Move] = []
        with self.ledger.transaction():
            self._set_scene()
            try:
                yield moves
            finally:
                self.take_back(moves, 0)

    def take_back(self, moves: list[Move], count: int) -> None:
        """End all the moves but the first `count`."""
        while len(moves) > count:
            self.mover.moves.end(moves.pop())

    def begin(self, wish: Wish, moves: list[Move]) -> bool:
        self.spend(_CHECK_EFFORT)
        return self.evictor.suppose(wish._replace(reason=self.reason), moves)

    def without_moves(self) -> Proposal | None:
        """Return the unit's seats, if it fits once the pods that are leaving have left."""
        self.spend(4 * _CHECK_EFFORT * self.unit.needed)
        with self.trial():
            held = place_unit(self.placer, self.unit.viewed(View.SOON), self.seat)
            if isinstance(held, Shortfall):
                return None
            return Proposal([], [(each, Spot(h.row, h.allocation, h.inside)) for each, h in held])

    def replay(self, proposal: Proposal, moves: list[Move]) -> list[tuple[PodSet, Hold]] | None:
        """Do in a trial what `carry_out` would do."""
        if all(self.begin(self._wish(hop), moves) for hop in proposal.hops):
            return self._seat_all(proposal, moves)
        return None

    def carry_out(self, proposal: Proposal) -> tuple[list[Move], list[tuple[PodSet, Hold]]] | None:
        """Begin the moves and hold the seats, in one transaction, if all of it still holds."""
        done: list[tuple[list[Move], list[tuple[PodSet, Hold]]]] = []

        def use_room(moves: list[Move]) -> bool:
            if (held := self._seat_all(proposal, moves)) is not None:
                done.append((moves, held))
            return held is not None

        wishes = [self._wish(hop)._replace(reason=self.reason) for hop in proposal.hops]
        pods = [self.ledger.pods.get(each.pod.metadata.uid) for each in wishes]
        if not all(occupant and self.evictor.is_evictable(occupant.pod) for occupant in pods):
            return None
        self.dependants.note_earlier_plans()
        # Only a trial leaves out the room of pods that may not go after all.
        with self.trial() as tried:
            if self._discounted and self.replay(proposal, tried) is None:
                return None
        return done[0] if self.evictor.evict_together(wishes, use_room=use_room) else None

    def spot_on(self, pod_set: PodSet, row: Row) -> Spot | None:
        self.spend(_CHECK_EFFORT)
        scope = pod_set.scope or self.unit.scope
        return self.placer.find_on(pod_set.who, row, scope._replace(view=View.SOON))

    def set_leaving(self, occupant: PlacedPod, *, leaves: bool = True) -> None:
        """Have a pod count as leaving on the ledger alone, without asking the evictor."""
        self.spend(_CHECK_EFFORT // 5)
        set_staying(self.ledger, occupant, stays=not leaves)

    def _set_scene(self) -> None:
        """Put back the pods that may not go after all, such as those of other sets' moves."""
        self._discounted = self._core.departures.discount(gone_by=self._gone_by)
        self.spend(5 * len(self._supposed))
        self._core.holds.put_on(self._supposed, waits=True)

    def _wish(self, hop: Hop) -> Wish:
        return Wish(hop.occupant.pod, to=self.ledger.nodes.named((hop.to.name,)), minors=hop.minors)

    def _seat_all(self, proposal: Proposal, moves: list[Move]) -> list[tuple[PodSet, Hold]] | None:
        held = []
        for pod_set, spot in proposal.seats:
            if (found := self.spot_on(pod_set, spot.row)) is None:
                return None
            # Which devices the earlier members take decides whether the later ones fit.
            if has_devices_free(spot.row, pod_set.who.shape.gpu, spot.minors, View.SOON):
                found = found.with_minors(spot.minors)
            held.append((pod_set, self.seat(pod_set, found)))
        if not self.dependants.survive(proposal.shapes, (each.hold for each in moves)):
            return None
        rows = [hold.row for _, hold in held]
        is_kept = is_kept_by(self.ledger, self.unit, rows)
        return held if is_kept and is_gathered(self.ledger, self.unit, held) else None
