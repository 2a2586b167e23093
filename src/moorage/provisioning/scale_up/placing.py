"""One try at placing a load: on Ready nodes, on nodes that are coming, and on planned ones."""

from collections.abc import Iterable
from typing import Generic, TypeVar

import numpy as np

from moorage.feature import Core
from moorage.kube.limits import HOLDS
from moorage.ledger.arrays import Ints, Mask, grown
from moorage.ledger.nodes import Nodes, Row
from moorage.ledger.occupants import Occupant
from moorage.placement.applicant import Scope
from moorage.placement.placer import Spot
from moorage.placement.refusal import Refusal
from moorage.placement.units import PodSet, Seat, Shortfall, pods_in
from moorage.placement.verdict import refusal
from moorage.provisioning.groups.limits import GrowthLimits
from moorage.provisioning.groups.node_groups import NodeGroups
from moorage.provisioning.groups.state import NodeGroupState
from moorage.provisioning.scale_up.estimates import Estimate, Estimator
from moorage.provisioning.scale_up.packing import Batch, Load

C = TypeVar("C", bound=Occupant)

_NOT_READY = "node(s) were not ready"


class TooManySeats(Exception):
    """Ends the try of a unit whose pods, for want of blocks, are past the limit on holds."""


class Placing(Generic[C]):
    """Seats a load on the room there is, and plans nodes for the rest.

    While pods are left, the group that the expanders like best is grown for as many as it takes.
    Run it inside a transaction.
    """

    def __init__(
        self,
        core: Core,
        groups: NodeGroups,
        limits: GrowthLimits,
        estimator: Estimator,
        load: Load,
        seat: Seat[C],
    ) -> None:
        self.placed: list[tuple[PodSet, C]] = []
        self._placer = core.placer
        self._ledger = core.ledger
        self._now = core.cluster.clock.now
        self._groups = groups
        self._estimator = estimator
        self._limits = limits
        self._load = load
        self._seat = seat
        self._added = 0
        self._is_one_unit = False
        self._orders: dict[NodeGroupState | None, Ints] = {}
        """By group: the batches that its nodes let in, in the order to pack them."""
        self._roomless: set[int] = set()
        """Batches for which no present node has room, whatever their peers do."""
        self._chosen: dict[NodeGroupState, Mask] = {}
        """The groups that were grown for pods that mind their peers, each with those batches."""

    def run(self, *, uses_present: bool, wants_all: bool, needed: int = 0) -> None:
        """Seat what can be seated. With `wants_all` it may raise `TooManySeats`."""
        load, self._is_one_unit = self._load, wants_all
        self._use_room(uses_present)
        while load.left.any():
            if not (self._grow_again() or self._grow_best(wants_all=wants_all, needed=needed)):
                return
            # Pods that were refused for spread or affinity may now be welcome on older nodes.
            if not load.solitary[load.left > 0].all():
                self._use_room(uses_present or not wants_all)

    def shortfall(self, needed: int, names: set[str]) -> Shortfall:
        load = self._load
        waiting = [batch for batch, left in zip(load.batches, load.left, strict=True) if left]
        waiting = [batch for batch in waiting if not names or batch.next.name in names]
        if not waiting:
            return Shortfall(
                pods_in(self.placed), needed, None, Refusal.because("too few pods exist")
            )
        helped = np.zeros_like(load.left)
        for estimate in self._estimator.ranked(load, self._added):
            helped += estimate.counts
        hopeless = [batch for n, batch in enumerate(load.batches) if helped[n] < load.left[n]]
        stuck = next((batch for batch in hopeless if batch in waiting), waiting[0])
        why = refusal(self._placer, stuck.next.who, on_ready(self._ledger.nodes, stuck.scope))
        return Shortfall(pods_in(self.placed), needed, stuck.next, why)

    def _incompleteness(self, estimate: Estimate) -> tuple[bool, bool, bool]:
        """Rank first a group that takes all, and next one that splits no pod set."""
        left, counts, first = self._load.left, estimate.counts, self._load.first
        skips_first = first is not None and counts[first] < left[first]
        return (
            bool((counts < left).any()),
            skips_first,
            bool(((counts < left) & (counts > 0)).any()),
        )

    def _use_room(self, uses_present: bool) -> None:
        before = -1
        while before < len(self.placed) and self._load.left.any():
            before = len(self.placed)
            if uses_present:
                self._use_present()
            if self._load.left.any():
                self._fill(self._roomy_rows(), self._load.left)
            if self._load.solitary.all():
                return

    def _use_present(self) -> None:
        load, nodes = self._load, self._ledger.nodes
        if len(self._roomless) == len(load.batches):
            return
        largest = {
            name: int(self._ledger.columns[name].divisor.max(initial=1)) for name in load.resources
        }
        for number in load.order(largest).tolist():
            if number in self._roomless:
                continue
            batch = load.batches[number]
            # Nodes to come are left out by the mask, but count as domains to spread over.
            scope = on_ready(nodes, batch.scope)._replace(with_ordered=True)
            while load.left[number] and (spot := self._placer.find(batch.next.who, scope)):
                wide = load.widen(batch, spot, scope, int(load.left[number]))
                self._put(number, wide)
                load.left[number] -= wide.pods
            if batch.is_solitary or not load.left[number] or not self._has_room(batch, scope):
                self._roomless.add(number)

    def _has_room(self, batch: Batch, scope: Scope) -> bool:
        totals = self._placer.profile(batch.shape).cache.totals(batch.next.who, scope)
        return batch.has_access or bool(totals[self._ledger.nodes.ready].any())

    def _roomy_rows(self) -> list[Row]:
        roomy: Mask = self._ledger.nodes.ordered.copy()
        for name, least in self._load.least_asked().items():
            roomy &= self._ledger.columns[name].free_soon >= least
        coming = (
            self._groups.coming(self._ledger.nodes[n]) for n in np.flatnonzero(roomy).tolist()
        )
        return [new.row for new in coming if new and new.group.resting_until <= self._now]

    def _fill(self, rows: Iterable[Row], left: Ints) -> None:
        orders = self._orders
        for row in rows:
            if not left.any():
                return
            new = self._groups.coming(row)
            key = new.group if new else None
            if key not in orders:
                orders[key] = self._load.suited_to(row, self._load.order(row.capacity))
            self._load.fill(row, orders[key], left, self._put)

    def _grow(self, group: NodeGroupState, counts: Ints, nodes: int) -> bool:
        """Plan nodes of the group in ever larger lots, for as long as all of them find use."""
        left, added = np.minimum(counts, self._load.left), 0
        wanted = left.copy()
        while added < nodes and left.any():
            rows = [self._groups.plan(group).row for _ in range(min(added + 1, nodes - added))]
            self._fill(rows, left)
            unused = [row for row in rows if not row.occupants]
            for row in unused:
                self._ledger.remove_node(row)
            added += len(rows) - len(unused)
            if unused:
                break
        self._groups.forget_undone()
        self._load.left -= wanted - left
        self._added += added
        if added and (with_peers := counts * ~self._load.solitary).any():
            # It goes to the back of the line.
            self._chosen[group] = self._chosen.pop(group, False) | (with_peers > 0)
        return added > 0

    def _grow_again(self) -> bool:
        """Plan one more node of a group chosen before, as spreading takes each zone in turn."""
        for group, batches in list(self._chosen.items()):
            nodes = min(1, self._limits.headroom(group, self._added).nodes)
            if self._grow(group, self._load.left * batches, nodes):
                return True
        return False

    def _grow_best(self, *, wants_all: bool, needed: int) -> bool:
        estimates = self._estimator.ranked(self._load, self._added)
        hoped = pods_in(self.placed) + sum(each.option.pods for each in estimates)
        if hoped < needed and self._load.solitary.all():
            return False
        if wants_all:
            estimates.sort(key=self._incompleteness)
        return any(self._grow(each.group, each.counts, each.option.nodes) for each in estimates)

    def _put(self, number: int, spot: Spot) -> None:
        if self._is_one_unit and len(self.placed) >= HOLDS.most:
            raise TooManySeats(f"the limit is {HOLDS.most} {HOLDS.what}")
        pod_set = self._load.batches[number].take(spot.pods)
        self.placed.append((pod_set, self._seat(pod_set, spot)))


def on_ready(nodes: Nodes, scope: Scope) -> Scope:
    if scope.among is None:
        return scope._replace(among=nodes.ready, outside=_NOT_READY)
    return scope._replace(among=grown(scope.among, nodes.size) & nodes.ready)
