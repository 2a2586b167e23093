"""What the binder keeps of each unit that it was given, and of each of its pods."""

from collections import deque
from collections.abc import Callable, Sequence

from moorage.binder.contracts import CycleState
from moorage.binder.pipeline import Pipeline
from moorage.cluster.tasks import Running
from moorage.ledger.occupants import PlacedPod
from moorage.placement.allocator import Allocator
from moorage.placement.contracts import PodInfo, Status

Report = Callable[[PlacedPod, Status], None]
"""Called once for each member: with success once it is bound, else once it is off the ledger."""


class Commitment:
    """A unit whose members must all be ready before the first of them is bound."""

    __slots__ = (
        "insists",
        "is_fresh",
        "members",
        "objection",
        "report",
        "unpermitted",
        "unready",
        "unsent",
    )

    def __init__(
        self, report: Report, size: int, *, insists: bool, objection: Callable[[], str] | None
    ) -> None:
        self.report = report
        self.objection = objection
        """Says why the members must not be bound after all, once they are ready; empty if not."""
        self.insists = insists
        """Whether a member keeps its room, and is sent again, if its Bind fails for now."""
        self.members: list[Member] = []
        self.unpermitted = 0
        """Members that have Permit plugins yet to pass."""
        self.unready = size
        """Members that have not passed PreBind. From 0 on, each is on its own."""
        self.unsent: deque[Member] | None = None
        """In a wide unit, the members that are ready and wait for an earlier Bind's answer."""
        self.is_fresh = True
        """True while `Binder.commit` runs, when nothing can have changed since the proposal."""


class Member:
    """One pod on its way through the binder."""

    __slots__ = (
        "allocators",
        "answers",
        "commitment",
        "is_reserved",
        "may_succeed_later",
        "occupant",
        "pipeline",
        "ref",
        "state",
        "task",
        "version",
    )

    def __init__(
        self,
        placed: PlacedPod,
        pipeline: Pipeline,
        allocators: Sequence[Allocator],
        commitment: Commitment,
    ) -> None:
        self.occupant = placed
        self.ref = placed.pod.ref
        self.pipeline = pipeline
        self.allocators = allocators
        self.commitment = commitment
        self.version = placed.row.version
        """Of its node, when it was proposed."""
        self.state = CycleState()
        self.is_reserved = False
        self.may_succeed_later = False
        """Whether its last Bind was lost or throttled, rather than turned down."""
        self.answers: dict[str, Status] = {}
        """From `Handle.allow` and `reject`, by plugin."""
        self.task: Running | None = None

    @property
    def arguments(self) -> tuple[CycleState, PodInfo, str]:
        return self.state, PodInfo(self.occupant.pod, self.occupant.shape), self.occupant.row.name

    def wake(self) -> None:
        """Have the member's task look again at what it is waiting for."""
        if self.task is not None:
            self.task.wake()
