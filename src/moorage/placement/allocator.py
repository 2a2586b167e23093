"""The seam for what a pod gets beyond amounts. GPU shares, volumes and devices have an allocator.

1. Filters say on which nodes there is enough. `choose` then picks the things on one of them.
2. The `Allocation` goes with the spot to the occupant, and the ledger keeps and undoes both.
3. A pod that takes a hold chooses with the hold's allocation as `kept`. So does a hold that moves
   to the node that came for it.
4. A hold whose allocation `is_in_doubt` has it renewed on its node, or else is lost.
5. The binder waits for `write`, and sends `annotations` with the Binding.
"""

from collections.abc import Iterable, Mapping, Sequence

from moorage.cluster.tasks import Task
from moorage.ledger.allocation import Allocation
from moorage.ledger.arrays import Mask
from moorage.ledger.columns import View
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Occupant, PlacedPod
from moorage.placement.applicant import Applicant


class Allocator:
    """Chooses, checks and writes one field of an `Allocation`.

    No allocator is asked about a pod whose shape asks only for amounts.
    """

    plugin: str
    """The name under which a failure to write is reported."""

    def choose(
        self, who: Applicant, row: Row, view: View, kept: Allocation | None, so_far: Allocation
    ) -> Allocation:
        """Return `so_far` with this allocator's field filled in, preferring what is `kept`.

        It changes nothing, and is asked only about a node that has passed the filters.
        """
        raise NotImplementedError

    def preferred(self, who: Applicant) -> Mask | None:
        """Return the nodes to choose among if any of them fits; `None` if all are alike."""
        return None

    def topology_keys(self, pods: Sequence[tuple[Applicant, int]]) -> Iterable[str]:
        """Return the labels in which so many of these pods' nodes must agree, to share a thing."""
        return ()

    def is_in_doubt(self, occupant: Occupant) -> bool:
        """Say quickly whether a change on the hold's node may have spoiled its allocation."""
        raise NotImplementedError

    def renew(self, who: Applicant, row: Row, view: View, kept: Allocation) -> Allocation | None:
        """Return a lifted hold's allocation as it must be now; `None` if its node has none."""
        raise NotImplementedError

    def write(self, placed: PlacedPod, deadline: float) -> Task[str] | None:
        """Return the task, if any, that must end before the Binding. It says what went wrong."""
        return None

    def annotations(self, placed: PlacedPod) -> Mapping[str, str]:
        """Return what the Binding must carry."""
        return {}
