"""Cluster API's node groups and their machines. They may live in a management cluster."""

import re
from datetime import datetime
from functools import cache

from msgspec import defstruct, field

from moorage.kube.conditions import Condition
from moorage.kube.meta import ApiObject, Column, Crd, Fields, Kind, Ref
from moorage.kube.pod import Named
from moorage.kube.quantity import Amounts
from moorage.kube.taints import Taint

GROUP = "cluster.x-k8s.io"
INFRASTRUCTURE_GROUP = f"infrastructure.{GROUP}"

DEPLOYMENT_NAME = "cluster.x-k8s.io/deployment-name"
SET_NAME = "cluster.x-k8s.io/set-name"
PAUSED = "cluster.x-k8s.io/paused"
POOL_NAME = "cluster.x-k8s.io/pool-name"
DELETE_MACHINE = "cluster.x-k8s.io/delete-machine"
MACHINE_OF_NODE = "cluster.x-k8s.io/machine"
NAMESPACE_OF_NODE = "cluster.x-k8s.io/cluster-namespace"

_CLOUDS_THAT_READ_MARKS = ("Azure", "Docker")
_COPIED_LABEL = re.compile(
    r"(node-role\.kubernetes\.io"
    r"|([^/]*\.)?(node-restriction\.kubernetes\.io|node\.cluster\.x-k8s\.io))(/|$)"
)
_REPLICAS = (Column("Replicas", ".spec.replicas", "integer"),)
_SCALABLE = Crd(columns=_REPLICAS, has_scale=True, is_foreign=True)
_INFRASTRUCTURE_KIND = re.compile(r"[A-Z][A-Za-z0-9]{0,50}Machine(Template|Pool)")
_INFRASTRUCTURE_VERSIONS = (
    "v1",
    "v1beta3",
    "v1beta2",
    "v1beta1",
    *(f"v1alpha{n}" for n in "7654321"),
)


def is_in_management_cluster(api_group: str) -> bool:
    return api_group in (GROUP, INFRASTRUCTURE_GROUP)


class NodeInfo(Fields, frozen=True):
    architecture: str = ""
    operating_system: str = ""


class InfrastructureStatus(Fields, frozen=True):
    capacity: Amounts | None = None
    node_info: NodeInfo = NodeInfo()


class Infrastructure(ApiObject, frozen=True):
    """A cloud's own template for a group's machines, such as an AWSMachineTemplate."""

    status: InfrastructureStatus = InfrastructureStatus()


def infrastructure_type(kind: str) -> type[Infrastructure] | None:
    return _infrastructure_type(kind) if _INFRASTRUCTURE_KIND.fullmatch(kind) else None


@cache
def _infrastructure_type(name: str) -> type[Infrastructure]:
    kind = Kind(
        INFRASTRUCTURE_GROUP, name, f"{name.lower()}s", _INFRASTRUCTURE_VERSIONS, custom=True
    )
    made = defstruct(name, (), bases=(Infrastructure,), namespace={"KIND": kind}, frozen=True)
    assert issubclass(made, Infrastructure)
    return made


def _kind(name: str, crd: Crd) -> Kind:
    return Kind(GROUP, name, f"{name.lower()}s", ("v1beta2", "v1beta1"), custom=True, crd=crd)


class InfrastructureRef(Fields, frozen=True):
    api_version: str = ""
    """In v1beta1."""
    api_group: str = ""
    """In v1beta2."""
    kind: str = ""
    name: str = ""


class Bootstrap(Fields, frozen=True):
    config_ref: InfrastructureRef = InfrastructureRef()
    data_secret_name: str = ""


class MachineSpec(Fields, frozen=True):
    provider_id: str = field(default="", name="providerID")
    infrastructure_ref: InfrastructureRef = InfrastructureRef()
    bootstrap: Bootstrap = Bootstrap()
    version: str = ""
    failure_domain: str = ""
    taints: tuple[Taint, ...] = ()

    @property
    def revision(self) -> tuple[str, ...]:
        """The fields of a template whose change makes Cluster API replace the Machines."""
        made, config = self.infrastructure_ref, self.bootstrap.config_ref
        joined = (config.kind, config.name, self.bootstrap.data_secret_name)
        return self.version, self.failure_domain, made.kind, made.name, *joined


class MachineLabels(Fields, frozen=True):
    labels: dict[str, str] = {}


class MachineTemplate(Fields, frozen=True):
    metadata: MachineLabels = MachineLabels()
    spec: MachineSpec = MachineSpec()

    @property
    def node_labels(self) -> dict[str, str]:
        """The labels that Cluster API copies from a Machine to its Node unless told otherwise."""
        return {k: v for k, v in self.metadata.labels.items() if _COPIED_LABEL.match(k)}


class RolloutStrategy(Fields, frozen=True):
    type: str = ""


class MachineRollout(Fields, frozen=True):
    after: datetime | None = None
    strategy: RolloutStrategy = RolloutStrategy()


class GroupSpec(Fields, frozen=True):
    cluster_name: str = ""
    replicas: int | None = None
    template: MachineTemplate = MachineTemplate()
    provider_id_list: tuple[str, ...] = field(default=(), name="providerIDList")
    paused: bool = False
    rollout: MachineRollout = MachineRollout()
    """In v1beta2."""
    rollout_after: datetime | None = None
    """In v1beta1, like `strategy`."""
    strategy: RolloutStrategy = RolloutStrategy()

    @property
    def is_on_delete(self) -> bool:
        """Whether an outdated Machine is replaced only once somebody has deleted it."""
        return "OnDelete" in (self.rollout.strategy.type, self.strategy.type)

    @property
    def rollout_at(self) -> float | None:
        """From when every older MachineSet is to be replaced."""
        after = self.rollout.after or self.rollout_after
        return after.timestamp() if after else None


class NewerConditions(Fields, frozen=True):
    conditions: tuple[Condition, ...] = ()


class ScalableStatus(Fields, frozen=True):
    conditions: tuple[Condition, ...] = ()
    v1beta2: NewerConditions = field(default=NewerConditions(), name="v1beta2")
    """Where v1beta1 has the conditions of v1beta2."""


class MachineSet(ApiObject, frozen=True):
    KIND = _kind("MachineSet", _SCALABLE)

    spec: GroupSpec = GroupSpec()


class Scalable(ApiObject, frozen=True):
    spec: GroupSpec = GroupSpec()
    status: ScalableStatus = ScalableStatus()

    @property
    def infrastructure(self) -> Ref | None:
        named = self.spec.template.spec.infrastructure_ref
        type_ = infrastructure_type(named.kind) if named.name else None
        return Ref(type_.KIND, self.metadata.namespace, named.name) if type_ else None

    @property
    def honours_delete_mark(self) -> bool:
        """Whether marked Machines are known to go first when the group shrinks."""
        return True

    def is_current(self, machine_set: MachineSet, now: float) -> bool:
        """Whether the set makes the Machines that the group wants at this time."""
        revision, due = machine_set.spec.template.spec.revision, self.spec.rollout_at
        if due is not None and machine_set.metadata.created_at < due <= now:
            return False
        return not any(revision) or revision == self.spec.template.spec.revision


class MachineDeployment(Scalable, frozen=True):
    KIND = _kind("MachineDeployment", _SCALABLE)


class MachinePool(Scalable, frozen=True):
    KIND = _kind("MachinePool", _SCALABLE)

    @property
    def honours_delete_mark(self) -> bool:
        """A pool's cloud chooses which machines go. Only a played pool names no cloud."""
        cloud = self.spec.template.spec.infrastructure_ref.kind.partition("Machine")[0]
        return cloud in ("", *_CLOUDS_THAT_READ_MARKS)


class PauseSpec(Fields, frozen=True):
    paused: bool = False


class WorkloadCluster(ApiObject, frozen=True):
    """Cluster API's `Cluster`, to which the groups belong."""

    KIND = _kind("Cluster", Crd(is_foreign=True))

    spec: PauseSpec = PauseSpec()


class MachineStatus(Fields, frozen=True):
    node_ref: Named = Named()


class Machine(ApiObject, frozen=True):
    KIND = _kind("Machine", Crd(columns=(Column("Node", ".status.nodeRef.name"),), is_foreign=True))

    spec: MachineSpec = MachineSpec()
    status: MachineStatus = MachineStatus()

    @property
    def set_name(self) -> str:
        owners = self.metadata.owner_references
        return next((each.name for each in owners if each.kind == MachineSet.KIND.name), "")

    @property
    def is_marked(self) -> bool:
        """Whether it is among the first to go when its group shrinks."""
        return DELETE_MACHINE in self.metadata.annotations

    @property
    def is_leaving(self) -> bool:
        return self.metadata.deletion_timestamp is not None
