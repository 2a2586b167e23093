"""Kueue's queues and what configures them. One type reads both v1beta1 and v1beta2."""

from typing import Annotated, Literal, NamedTuple

from msgspec import Meta

from moorage.kube.conditions import Condition
from moorage.kube.errors import BadValue, in_field, shown
from moorage.kube.meta import ApiObject, Column, Crd, Fields, Json, Kind
from moorage.kube.pod import Present, Priority
from moorage.kube.quantity import Quantity, parse_amount, parse_quantity
from moorage.kube.selectors import LabelSelector
from moorage.kube.taints import Taint, Toleration

GROUP = "kueue.x-k8s.io"

ELASTIC_FLAVOR = "moorage.dev/elastic"
QUEUE_NAME = f"{GROUP}/queue-name"
PRIORITY_CLASS = f"{GROUP}/priority-class"
MAX_EXEC_TIME = f"{GROUP}/max-exec-time-seconds"
MANAGED = f"{GROUP}/managed"
JOB_UID = f"{GROUP}/job-uid"
POD_SET = f"{GROUP}/podset"
POD_GROUP_NAME = f"{GROUP}/pod-group-name"
POD_GROUP_SIZE = f"{GROUP}/pod-group-total-count"
PREBUILT_WORKLOAD = f"{GROUP}/prebuilt-workload-name"
RESOURCE_IN_USE = f"{GROUP}/resource-in-use"
ADMISSION_GATE = f"{GROUP}/admission"
TOPOLOGY_GATE = f"{GROUP}/topology"
GATES = (ADMISSION_GATE, TOPOLOGY_GATE)
"""The scheduling gates that Kueue's webhook puts on a queued pod."""
GATED_BY = f"{GROUP}/admission-gated-by"
PROVISIONING_PARAMETER = f"provreq.{GROUP}/"

Count = Annotated[int, Meta(ge=0, le=2**31 - 1)]
StopPolicy = Literal["None", "Hold", "HoldAndDrain"]


def kueue_kind(name: str, plural: str, crd: Crd, *, namespaced: bool = False) -> Kind:
    versions, is_queue = ("v1beta2", "v1beta1"), name.endswith("Queue")
    return Kind(
        GROUP, name, plural, versions, namespaced, custom=True, crd=crd, keeps_stand_in=is_queue
    )


def named_by(of: ApiObject, key: str) -> str:
    """A pod group or prebuilt Workload, whose name may be too long for a label."""
    return of.metadata.annotations.get(key) or of.metadata.labels.get(key, "")


def is_v1beta1(of: ApiObject) -> bool:
    return of.api_version.endswith("/v1beta1")


class FlavorSpec(Fields, frozen=True):
    node_labels: dict[str, str] = {}
    node_taints: tuple[Taint, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    topology_name: str = ""


class ResourceFlavor(ApiObject, frozen=True):
    KIND = kueue_kind(
        "ResourceFlavor", "resourceflavors", Crd(("flavor", "flavors", "rf"), has_status=False)
    )

    spec: FlavorSpec = FlavorSpec()


class Quota(NamedTuple):
    """A limit of `None` is no limit."""

    nominal: int = 0
    borrowing_limit: int | None = None
    lending_limit: int | None = None


class ResourceQuota(Fields, frozen=True):
    name: str
    nominal_quota: Quantity
    borrowing_limit: Quantity | None = None
    lending_limit: Quantity | None = None

    def parsed(self) -> Quota:
        borrowing, lending = (
            None if limit is None else parse_amount(self.name, limit)
            for limit in (self.borrowing_limit, self.lending_limit)
        )
        return Quota(parse_amount(self.name, self.nominal_quota), borrowing, lending)


class FlavorQuotas(Fields, frozen=True):
    name: str
    resources: tuple[ResourceQuota, ...] = ()


class ResourceGroup(Fields, frozen=True):
    covered_resources: tuple[str, ...] = ()
    flavors: tuple[FlavorQuotas, ...] = ()


def _check_groups(groups: tuple[ResourceGroup, ...], *, has_parent: bool) -> None:
    seen: set[tuple[str, str]] = set()
    for index, group in enumerate(groups):
        path = f"spec.resourceGroups[{index}]"
        resources = [("resource", name) for name in group.covered_resources]
        for what, name in resources + [("flavor", each.name) for each in group.flavors]:
            if (what, name) in seen:
                raise BadValue(f"{what} {shown(name)} is listed twice; keep it in one group", path)
            seen.add((what, name))
        for position, flavor in enumerate(group.flavors):
            with in_field(f"{path}.flavors[{position}].resources"):
                _check_flavor(flavor, group.covered_resources, has_parent=has_parent)


def _check_flavor(flavor: FlavorQuotas, covered: tuple[str, ...], *, has_parent: bool) -> None:
    if sorted(each.name for each in flavor.resources) != sorted(covered):
        raise BadValue(f"it differs from coveredResources; list each of {shown(covered)} once")
    for resource in flavor.resources:
        quota = resource.parsed()
        if not has_parent and (quota.borrowing_limit, quota.lending_limit) != (None, None):
            raise BadValue(
                f"{shown(resource.name)} has a borrowing or lending limit but there is nobody "
                "to share with; name a cohort or remove the limit"
            )


class Fungibility(Fields, frozen=True):
    when_can_borrow: Literal["MayStopSearch", "TryNextFlavor", "Borrow"] = "MayStopSearch"
    when_can_preempt: Literal["MayStopSearch", "TryNextFlavor", "Preempt"] = "TryNextFlavor"
    preference: Literal["", "BorrowingOverPreemption", "PreemptionOverBorrowing"] = ""


class BorrowWithinCohort(Fields, frozen=True):
    policy: Literal["Never", "LowerPriority"] = "Never"
    max_priority_threshold: Priority | None = None


class Preemption(Fields, frozen=True):
    within_cluster_queue: Literal["Never", "LowerPriority", "LowerOrNewerEqualPriority"] = "Never"
    reclaim_within_cohort: Literal["Never", "LowerPriority", "Any"] = "Never"
    borrow_within_cohort: BorrowWithinCohort = BorrowWithinCohort()


class CheckRule(Fields, frozen=True):
    name: str
    on_flavors: tuple[str, ...] = ()


class CheckStrategy(Fields, frozen=True):
    admission_checks: tuple[CheckRule, ...] = ()


WEIGHT_SCALE = 10**9
"""Weights are kept in billionths."""


class FairSharing(Fields, frozen=True):
    weight: Quantity | None = None

    def parsed(self) -> int:
        if self.weight is None:
            return WEIGHT_SCALE
        with in_field("spec.fairSharing.weight"):
            weight = parse_quantity(self.weight, WEIGHT_SCALE)
            if weight == 1:
                raise BadValue(f"{shown(self.weight)} is too small; use 0, or more than 1n")
        return weight


class PastUsageStatus(Fields, frozen=True):
    consumed_resources: Json | None = None
    last_update: str | None = None


class FairSharingStatus(Fields, frozen=True):
    weighted_share: int | None = None
    admission_fair_sharing_status: PastUsageStatus = PastUsageStatus()


class AdmissionScope(Fields, frozen=True):
    admission_mode: str = ""


class ClusterQueueSpec(Fields, frozen=True):
    cohort_name: str = ""
    cohort: str = ""
    resource_groups: tuple[ResourceGroup, ...] = ()
    namespace_selector: LabelSelector | None = None
    queueing_strategy: Literal["BestEffortFIFO", "StrictFIFO"] = "BestEffortFIFO"
    flavor_fungibility: Fungibility = Fungibility()
    preemption: Preemption = Preemption()
    admission_checks: tuple[str, ...] = ()
    admission_checks_strategy: CheckStrategy = CheckStrategy()
    stop_policy: StopPolicy = "None"
    admission_scope: AdmissionScope = AdmissionScope()
    concurrent_admission_policy: Present | None = None
    fair_sharing: FairSharing = FairSharing()

    @property
    def parent_name(self) -> str:
        return self.cohort_name or self.cohort

    @property
    def check_rules(self) -> tuple[CheckRule, ...]:
        return (
            *map(CheckRule, self.admission_checks),
            *self.admission_checks_strategy.admission_checks,
        )


class QueueStatus(Fields, frozen=True):
    conditions: tuple[Condition, ...] = ()
    pending_workloads: int | None = None
    reserving_workloads: int | None = None
    admitted_workloads: int | None = None
    flavors_reservation: list[Json] = []
    flavors_usage: list[Json] = []
    flavor_usage: list[Json] = []
    """What a v1beta1 LocalQueue calls `flavorsUsage`."""
    fair_sharing: FairSharingStatus = FairSharingStatus()


_COUNTS = (
    Column("Pending Workloads", ".status.pendingWorkloads", "integer"),
    Column("Admitted Workloads", ".status.admittedWorkloads", "integer"),
)


class ClusterQueue(ApiObject, frozen=True):
    KIND = kueue_kind(
        "ClusterQueue",
        "clusterqueues",
        Crd(("cq",), (Column("Cohort", ".spec.cohortName"), *_COUNTS)),
    )

    spec: ClusterQueueSpec = ClusterQueueSpec()
    status: QueueStatus = QueueStatus()

    def check(self) -> None:
        spec = self.spec
        _check_groups(spec.resource_groups, has_parent=bool(spec.parent_name))
        spec.fair_sharing.parsed()
        if spec.namespace_selector:
            spec.namespace_selector.check("spec.namespaceSelector")
        policy = spec.preemption
        if (
            policy.borrow_within_cohort.policy != "Never"
            and policy.reclaim_within_cohort == "Never"
        ):
            raise BadValue(
                "borrowWithinCohort needs reclaimWithinCohort; set that to LowerPriority or Any",
                "spec.preemption",
            )


class CohortSpec(Fields, frozen=True):
    parent_name: str = ""
    resource_groups: tuple[ResourceGroup, ...] = ()
    fair_sharing: FairSharing = FairSharing()


class CohortStatus(Fields, frozen=True):
    fair_sharing: FairSharingStatus = FairSharingStatus()


class Cohort(ApiObject, frozen=True):
    KIND = kueue_kind("Cohort", "cohorts", Crd(("co",), (Column("Parent", ".spec.parentName"),)))

    spec: CohortSpec = CohortSpec()
    status: CohortStatus = CohortStatus()

    def check(self) -> None:
        self.spec.fair_sharing.parsed()
        _check_groups(self.spec.resource_groups, has_parent=bool(self.spec.parent_name))


class LocalQueueSpec(Fields, frozen=True):
    cluster_queue: str = ""
    stop_policy: StopPolicy = "None"
    fair_sharing: FairSharing = FairSharing()


class LocalQueue(ApiObject, frozen=True):
    KIND = kueue_kind(
        "LocalQueue",
        "localqueues",
        Crd(("queue", "queues", "lq"), (Column("ClusterQueue", ".spec.clusterQueue"), *_COUNTS)),
        namespaced=True,
    )

    spec: LocalQueueSpec = LocalQueueSpec()
    status: QueueStatus = QueueStatus()

    def check(self) -> None:
        self.spec.fair_sharing.parsed()


class WorkloadPriorityClass(ApiObject, frozen=True):
    KIND = kueue_kind(
        "WorkloadPriorityClass",
        "workloadpriorityclasses",
        Crd(("wpc",), (Column("Value", ".value", "integer"),), has_status=False),
    )

    value: Priority = 0


class CheckParameters(Fields, frozen=True):
    api_group: str = ""
    kind: str = ""
    name: str = ""


class CheckSpec(Fields, frozen=True):
    controller_name: str = ""
    parameters: CheckParameters = CheckParameters()


class CheckStatus(Fields, frozen=True):
    conditions: tuple[Condition, ...] = ()


class AdmissionCheck(ApiObject, frozen=True):
    KIND = kueue_kind("AdmissionCheck", "admissionchecks", Crd(("ac",)))

    spec: CheckSpec = CheckSpec()
    status: CheckStatus = CheckStatus()


class RetryStrategy(Fields, frozen=True):
    backoff_limit_count: Count = 3
    backoff_base_seconds: Count = 60
    backoff_max_seconds: Count = 1800


class SelectorFromDetail(Fields, frozen=True):
    key: str
    value_from_provisioning_class_detail: str


class UpdatesFromDetails(Fields, frozen=True):
    node_selector: tuple[SelectorFromDetail, ...] = ()


class RequestConfigSpec(Fields, frozen=True):
    provisioning_class_name: str = ""
    parameters: dict[str, str] = {}
    managed_resources: tuple[str, ...] = ()
    retry_strategy: RetryStrategy = RetryStrategy()
    pod_set_merge_policy: Literal[
        "", "IdenticalPodTemplates", "IdenticalWorkloadSchedulingRequirements"
    ] = ""
    pod_set_updates: UpdatesFromDetails = UpdatesFromDetails()


class ProvisioningRequestConfig(ApiObject, frozen=True):
    KIND = kueue_kind(
        "ProvisioningRequestConfig", "provisioningrequestconfigs", Crd(("prc",), has_status=False)
    )

    spec: RequestConfigSpec = RequestConfigSpec()
