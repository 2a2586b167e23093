"""Cluster API's node groups and their machines. They may live in a management cluster."""

from msgspec import field

from moorage.kube.meta import ApiObject, Column, Crd, Fields, Kind
from moorage.kube.pod import Named

GROUP = "cluster.x-k8s.io"

DEPLOYMENT_NAME = "cluster.x-k8s.io/deployment-name"
POOL_NAME = "cluster.x-k8s.io/pool-name"
DELETE_MACHINE = "cluster.x-k8s.io/delete-machine"
MACHINE_OF_NODE = "cluster.x-k8s.io/machine"
NAMESPACE_OF_NODE = "cluster.x-k8s.io/cluster-namespace"

_REPLICAS = (Column("Replicas", ".spec.replicas", "integer"),)
_SCALABLE = Crd(columns=_REPLICAS, has_scale=True, is_foreign=True)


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
