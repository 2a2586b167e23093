"""Moves running pods so that a pod, a gang or a Workload that waits for room can start."""

from collections.abc import Generator, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

from moorage.descheduling.defragmentation.search import EXACT_EFFORT, search
from moorage.descheduling.defragmentation.survey import sort_of
from moorage.descheduling.defragmentation.trials import MoveTrials, Proposal
from moorage.descheduling.framework.args import read_args
from moorage.descheduling.framework.profile import DeschedulerProfile
from moorage.descheduling.framework.protocols import Steps
from moorage.descheduling.framework.strategy import Strategy
from moorage.feature import Core, Waiter, Want
from moorage.kube.meta import Strict
from moorage.kube.node import Node
from moorage.ledger.nodes import Presence
from moorage.ledger.occupants import Hold, Standing
from moorage.ledger.shape import Shape
from moorage.placement.contracts import PluginFailed

_EXACT_EFFORT_PER_PASS = 10 * EXACT_EFFORT
"""Past that much work in one pass, the remaining units get only the greedy search."""
_EFFORT_PER_PASS = 3_000_000
"""Past that much, the remaining units wait for the next pass."""
_WANT_EFFORT = 30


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
        waiters = [each for listed in self._core.waiters for each in listed()]
        for waiter in sorted(waiters, key=lambda each: each.rank):
            if self._work >= _EFFORT_PER_PASS:
                return None
            try:
                # A line of Workloads has a new head each time that one is served.
                while (yield from self._serve(waiter)) and not self.profile.is_dry_run:
                    pass
            except PluginFailed as error:
                self.profile.state.tally.report(f"{self.name}: {error}")
            yield
        self._in_vain = set()
        return None

    def forget(self) -> None:
        self._supposed = []

    def propose(self, wants: Sequence[Want]) -> Generator[None, None, tuple[Want, Proposal] | None]:
        """The way that takes the fewest moves; among equals, the first. Nothing changes."""
        best = None
        for want in wants:
            if (key := self._equivalence_key(want)) in self._in_vain:
                continue
            trials = MoveTrials(self._core, self.profile, want, self._supposed)
            is_thorough = self._work < _EXACT_EFFORT_PER_PASS and key not in self._too_hard
            found = yield from search(trials, EXACT_EFFORT if is_thorough else 0)
            self._work += trials.work
            if found is None and is_thorough and trials.work >= EXACT_EFFORT:
                self._too_hard.add(key)
            if found is None or not (found.hops or self.profile.is_dry_run):
                self._in_vain.add(key)
            if found is not None and (best is None or len(found.hops) < len(best[1].hops)):
                best = want, found
        return best

    def _serve(self, waiter: Waiter) -> Generator[None, None, bool]:
        """Whether moves were begun for it."""
        self.effort.spent += _WANT_EFFORT
        found = yield from self.propose([each for each in waiter.wants() if self._is_open(each)])
        if found is None:
            return False
        want, proposal = found
        # The search took many steps, in which the unit may have changed, started or gone.
        if not any(_signature(each) == _signature(want) for each in waiter.wants()):
            return False
        return self.begin(want, proposal)

    def begin(self, want: Want, proposal: Proposal) -> bool:
        """Whether real moves were begun."""
        trials = MoveTrials(self._core, self.profile, want, self._supposed)
        if self.profile.is_dry_run:
            self._suppose(trials, proposal)
        elif proposal.hops and self._is_open(want) and (done := trials.carry_out(proposal)):
            moves, held = done
            clearings = self.profile.mover.sets
            clearing = clearings.open(want.unit.owner, moves, (hold for _, hold in held))
            movers = [hop.occupant for hop in proposal.hops]
            want.adopt(held, movers, partial(clearings.note_record, clearing))
            return True
        return False

    def _suppose(self, trials: MoveTrials, proposal: Proposal) -> None:
        ledger = self.ledger
        with ledger.transaction() as transaction:
            for hold in self._supposed:
                ledger.add(hold, Standing(now=False))
            if done := trials.carry_out(proposal):
                self._supposed += [hold for _, hold in done[1]]
            for hold in self._supposed:
                ledger.remove(hold)
            transaction.keep()

    def _is_open(self, want: Want) -> bool:
        """Not if it is held back, has nodes on order, or has had its share of moves."""
        for member in want.unit.pod_sets:
            granted = self._core.access.to(member.who, want.unit.scope)
            if member.who.shape.unsupported or any(terms.waits_for for terms in granted):
                return False
            if any(h.row.presence is Presence.ORDERED for terms in granted for h in terms.holds):
                return False
        return self.profile.mover.sets.may_try(want.unit.owner)

    def _equivalence_key(self, want: Want) -> Hashable:
        """Return a key that is equal for units that a search would answer alike."""
        unit, access = want.unit, self._core.access
        if unit.topology or any(access.to(each.who, want.unit.scope) for each in unit.pod_sets):
            return _signature(want)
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


def _signature(want: Want) -> Hashable:
    unit = want.unit
    members = tuple((s.who.pod.metadata.uid, s.who.shape, s.size, s.name) for s in unit.pod_sets)
    return unit.owner, members, unit.needed, tuple(unit.minimum_by_name.items())
