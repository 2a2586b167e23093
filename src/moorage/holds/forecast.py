"""What a node will have to spare when a hold set starts, judging by latest ends."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping

from moorage.holds.departures import Departures
from moorage.holds.ends import Ends
from moorage.kube.gpu import FULL
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Hold, Occupant
from moorage.ledger.shape import Shape
from moorage.placement.placer import Placer

Spare = dict[Hashable, int]
"""What is left of each thing that the starting holds need: a resource, a port, or devices."""

IsGone = Callable[[Occupant], bool]

_DEVICES = ("GPUs that nobody uses",)
_CLAIMED = ("devices of ResourceClaims",)
"""Never above 0. No pod asks for it: the devices' own filter keeps pods off what is held."""


class Forecast:
    """Works out which occupants of a node may still be there at a time, and what they leave."""

    def __init__(self, placer: Placer, ends: Ends, departures: Departures) -> None:
        self._placer = placer
        self._nodes = placer.ledger.nodes
        self._ends = ends
        self._departures = departures
        self.trial_end = math.inf
        """The end of the holds that are being tried for a later start."""

    def end_of(self, occupant: Occupant) -> float:
        """Return the occupant's latest end, which is earlier for one that counts as leaving."""
        is_hold, standing = isinstance(occupant, Hold), occupant.standing
        if isinstance(occupant, Hold) and occupant.policy.starts_later:
            return self.trial_end
        if standing is None or standing.soon:
            return self._ends.of_occupant(occupant)
        if is_hold:
            return -math.inf
        return min(self._ends.of_occupant(occupant), self._departures.gone_at(occupant.pod))

    def staying(self, row: Row, when: float, is_gone: IsGone) -> dict[Occupant, None]:
        """Return the occupants that may be on the node at that time, oldest first."""
        return {
            each: None
            for each in row.occupants
            if self.end_of(each) > when
            and not (when == -math.inf and each.standing and not each.standing.soon)
            and not is_gone(each)
        }

    def spare(self, row: Row, staying: Mapping[Occupant, None], holds: list[Hold]) -> Spare:
        """Return what the node has left beside these occupants and holds. It may be negative."""
        spare: Spare = {}
        for hold in holds:
            for name in self._placer.profile(hold.shape).checked(hold.shape):
                if name not in spare:
                    outermost = (each for each in row.occupants if each.inside is None)
                    spare[name] = row.capacity.get(name, 0) - _used(outermost, name, staying)
                spare[name] -= hold.amounts[name]
            for use in (*hold.shape.ports, *hold.shape.disks):
                is_taken = any(
                    k in each.shape.conflict_keys for each in staying for k in use.clashes
                )
                spare.update(dict.fromkeys(hold.shape.conflict_keys, -is_taken))
        if self._nodes.shares_gpus[row.index] and any(each.shape.gpu for each in holds):
            spare[_DEVICES] = _unused_devices(row, staying, holds)
        if any(each.shape.wants_devices for each in holds):
            spare[_CLAIMED] = -self._placer.devices.shortage(row, staying, holds)
        return spare


def asked_by(shape: Shape) -> Mapping[Hashable, int]:
    """Return what one pod takes of a node's `Spare`."""
    asked: Spare = dict(shape.requests.items())
    for use in (*shape.ports, *shape.disks):
        asked.update(dict.fromkeys(use.clashes, 1))
    if shape.gpu:
        # Which GPU a share gets is chosen later, so each may spoil a whole one.
        asked[_DEVICES] = shape.gpu.devices
    return asked


def fits_beside_all(shape: Shape, row: Row, holds: list[Hold]) -> bool:
    """Whether sums show that a pod fits beside these holds and all that is on the node now."""
    if shape.ports or shape.disks or shape.gpu:
        return False
    for name, amount in shape.requests.items():
        kept = sum(hold.amounts.get(name, 0) for hold in holds)
        if row.now.get(name, 0) + kept + amount > row.capacity.get(name, 0):
            return False
    # A hold that waits for its victims is not in those sums.
    return all(each.standing and each.standing.now for each in row.occupants)


def _used(occupants: Iterable[Occupant], name: str, staying: Mapping[Occupant, None]) -> int:
    """Sum up one resource, counting a hold and what lies in it once."""
    total = 0
    for each in occupants:
        own = each.amounts.get(name, 0) if each in staying else 0
        if isinstance(each, Hold) and each.members:
            own = max(own, _used(each.members, name, staying))
        total += own
    return total


def _unused_devices(row: Row, staying: Iterable[Occupant], holds: list[Hold]) -> int:
    used = {minor for each in staying for minor in each.minors}
    whole = 0
    for hold in holds:
        if (need := hold.shape.gpu) and (need.core >= FULL or not hold.minors):
            whole += need.devices * hold.pods
        else:
            used.update(hold.minors)
    return len(row.gpus.keys() - used) - whole
