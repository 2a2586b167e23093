"""Kueue's Workload, the unit that is admitted. One type reads both v1beta1 and v1beta2."""

import hashlib
from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, field

from moorage.kube.conditions import Condition
from moorage.kube.errors import BadValue, shown
from moorage.kube.job import parse_template
from moorage.kube.kueue import GROUP, Count, kueue_kind
from moorage.kube.meta import ApiObject, Column, Crd, Fields, Json, Ref
from moorage.kube.pod import Named, Priority
from moorage.kube.quantity import Amounts
from moorage.kube.taints import Toleration

MAIN = "main"
MOST_POD_SETS = 18


class PodSet(Fields, frozen=True):
    name: str = MAIN
    count: Count = 1
    min_count: Count | None = None
    template: Json = {}
    """Whole, because it is copied into other objects. `parse_template` reads it."""
    topology_request: Json = {}


class ClassRef(Fields, frozen=True):
    group: str = ""
    kind: str = ""
    name: str = ""


class WorkloadSpec(Fields, frozen=True):
    queue_name: str = ""
    pod_sets: tuple[PodSet, ...] = ()
    active: bool = True
    priority: Priority | None = None
    priority_class_ref: ClassRef = ClassRef()
    priority_class_name: str = ""
    priority_class_source: str = ""
    maximum_execution_time_seconds: Annotated[int, Meta(ge=1, le=2**31 - 1)] | None = None
    preemption_gates: tuple[Named, ...] = ()

    @property
    def class_name(self) -> str:
        return self.priority_class_ref.name or self.priority_class_name

    @property
    def has_workload_class(self) -> bool:
        """Whether its class is a WorkloadPriorityClass."""
        return GROUP in (
            self.priority_class_ref.group,
            self.priority_class_source.partition("/")[0],
        )


class Assignment(Fields, frozen=True):
    name: str = MAIN
    count: Count | None = None
    flavors: dict[str, str] = {}
    resource_usage: Amounts | None = None
    topology_assignment: Json = {}
    delayed_topology_request: str = ""


class Admission(Fields, frozen=True):
    cluster_queue: str = ""
    pod_set_assignments: tuple[Assignment, ...] = ()


class PodSetUpdate(Fields, frozen=True):
    name: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()


class CheckState(Fields, frozen=True):
    name: str
    state: Literal["Pending", "Ready", "Retry", "Rejected"] = "Pending"
    message: str = ""
    last_transition_time: datetime | None = None
    pod_set_updates: tuple[PodSetUpdate, ...] = ()
    requeue_after_seconds: Count | None = None
    retry_count: Count = 0


class Reclaimable(Fields, frozen=True):
    name: str = MAIN
    count: Count = 0


class RequeueState(Fields, frozen=True):
    count: Count = 0
    requeue_at: datetime | None = None


class UnhealthyNode(Fields, frozen=True):
    name: str = ""


class WorkloadStatus(Fields, frozen=True):
    conditions: tuple[Condition, ...] = ()
    admission: Admission | None = None
    admission_checks: tuple[CheckState, ...] = ()
    reclaimable_pods: tuple[Reclaimable, ...] = ()
    requeue_state: RequeueState = RequeueState()
    unhealthy_nodes: tuple[UnhealthyNode, ...] = ()
    accumulated_past_execution_time_seconds: Count = 0
    misspelled_past_seconds: Count = field(default=0, name="accumulatedPastExexcutionTimeSeconds")

    @property
    def past_seconds(self) -> int:
        """How long it ran before its latest admission."""
        return self.accumulated_past_execution_time_seconds or self.misspelled_past_seconds


_COLUMNS = (
    Column("Queue", ".spec.queueName"),
    Column("Reserved in", ".status.admission.clusterQueue"),
    Column("Admitted", ".status.conditions[?(@.type=='Admitted')].status"),
    Column("Finished", ".status.conditions[?(@.type=='Finished')].status"),
)


class Workload(ApiObject, frozen=True):
    KIND = kueue_kind(
        "Workload",
        "workloads",
        Crd(("kwl", "kueueworkload", "kueueworkloads"), _COLUMNS),
        namespaced=True,
    )

    spec: WorkloadSpec = WorkloadSpec()
    status: WorkloadStatus = WorkloadStatus()

    def has(self, condition: str) -> bool:
        for each in self.status.conditions:
            if each.type == condition:
                return each.status == "True"
        return False

    def check(self) -> None:
        pod_sets = self.spec.pod_sets
        if not 1 <= len(pod_sets) <= MOST_POD_SETS:
            raise BadValue(f"there are {len(pod_sets)}; give 1 to {MOST_POD_SETS}", "spec.podSets")
        for index, pod_set in enumerate(pod_sets):
            path = f"spec.podSets[{index}]"
            if any(each.name == pod_set.name for each in pod_sets[:index]):
                raise BadValue(f"{shown(pod_set.name)} is used twice; name each pod set", path)
            if pod_set.min_count is not None and not 0 < pod_set.min_count <= pod_set.count:
                raise BadValue(f"give 1 to {pod_set.count}, the count", f"{path}.minCount")
            parse_template(pod_set.template, f"{path}.template")


def workload_name(owner: Ref) -> str:
    """The name that Kueue gives the Workload of a Job or Pod."""
    identity = "\n".join((owner.kind.name, owner.kind.group, owner.name, owner.uid))
    digest = hashlib.sha1(identity.encode(), usedforsecurity=False).hexdigest()
    return f"{f'{owner.kind.name.lower()}-{owner.name}'[:247]}-{digest[:5]}"


def class_fields(
    api_version: str, kind: Literal["WorkloadPriorityClass", "PriorityClass"], name: str
) -> Json:
    """How a Workload's spec names its priority class in that version."""
    group = GROUP if kind == "WorkloadPriorityClass" else "scheduling.k8s.io"
    if api_version.endswith("/v1beta1"):
        return {"priorityClassName": name, "priorityClassSource": f"{group}/{kind.lower()}"}
    return {"priorityClassRef": {"group": group, "kind": kind, "name": name}}
