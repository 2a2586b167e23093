"""The places of each Workload, which a request that it owns takes as its slots."""

from collections.abc import Callable, Iterable

from moorage.feature import Core
from moorage.holds.policy import PLACE
from moorage.ledger.occupants import Hold, Occupant, Standing
from moorage.provisioning.groups.state import UpcomingNode


class FollowedPlaces:
    def __init__(self, core: Core, on_change: Callable[[str], None]) -> None:
        self._on_change = on_change
        self._by_owner: dict[str, dict[Hold, None]] = {}
        self._left_behind: dict[str, dict[UpcomingNode, None]] = {}
        self.deserted: list[UpcomingNode] = []
        """Nodes that were left behind, and whose Workloads have since lost all their places."""
        core.ledger.occupant_listeners.append(self._on_occupant)

    def of(self, owner_uid: str) -> list[Hold]:
        return list(self._by_owner.get(owner_uid, ()))

    def leave_behind(self, owner_uid: str, nodes: Iterable[UpcomingNode]) -> None:
        """A request has given up, but these nodes cannot go while the places are on them."""
        if owner_uid in self._by_owner:
            self._left_behind.setdefault(owner_uid, {}).update(dict.fromkeys(nodes))

    def keep_nodes(self, owner_uid: str) -> None:
        self._left_behind.pop(owner_uid, None)

    def _on_occupant(self, occupant: Occupant, _: Standing | None) -> None:
        if isinstance(occupant, Hold) and occupant.policy is PLACE:
            owner = occupant.owner.uid
            places = self._by_owner.setdefault(owner, {})
            if occupant.standing is not None:
                places[occupant] = None
            else:
                places.pop(occupant, None)
            if not places:
                del self._by_owner[owner]
                self.deserted += self._left_behind.pop(owner, ())
            self._on_change(owner)
