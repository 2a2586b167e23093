"""What a group's next node will look like, and when a real one has finished starting."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from moorage.cluster.node_groups import DEFAULT_PODS, PLATFORM, Outline
from moorage.kube.controllers import DaemonSet
from moorage.kube.meta import ObjectMeta
from moorage.kube.node import HOSTNAME, MODELLED_ON, Node, NodeSpec, NodeStatus, own_label_keys
from moorage.kube.pod import Pod
from moorage.kube.quantity import PODS, Amounts
from moorage.kube.selectors import Selector
from moorage.kube.taints import Taint, is_tolerated

TO_BE_DELETED = "ToBeDeletedByClusterAutoscaler"

_STARTING = (
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/network-unavailable",
    "node.cloudprovider.kubernetes.io/uninitialized",
    "node.cluster.x-k8s.io/uninitialized",
    "node.cilium.io/agent-not-ready",
    "karpenter.sh/unregistered",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
)
_TRANSIENT = (
    *_STARTING,
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "node.cluster.x-k8s.io/outdated-revision",
    "status-taint.cluster-autoscaler.kubernetes.io/",
    "DeletionCandidateOfClusterAutoscaler",
    "karpenter.sh/disrupted",
    TO_BE_DELETED,
)
"""Taints that say how one node is doing, not what the group's nodes are for."""


class NodeTemplate(NamedTuple):
    """What is known of a node before it exists."""

    allocatable: Amounts
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    model: str = ""
    """The member that it copies, whose storage and attach limits a new node will have too."""
    own_keys: tuple[str, ...] = ()
    """The labels whose value is each node's own name."""
    features: tuple[str, ...] = ()
    """Those that the member declares."""

    def node(self, name: str) -> Node:
        labels = {**self.labels, **dict.fromkeys((*self.own_keys, HOSTNAME), name)}
        return Node(
            metadata=ObjectMeta(name=name, labels=labels, annotations={MODELLED_ON: self.model}),
            spec=NodeSpec(taints=self.taints),
            status=NodeStatus(allocatable=self.allocatable, declared_features=self.features),
        )


def template_of(
    outline: Outline, members: Iterable[Node], *, trusts_members: bool
) -> NodeTemplate | None:
    """A copy of the newest healthy member.

    The outline fills in what that lacks, as the member may be older than the outline, unless
    the members are trusted to show what the group makes today.
    """
    healthy = [node for node in members if is_healthy(node, outline)]
    if not healthy:
        if not outline.is_complete:
            return None
        room = Amounts({PODS: DEFAULT_PODS, **outline.capacity})
        return NodeTemplate(room, {**PLATFORM, **outline.labels}, outline.taints)
    if trusts_members and not outline.is_promised:
        outline = Outline({}, {}, ())
    model = max(healthy, key=lambda node: node.metadata.created_at)
    own_keys = tuple(own_label_keys(model))
    labels = {**PLATFORM, **outline.labels, **model.metadata.labels}
    labels = {key: value for key, value in labels.items() if key not in (*own_keys, HOSTNAME)}
    lasting = [taint for taint in model.spec.taints if not taint.key.startswith(_TRANSIENT)]
    taints = {(taint.key, taint.effect): taint for taint in (*outline.taints, *lasting)}
    room = Amounts({**outline.capacity, **model.allocatable})
    name, features = model.metadata.name, model.status.declared_features
    return NodeTemplate(room, labels, tuple(taints.values()), name, own_keys, features)


def is_healthy(node: Node, outline: Outline) -> bool:
    return not node.spec.unschedulable and has_started(node, outline)


def has_started(node: Node, outline: Outline, wanted: Mapping[str, int] = {}) -> bool:
    """Whether the node is Ready, has no startup taint, and reports its devices and those wanted."""
    expected = {**outline.capacity, **wanted}
    devices = (name for name, amount in expected.items() if amount and "/" in name)
    return (
        node.is_ready
        and not any(taint.key.startswith(_STARTING) for taint in node.spec.taints)
        and not any(taint.key in outline.startup_taints for taint in node.spec.taints)
        and all(node.allocatable.get(name) for name in devices)
    )


def daemon_pods(daemon_sets: Iterable[DaemonSet], node: Node) -> dict[str, Pod]:
    """Stand-ins for the pods that DaemonSets want on the node, by the DaemonSet's UID."""
    pods = {}
    for each in daemon_sets:
        meta, template = each.metadata, each.spec.template
        spec, labels = template.spec, node.metadata.labels
        required = spec.affinity.node_affinity.required if spec.affinity else None
        barriers = (t for t in node.spec.taints if t.is_hard and not t.key.startswith(_TRANSIENT))
        if (
            meta.deletion_timestamp is None
            and Selector.of(spec.node_selector or {}).matches(labels)
            and (required is None or required.matches(node.metadata.name, labels))
            and all(is_tolerated(taint, spec.tolerations) for taint in barriers)
        ):
            pods[meta.uid] = template.stand_in(meta.namespace, meta.name, meta.uid)
    return pods
