"""How many more nodes a group may get."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from moorage.cluster.node_groups import CAPACITY
from moorage.feature import Core
from moorage.kube.times import format_time
from moorage.provisioning.groups.node_groups import NodeGroups
from moorage.provisioning.groups.state import NodeGroupState
from moorage.provisioning.settings import ProvisioningSettings


class Headroom(NamedTuple):
    """How many nodes a group may still get."""

    nodes: int
    limit: str
    """What allows no more."""


class GrowthLimits:
    """Applies a group's maximum size and backoff, and the limits of its pool and the cluster."""

    def __init__(self, core: Core, settings: ProvisioningSettings, groups: NodeGroups) -> None:
        self._ledger = core.ledger
        self._clock = core.cluster.clock
        self._settings = settings
        self._groups = groups

    def headroom(self, group: NodeGroupState, added: int) -> Headroom:
        """The tightest limit on the group, for a scale-up that has `added` nodes already."""
        settings, model, nodes = self._settings, self._groups.model(group), self._ledger.nodes
        if group.spec.pause:
            return Headroom(0, group.spec.pause)
        if self._clock.now < group.resting_until:
            return Headroom(0, f"it failed, and rests until {format_time(group.resting_until)}")
        if model is None:
            return Headroom(0, f"it has no healthy node, and lacks {CAPACITY}cpu or /memory")
        most, at_once = group.spec.max_size, settings.max_nodes_per_scale_up
        bounds = [
            Headroom(most - group.final_size, f"its maximum size is {most}"),
            Headroom(at_once - added, f"maxNodesPerScaleUp is {at_once}"),
            *self.of_pool(group),
        ]
        if total := settings.max_nodes_total:
            existing = int(np.count_nonzero(nodes.present)) + self._unregistered_nodes()
            bounds.append(Headroom(total - existing, f"maxNodesTotal is {total}"))
        for resource, total in settings.max_resources_total.items():
            if each := model.whole.allocatable.get(resource):
                left = total - self._total_of(resource)
                bounds.append(Headroom(left // each, f"maxResourcesTotal limits {resource}"))
        tightest = min(bounds, key=lambda bound: bound.nodes)
        return tightest._replace(nodes=max(0, tightest.nodes))

    def of_pool(self, group: NodeGroupState) -> list[Headroom]:
        """Return what each limit of the group's pool allows, after the nodes planned in it."""
        if not (allowance := self._groups.providers[group.id].allowance(group.id)):
            return []
        planned, pool = Counter(new.group for new in self._groups.planned()), group.ref
        siblings = [(each.spec.charge, n) for each, n in planned.items() if each.ref == pool]
        bounds = []
        for name, left in allowance.items():
            limit = f"its pool's spec.limits limits {name}"
            if left < 0:
                # As for Karpenter, a pool that is past any limit gets no node of any shape.
                bounds.append(Headroom(0, limit))
            elif amount := group.spec.charge.get(name):
                left -= sum(count * charge.get(name, 0) for charge, count in siblings)
                bounds.append(Headroom(left // amount, limit))
        return bounds

    def _unregistered_nodes(self) -> int:
        return sum(map(_unregistered, self._groups.by_id.values()))

    def _total_of(self, resource: str) -> int:
        column = self._ledger.columns[resource]
        total = int(column.capacity[self._ledger.nodes.present].sum())
        for group in self._groups.by_id.values():
            if (model := self._groups.model(group)) is not None:
                total += _unregistered(group) * model.whole.allocatable.get(resource, 0)
        return total


def _unregistered(group: NodeGroupState) -> int:
    return group.written_off + sum(not new.name for new in group.coming.values())
