"""What the engine shows of itself to tables and pages. No decision depends on it."""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from moorage.feature import Core
from moorage.kube.kueue import ClusterQueue, LocalQueue
from moorage.kube.meta import Ref
from moorage.ledger.nodes import Presence
from moorage.placement.units import Unit
from moorage.queueing.overview import Overview
from moorage.status.listing import ListedJob, listed_jobs
from moorage.status.loads import NodeLoads
from moorage.status.record import JobRecord


class HeldRoom(NamedTuple):
    """One hold set."""

    kind: str
    owner: Ref
    nodes: Mapping[str, int]
    """For how many pods it holds room on each node."""
    ordered_nodes: int
    """How many of those nodes have yet to arrive."""


class ClusterStatus:
    """A view of the engine as it stands: nodes, hold sets, waiting units, quota and jobs.

    Each part is worked out when it is read, so reading one costs nothing for the others.
    """

    def __init__(self, core: Core, quota: Overview | None) -> None:
        self._core = core
        self._quota = quota
        self.record: JobRecord | None = None
        """`None` until somebody asks for it to be kept."""

    def keep_record(
        self, since: float = -math.inf, *, label: str = "", keeps_ended: bool = True
    ) -> JobRecord:
        """Return the record of jobs. The first call begins it, and sets its terms.

        Use is counted from `since`. Each job keeps the value of its `label`. A process that runs
        for ever does without `keeps_ended`, and hears of ends as a listener.
        """
        if self.record is None:
            pods_of = self._quota.pods_of if self._quota else lambda _: ()
            self.record = JobRecord(
                self._core, pods_of, since=since, label=label, keeps_ended=keeps_ended
            )
        return self.record

    def jobs(self) -> list[ListedJob]:
        """List the jobs that wait, the longest first, and then those that run."""
        return listed_jobs(self._core, self._quota, self.keep_record().alive())

    @cached_property
    def nodes(self) -> NodeLoads:
        """Follows the ledger from the first time that it is read."""
        return NodeLoads(self._core)

    @property
    def quota(self) -> Overview:
        """The queues and their Workloads. Queueing must be on, as it is in every simulation."""
        assert self._quota is not None
        return self._quota

    @property
    def queue_sizes(self) -> dict[str, int]:
        """How many pods and gangs are active, backing off and unschedulable."""
        return self._core.queue.sizes

    @property
    def queue_names(self) -> list[str]:
        """Those of the ClusterQueues and LocalQueues."""
        store = self._core.cluster.store
        return sorted({each.metadata.name for each in (*store[ClusterQueue], *store[LocalQueue])})

    def held_room(self) -> Iterator[HeldRoom]:
        for held in self._core.holds:
            nodes = {row.name: count for row, count in held.pods_by_row().items()}
            ordered = sum(row.presence is Presence.ORDERED for row in held.rows)
            yield HeldRoom(held.policy.name, held.unit.owner, nodes, ordered)

    def waiting_for_room(self) -> Iterator[Unit]:
        """Yield each way in which a pod, gang or Workload would start if only it had room."""
        movable = (each for each in self._core.waiting() if each.awaits_moves_in is not None)
        return (unit for each in movable for unit in each.units())
