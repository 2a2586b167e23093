"""Chooses the devices of a GPU share, on nodes whose GPUs can be shared."""

from collections.abc import Callable, Mapping

from moorage.kube.gpu import GpuNeed, device_annotation
from moorage.ledger.allocation import Allocation
from moorage.ledger.columns import View
from moorage.ledger.devices import has_devices_free, pick_devices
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
        if (need := who.shape.gpu) is None or not row.devices:
            return so_far
        if kept is None:
            return so_far._replace(devices=self._pick(row, need, view))
        return so_far._replace(devices=pick_devices(row, need, view, kept.devices))

    def is_in_doubt(self, occupant: Occupant) -> bool:
        row, devices = occupant.row, occupant.devices
        if not (occupant.shape.gpu and row.devices):
            return False
        return not devices or any(minor not in row.gpus for minor in devices)

    def renew(self, who: Applicant, row: Row, view: View, kept: Allocation) -> Allocation | None:
        chosen = self.choose(who, row, view, kept, kept)
        return chosen if has_devices_free(row, who.shape.gpu, chosen.devices, view) else None

    def annotations(self, placed: PlacedPod) -> Mapping[str, str]:
        need = placed.shape.gpu
        return (
            device_annotation(need, placed.devices, placed.row.gpus)
            if need and placed.devices
            else {}
        )
