"""Persistent volumes, their claims and classes, and what a node can attach."""

from moorage.kube.errors import in_field
from moorage.kube.meta import ApiObject, Fields, Kind
from moorage.kube.pod import Resources
from moorage.kube.quantity import Amounts, parse_quantity
from moorage.kube.selectors import LabelSelector, NodeSelector

BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
NO_PROVISIONER = "kubernetes.io/no-provisioner"
_OLD_CLASS = "volume.beta.kubernetes.io/storage-class"
_GROUP = "storage.k8s.io"


class Phase(Fields, frozen=True):
    phase: str = ""


class ClaimSpec(Fields, frozen=True):
    access_modes: tuple[str, ...] = ()
    resources: Resources = Resources()
    selector: LabelSelector | None = None
    storage_class_name: str | None = None
    volume_attributes_class_name: str = ""
    volume_mode: str = "Filesystem"
    volume_name: str = ""


class PersistentVolumeClaim(ApiObject, frozen=True):
    KIND = Kind("", "PersistentVolumeClaim", "persistentvolumeclaims")

    spec: ClaimSpec = ClaimSpec()
    status: Phase = Phase()

    @property
    def class_name(self) -> str:
        return self.metadata.annotations.get(_OLD_CLASS, self.spec.storage_class_name or "")

    @property
    def is_bound(self) -> bool:
        return bool(self.spec.volume_name) and BIND_COMPLETED in self.metadata.annotations

    @property
    def size_bytes(self) -> int:
        return self.spec.resources.wanted.get("storage", 0)


class ClaimRef(Fields, frozen=True):
    namespace: str = ""
    name: str = ""
    uid: str = ""


class CsiSource(Fields, frozen=True):
    driver: str = ""
    volume_handle: str = ""


class VolumeNodeAffinity(Fields, frozen=True):
    required: NodeSelector | None = None


class VolumeSpec(Fields, frozen=True):
    access_modes: tuple[str, ...] = ()
    capacity: Amounts | None = None
    claim_ref: ClaimRef | None = None
    csi: CsiSource | None = None
    node_affinity: VolumeNodeAffinity = VolumeNodeAffinity()
    storage_class_name: str = ""
    volume_attributes_class_name: str = ""
    volume_mode: str = "Filesystem"


class PersistentVolume(ApiObject, frozen=True):
    KIND = Kind("", "PersistentVolume", "persistentvolumes", namespaced=False)

    spec: VolumeSpec = VolumeSpec()
    status: Phase = Phase()

    @property
    def class_name(self) -> str:
        return self.metadata.annotations.get(_OLD_CLASS, self.spec.storage_class_name)

    @property
    def size_bytes(self) -> int:
        return self.spec.capacity.get("storage", 0) if self.spec.capacity else 0


class TopologyLabel(Fields, frozen=True):
    key: str
    values: tuple[str, ...] = ()


class TopologyTerm(Fields, frozen=True):
    match_label_expressions: tuple[TopologyLabel, ...] = ()


class StorageClass(ApiObject, frozen=True):
    KIND = Kind(_GROUP, "StorageClass", "storageclasses", namespaced=False)

    provisioner: str = ""
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[TopologyTerm, ...] = ()

    @property
    def waits_for_pod(self) -> bool:
        return self.volume_binding_mode == "WaitForFirstConsumer"


class VolumeLimit(Fields, frozen=True):
    count: int | None = None


class CsiNodeDriver(Fields, frozen=True):
    name: str
    allocatable: VolumeLimit = VolumeLimit()


class CsiNodeSpec(Fields, frozen=True):
    drivers: tuple[CsiNodeDriver, ...] | None = None


class CsiNode(ApiObject, frozen=True):
    KIND = Kind(_GROUP, "CSINode", "csinodes", namespaced=False)

    spec: CsiNodeSpec = CsiNodeSpec()


class CsiDriverSpec(Fields, frozen=True):
    storage_capacity: bool = False


class CsiDriver(ApiObject, frozen=True):
    KIND = Kind(_GROUP, "CSIDriver", "csidrivers", namespaced=False)

    spec: CsiDriverSpec = CsiDriverSpec()


class CsiStorageCapacity(ApiObject, frozen=True):
    KIND = Kind(_GROUP, "CSIStorageCapacity", "csistoragecapacities")

    storage_class_name: str = ""
    node_topology: LabelSelector | None = None
    capacity: str | int | None = None
    maximum_volume_size: str | int | None = None

    @property
    def largest_bytes(self) -> int:
        largest = self.capacity if self.maximum_volume_size is None else self.maximum_volume_size
        return parse_quantity(largest or 0)

    def check(self) -> None:
        for field, size in (
            ("capacity", self.capacity),
            ("maximumVolumeSize", self.maximum_volume_size),
        ):
            with in_field(field):
                parse_quantity(size or 0)
