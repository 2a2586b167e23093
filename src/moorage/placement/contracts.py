"""What a third party's plugin sees and answers. `moorage.plugins` makes these public."""

import logging
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from enum import Enum
from types import MappingProxyType
from typing import Protocol

from moorage.kube.pod import Pod
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Occupant, PlacedPod
from moorage.ledger.shape import Shape

_log = logging.getLogger("moorage")


class Code(Enum):
    """The kind of answer that a `Status` gives."""

    SUCCESS = "Success"
    ERROR = "Error"
    UNSCHEDULABLE = "Unschedulable"
    UNSCHEDULABLE_AND_UNRESOLVABLE = "UnschedulableAndUnresolvable"
    """Evicting pods would not help."""
    WAIT = "Wait"
    SKIP = "Skip"
    PREEMPTION_SUCCEED = "PreemptionSucceed"
    PREEMPTION_FAIL = "PreemptionFail"
    PREEMPTION_NOT_SURE = "PreemptionNotSure"


@dataclass(frozen=True, slots=True)
class Status:
    """A plugin's answer. `None` means the same as `Status(Code.SUCCESS)`."""

    code: Code
    message: str = ""
    timeout_seconds: float = 0
    """With `Code.WAIT`: how long. At most 15 minutes count."""
    plugin: str = ""
    """Who answered so. moorage fills it in, and leaves it empty where nobody refused the pod."""

    def __post_init__(self) -> None:
        # Raised inside the plugin, this fails one unit. Later it would be a fault in the engine.
        if not (
            isinstance(self.code, Code)
            and isinstance(self.message, str)
            and isinstance(self.timeout_seconds, int | float)
        ):
            raise TypeError("write Status(Code.WAIT, 'some text', timeout_seconds=30)")

    @property
    def is_unschedulable(self) -> bool:
        return self.code in (Code.UNSCHEDULABLE, Code.UNSCHEDULABLE_AND_UNRESOLVABLE)


SUCCESS = Status(Code.SUCCESS)


class PodInfo:
    """A pod, read-only. Amounts are whole numbers: CPU in thousandths, memory in bytes."""

    __slots__ = (
        "_pod",
        "annotations",
        "labels",
        "name",
        "namespace",
        "priority",
        "requests",
        "uid",
    )

    def __init__(self, pod: Pod, shape: Shape) -> None:
        meta = pod.metadata
        self._pod = pod
        self.name = meta.name
        self.namespace = meta.namespace
        self.uid = meta.uid
        self.labels: Mapping[str, str] = MappingProxyType(meta.labels)
        self.annotations: Mapping[str, str] = MappingProxyType(meta.annotations)
        self.priority = pod.spec.priority or 0
        self.requests: Mapping[str, int] = MappingProxyType(shape.requests)


class NodeInfo:
    """A node, read-only, and good only during the call that was given it."""

    __slots__ = ("_row", "_without", "allocatable", "annotations", "labels", "name")

    def __init__(self, row: Row, without: Collection[Occupant] = ()) -> None:
        self._row = row
        self._without = without
        self.name = row.name
        self.labels: Mapping[str, str] = MappingProxyType(row.node.metadata.labels)
        self.annotations: Mapping[str, str] = MappingProxyType(row.node.metadata.annotations)
        self.allocatable: Mapping[str, int] = MappingProxyType(row.node.allocatable)

    @property
    def pods(self) -> list[PodInfo]:
        """The pods that are bound or being bound to the node."""
        return [PodInfo(c.pod, c.shape) for c in self._occupants() if isinstance(c, PlacedPod)]

    @property
    def requested(self) -> Mapping[str, int]:
        """What the node's pods ask for, and what is held for pods to come."""
        charges = [occupant.charged.now for occupant in self._occupants()]
        return {name: sum(each.get(name, 0) for each in charges) for name in self.allocatable}

    def _occupants(self) -> list[Occupant]:
        return [occupant for occupant in self._row.occupants if occupant not in self._without]


class FilterPlugin(Protocol):
    """A plugin that keeps pods off nodes."""

    def filter(self, pod: PodInfo, node: NodeInfo) -> Status | None:
        """Whether the pod may run on the node."""


class ScorePlugin(Protocol):
    """A plugin that ranks the nodes that fit."""

    def score(self, pod: PodInfo, node: NodeInfo) -> int:
        """Score a node that fits, from 0 to 100."""


class PluginFailed(Exception):
    """A filter or score plugin raised or answered `Error`. Only the unit in hand suffers."""


def ask(plugin: str, method: Callable[..., object], *arguments: object) -> Status:
    """Call a plugin. Whatever it raises becomes `Error`."""
    try:
        return as_status(plugin, method(*arguments))
    except Exception as error:
        _log.warning("plugin %s raised %r", plugin, error)
        return Status(Code.ERROR, repr(error), plugin=plugin)


def as_status(plugin: str, answer: object) -> Status:
    if answer is None:
        return SUCCESS
    if isinstance(answer, Status):
        return replace(answer, plugin=plugin)
    return Status(Code.ERROR, f"answered {type(answer).__name__}, not a Status", plugin=plugin)
