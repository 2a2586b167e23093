"""What the nodes will hold once the moves under way are done."""

from collections.abc import Callable, Mapping

from moorage.disruption.moves.effort import Effort
from moorage.disruption.moves.moves import Moves
from moorage.kube.pod import Pod
from moorage.kube.quantity import PODS
from moorage.ledger.ledger import Ledger
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Hold, PlacedPod
from moorage.ledger.shape import Shape

Use = Mapping[str, float]


class Occupancy:
    """Tells plugins which pods stay on a node, and what they request."""

    def __init__(self, ledger: Ledger, moves: Moves, effort: Effort) -> None:
        self._ledger = ledger
        self._moves = moves
        self._effort = effort

    def staying_on(
        self, row: Row, only: Callable[[Shape], object] | None = None
    ) -> list[PlacedPod]:
        """Return the node's unfinished pods that are neither terminating nor chosen to go.

        `only` chooses among them by shape. Shapes are few, and so quick to ask.
        """
        self._effort.spent += len(row.occupants)
        return [
            occupant
            for occupant in row.occupants
            if (only is None or only(occupant.shape))
            and type(occupant) is PlacedPod
            and occupant.charged.seen_soon
            and occupant.pod.spec.node_name
        ]

    def requested_on(self, row: Row) -> Use:
        """Sum the requests of the pods that stay and that moves bring. Other holds are left out."""
        self._effort.spent += len(row.occupants) // 4
        use = row.soon
        for occupant in row.occupants:
            if type(occupant) is Hold and not self._moves.is_destination(occupant):
                idle = occupant.charged.soon
                use = {name: amount - idle.get(name, 0) for name, amount in use.items()}
        return use

    def requested_by(self, pod: Pod) -> Use | None:
        occupant = self._ledger.pods.get(pod.metadata.uid)
        return occupant.shape.requests if occupant else None

    def with_pod_count(self, row: Row, use: Use | None) -> Use | None:
        return None if use is None else {**use, PODS: self.requested_on(row).get(PODS, 0)}
