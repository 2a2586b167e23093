"""What growing each group would achieve, found by packing nodes that are then taken back."""

from functools import partial
from typing import NamedTuple

import numpy as np

from moorage.feature import Core
from moorage.kube.meta import Ref
from moorage.ledger.arrays import Ints
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import HoldKind
from moorage.placement.applicant import ANYWHERE, Scope
from moorage.placement.placer import Spot
from moorage.placement.units import PodSet
from moorage.provisioning.expanders import Expanders, Option
from moorage.provisioning.fleet import Fleet
from moorage.provisioning.limits import Limits
from moorage.provisioning.packing import Load
from moorage.provisioning.pools import Pool


class Estimate(NamedTuple):
    pool: Pool
    option: Option
    counts: Ints
    """How many pods of each batch it would place."""


class GroupVerdict(NamedTuple):
    group: Ref
    reason: str
    """Why it cannot help."""


class Estimator:
    def __init__(self, core: Core, fleet: Fleet, limits: Limits, expanders: Expanders) -> None:
        self._placer = core.placer
        self._ledger = core.ledger
        self._fleet = fleet
        self._limits = limits
        self._expanders = expanders

    def ranked(self, load: Load, added: int) -> list[Estimate]:
        """Every group that would place any of the load, the expanders' choice first."""
        found = {}
        for pool in self._fleet.pools.values():
            room = self._limits.headroom(pool, added).nodes
            if room and (estimate := self._estimate(pool, load, room)).option.pods:
                found[pool.group.ref] = estimate
        self._fleet.forget_undone()
        options = self._expanders.ranked([each.option for each in found.values()])
        return [found[option.group] for option in options]

    def most_pods(self, pod_set: PodSet) -> int:
        """A bound on how many of these all the groups together could take, by arithmetic."""
        shape = pod_set.who.shape
        asked, most = self._placer.profile(shape).checked(shape), 0
        for pool in self._fleet.pools.values():
            nodes, model = self._limits.headroom(pool, 0).nodes, self._fleet.model(pool)
            if model is not None:
                room = model.free.allocatable
                shares = (room.get(name, 0) // amount for name, amount in asked.items())
                most += nodes * min(shares, default=pod_set.size)
        return most

    def verdicts(self, pod_set: PodSet, scope: Scope = ANYWHERE) -> list[GroupVerdict]:
        """For pods that found no room, what stood in each group's way."""
        self._fleet.forget_undone()
        load = Load(self._placer, [pod_set._replace(size=1)], scope)
        pools = sorted(self._fleet.pools.values(), key=lambda pool: pool.name)
        return [GroupVerdict(pool.group.ref, self._obstacle(pool, load)) for pool in pools]

    def _obstacle(self, pool: Pool, load: Load) -> str:
        nodes, limit = self._limits.headroom(pool, 0)
        if self._fleet.model(pool) is None:
            return limit
        with self._ledger.transaction():
            reasons = load.refusals(load.batches[0], self._open(pool))
        self._fleet.forget_undone()
        if reasons:
            return ", ".join(reason.text for reason in reasons)
        return f"it can add only {nodes} node(s): {limit}" if nodes else limit

    def _estimate(self, pool: Pool, load: Load, room: int) -> Estimate:
        left, model = load.left.copy(), self._fleet.model(pool)
        assert model is not None
        with self._ledger.transaction():
            row = self._open(pool)
            order = load.suited_to(row, load.order(model.free.allocatable))
            if len(order) and load.is_plain(row, order):
                nodes = load.fill_plainly(row, order, left, room)
            else:
                nodes = self._fill_in_turn(pool, load, row, order, left, room)
        self._fleet.forget_undone()
        counts = load.left - left
        pods, capacity = int(counts.sum()), model.whole.allocatable
        option = Option(pool.group.ref, nodes, pods, capacity, load.requested(counts))
        return Estimate(pool, option, counts)

    def _fill_in_turn(
        self, pool: Pool, load: Load, row: Row, order: Ints, left: Ints, most: int
    ) -> int:
        nodes, put = 0, partial(self._put, load, pool.group.ref)
        # Then one row, emptied each time, stands for them all.
        is_reusable = load.solitary[order].all()
        before: dict[int, int] = {}
        while nodes < most and left[order].any():
            with self._ledger.transaction() as filling:
                placed = load.fill(row, order, left, put)
                if not is_reusable:
                    filling.keep()
            if not placed:
                break
            nodes += 1
            # For pods that mind their peers this is a hope, which placing them puts to the test.
            if placed == before or load.solitary[list(placed)].all():
                nodes += _repeat(placed, left, most - nodes)
            before = placed
            if not is_reusable:
                row = self._open(pool)
        return nodes

    def _open(self, pool: Pool) -> Row:
        row, model = self._fleet.plan(pool).row, self._fleet.model(pool)
        for daemon in model.daemons if model else ():
            self._placer.hold(daemon, Spot(row), HoldKind.NOMINATION, pool.group.ref)
        return row

    def _put(self, load: Load, owner: Ref, number: int, spot: Spot) -> None:
        self._placer.hold(load.batches[number].next.who, spot, HoldKind.NOMINATION, owner)


def _repeat(placed: dict[int, int], left: Ints, most: int) -> int:
    """The next nodes would be filled just like this one, for as long as the pods last."""
    numbers, counts = list(placed), np.array(list(placed.values()))
    times = min(most, int((left[numbers] // counts).min()))
    left[numbers] -= times * counts
    return times
