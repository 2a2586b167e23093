"""Karpenter's NodePools, which say what may be bought, and NodeClaims, which buy one node each."""

from msgspec import field

from moorage.kube.conditions import Condition
from moorage.kube.meta import ApiObject, Column, Crd, Fields, Kind
from moorage.kube.quantity import Amounts
from moorage.kube.selectors import Requirement
from moorage.kube.taints import Taint

GROUP = "karpenter.sh"

NODE_POOL = "karpenter.sh/nodepool"
CAPACITY_TYPE = "karpenter.sh/capacity-type"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
POOL_HASHES = ("karpenter.sh/nodepool-hash", "karpenter.sh/nodepool-hash-version")
NODES = "nodes"
"""The key under which a pool's limits count its nodes."""

SHAPES = "moorage.dev/shapes"
"""The annotation by which a NodePool lets moorage buy from it, and says what its nodes are like."""
ORDERED = "moorage.dev/ordered"
"""The label of the NodeClaims that moorage made, and of their Nodes."""
WAITING_FOR_CAPACITY = "WaitingForCapacity"
"""The reason of `PodScheduled` in place of `Unschedulable`, for which Karpenter would buy too."""


class PoolRequirement(Fields, frozen=True):
    """A node-selector requirement, which may also be `Gte` or `Lte`.

    `minValues` is not read, as a claim for one instance type could never meet it.
    """

    key: str
    operator: str
    values: tuple[str, ...] = ()

    def allows(self, value: str) -> bool:
        match self.operator:
            case "Gte" | "Lte":
                strict = Requirement(
                    self.key, "Gt" if self.operator == "Gte" else "Lt", self.values
                )
                return value in self.values or strict.allows(value)
            case "In" | "NotIn" | "Exists" | "DoesNotExist" | "Gt" | "Lt" as operator:
                return Requirement(self.key, operator, self.values).allows(value)
        return False


class NodeClassRef(Fields, frozen=True):
    group: str = ""
    kind: str = ""
    name: str = ""


class NodeClaimResources(Fields, frozen=True):
    requests: Amounts | None = None


class NodeClaimSpec(Fields, frozen=True):
    node_class_ref: NodeClassRef = NodeClassRef()
    requirements: tuple[PoolRequirement, ...] = ()
    resources: NodeClaimResources | None = None
    taints: tuple[Taint, ...] = ()
    startup_taints: tuple[Taint, ...] = ()
    expire_after: str = ""
    termination_grace_period: str = ""

    @property
    def settled_labels(self) -> dict[str, str]:
        """The labels for which the requirements leave only one value."""
        return {
            each.key: each.values[0]
            for each in self.requirements
            if each.operator == "In" and len(each.values) == 1
        }


class NodeClaimStatus(Fields, frozen=True):
    node_name: str = ""
    provider_id: str = field(default="", name="providerID")
    capacity: Amounts | None = None
    allocatable: Amounts | None = None


class NodeClaim(ApiObject, frozen=True):
    KIND = Kind(
        GROUP,
        "NodeClaim",
        "nodeclaims",
        namespaced=False,
        custom=True,
        crd=Crd(columns=(Column("Node", ".status.nodeName"),), is_foreign=True),
    )

    spec: NodeClaimSpec = NodeClaimSpec()
    status: NodeClaimStatus = NodeClaimStatus()

    @property
    def pool(self) -> str:
        return self.metadata.labels.get(NODE_POOL, "")

    @property
    def is_ours(self) -> bool:
        return self.metadata.labels.get(ORDERED) == "true"

    @property
    def is_leaving(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @property
    def node_labels(self) -> dict[str, str]:
        """The labels that the claim's Node is sure to have."""
        return self.spec.settled_labels | self.metadata.labels


class NodeClaimMeta(Fields, frozen=True):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class NodeClaimTemplate(Fields, frozen=True):
    metadata: NodeClaimMeta = NodeClaimMeta()
    spec: NodeClaimSpec = NodeClaimSpec()


class NodePoolSpec(Fields, frozen=True):
    template: NodeClaimTemplate = NodeClaimTemplate()
    limits: Amounts | None = None
    weight: int = 0
    replicas: int | None = None


class NodePoolStatus(Fields, frozen=True):
    conditions: tuple[Condition, ...] = ()


class NodePool(ApiObject, frozen=True):
    KIND = Kind(
        GROUP, "NodePool", "nodepools", namespaced=False, custom=True, crd=Crd(is_foreign=True)
    )

    spec: NodePoolSpec = NodePoolSpec()
    status: NodePoolStatus = NodePoolStatus()

    @property
    def node_labels(self) -> dict[str, str]:
        """The labels that every Node of the pool is sure to have."""
        template = self.spec.template
        of_class = template.spec.node_class_ref
        labels = template.spec.settled_labels | template.metadata.labels
        if of_class.kind:
            labels[f"{of_class.group}/{of_class.kind.lower()}"] = of_class.name
        return labels | {NODE_POOL: self.metadata.name}
