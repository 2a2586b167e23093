"""What an occupant has beyond amounts: particular GPUs, volumes and devices."""

from collections.abc import Hashable, Iterator
from fractions import Fraction
from typing import NamedTuple

from moorage.kube.meta import Ref
from moorage.kube.selectors import NodeSelector
from moorage.kube.storage import PersistentVolume, PersistentVolumeClaim

Amount = int | Fraction

Share = tuple[tuple[str, Amount], ...]
"""What one request consumes of each capacity of a device that serves many."""


class PoolName(NamedTuple):
    """A pool of the devices that ResourceSlices list."""

    driver: str
    pool: str


class Grant(NamedTuple):
    """One device for one request of a ResourceClaim."""

    request: str
    pool: PoolName
    device: str
    is_admin: bool = False
    share: Share | None = None
    """`None` takes the device whole."""


class ClaimChoice(NamedTuple):
    """The devices of one ResourceClaim, whether or not they are written yet."""

    claim: Ref | None
    """Without its UID. `None` for a claim that will be made from a template."""
    grants: tuple[Grant, ...]
    reach: NodeSelector | None
    """The nodes from which the devices can be used; `None` means all."""

    @property
    def pools(self) -> dict[PoolName, None]:
        return {each.pool: None for each in self.grants}


class VolumeChoice(NamedTuple):
    """How one unbound claim is to get its volume."""

    claim: PersistentVolumeClaim
    volume: PersistentVolume | None
    """`None` means that one is provisioned."""


class Allocation(NamedTuple):
    """The things chosen for one occupant, with a field for each `Allocator`.

    An allocation counts while its occupant is on the ledger, so undoing needs nothing more.
    """

    minors: tuple[int, ...] = ()
    """The numbers of the GPUs that its share is on."""
    volumes: tuple[VolumeChoice, ...] = ()
    claims: tuple[ClaimChoice, ...] = ()
    """The devices of its ResourceClaims."""

    def shared(self) -> Iterator[Hashable]:
        """Name the things that are no single node's own, for `Ledger.allocated`."""
        for claim, volume in self.volumes:
            yield claim.ref
            yield volume.ref if volume else claim.class_name
        for choice in self.claims:
            yield from choice.pools
            if choice.claim is not None:
                yield choice.claim


NO_ALLOCATION = Allocation()
