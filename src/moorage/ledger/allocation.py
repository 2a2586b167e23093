"""What an occupant has beyond amounts: particular GPUs and particular volumes."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from moorage.kube.storage import PersistentVolume, PersistentVolumeClaim


class VolumeChoice(NamedTuple):
    """How one unbound claim is to get its volume."""

    claim: PersistentVolumeClaim
    volume: PersistentVolume | None
    """`None` means that one is provisioned."""


class Allocation(NamedTuple):
    """The things chosen for one occupant, with a field for each `Allocator`.

    An allocation counts while its occupant is on the ledger, so undoing needs nothing more.
    """

    devices: tuple[int, ...] = ()
    """The minors of its GPUs."""
    volumes: tuple[VolumeChoice, ...] = ()

    def shared(self) -> Iterator[Hashable]:
        """Name the things that are no single node's own, for `Ledger.allocated`."""
        for claim, volume in self.volumes:
            yield claim.ref
            yield volume.ref if volume else claim.class_name


NO_ALLOCATION = Allocation()
