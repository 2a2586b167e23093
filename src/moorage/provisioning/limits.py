"""How many more nodes a group may get."""

from typing import NamedTuple

import numpy as np

from moorage.cluster.node_groups import CAPACITY
from moorage.feature import Core
from moorage.kube.times import format_time
from moorage.provisioning.fleet import Fleet
from moorage.provisioning.pools import Pool
from moorage.provisioning.settings import Settings


class Headroom(NamedTuple):
    nodes: int
    limit: str
    """What allows no more."""


class Limits:
    def __init__(self, core: Core, settings: Settings, fleet: Fleet) -> None:
        self._ledger = core.ledger
        self._clock = core.cluster.clock
        self._settings = settings
        self._fleet = fleet

    def headroom(self, pool: Pool, added: int) -> Headroom:
        """`added` is how many nodes this scale-up has already, in all groups."""
        settings, model, nodes = self._settings, self._fleet.model(pool), self._ledger.nodes
        if self._clock.now < pool.resting_until:
            return Headroom(0, f"it failed, and rests until {format_time(pool.resting_until)}")
        if model is None:
            return Headroom(0, f"it has no healthy node, and lacks {CAPACITY}cpu or /memory")
        most, at_once = pool.group.max_size, settings.max_nodes_per_scale_up
        bounds = [
            Headroom(most - pool.final_size, f"its maximum size is {most}"),
            Headroom(at_once - added, f"maxNodesPerScaleUp is {at_once}"),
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

    def _unregistered_nodes(self) -> int:
        return sum(map(_unregistered, self._fleet.pools.values()))

    def _total_of(self, resource: str) -> int:
        column = self._ledger.columns[resource]
        total = int(column.capacity[self._ledger.nodes.present].sum())
        for pool in self._fleet.pools.values():
            if (model := self._fleet.model(pool)) is not None:
                total += _unregistered(pool) * model.whole.allocatable.get(resource, 0)
        return total


def _unregistered(pool: Pool) -> int:
    return pool.written_off + sum(not new.name for new in pool.coming.values())
