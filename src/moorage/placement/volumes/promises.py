"""Which occupants' choices of volumes bind everybody else."""

from collections.abc import Hashable, Iterator

from moorage.ledger.allocation import VolumeChoice
from moorage.ledger.ledger import Ledger
from moorage.ledger.occupants import Hold, Occupant


def promises(ledger: Ledger, about: Hashable) -> Iterator[tuple[Occupant, VolumeChoice]]:
    """Yield the choices of the occupants that have one of `Allocation.shared`, oldest first."""
    for occupant in ledger.allocated.get(about, ()):
        if keeps_its_volumes(occupant):
            yield from ((occupant, choice) for choice in occupant.allocation.volumes)


def keeps_its_volumes(occupant: Occupant) -> bool:
    """A hold that is lifted for a pod, or has one with volumes in it, has handed them over."""
    standing = occupant.standing
    if standing is None or not (standing.now or standing.soon):
        return False
    return not (isinstance(occupant, Hold) and any(each.shape.volumes for each in occupant.members))
