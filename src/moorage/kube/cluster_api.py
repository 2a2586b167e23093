"""Cluster API's node groups and their machines. They may live in a management cluster."""

import re
from functools import cache

from msgspec import defstruct, field

from moorage.kube.meta import ApiObject, Column, Crd, Fields, Kind, Ref
from moorage.kube.pod import Named
from moorage.kube.quantity import Amounts

GROUP = "cluster.x-k8s.io"
INFRASTRUCTURE_GROUP = f"infrastructure.{GROUP}"

DEPLOYMENT_NAME = "cluster.x-k8s.io/deployment-name"
POOL_NAME = "cluster.x-k8s.io/pool-name"
DELETE_MACHINE = "cluster.x-k8s.io/delete-machine"
MACHINE_OF_NODE = "cluster.x-k8s.io/machine"
NAMESPACE_OF_NODE = "cluster.x-k8s.io/cluster-namespace"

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


class MachineSpec(Fields, frozen=True):
    provider_id: str = field(default="", name="providerID")
    infrastructure_ref: InfrastructureRef = InfrastructureRef()


class MachineTemplate(Fields, frozen=True):
    spec: MachineSpec = MachineSpec()


class GroupSpec(Fields, frozen=True):
    cluster_name: str = ""
    replicas: int | None = None
    template: MachineTemplate = MachineTemplate()
    provider_id_list: tuple[str, ...] = field(default=(), name="providerIDList")


class Scalable(ApiObject, frozen=True):
    spec: GroupSpec = GroupSpec()

    @property
    def infrastructure(self) -> Ref | None:
        named = self.spec.template.spec.infrastructure_ref
        type_ = infrastructure_type(named.kind) if named.name else None
        return Ref(type_.KIND, self.metadata.namespace, named.name) if type_ else None


class MachineDeployment(Scalable, frozen=True):
    KIND = _kind("MachineDeployment", _SCALABLE)


class MachinePool(Scalable, frozen=True):
    KIND = _kind("MachinePool", _SCALABLE)


class MachineSet(ApiObject, frozen=True):
    KIND = _kind("MachineSet", _SCALABLE)


class MachineStatus(Fields, frozen=True):
    node_ref: Named = Named()


class Machine(ApiObject, frozen=True):
    KIND = _kind("Machine", Crd(columns=(Column("Node", ".status.nodeRef.name"),), is_foreign=True))

    spec: MachineSpec = MachineSpec()
    status: MachineStatus = MachineStatus()

    @property
    def is_marked(self) -> bool:
        """Whether it is among the first to go when its group shrinks."""
        return DELETE_MACHINE in self.metadata.annotations

    @property
    def is_leaving(self) -> bool:
        return self.metadata.deletion_timestamp is not None
