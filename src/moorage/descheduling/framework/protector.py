"""What the built-in filter plugins have beyond the public protocol."""

from abc import ABC, abstractmethod

from moorage.kube.pod import Pod
from moorage.ledger.arrays import Mask


class Protector(ABC):
    """A filter plugin that says why. Each method answers `""` for a pod that may go."""

    @property
    def name(self) -> str:
        return type(self).__name__

    @abstractmethod
    def protection(self, pod: Pod) -> str:
        """Say what keeps the pod in place for good."""

    def delay(self, pod: Pod) -> str:
        """Say what keeps the pod in place while other evictions are under way."""
        return ""

    def reluctance(self, pod: Pod) -> str:
        """Say why this plugin, as the evict plugin, would refuse the pod."""
        return ""

    @abstractmethod
    def objection(self, pod: Pod) -> str:
        """Say what the costlier check has against the pod's eviction."""

    @abstractmethod
    def destinations(self) -> Mask:
        """Return the nodes that deschedule plugins may choose among."""

    def filter(self, pod: Pod) -> bool:
        return not (self.protection(pod) or self.delay(pod))

    def pre_eviction_filter(self, pod: Pod) -> bool:
        return not self.objection(pod)
