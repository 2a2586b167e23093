"""The five kinds named `PodGroup`, Kubernetes' Workload, and how a pod joins a gang."""

from datetime import datetime
from enum import Enum
from typing import Any, NamedTuple

from moorage.kube.conditions import Condition
from moorage.kube.meta import ApiObject, Column, Crd, Fields, Kind
from moorage.kube.pod import Pod, Present, Priority, WorkloadRef
from moorage.kube.quantity import Amounts
from moorage.kube.selectors import LabelSelector, NodeSelector

GODEL_NAME = "godel.bytedance.com/pod-group-name"
PLUGINS_NAME = "scheduling.x-k8s.io/pod-group"
VOLCANO_NAME = "scheduling.k8s.io/group-name"
VOLCANO_MIN_MEMBER = "scheduling.volcano.sh/group-min-member"
VOLCANO_ROLE = "volcano.sh/task-spec"
KOORDINATOR = "gang.scheduling.koordinator.sh"
KOORDINATOR_NAME = f"{KOORDINATOR}/name"
SIGS_GROUP = "pod-group.scheduling.sigs.k8s.io"
SIGS_NAME = f"{SIGS_GROUP}/name"

_COLUMNS = (Column("Phase", ".status.phase"), Column("MinMember", ".spec.minMember", "integer"))


def _kind(group: str, version: str, crd: Crd) -> Kind:
    return Kind(group, "PodGroup", "podgroups", (version,), custom=True, crd=crd)


Minimum = int | str
"""Text is read too, so that it holds up its own gang alone, with the cause."""


class Dialect(Enum):
    GODEL = "Gödel"
    PLUGINS = "scheduler-plugins"
    VOLCANO = "Volcano"
    KOORDINATOR = "Koordinator"
    KUBERNETES = "Kubernetes"


class GangKey(NamedTuple):
    dialect: Dialect
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


def gang_key(pod: Pod) -> GangKey | None:
    """The gang that the pod names. If it names several, the first here counts."""
    meta = pod.metadata
    labels, annotations = meta.labels, meta.annotations
    if (group := pod.spec.scheduling_group) is not None and group.pod_group_name:
        return GangKey(Dialect.KUBERNETES, meta.namespace, group.pod_group_name)
    if (ref := pod.spec.workload_ref) is not None and ref.name:
        return workload_gang(meta.namespace, ref)
    if name := annotations.get(GODEL_NAME) or labels.get(GODEL_NAME):
        return GangKey(Dialect.GODEL, meta.namespace, name)
    if name := labels.get(PLUGINS_NAME):
        return GangKey(Dialect.PLUGINS, meta.namespace, name)
    if name := annotations.get(VOLCANO_NAME):
        return GangKey(Dialect.VOLCANO, meta.namespace, name)
    if name := labels.get(SIGS_GROUP) or labels.get(SIGS_NAME) or annotations.get(KOORDINATOR_NAME):
        return GangKey(Dialect.KOORDINATOR, meta.namespace, name)
    return None


def workload_gang(namespace: str, ref: WorkloadRef) -> GangKey:
    """Name a group of Kubernetes' Workload with colons, which no PodGroup's name has."""
    name = f"{ref.name}:{ref.pod_group}:{ref.pod_group_replica_key}".removesuffix(":")
    return GangKey(Dialect.KUBERNETES, namespace, name)


def workload_ref_in(key: GangKey) -> WorkloadRef | None:
    """Return what `workload_gang` made this key from, if it did."""
    is_such = key.dialect is Dialect.KUBERNETES and ":" in key.name
    return WorkloadRef(*key.name.split(":", 2)) if is_such else None


def role_of(pod: Pod) -> str:
    meta = pod.metadata
    return meta.annotations.get(VOLCANO_ROLE) or meta.labels.get(VOLCANO_ROLE, "")


class TopologyTerm(Fields, frozen=True):
    topology_key: str = ""


class SortRule(Fields, frozen=True):
    resource: str = ""
    dimension: str = ""
    order: str = ""


class GroupAffinity(Fields, frozen=True):
    required: tuple[TopologyTerm, ...] = ()
    preferred: tuple[TopologyTerm, ...] = ()
    node_selector: NodeSelector | None = None
    sort_rules: tuple[SortRule, ...] = ()


class GodelAffinity(Fields, frozen=True):
    pod_group_affinity: GroupAffinity | None = None


class GodelSpec(Fields, frozen=True):
    min_member: Minimum = 0
    priority_class_name: str = ""
    schedule_timeout_seconds: int | None = None
    affinity: GodelAffinity = GodelAffinity()


class GodelCondition(Fields, frozen=True):
    phase: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


class GodelStatus(Fields, frozen=True):
    phase: str = ""
    conditions: tuple[GodelCondition, ...] = ()
    schedule_start_time: datetime | None = None


class GodelGroup(ApiObject, frozen=True):
    KIND = _kind("scheduling.godel.kubewharf.io", "v1alpha1", Crd(columns=_COLUMNS))

    spec: GodelSpec = GodelSpec()
    status: GodelStatus = GodelStatus()


class PluginsSpec(Fields, frozen=True):
    min_member: Minimum = 0
    min_resources: Amounts | None = None


class PluginsStatus(Fields, frozen=True):
    phase: str = ""
    running: int = 0
    succeeded: int = 0
    failed: int = 0


class PluginsGroup(ApiObject, frozen=True):
    KIND = _kind("scheduling.x-k8s.io", "v1alpha1", Crd(("pg", "pgs"), _COLUMNS))

    spec: PluginsSpec = PluginsSpec()
    status: PluginsStatus = PluginsStatus()


class KoordinatorGroup(ApiObject, frozen=True):
    KIND = _kind("scheduling.sigs.k8s.io", "v1alpha1", Crd(columns=_COLUMNS, has_status=False))

    spec: PluginsSpec = PluginsSpec()
    status: PluginsStatus = PluginsStatus()


class NetworkTopology(Fields, frozen=True):
    mode: str = "hard"
    highest_tier_allowed: int | None = None
    highest_tier_name: str = ""


class PartitionPolicy(Fields, frozen=True):
    total_partitions: int = 0
    partition_size: int = 0
    min_partitions: int = 0
    network_topology: NetworkTopology | None = None


class TaskTopology(Fields, frozen=True):
    """What a Volcano Job asks of the HyperNodes for all its pods, and for one task's."""

    network_topology: NetworkTopology | None = None
    partition_policy: PartitionPolicy | None = None


class SubGroupPolicy(Fields, frozen=True):
    name: str = ""
    label_selector: LabelSelector = LabelSelector()
    match_label_keys: tuple[str, ...] = ()
    sub_group_size: int = 1
    min_sub_groups: int = 0
    network_topology: NetworkTopology | None = None


class VolcanoSpec(Fields, frozen=True):
    min_member: Minimum = 0
    min_task_member: dict[str, int] = {}
    min_resources: Amounts | None = None
    priority_class_name: str = ""
    queue: str = ""
    network_topology: NetworkTopology | None = None
    sub_group_policy: tuple[SubGroupPolicy, ...] = ()


class VolcanoStatus(PluginsStatus, frozen=True):
    conditions: tuple[Condition, ...] = ()


class VolcanoGroup(ApiObject, frozen=True):
    KIND = _kind("scheduling.volcano.sh", "v1beta1", Crd(("pg",), _COLUMNS, has_status=False))

    spec: VolcanoSpec = VolcanoSpec()
    status: VolcanoStatus = VolcanoStatus()


class GangPolicy(Fields, frozen=True):
    min_count: Minimum = 0


class SchedulingPolicy(Fields, frozen=True):
    basic: Present | None = None
    gang: GangPolicy | None = None


class TopologyConstraint(Fields, frozen=True):
    key: str = ""


class SchedulingConstraints(Fields, frozen=True):
    topology: tuple[TopologyConstraint, ...] = ()


class DisruptionMode(Fields, frozen=True):
    single: Present | None = None
    all: Present | None = None


class KubernetesSpec(Fields, frozen=True):
    scheduling_policy: SchedulingPolicy = SchedulingPolicy()
    scheduling_constraints: SchedulingConstraints = SchedulingConstraints()
    disruption_mode: str | DisruptionMode = ""
    """Text in v1alpha2, and a mapping since."""
    parent_composite_pod_group_name: str = ""
    preemption_policy: str = ""
    priority_class_name: str = ""
    priority: Priority | None = None
    resource_claims: tuple[Any, ...] = ()


class KubernetesStatus(Fields, frozen=True):
    conditions: tuple[Condition, ...] = ()


class KubernetesGroup(ApiObject, frozen=True):
    KIND = Kind(
        "scheduling.k8s.io",
        "PodGroup",
        "podgroups",
        ("v1beta1", "v1alpha3", "v1alpha2"),
        custom=True,
        crd=Crd(is_gated=True),
    )

    spec: KubernetesSpec = KubernetesSpec()
    status: KubernetesStatus = KubernetesStatus()


class WorkloadGroup(Fields, frozen=True):
    name: str = ""
    policy: SchedulingPolicy = SchedulingPolicy()


class KubernetesWorkloadSpec(Fields, frozen=True):
    pod_groups: tuple[WorkloadGroup, ...] = ()


class KubernetesWorkload(ApiObject, frozen=True):
    """Lists gangs in Kubernetes 1.35. It has nothing but its name in common with Kueue's kind."""

    KIND = Kind(
        "scheduling.k8s.io",
        "Workload",
        "workloads",
        ("v1alpha1",),
        custom=True,
        crd=Crd(has_status=False, is_gated=True),
    )

    spec: KubernetesWorkloadSpec = KubernetesWorkloadSpec()


PodGroup = GodelGroup | PluginsGroup | VolcanoGroup | KoordinatorGroup | KubernetesGroup

GROUP_TYPES: dict[Dialect, type[PodGroup]] = {
    Dialect.GODEL: GodelGroup,
    Dialect.PLUGINS: PluginsGroup,
    Dialect.VOLCANO: VolcanoGroup,
    Dialect.KOORDINATOR: KoordinatorGroup,
    Dialect.KUBERNETES: KubernetesGroup,
}
