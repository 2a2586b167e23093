"""Pods and pod templates."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, field
from msgspec.structs import force_setattr, replace

from moorage.kube.affinity import Affinity, SpreadConstraint
from moorage.kube.conditions import Condition, is_true
from moorage.kube.meta import ApiObject, Fields, Kind, ObjectMeta
from moorage.kube.quantity import NOTHING, Amounts
from moorage.kube.selectors import LabelSelector
from moorage.kube.taints import Toleration

DEFAULT_SCHEDULER = "default-scheduler"
DEFAULT_GRACE_SECONDS = 30
MIRROR = "kubernetes.io/config.mirror"
"""The annotation of a pod that only mirrors a kubelet's static pod."""

Port = Annotated[int, Meta(ge=0, le=65535)]
Priority = Annotated[int, Meta(ge=-(2**31), le=2**31 - 1)]


class Present(Fields, frozen=True):
    """A part of which only the presence matters."""


class Named(Fields, frozen=True):
    name: str = ""


SHARE = "moorage.dev/node-share-v1"
"""The annotation that records which new node a pending pod or Reservation is to start on."""

UNREADABLE = Named("moorage.dev/unreadable")
"""The gate on what stands in for a live pod that does not parse. It is never written."""
UNREADABLE_MESSAGE = "unsupported: moorage cannot read this pod's spec; its log names the field"


class Resources(Fields, frozen=True):
    requests: Amounts | None = None
    limits: Amounts | None = None

    @property
    def wanted(self) -> Amounts:
        """The requests, with a limit standing in for a missing one as the API server has it."""
        if self.limits and self.requests:
            return Amounts(self.limits | self.requests)
        return self.requests or self.limits or NOTHING


class ContainerPort(Fields, frozen=True):
    container_port: Port = 0
    host_port: Port = 0
    host_ip: str = field(default="", name="hostIP")
    protocol: str = "TCP"


class ExitCodes(Fields, frozen=True):
    operator: str = ""
    values: tuple[int, ...] = ()


class RestartRule(Fields, frozen=True):
    action: str = ""
    exit_codes: ExitCodes | None = None


class VolumeMount(Fields, frozen=True):
    name: str = ""
    mount_path: str = ""
    bind_mount_options: tuple[str, ...] = ()


class Container(Fields, frozen=True):
    name: str = ""
    image: str = ""
    resources: Resources = Resources()
    ports: tuple[ContainerPort, ...] = ()
    restart_policy: str = ""
    restart_policy_rules: tuple[RestartRule, ...] = ()
    volume_mounts: tuple[VolumeMount, ...] = ()
    """Only those with `bindMountOptions`."""

    def __post_init__(self) -> None:
        # The token's mount has a random name, and would keep replicas from being alike.
        if self.volume_mounts:
            kept = tuple(each for each in self.volume_mounts if each.bind_mount_options)
            force_setattr(self, "volume_mounts", kept)

    @property
    def is_sidecar(self) -> bool:
        """Whether this init container keeps running beside the main ones."""
        return self.restart_policy == "Always"


class ClaimVolume(Fields, frozen=True):
    claim_name: str


class ClaimSpec(Fields, frozen=True):
    access_modes: tuple[str, ...] = ()
    resources: Resources = Resources()
    selector: LabelSelector | None = None
    storage_class_name: str | None = None
    volume_attributes_class_name: str = ""
    volume_mode: str = "Filesystem"
    volume_name: str = ""


class VolumeClaimTemplate(Fields, frozen=True):
    spec: ClaimSpec = ClaimSpec()


class EphemeralVolume(Fields, frozen=True):
    volume_claim_template: VolumeClaimTemplate | None = None


class ImageVolume(Fields, frozen=True):
    reference: str = ""


class Disk(Fields, frozen=True):
    """An in-line disk of any of the four types that one node cannot mount twice."""

    volume_id: str = field(default="", name="volumeID")
    pd_name: str = ""
    iqn: str = ""
    monitors: tuple[str, ...] = ()
    pool: str = "rbd"
    image: str = ""
    read_only: bool = False


class Volume(Fields, frozen=True):
    name: str = ""
    persistent_volume_claim: ClaimVolume | None = None
    ephemeral: EphemeralVolume | None = None
    image: ImageVolume | None = None
    empty_dir: Present | None = None
    host_path: Present | None = None
    aws_elastic_block_store: Disk | None = None
    gce_persistent_disk: Disk | None = None
    iscsi: Disk | None = None
    rbd: Disk | None = None


class SchedulingGroup(Fields, frozen=True):
    pod_group_name: str = ""


class WorkloadRef(Fields, frozen=True):
    """How a pod joins a gang in Kubernetes 1.35."""

    name: str = ""
    pod_group: str = ""
    pod_group_replica_key: str = ""


class PodResourceClaim(Fields, frozen=True):
    """An entry of a pod's `resourceClaims`, or of its `resourceClaimStatuses`."""

    name: str = ""
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class PodSpec(Fields, frozen=True):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources | None = None
    overhead: Amounts | None = None
    node_name: str = ""
    node_selector: dict[str, str] | None = None
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    volumes: tuple[Volume, ...] = ()
    host_network: bool = False
    host_users: bool = True
    scheduler_name: str = DEFAULT_SCHEDULER
    scheduling_gates: tuple[Named, ...] = ()
    scheduling_group: SchedulingGroup | None = None
    workload_ref: WorkloadRef | None = None
    resource_claims: tuple[PodResourceClaim, ...] = ()
    runtime_class_name: str = ""
    priority: Priority | None = None
    priority_class_name: str = ""
    preemption_policy: Literal["", "PreemptLowerPriority", "Never"] = ""
    termination_grace_period_seconds: int = DEFAULT_GRACE_SECONDS
    active_deadline_seconds: int | None = None

    def check(self, path: str) -> None:
        if self.affinity:
            self.affinity.check(f"{path}.affinity")
        for index, constraint in enumerate(self.topology_spread_constraints):
            if constraint.label_selector:
                where = f"{path}.topologySpreadConstraints[{index}].labelSelector"
                constraint.label_selector.check(where)


class StateDetail(Fields, frozen=True):
    reason: str = ""
    exit_code: int = 0
    finished_at: datetime | None = None


class ContainerState(Fields, frozen=True):
    waiting: StateDetail | None = None
    terminated: StateDetail | None = None


class ContainerStatus(Fields, frozen=True):
    name: str = ""
    restart_count: int = 0
    state: ContainerState = ContainerState()
    allocated_resources: Amounts | None = None
    resources: Resources | None = None


class ExtendedResourceClaimStatus(Fields, frozen=True):
    resource_claim_name: str = ""


class PodStatus(Fields, frozen=True):
    phase: str = ""
    reason: str = ""
    conditions: tuple[Condition, ...] = ()
    start_time: datetime | None = None
    nominated_node_name: str = ""
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    ephemeral_container_statuses: tuple[ContainerStatus, ...] = ()
    allocated_resources: Amounts | None = None
    resources: Resources | None = None
    resource_claim_statuses: tuple[PodResourceClaim, ...] = ()
    extended_resource_claim_status: ExtendedResourceClaimStatus | None = None


class Pod(ApiObject, frozen=True):
    KIND = Kind("", "Pod", "pods")

    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def is_finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def is_ready(self) -> bool:
        return is_true(self.status.conditions, "Ready")

    @property
    def is_leaving(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @property
    def is_pending(self) -> bool:
        """Whether the pod still waits for a node."""
        return not (self.spec.node_name or self.is_finished or self.is_leaving)

    def check(self) -> None:
        self.spec.check("spec")


class PodTemplateSpec(Fields, frozen=True):
    metadata: ObjectMeta = ObjectMeta()
    spec: PodSpec = PodSpec()

    def stand_in(self, namespace: str, name: str, uid: str) -> Pod:
        """A pod that exists only in memory, so that room for it can be found and held."""
        meta = replace(self.metadata, namespace=namespace, name=name, uid=uid)
        return Pod(spec=self.spec, metadata=meta)
