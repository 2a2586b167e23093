"""Koordinator's PodMigrationJob, and the annotation in which moorage records a move."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from moorage.kube.conditions import Condition
from moorage.kube.meta import ApiObject, Column, Crd, Fields, Kind, ObjectReference

MOVE = "moorage.dev/move-v1"
"""On the Reservation that holds a move's destination, and on a job that a plugin filed."""

Mode = Literal["ReservationFirst", "EvictDirectly"]


class Preconditions(Fields, frozen=True):
    uid: str = ""
    resource_version: str = ""


class DeleteOptions(Fields, frozen=True):
    grace_period_seconds: Annotated[int, Meta(ge=0)] | None = None
    preconditions: Preconditions | None = None
    dry_run: tuple[str, ...] = ()


class ReservationOptions(Fields, frozen=True):
    reservation_ref: ObjectReference | None = None
    template: Any = None
    """The `metadata` and `spec` of the Reservation to make, passed on as they are."""


class MigrationSpec(Fields, frozen=True):
    pod_ref: ObjectReference = ObjectReference()
    mode: str = ""
    ttl: str = ""
    paused: bool = False
    delete_options: DeleteOptions | None = None
    reservation_options: ReservationOptions = ReservationOptions()


class MigrationStatus(Fields, frozen=True):
    phase: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    conditions: tuple[Condition, ...] = ()
    node_name: str = ""
    pod_ref: ObjectReference | None = None


class PodMigrationJob(ApiObject, frozen=True):
    KIND = Kind(
        "scheduling.koordinator.sh",
        "PodMigrationJob",
        "podmigrationjobs",
        ("v1alpha1",),
        namespaced=False,
        custom=True,
        crd=Crd(
            short_names=("pmj",),
            columns=(
                Column("Phase", ".status.phase"),
                Column("Status", ".status.status"),
                Column("Reason", ".status.reason"),
                Column("Pod", ".spec.podRef.name"),
                Column("Node", ".status.nodeName"),
                Column("NewPod", ".status.podRef.name"),
            ),
        ),
    )

    spec: MigrationSpec = MigrationSpec()
    status: MigrationStatus = MigrationStatus()

    @property
    def is_final(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed", "Aborted")
