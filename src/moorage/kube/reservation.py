"""Koordinator's Reservation, and the labels and annotations that go with it."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

import msgspec
from msgspec import field

from moorage.kube.conditions import Condition
from moorage.kube.errors import BadValue
from moorage.kube.job import parse_template
from moorage.kube.meta import ApiObject, Column, Crd, Fields, Kind, ObjectReference, Ref
from moorage.kube.pod import PodTemplateSpec
from moorage.kube.quantity import Amounts

GROUP = "scheduling.koordinator.sh"

ALLOCATED = f"{GROUP}/reservation-allocated"
AFFINITY = f"{GROUP}/reservation-affinity"
EXACT_MATCH = f"{GROUP}/exact-match-reservation"
IGNORED = f"{GROUP}/reservation-ignored"
ORDER = f"{GROUP}/reservation-order"
RESTRICTED_OPTIONS = f"{GROUP}/reservation-restricted-options"
PRE_ALLOCATION_REQUIRED = f"{GROUP}/pre-allocation-required"
DISABLE_PREEMPTIBLE = f"{GROUP}/disable-preemptible"
OPERATING_MODE = f"{GROUP}/operating-mode"
STAND_IN = f"{GROUP}/reserve-pod"
"""On the pod made from a template, which exists only in memory."""
NOMINATED = "moorage.dev/nominated-node-v1"
"""On a Pending one that waits for its victims to leave that node."""
PRIORITY = "koordinator.sh/priority"

DEFAULT_TTL = "24h"


class ControllerReference(Fields, frozen=True):
    api_version: str = ""
    kind: str = ""
    namespace: str = ""
    name: str = ""
    uid: str = ""
    controller: bool | None = None


class ReservationOwner(Fields, frozen=True):
    object: ObjectReference | None = None
    controller: ControllerReference | None = None
    label_selector: Any = None


class PreAllocationPolicy(Fields, frozen=True):
    mode: str = "Default"
    enable_multiple: bool = False


class ReservationSpec(Fields, frozen=True):
    """What the CRD does not check is kept raw, so that a fault in it can go in a condition."""

    raw_template: Any = field(default=None, name="template")
    owners: tuple[ReservationOwner, ...] = ()
    ttl: str = DEFAULT_TTL
    expires: datetime | None = None
    allocate_once: bool = True
    allocate_policy: str = ""
    unschedulable: bool = False
    taints: tuple[Any, ...] = ()
    pre_allocation: bool = False
    pre_allocation_policy: PreAllocationPolicy = PreAllocationPolicy()

    @property
    def template(self) -> PodTemplateSpec:
        """Parsed at each use. Empty if it is missing or unreadable."""
        try:
            return self.read_template()
        except BadValue:
            return PodTemplateSpec()

    def read_template(self) -> PodTemplateSpec:
        """Raises `BadValue`."""
        return parse_template(self.raw_template or {}, "spec.template")


class ReservationCondition(Condition, frozen=True):
    last_probe_time: datetime | None = None


class ReservationStatus(Fields, frozen=True):
    phase: str = ""
    conditions: tuple[ReservationCondition, ...] = ()
    node_name: str = ""
    allocatable: Amounts | None = None
    allocated: Amounts | None = None
    current_owners: tuple[ObjectReference, ...] = ()


class Reservation(ApiObject, frozen=True):
    KIND = Kind(
        GROUP,
        "Reservation",
        "reservations",
        ("v1alpha1",),
        namespaced=False,
        custom=True,
        crd=Crd(
            columns=(
                Column("Phase", ".status.phase"),
                Column("Node", ".status.nodeName"),
                Column("TTL", ".spec.ttl"),
                Column("Expires", ".spec.expires"),
            ),
        ),
    )

    spec: ReservationSpec = ReservationSpec()
    status: ReservationStatus = ReservationStatus()

    @property
    def is_final(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")


class _Allocated(Fields, frozen=True):
    name: str = ""
    uid: str = ""


_read_allocated = msgspec.json.Decoder(_Allocated).decode


def allocated_annotation(reservation: Ref) -> dict[str, str]:
    """What a member carries."""
    return {ALLOCATED: msgspec.json.encode(_Allocated(reservation.name, reservation.uid)).decode()}


def allocated_uid(annotations: Mapping[str, str]) -> str:
    """The UID of the Reservation that a pod says it is a member of; empty if there is none."""
    try:
        return _read_allocated(annotations[ALLOCATED]).uid
    except (KeyError, msgspec.DecodeError, RecursionError):
        return ""
