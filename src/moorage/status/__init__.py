"""What the engine shows of itself to tables and pages. No decision depends on it."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from moorage.feature import Core
from moorage.kube.meta import Ref
from moorage.ledger.nodes import Presence
from moorage.placement.units import Unit
from moorage.queueing.overview import Overview
from moorage.status.loads import NodeLoads


class HeldRoom(NamedTuple):
    """One hold set."""

    kind: str
    owner: Ref
    nodes: Mapping[str, int]
    """For how many pods it holds room on each node."""
    ordered_nodes: int
    """How many of those nodes have yet to arrive."""


class ClusterStatus:
    """A view of the engine as it stands: nodes, hold sets, waiting units and quota.

    Each part is worked out when it is read, so reading one costs nothing for the others.
    """

    def __init__(self, core: Core, quota: Overview | None) -> None:
        self._core = core
        self._quota = quota

    @cached_property
    def nodes(self) -> NodeLoads:
        """Follows the ledger from the first time that it is read."""
        return NodeLoads(self._core.ledger)

    @property
    def quota(self) -> Overview:
        """The queues and their Workloads. Queueing must be on, as it is in every simulation."""
        assert self._quota is not None
        return self._quota

    @property
    def queue_sizes(self) -> dict[str, int]:
        """How many pods and gangs are active, backing off and unschedulable."""
        return self._core.queue.sizes

    def held_room(self) -> Iterator[HeldRoom]:
        for held in self._core.holds:
            nodes = {row.name: count for row, count in held.pods_by_row().items()}
            ordered = sum(row.presence is Presence.ORDERED for row in held.rows)
            yield HeldRoom(held.policy.name, held.unit.owner, nodes, ordered)

    def waiting_for_room(self) -> Iterator[Unit]:
        """Yield each way in which a pod, gang or Workload would start if only it had room."""
        movable = (each for each in self._core.waiting() if each.awaits_moves_in is not None)
        return (unit for each in movable for unit in each.units())
