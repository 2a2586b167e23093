"""One pod on its way through the binder."""

from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, TypeVar

from moorage.binder.contracts import CycleState
from moorage.binder.pipeline import Pipeline
from moorage.cluster.clock import Timer
from moorage.kube.writes import Outcome, Write
from moorage.ledger.occupants import PlacedPod
from moorage.placement.contracts import PodInfo, Status

if TYPE_CHECKING:
    from moorage.binder.commitment import Commitment

T = TypeVar("T")

Steps = Generator[Write | float, Outcome | None, T]
"""A sequence of steps, written straight through. It yields a write to get its outcome, or a time
to sleep until; a sleeper gets `None`, and may be woken early."""

Report = Callable[[PlacedPod, Status], None]
"""Called once for each member: with success once it is bound, else once its occupant is gone."""


class Member:
    __slots__ = (
        "answers",
        "commitment",
        "is_reserved",
        "may_succeed_later",
        "occupant",
        "pipeline",
        "ref",
        "state",
        "steps",
        "timer",
        "version",
    )

    def __init__(self, occupant: PlacedPod, pipeline: Pipeline, commitment: "Commitment") -> None:
        self.occupant = occupant
        self.ref = occupant.pod.ref
        self.pipeline = pipeline
        self.commitment = commitment
        self.version = occupant.row.version
        """Of its node, when it was proposed."""
        self.state = CycleState()
        self.is_reserved = False
        self.may_succeed_later = False
        """Whether its last Bind was lost or throttled, rather than turned down."""
        self.answers: dict[str, Status] = {}
        """From `Handle.allow` and `reject`, by plugin."""
        self.steps: Steps[None] | None = None
        self.timer: Timer | None = None

    @property
    def arguments(self) -> tuple[CycleState, PodInfo, str]:
        return self.state, PodInfo(self.occupant.pod, self.occupant.shape), self.occupant.row.name
