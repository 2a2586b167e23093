"""What moorage knows of each node group beyond what its provider says."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from moorage.cluster.clock import backoff_seconds
from moorage.cluster.node_groups import GroupId, NodeGroup
from moorage.kube.device_slices import ResourceSliceSpec
from moorage.kube.meta import Ref
from moorage.kube.quantity import Amounts
from moorage.ledger.nodes import Row
from moorage.ledger.shape import Shape
from moorage.placement.applicant import Applicant
from moorage.provisioning.groups.slices import with_devices
from moorage.provisioning.groups.templates import NodeTemplate
from moorage.provisioning.settings import ProvisioningSettings


class NodePhase(Enum):
    """How far a node to come has got."""

    PLANNED = "planned"
    """It has holds, but nobody has asked for it yet."""
    ASKED = "asked"
    """The increase is on its way to the provider."""
    ORDERED = "ordered"
    ARRIVED = "arrived"
    DROPPED = "dropped"
    """It was no longer wanted."""
    FAILED = "failed"


@dataclass(slots=True, eq=False)
class UpcomingNode:
    """A node to come. Until it has arrived, `row` stands for it on the ledger."""

    group: "NodeGroupState"
    row: Row
    phase: NodePhase = NodePhase.PLANNED
    is_ours: bool = False
    """Whether moorage raised the group's size for it."""
    is_theirs: bool = False
    """Whether someone else was seen to. Of a node found at the start, neither is known."""
    name: str = ""
    """The real node's, once that has registered."""
    started_at: float | None = None
    failure: str = ""
    serial: int = 0
    """What records call it, as it has no name yet."""
    on_end: list[Callable[[], object]] = field(default_factory=list)
    """Called once, when it has arrived or will not come. Act on that in the next step."""

    @property
    def is_coming(self) -> bool:
        return self.phase in (NodePhase.PLANNED, NodePhase.ASKED, NodePhase.ORDERED)


class NodeModel(NamedTuple):
    """A group's next node, once its DaemonSet pods are on it."""

    whole: NodeTemplate
    free: NodeTemplate
    """With the DaemonSet pods' requests deducted."""
    daemons: tuple[Applicant, ...]
    """Stand-ins for those pods that use a host port or shun others. They request nothing."""
    slices: tuple[ResourceSliceSpec, ...] = ()

    def at_most(self, backed: Iterable[str]) -> NodeTemplate:
        """Return the whole node, as if it advertised these extended resources of its devices."""
        room = with_devices(self.whole.allocatable, self.slices, backed)
        return self.whole._replace(allocatable=Amounts(room))


@dataclass(slots=True, eq=False)
class NodeGroupState:
    """One node group, with the nodes that it has and is still to deliver, and its backoff."""

    spec: NodeGroup
    """As the provider last described it."""
    expected_size: int
    """The group's size if nobody else has changed it since we last looked."""
    nodes: dict[str, None] = field(default_factory=dict)
    coming: dict[Row, UpcomingNode] = field(default_factory=dict)
    recalled: dict[int, Row] = field(default_factory=dict)
    """After a restart: by serial, the row that was taken for each node on record."""
    written_off: int = 0
    """Nodes that its size includes, but that we have stopped waiting for."""
    to_cancel: int = 0
    """Ordered nodes that are no longer wanted, by which its size is still to be lowered."""
    to_cancel_later: int = 0
    """Of those written off, the ones that are to be cancelled once the group may shrink."""
    has_delivered: bool = False
    """Whether a node has arrived since the start. Its members then outrank its outline."""
    model: NodeModel | None = None
    is_model_stale: bool = True
    disappointed: dict[str, Shape] = field(default_factory=dict)
    """By UID, the pods and stand-ins that a node bought for them did not suit, as they were."""
    failures: int = 0
    failed_at: float = 0.0
    resting_until: float = 0.0

    @property
    def ref(self) -> Ref:
        """The object that describes the group, and gets its Events."""
        return self.spec.ref

    @property
    def id(self) -> GroupId:
        return self.spec.id

    @property
    def name(self) -> str:
        return str(self.id)

    @property
    def key(self) -> str:
        """What records call the group."""
        return f"{self.ref.kind.name}/{self.name}"

    @property
    def final_size(self) -> int:
        """The group's size once all that is planned has been ordered."""
        unordered = (NodePhase.PLANNED, NodePhase.ASKED)
        return self.expected_size + sum(each.phase in unordered for each in self.coming.values())

    def back_off(self, now: float, settings: ProvisioningSettings) -> None:
        """Count a failure of a group that is not resting, and start its rest."""
        if now - self.failed_at >= settings.node_group_backoff_reset_timeout:
            self.failures = 0
        self.failures += 1
        self.failed_at = now
        first = settings.initial_node_group_backoff_duration
        longest = settings.max_node_group_backoff_duration
        self.resting_until = now + backoff_seconds(self.failures, first, longest)
