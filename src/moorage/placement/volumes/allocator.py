"""Gives a pod's unbound claims their volumes."""

from moorage.cluster import Cluster
from moorage.cluster.tasks import Task
from moorage.ledger.allocation import Allocation
from moorage.ledger.columns import View
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Occupant, PlacedPod
from moorage.placement.allocator import Allocator
from moorage.placement.applicant import Applicant
from moorage.placement.volumes.binding import bind_volumes
from moorage.placement.volumes.matching import Matcher


class VolumeAllocator(Allocator):
    """Chooses volumes with the `Matcher`, and has them bound before their pod is."""

    plugin = "VolumeBinding"

    def __init__(self, cluster: Cluster, matcher: Matcher) -> None:
        self.matcher = matcher
        self._cluster = cluster

    def choose(
        self, who: Applicant, row: Row, view: View, kept: Allocation | None, so_far: Allocation
    ) -> Allocation:
        matches = self.matcher.match(who) if who.shape.volumes else None
        return so_far._replace(volumes=matches.on(row.index)) if matches else so_far

    def has_failed(self, occupant: Occupant) -> bool:
        volumes = self.matcher.catalog.volumes
        return any(v and not volumes.find(v.ref) for _, v in occupant.allocation.volumes)

    def write(self, placed: PlacedPod, deadline: float) -> Task[str] | None:
        return bind_volumes(self._cluster, placed, deadline) if placed.allocation.volumes else None
