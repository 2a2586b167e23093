"""What growing each group would achieve, found by packing nodes that are then taken back."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from moorage.cluster.node_groups import GroupId
from moorage.feature import Core
from moorage.holds.policy import TRIAL
from moorage.kube.meta import Ref
from moorage.ledger.arrays import Ints
from moorage.ledger.nodes import Row
from moorage.placement.applicant import ANYWHERE, AS_STRANGER, Applicant, Scope
from moorage.placement.contracts import PluginFailed
from moorage.placement.placer import Spot
from moorage.placement.units import PodSet
from moorage.provisioning.groups.limits import GrowthLimits
from moorage.provisioning.groups.node_groups import NodeGroups
from moorage.provisioning.groups.slices import with_devices
from moorage.provisioning.groups.state import NodeGroupState
from moorage.provisioning.scale_up.expanders import Expanders, Option
from moorage.provisioning.scale_up.packing import Load

_MOST_GROUPS_TOLD = 10
_ON_A_NEW_NODE = AS_STRANGER._replace(with_ordered=True)


class Estimate(NamedTuple):
    """What one group could do for a load."""

    group: NodeGroupState
    option: Option
    counts: Ints
    """How many pods of each batch it would place."""


class GroupVerdict(NamedTuple):
    """What stands in one group's way, for a pod that found no room."""

    group: GroupId
    reason: str
    """Why it cannot help."""


class Estimator:
    """Tries each group on a load, without keeping anything."""

    def __init__(
        self, core: Core, groups: NodeGroups, limits: GrowthLimits, expanders: Expanders
    ) -> None:
        self._placer = core.placer
        self._ledger = core.ledger
        self._groups = groups
        self._limits = limits
        self._expanders = expanders

    def ranked(self, load: Load, added: int) -> list[Estimate]:
        """Every group that would place any of the load, the expanders' choice first."""
        found = {}
        for group in self._groups.by_id.values():
            room = self._limits.headroom(group, added).nodes
            if room and (estimate := self._estimate(group, load, room)).option.pods:
                found[group.id] = estimate
        self._groups.forget_undone()
        options = self._expanders.ranked([each.option for each in found.values()])
        return [found[option.group] for option in options]

    def most_pods(self, pod_set: PodSet) -> int:
        """A bound on how many of these all the groups together could take, by arithmetic."""
        shape = pod_set.who.shape
        asked, most = self._placer.profile(shape).checked(shape), 0
        for group in self._groups.by_id.values():
            nodes, model = self._limits.headroom(group, 0).nodes, self._groups.model(group)
            if model is not None:
                room = with_devices(
                    model.free.allocatable, model.slices, self._ledger.backed_resources
                )
                shares = (room.get(name, 0) // amount for name, amount in asked.items())
                most += nodes * min(shares, default=pod_set.size)
        return most

    def verdicts(self, pod_set: PodSet, scope: Scope = ANYWHERE) -> list[GroupVerdict]:
        """Say what stood in each group's way, for pods that found no room."""
        self._groups.forget_undone()
        load = Load(self._placer, self._groups.shunned_by, [pod_set._replace(size=1)], scope)
        groups = sorted(self._groups.by_id.values(), key=lambda group: group.name)
        return [GroupVerdict(group.id, self._obstacle(group, load)) for group in groups]

    def fits_empty(self, who: Applicant, group: NodeGroupState) -> bool:
        """Whether the pod alone would fit a new node of a group that has a model."""
        with self._ledger.transaction():
            try:
                fits = not self._placer.check(who, self._open(group), _ON_A_NEW_NODE)
            except PluginFailed:
                fits = False
        self._groups.forget_undone()
        return fits

    def _obstacle(self, group: NodeGroupState, load: Load) -> str:
        nodes, limit = self._limits.headroom(group, 0)
        if self._groups.model(group) is None:
            return limit
        with self._ledger.transaction():
            reasons = load.refusals(load.batches[0], self._open(group))
        self._groups.forget_undone()
        if reasons:
            return ", ".join(reason.text for reason in reasons)
        return f"it can add only {nodes} node(s): {limit}" if nodes else limit

    def _estimate(self, group: NodeGroupState, load: Load, room: int) -> Estimate:
        left, model = load.left.copy(), self._groups.model(group)
        assert model is not None
        with self._ledger.transaction():
            row = self._open(group)
            order = load.suited_to(row, load.order(model.free.allocatable))
            if len(order) and load.is_plain(row, order):
                nodes = load.fill_plainly(row, order, left, room)
            else:
                nodes = self._fill_in_turn(group, load, row, order, left, room)
        self._groups.forget_undone()
        counts = load.left - left
        pods, capacity = int(counts.sum()), model.whole.allocatable
        option = Option(group.id, nodes, pods, capacity, load.requested(counts), group.spec.weight)
        return Estimate(group, option, counts)

    def _fill_in_turn(
        self, group: NodeGroupState, load: Load, row: Row, order: Ints, left: Ints, most: int
    ) -> int:
        nodes, put = 0, partial(self._put, load, group.ref)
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
                row = self._open(group)
        return nodes

    def _open(self, group: NodeGroupState) -> Row:
        row, model = self._groups.plan(group).row, self._groups.model(group)
        for daemon in model.daemons if model else ():
            self._placer.hold(daemon, Spot(row), TRIAL, group.ref)
        return row

    def _put(self, load: Load, owner: Ref, number: int, spot: Spot) -> None:
        self._placer.hold(load.batches[number].next.who, spot, TRIAL, owner)


def _repeat(placed: dict[int, int], left: Ints, most: int) -> int:
    """Count the further nodes that would be filled just like this one, and take their pods."""
    numbers, counts = list(placed), np.array(list(placed.values()))
    times = min(most, int((left[numbers] // counts).min()))
    left[numbers] -= times * counts
    return times


def why_no_group_helps(groups: Sequence[GroupVerdict]) -> str:
    """Say in one sentence why no group can help."""
    if not groups:
        return "There is no node group."
    parts = [f"{group}: {reason}" for group, reason in groups[:_MOST_GROUPS_TOLD]]
    if rest := len(groups[_MOST_GROUPS_TOLD:]):
        parts.append(f"and {rest} more")
    return f"No node group can help: {'; '.join(parts)}."
