"""Chooses the devices of a GPU share, on nodes whose GPUs can be shared."""

from collections.abc import Callable, Mapping

from moorage.kube.gpu import GpuNeed, device_annotation
from moorage.ledger.allocation import Allocation
from moorage.ledger.columns import View
from moorage.ledger.gpus import has_devices_free, pick_devices
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Occupant, PlacedPod
from moorage.placement.allocator import Allocator
from moorage.placement.applicant import Applicant


class GpuAllocator(Allocator):
    """Gives a pod the minors that Koordinator's node agent reads from its annotation."""

    plugin = "DeviceShare"

    def __init__(self, pick: Callable[[Row, GpuNeed, View], tuple[int, ...]]) -> None:
        self._pick = pick

    def choose(
        self, who: Applicant, row: Row, view: View, kept: Allocation | None, so_far: Allocation
    ) -> Allocation:
        if (need := who.shape.gpu) is None or not row.minor_count:
            return so_far
        if kept is None:
            return so_far._replace(minors=self._pick(row, need, view))
        return so_far._replace(minors=pick_devices(row, need, view, kept.minors))

    def is_in_doubt(self, occupant: Occupant) -> bool:
        row, minors = occupant.row, occupant.minors
        if not (occupant.shape.gpu and row.minor_count):
            return False
        return not minors or any(minor not in row.gpus for minor in minors)

    def renew(self, who: Applicant, row: Row, view: View, kept: Allocation) -> Allocation | None:
        chosen = self.choose(who, row, view, kept, kept)
        return chosen if has_devices_free(row, who.shape.gpu, chosen.minors, view) else None

    def annotations(self, placed: PlacedPod) -> Mapping[str, str]:
        need, minors = placed.shape.gpu, placed.minors
        return device_annotation(need, minors, placed.row.gpus) if need and minors else {}
