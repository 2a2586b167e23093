"""Drains underused nodes, one at a time, and only when every pod has a place held elsewhere."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from moorage.cluster.work import WorkQueue
from moorage.disruption.moves.move import Move, MoveCause
from moorage.feature import Core
from moorage.holds.closed_nodes import ClosedNodes
from moorage.kube.policy import PodDisruptionBudget
from moorage.kube.storage import PersistentVolume
from moorage.ledger.arrays import Ints, Mask, grown
from moorage.ledger.columns import View
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Hold, PlacedPod
from moorage.placement.units import bulk
from moorage.provisioning.groups.node_groups import NodeGroups
from moorage.provisioning.groups.state import NodeGroupState
from moorage.provisioning.scale_down.drain import Drain
from moorage.provisioning.scale_down.movable import pods_to_move
from moorage.provisioning.scale_down.removal import Removal
from moorage.provisioning.scale_down.underused import Underused
from moorage.provisioning.settings import ProvisioningSettings

_CAUSE = "scale-down"
_EFFORT_PER_STEP = 20_000
_EFFORT_PER_NODE = 25
_EFFORT_PER_PASS = 50 * _EFFORT_PER_STEP
"""In the mover's units. The next pass starts with the nodes that this one did not get to."""
_BETWEEN_PASSES_SECONDS = 30


class _Destinations(NamedTuple):
    """The nodes that pods may be moved to, with the best ranked highest."""

    allowed: Mask
    rank: Ints


class Draining:
    """Looks for a node to drain in passes, emptiest first, and sees each drain through.

    A pass follows news that could let a drain succeed, and is cut into short steps.
    """

    def __init__(
        self,
        core: Core,
        settings: ProvisioningSettings,
        groups: NodeGroups,
        closed: ClosedNodes,
        removal: Removal,
    ) -> None:
        self._core = core
        self._clock = core.cluster.clock
        self._ledger = core.ledger
        self._settings = settings
        self._groups = groups
        self._closed = closed
        self._removal = removal
        self._mover = core.shared_mover()
        threshold = settings.scale_down_utilization_threshold
        self._underused = underused = Underused(core, threshold, groups, closed)
        self._drain: Drain | None = None
        self._looks: WorkQueue[None] = WorkQueue(self._clock)
        """At the drain that is under way."""
        self._pass: Iterator[None] | None = None
        self._passes: WorkQueue[None] = WorkQueue(self._clock)
        self._next_pass_at = float("-inf")
        self._tried: set[str] = set()
        """The nodes that passes which were cut short have tried in vain."""
        groups.on_change.append(underused.on_other_news)
        core.holds.listeners.append(underused.on_other_news)
        core.cluster.store[PodDisruptionBudget].listen(underused.on_other_news)
        core.cluster.store[PersistentVolume].listen(underused.on_other_news)

    @property
    def is_busy(self) -> bool:
        underused = self._underused
        has_news = underused.has_news and (underused.due or self._drain)
        return bool(
            self._mover.is_busy
            or underused.is_busy
            or has_news
            or self._looks
            or self._passes
            or self._pass
        )

    def step(self) -> None:
        underused = self._underused
        if self._mover.is_busy:
            self._mover.step()
            underused.has_news = True
        elif underused.is_busy:
            underused.step()
        elif self._drain is not None:
            self._follow(self._drain)
        elif self._pass is not None:
            if next(self._pass, True):
                self._pass = None
            self._ask_for_pass()
        else:
            self._ask_for_pass()
            for _ in self._passes.take():
                self._pass = self._search()

    def _ask_for_pass(self) -> None:
        has_news, self._underused.has_news = self._underused.has_news, False
        if has_news and self._underused.due:
            self._passes.add_at(max(self._next_pass_at, self._clock.now), None)

    def _follow(self, drain: Drain) -> None:
        self._passes.discard(None)
        if list(self._looks.take()) or self._underused.has_news:
            self._underused.has_news = False
            if (again_at := drain.advance()) is not None:
                self._looks.add_at(again_at, None, awaited=True)
            else:
                self._looks.discard(None)
                self._drain, self._next_pass_at = None, self._clock.now
                self._underused.restart(drain.row.name)
                self._underused.has_news = True

    def _search(self) -> Iterator[None]:
        """Try the nodes that are due until a drain starts, and yield between steps."""
        if self._clock.now < (calm_at := self._groups.calm_at):
            self._next_pass_at, self._underused.has_news = calm_at, True
            return
        self._next_pass_at = self._clock.now + _BETWEEN_PASSES_SECONDS
        due, effort = self._underused.due, self._mover.effort
        began = stepped = effort.spent
        destinations, placeless = self._find_destinations(), Counter[object]()
        can_spare: dict[NodeGroupState, bool] = {}
        for name in sorted(due.keys() - self._tried, key=lambda name: (due[name], name)):
            if effort.spent - began > _EFFORT_PER_PASS:
                self._underused.has_news = True
                return
            if effort.spent - stepped > _EFFORT_PER_STEP:
                yield
                stepped, can_spare = effort.spent, {}
            self._tried.add(name)
            effort.spent += _EFFORT_PER_NODE
            if name not in due or (group := self._groups.group_of(name)) is None:
                continue
            if group not in can_spare:
                can_spare[group] = self._removal.can_spare_one(group)
            if can_spare[group] and self._try(
                group, self._ledger.row(name), destinations, placeless
            ):
                break
        self._tried.clear()

    def _find_destinations(self) -> _Destinations:
        """Find the nodes that have pods, and rank lowest those that may be drained themselves."""
        nodes, due = self._ledger.nodes, self._underused.due
        allowed, rank = nodes.nowhere().copy(), np.ones(nodes.size, np.int64)
        allowed[[row.index for row in nodes if self._is_in_use(row)]] = True
        rank[[self._ledger.row(name).index for name in due]] = 0
        return _Destinations(allowed, rank)

    def _is_in_use(self, row: Row) -> bool:
        return any(
            isinstance(each, PlacedPod) and each.charged.seen_soon and self._closed.is_load(each)
            for each in row.occupants
        )

    def _try(
        self,
        group: NodeGroupState,
        row: Row,
        destinations: _Destinations,
        placeless: Counter[object],
    ) -> bool:
        """Start the node's drain if every pod has a place. A failed try changes nothing.

        `placeless` counts the nodes off which a pod of each shape could go nowhere.
        """
        nodes, moves = self._ledger.nodes, self._mover.moves
        if not nodes.ready[row.index] or row.name in self._removal.going:
            return False
        pods = pods_to_move(self._core, self._closed, row) or []
        pods.sort(key=lambda each: bulk(each.shape), reverse=True)
        destinations = _Destinations(
            grown(destinations.allowed, nodes.size), grown(destinations.rank, nodes.size)
        )
        if (
            not pods
            # What found no place from two nodes will find none from a third.
            or any(placeless[_equivalence_key(each)] > 1 for each in pods)
            or not all(moves.is_staying(each.pod) for each in pods)
            or not self._may_have_room(pods[0], destinations.allowed)
            or not self._removal.could_go_if_empty(row)
        ):
            return False
        begun: list[Move] = []
        is_whole = False
        with self._ledger.transaction() as transaction:
            try:
                is_whole = all(self._begin(each, destinations, begun, placeless) for each in pods)
                is_whole = is_whole and bool(self._removal.removable(group, [row.name]))
            finally:
                for move in () if is_whole else reversed(begun):
                    moves.end(move)
            if is_whole:
                transaction.keep()
        if is_whole:
            self._start(group, begun)
        return is_whole

    def _may_have_room(self, pod: PlacedPod, allowed: Mask) -> bool:
        """Sieve by amounts alone, which is many times quicker than placement."""
        roomy = allowed.copy()
        roomy[pod.row.index] = False
        for name, amount in self._core.placer.profile(pod.shape).checked(pod.shape).items():
            roomy &= self._ledger.columns[name].room(View.BOTH) >= amount
        return bool(roomy.any())

    def _begin(
        self,
        placed: PlacedPod,
        destinations: _Destinations,
        begun: list[Move],
        placeless: Counter[object],
    ) -> bool:
        mover, pod = self._mover, placed.pod
        if mover.limits.refusal(pod) or mover.safeguards.refusal(pod, with_planned=True):
            return False
        hold = mover.destinations.find(placed, destinations.allowed, destinations.rank)
        if not isinstance(hold, Hold):
            placeless[_equivalence_key(placed)] += not begun
            return False
        if not self._is_in_use(hold.row):
            # Its pods have left since the pass began.
            return False
        cause = MoveCause(_CAUSE, "its node is underused", profile=_CAUSE)
        begun.append(move := Move(pod, placed.row, hold.row, cause, hold))
        mover.moves.begin(move)
        return not mover.destinations.spoils_another(move)

    def _start(self, group: NodeGroupState, moves: list[Move]) -> None:
        self._drain = Drain(
            self._core,
            self._removal,
            self._closed,
            group,
            moves,
            delay_after_taint=self._settings.node_delete_delay_after_taint,
            wake=self._wake,
        )
        self._looks.add(None)
        message = f"draining node {moves[0].source.name} of {len(moves)} pod(s)"
        self._core.cluster.outbox.tell(group.ref, "ScaleDownDrain", message, action="Scale")

    def _wake(self) -> None:
        # A drain's writes may be answered after it is over, when no step would take the look.
        if self._drain is not None:
            self._looks.add(None)


def _equivalence_key(placed: PlacedPod) -> object:
    """Return a key that is equal for pods which every other node answers alike."""
    shape = placed.shape
    is_particular = shape.affinity_terms or shape.spreads or shape.needs_allocation
    return placed if is_particular else shape
