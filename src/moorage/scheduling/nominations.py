"""The holder of the room that pods and gangs wait for, which `nominatedNodeName` records."""

from collections.abc import Callable, Iterable, Iterator

from moorage.cluster.tasks import Task, all_true
from moorage.feature import Core
from moorage.holds.hold_set import Change, Holder, HoldSet, Recorded
from moorage.holds.policy import NOMINATION
from moorage.ledger.nodes import Presence
from moorage.ledger.occupants import Occupant
from moorage.scheduling.pending import PendingUnit
from moorage.scheduling.pod_status import PodStatuses


class PodNominations(Holder[PendingUnit]):
    """Writes each nomination into its pods, and gives the unit a turn when it is ready or lost."""

    policy = NOMINATION

    def __init__(
        self, core: Core, statuses: PodStatuses, nominees: Callable[[], Iterable[PendingUnit]]
    ) -> None:
        """`nominees` lists the units that have a pod with a `nominatedNodeName`."""
        self._core = core
        self._statuses = statuses
        self._nominees = nominees

    def record(self, held: HoldSet[PendingUnit]) -> Task[bool]:
        return all_true(self._statuses.nominate(hold.pod, hold.row.name) for hold in held)

    def resume_evictions(self) -> None:
        self._core.preemption.evictor.resume()

    def recorded(self) -> Iterator[Recorded[PendingUnit]]:
        """Yield the nominations that the pods record.

        A set whose victims were not deleted yet finds no room, and its unit plans again.
        """
        nodes = self._core.ledger.nodes
        for nominee in sorted(self._nominees(), key=lambda each: each.rank):
            if (unit := nominee.next_unit()) is None:
                continue
            rows = ((s, nodes.get(s.who.pod.status.nominated_node_name)) for s in unit.pod_sets)
            if seats := [(s, row) for s, row in rows if row and row.presence is Presence.PRESENT]:
                victims = self._core.preemption.evictor.victims_on(row for _, row in seats)
                yield Recorded(nominee, unit, seats, awaits=victims, rank=nominee.rank)

    def changed(self, held: HoldSet[PendingUnit], change: Change, by: Occupant | None) -> None:
        nominee, core = held.subject, self._core
        if change is Change.RESTORED:
            nominee.nomination = held
        elif change is Change.READY:
            core.queue.wake(nominee)
        elif held.is_over and nominee.nomination is held:
            nominee.nomination = None
            for hold in held:
                placed = core.ledger.pods.get(hold.pod.metadata.uid)
                if placed is None or placed.row is not hold.row:
                    self._statuses.nominate(hold.pod, "")
            if change is Change.ENDED:
                core.queue.add(nominee)
