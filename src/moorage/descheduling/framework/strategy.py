"""What the built-in plugins have beyond the public protocols."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING

from moorage.descheduling.moves import Move
from moorage.kube.pod import Pod
from moorage.ledger.arrays import Mask
from moorage.ledger.occupants import PlacedPod

if TYPE_CHECKING:
    from moorage.descheduling.framework.profile import DeschedulerProfile


class Strategy:
    """A deschedule or balance plugin that also defends its rule against the others' moves."""

    def __init__(self, profile: "DeschedulerProfile") -> None:
        self.profile = profile
        self.world = profile.world
        self.evictor = profile.evictor

    @property
    def name(self) -> str:
        return type(self).__name__

    def survey(self) -> Iterator[None]:
        """Take stock. Every plugin does, before any of them evicts."""
        return iter(())

    def note(self, move: Move, sign: int) -> None:
        """A move began (1) or was given up (-1) during the pass."""

    def forbids(self, occupant: PlacedPod) -> Mask | None:
        """The nodes to which moving this pod would create or deepen a violation of the rule."""
        return None

    def forget(self) -> None:
        """The pass is over."""


class Protector(ABC):
    """A filter plugin that says why. Each method answers `""` for a pod that may go."""

    @property
    def name(self) -> str:
        return type(self).__name__

    @abstractmethod
    def protection(self, pod: Pod) -> str:
        """What keeps the pod in place for good."""

    def delay(self, pod: Pod) -> str:
        """What keeps it in place while other evictions are under way."""
        return ""

    def reluctance(self, pod: Pod) -> str:
        """Why, as the evict plugin, it would refuse the pod."""
        return ""

    @abstractmethod
    def objection(self, pod: Pod) -> str:
        """What the costlier check finds."""

    @abstractmethod
    def destinations(self) -> Mask:
        """The nodes that deschedule plugins may choose among."""

    def filter(self, pod: Pod) -> bool:
        return not (self.protection(pod) or self.delay(pod))

    def pre_eviction_filter(self, pod: Pod) -> bool:
        return not self.objection(pod)
