"""Persistent volumes, their claims and classes, and what a node can attach."""

from collections.abc import Iterable, Mapping

from moorage.kube.errors import in_field
from moorage.kube.meta import ApiObject, Fields, Kind
from moorage.kube.node import HOSTNAME, ZONE, Node, own_label_keys
from moorage.kube.pod import ClaimSpec
from moorage.kube.quantity import LARGEST, Amounts, parse_quantity
from moorage.kube.selectors import LabelSelector, NodeSelector, Requirement

BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
NO_PROVISIONER = "kubernetes.io/no-provisioner"
_PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"
_DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"
_OLD_CLASS = "volume.beta.kubernetes.io/storage-class"
_GROUP = "storage.k8s.io"


class Phase(Fields, frozen=True):
    phase: str = ""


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

    @property
    def is_for_one_node(self) -> bool:
        return not {"ReadWriteMany", "ReadOnlyMany"}.intersection(self.spec.access_modes)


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

    @property
    def is_in_use(self) -> bool:
        """Whether it is bound to a claim, or about to be."""
        return self.spec.claim_ref is not None and self.status.phase not in ("Released", "Failed")

    @property
    def requirements(self) -> list[Requirement]:
        """Those of all the terms of its node affinity."""
        required = self.spec.node_affinity.required
        terms = required.node_selector_terms if required else ()
        return [each for term in terms for each in term.match_expressions + term.match_fields]

    @property
    def listed_values(self) -> list[str]:
        return list(dict.fromkeys(value for each in self.requirements for value in each.values))

    def is_local_to(self, node: Node) -> bool:
        """Whether its node affinity picks this node by name, and no other."""
        required, meta = self.spec.node_affinity.required, node.metadata
        own = (*own_label_keys(node), "metadata.name")
        return (
            required is not None
            and bool(required.node_selector_terms)
            and all(
                term.matches(meta.name, meta.labels)
                and any(
                    each.key in own and each.operator == "In" and len(each.values) == 1
                    for each in term.match_expressions + term.match_fields
                )
                for term in required.node_selector_terms
            )
        )

    @property
    def was_provisioned_for_every_node(self) -> bool:
        is_provisioned = _PROVISIONED_BY in self.metadata.annotations
        return is_provisioned and self.spec.node_affinity.required is None and not self._has_zone

    @property
    def _has_zone(self) -> bool:
        return any(key.endswith("/zone") for key in self.metadata.labels)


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

    @property
    def can_provision(self) -> bool:
        return self.provisioner not in ("", NO_PROVISIONER)


def default_class(classes: Iterable[StorageClass]) -> str | None:
    """Return the class that the API server gives a claim that names none: the newest default."""
    every = (each.metadata for each in classes)
    defaults = [each for each in every if each.annotations.get(_DEFAULT_CLASS) == "true"]
    return min(defaults, key=lambda each: (-each.created_at, each.name)).name if defaults else None


class VolumeLimit(Fields, frozen=True):
    count: int | None = None


class CsiNodeDriver(Fields, frozen=True):
    name: str
    allocatable: VolumeLimit = VolumeLimit()
    topology_keys: tuple[str, ...] | None = None


class CsiNodeSpec(Fields, frozen=True):
    drivers: tuple[CsiNodeDriver, ...] | None = None


class CsiNode(ApiObject, frozen=True):
    KIND = Kind(_GROUP, "CSINode", "csinodes", namespaced=False)

    spec: CsiNodeSpec = CsiNodeSpec()

    def driver(self, name: str) -> CsiNodeDriver | None:
        return next((each for each in self.spec.drivers or () if each.name == name), None)


def reach_keys(
    claim: PersistentVolumeClaim,
    storage_class: StorageClass,
    labels: Mapping[str, str],
    csi_node: CsiNode | None,
) -> tuple[str, ...]:
    """Return the labels that a node must share with this one to mount a volume made for it.

    The driver's registration says so best, then the class. Otherwise a volume is taken to be zonal.
    """
    driver = csi_node.driver(storage_class.provisioner) if csi_node else None
    if driver is not None and driver.topology_keys:
        return driver.topology_keys
    terms = storage_class.allowed_topologies
    if terms and terms[0].match_label_expressions:
        return tuple(each.key for each in terms[0].match_label_expressions)
    if ZONE in labels:
        return (ZONE,)
    return (HOSTNAME,) if driver is None and claim.is_for_one_node else ()


class AttachmentSource(Fields, frozen=True):
    persistent_volume_name: str = ""


class AttachmentSpec(Fields, frozen=True):
    attacher: str = ""
    node_name: str = ""
    source: AttachmentSource = AttachmentSource()


class VolumeAttachment(ApiObject, frozen=True):
    KIND = Kind(_GROUP, "VolumeAttachment", "volumeattachments", namespaced=False)

    spec: AttachmentSpec = AttachmentSpec()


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

    @property
    def free_bytes(self) -> int:
        return LARGEST if self.capacity is None else parse_quantity(self.capacity)

    def check(self) -> None:
        for field, size in (
            ("capacity", self.capacity),
            ("maximumVolumeSize", self.maximum_volume_size),
        ):
            with in_field(field):
                parse_quantity(size or 0)
