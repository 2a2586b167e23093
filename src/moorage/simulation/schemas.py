"""The fields that only the simulated cluster reads, of kinds that make or guard pods."""

import re
from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta

from moorage.kube.cluster_api import MachineDeployment, MachinePool, Scalable
from moorage.kube.conditions import Condition
from moorage.kube.decode import from_dict
from moorage.kube.device_slices import ResourceSlice
from moorage.kube.errors import BadValue, in_field, shown
from moorage.kube.job_failure import FailureRules
from moorage.kube.karpenter import NodePool
from moorage.kube.meta import Fields, Json, Kind, ObjectMeta
from moorage.kube.pod import ClaimSpec, PodTemplateSpec
from moorage.kube.policy import PodDisruptionBudget
from moorage.kube.selectors import LabelSelector
from moorage.simulation import kinds
from moorage.simulation.annotations import ATTACH_TIME, DELETED_AFTER, RUNS_FOR, seconds_in
from moorage.simulation.cloud.claim_launches import boot_seconds
from moorage.simulation.cloud.machine_types import check_group

Count = Annotated[int, Meta(ge=0, le=2**31 - 1)]
Indexes = Annotated[str, Meta(pattern=r"^(\d{1,6}(-\d{1,6})?(,|$))*$")]


class RollingUpdate(Fields, frozen=True):
    """How many pods a rolling update may add, and take away, at a time."""

    max_surge: Count | str = "25%"
    max_unavailable: Count | str = "25%"


class UpdateStrategy(Fields, frozen=True):
    """How a controller replaces its pods."""

    type: str = "RollingUpdate"
    rolling_update: RollingUpdate = RollingUpdate()


class Ordinals(Fields, frozen=True):
    """The number at which a StatefulSet's pods begin."""

    start: Count = 0


class ClaimTemplate(Fields, frozen=True):
    """One of a StatefulSet's `volumeClaimTemplates`."""

    metadata: ObjectMeta = ObjectMeta()
    spec: ClaimSpec = ClaimSpec()


class ControllerSpec(FailureRules, frozen=True):
    """The spec of a Deployment, ReplicaSet, StatefulSet, DaemonSet or Job."""

    template: PodTemplateSpec = PodTemplateSpec()
    selector: LabelSelector = LabelSelector()
    replicas: Count = 1
    paused: bool = False
    strategy: UpdateStrategy = UpdateStrategy()
    update_strategy: UpdateStrategy = UpdateStrategy()
    ordinals: Ordinals = Ordinals()
    volume_claim_templates: tuple[ClaimTemplate, ...] = ()
    parallelism: Count = 1
    completions: Count | None = None
    completion_mode: Literal["NonIndexed", "Indexed"] = "NonIndexed"
    active_deadline_seconds: Count | None = None
    suspend: bool = False
    managed_by: str = "kubernetes.io/job-controller"

    def check(self) -> None:
        self.selector.check("spec.selector")
        self.template.spec.check("spec.template.spec")
        for field, value in (
            ("maxSurge", self.strategy.rolling_update.max_surge),
            ("maxUnavailable", self.strategy.rolling_update.max_unavailable),
        ):
            check_share(value, f"spec.strategy.rollingUpdate.{field}")
        with in_field("spec.template"):
            for key in (RUNS_FOR, DELETED_AFTER):
                seconds_in(self.template.metadata.annotations, key)


class ControllerStatus(Fields, frozen=True):
    """What a controller's status says has happened already."""

    succeeded: Count = 0
    failed: Count = 0
    completed_indexes: Indexes = ""
    failed_indexes: Indexes = ""
    start_time: datetime | None = None
    conditions: tuple[Condition, ...] = ()


class Controller(Fields, frozen=True):
    """A Deployment, ReplicaSet, StatefulSet, DaemonSet or Job, as the actors read it."""

    metadata: ObjectMeta = ObjectMeta()
    spec: ControllerSpec = ControllerSpec()
    status: ControllerStatus = ControllerStatus()


CONTROLLERS = (kinds.DEPLOYMENT, kinds.REPLICA_SET, kinds.STATEFUL_SET, kinds.DAEMON_SET, kinds.JOB)


def check_played_fields(kind: Kind, body: Json) -> None:
    """Raise `BadValue` now for what would trip an actor later."""
    if kind in CONTROLLERS:
        from_dict(Controller, body).spec.check()
    elif kind in (MachineDeployment.KIND, MachinePool.KIND):
        check_group(from_dict(Scalable, body))
    elif kind is ResourceSlice.KIND:
        seconds_in(body["metadata"].get("annotations", {}), ATTACH_TIME)
    elif kind is NodePool.KIND:
        boot_seconds(from_dict(NodePool, body))
    elif kind is PodDisruptionBudget.KIND:
        spec = from_dict(PodDisruptionBudget, body).spec
        check_share(spec.min_available, "spec.minAvailable")
        check_share(spec.max_unavailable, "spec.maxUnavailable")


def check_share(value: int | str | None, field: str) -> None:
    if value is not None and not re.fullmatch(r"\d{1,10}%?", str(value), re.ASCII):
        raise BadValue(f"{shown(value)} is no count or percentage; write it like 2 or 25%", field)


def share_of(value: int | str, total: int, *, round_up: bool = True) -> int:
    """A count, or a percentage of `total`."""
    if isinstance(value, int) or not value.endswith("%"):
        return int(value)
    hundredths = int(value[:-1]) * total
    return (hundredths + 99 * round_up) // 100
