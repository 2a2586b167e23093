"""Nodes and namespaces."""

from msgspec import field

from moorage.kube.conditions import Condition, find_condition
from moorage.kube.meta import ApiObject, Fields, Kind
from moorage.kube.quantity import NOTHING, Amounts
from moorage.kube.taints import Taint

NAMESPACE_SCHEDULER = "moorage.dev/scheduler"
"""The label by which a namespace comes under the chart's admission policies."""
HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
PLANNED_IN = "moorage.dev/planned-in"
"""A label of a node that exists only in memory: the group that is to deliver it."""
MODELLED_ON = "moorage.dev/modelled-on"
"""On a node that is only planned, the name of the node that it copies. It is never written."""

_NAMING = ("node", "nodename", "node-name", "nodeid", "node-id", "host", "hostname")
"""How such a key ends. A node may well have the name of its pool or zone by chance."""


class NodeSpec(Fields, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()
    provider_id: str = field(default="", name="providerID")


class NodeImage(Fields, frozen=True):
    names: tuple[str, ...] = ()
    size_bytes: int = 0


class NodeStatus(Fields, frozen=True):
    allocatable: Amounts | None = None
    capacity: Amounts | None = None
    conditions: tuple[Condition, ...] = ()
    images: tuple[NodeImage, ...] = ()
    declared_features: tuple[str, ...] = ()


class Node(ApiObject, frozen=True):
    KIND = Kind("", "Node", "nodes", namespaced=False)

    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()

    @property
    def allocatable(self) -> Amounts:
        return self.status.allocatable or self.status.capacity or NOTHING

    @property
    def is_ready(self) -> bool:
        ready = find_condition(self.status.conditions, "Ready")
        return ready is None or ready.status == "True"


class Namespace(ApiObject, frozen=True):
    KIND = Kind("", "Namespace", "namespaces", namespaced=False)


def own_label_keys(node: Node) -> list[str]:
    """Return the labels that name the node itself, as local storage drivers add them."""
    labels = node.metadata.labels
    names = (node.metadata.name, labels.get(HOSTNAME))
    return [
        key
        for key, value in labels.items()
        if key == HOSTNAME or (value in names and key.lower().endswith(_NAMING))
    ]
