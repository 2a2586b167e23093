"""Moves running pods so that a pod, a gang or a Workload that waits for room can start."""

import math
from collections.abc import Generator, Hashable, Mapping, Sequence
from typing import Any

from moorage.descheduling.defragmentation.search import EXACT_EFFORT, search
from moorage.descheduling.defragmentation.survey import sort_of
from moorage.descheduling.defragmentation.trials import MoveTrials, Proposal
from moorage.descheduling.framework.args import read_args
from moorage.descheduling.framework.profile import DeschedulerProfile
from moorage.descheduling.framework.protocols import Steps
from moorage.descheduling.framework.strategy import Strategy
from moorage.feature import Core, Waiting
from moorage.holds.departures import PATIENCE_SECONDS
from moorage.kube.meta import Strict
from moorage.kube.node import Node
from moorage.ledger.nodes import Presence
from moorage.ledger.occupants import Hold
from moorage.ledger.shape import Shape
from moorage.placement.contracts import PluginFailed
from moorage.placement.units import Unit

_EXACT_EFFORT_PER_PASS = 10 * EXACT_EFFORT
"""Past that much work in one pass, the remaining units get only the greedy search."""
_EFFORT_PER_PASS = 3_000_000
"""Past that much, the remaining units wait for the next pass."""
_UNIT_EFFORT = 30


class _Args(Strict, frozen=True):
    pass


class Defragment(Strategy):
    """The balance plugin that serves each waiting unit in turn with the fewest moves it finds."""

    def __init__(self, given: Mapping[str, Any], profile: DeschedulerProfile, core: Core) -> None:
        super().__init__(profile)
        self._core = core
        read_args(_Args, given)
        self._supposed: list[Hold] = []
        """A dry run's freed room, which is on the ledger only while this plugin looks at it."""
        self._in_vain: set[Hashable] = set()
        """Kept from a pass that was cut short, so that the next one gets further."""
        self._too_hard: set[Hashable] = set()
        """The exact search ran out of work on them, and would again until the cluster changes."""
        self._work = 0
        self.ledger.occupant_listeners.append(lambda *_: self._too_hard.clear())
        self.ledger.node_listeners.append(lambda _: self._too_hard.clear())

    def balance(self, nodes: Sequence[Node]) -> Steps:
        self._work = 0
        for waiting in self.in_turn():
            if self._work >= _EFFORT_PER_PASS:
                return None
            try:
                # A line of Workloads has a new head each time that one is served.
                while (yield from self._serve(waiting)) and not self.profile.is_dry_run:
                    pass
            except PluginFailed as error:
                self.profile.state.tally.report(f"{self.name}: {error}")
            yield
        self._in_vain = set()
        return None

    def forget(self) -> None:
        self._supposed = []

    def in_turn(self) -> list[Waiting]:
        """List the waiting units for which pods may be moved, the first to be served first."""
        movable = (each for each in self._core.waiting() if each.awaits_moves_in is not None)
        return sorted(movable, key=lambda each: each.rank)

    def propose(
        self, waiting: Waiting, units: Sequence[Unit]
    ) -> Generator[None, None, tuple[Unit, Proposal] | None]:
        """Find which of a unit's ways to start takes the fewest moves; among equals, the first.

        Nothing changes.
        """
        best = None
        for unit in units:
            if (key := self._equivalence_key(unit)) in self._in_vain:
                continue
            trials = self._trials(waiting, unit)
            is_thorough = self._work < _EXACT_EFFORT_PER_PASS and key not in self._too_hard
            found = yield from search(trials, EXACT_EFFORT if is_thorough else 0)
            self._work += trials.work
            if found is None and is_thorough and trials.work >= EXACT_EFFORT:
                self._too_hard.add(key)
            if found is not None:
                found = (yield from self._sooner_than(found, waiting, unit)) or found
            if found is None or not (found.hops or self.profile.is_dry_run):
                self._in_vain.add(key)
            if found is not None and (best is None or len(found.hops) < len(best[1].hops)):
                best = unit, found
        return best

    def _sooner_than(
        self, slow: Proposal, waiting: Waiting, unit: Unit
    ) -> Generator[None, None, Proposal | None]:
        """If a proposal's room takes more than ten minutes to free, find one whose does not."""
        departures, soon = self._core.departures, self._core.cluster.clock.now + PATIENCE_SECONDS
        awaited = departures.leaving(spot.row for _, spot in slow.seats)
        awaited += [hop.occupant for hop in slow.hops]
        if all(departures.gone_at(each.pod) <= soon for each in awaited):
            return None
        trials = self._trials(waiting, unit, gone_by=soon)
        found = yield from search(trials, 0)
        self._work += trials.work
        return None if found is None else found._replace(gone_by=soon)

    def _serve(self, waiting: Waiting) -> Generator[None, None, bool]:
        """Search for one unit, and return whether moves were begun for it."""
        self.effort.spent += _UNIT_EFFORT
        found = yield from self.propose(waiting, list(filter(self._is_open, waiting.units())))
        if found is None:
            return False
        unit, proposal = found
        # The search took many steps, in which the unit may have changed, started or gone.
        same = (each for each in waiting.units() if _signature(each) == _signature(unit))
        movers = [hop.occupant for hop in proposal.hops]
        if not any(same) or (movers and waiting.has_rival(unit, movers)):
            return False
        return self.begin(waiting, unit, proposal)

    def begin(self, waiting: Waiting, unit: Unit, proposal: Proposal) -> bool:
        """Carry out a proposal, and return whether real moves were begun."""
        trials = self._trials(waiting, unit, gone_by=proposal.gone_by)
        if self.profile.is_dry_run:
            self._suppose(trials, proposal)
        elif proposal.hops and self._is_open(unit) and (done := trials.carry_out(proposal)):
            moves, seats = done
            room = waiting.await_moves(unit, seats, [hop.occupant for hop in proposal.hops])
            self.profile.mover.sets.open(moves, room)
            return True
        return False

    def _trials(self, waiting: Waiting, unit: Unit, gone_by: float = math.inf) -> MoveTrials:
        assert waiting.awaits_moves_in is not None
        return MoveTrials(
            self._core, self.profile, unit, waiting.awaits_moves_in, self._supposed, gone_by
        )

    def _suppose(self, trials: MoveTrials, proposal: Proposal) -> None:
        holds = self._core.holds
        with self.ledger.transaction() as transaction:
            holds.put_on(self._supposed, waits=True)
            if done := trials.carry_out(proposal):
                self._supposed += [hold for _, hold in done[1]]
            holds.take_off(self._supposed)
            transaction.keep()

    def _is_open(self, unit: Unit) -> bool:
        """Whether the unit is not held back, has no nodes on order, and may have more moves."""
        for member in unit.pod_sets:
            granted = self._core.access.to(member.who, unit.scope)
            if member.who.shape.unsupported or any(terms.waits_for for terms in granted):
                return False
            if any(h.row.presence is Presence.ORDERED for terms in granted for h in terms.holds):
                return False
        return self.profile.mover.sets.may_try(unit.owner)

    def _equivalence_key(self, unit: Unit) -> Hashable:
        """Return a key that is equal for units that a search would answer alike."""
        if unit.topology or not self._core.holds.is_stranger(unit):
            return _signature(unit)
        members = tuple((self._seen_as(s.who.shape), s.size, s.name) for s in unit.pod_sets)
        return members, unit.needed, tuple(unit.minimum_by_name.items())

    def _seen_as(self, shape: Shape) -> Hashable:
        """Return what matters of a shape. An indexed Job's pods differ in a label, which seldom
        does."""
        is_noticed = self.ledger.pod_counts.terms_on(shape.identity)
        is_filtered = self._core.placer.profile(shape).plugin_filters is not None
        is_plain = not (
            is_noticed or is_filtered or shape.affinity_terms or shape.spreads or shape.volumes
        )
        return sort_of(shape) if is_plain else shape


def _signature(unit: Unit) -> Hashable:
    members = tuple((s.who.pod.metadata.uid, s.who.shape, s.size, s.name) for s in unit.pod_sets)
    return unit.owner, members, unit.needed, tuple(unit.minimum_by_name.items())
