"""Writes what a booking is into its Reservation and its members."""

from functools import partial

from moorage.cluster import Cluster
from moorage.kube.conditions import Condition, conditions_patch, says
from moorage.kube.gpu import device_annotation, recorded_devices
from moorage.kube.meta import Json
from moorage.kube.pod import Pod
from moorage.kube.quantity import NOTHING, format_amounts
from moorage.kube.reservation import (
    Reservation,
    ReservationStatus,
    allocated_annotation,
    allocated_uid,
)
from moorage.kube.text import shortened
from moorage.kube.times import format_time
from moorage.reservations.booking import Booking, Use

SCHEDULED, READY = "Scheduled", "Ready"

_LONGEST_MESSAGE = 1024
_PLACED = Condition(SCHEDULED, "True", "Scheduled")


class StatusWriter:
    def __init__(self, cluster: Cluster) -> None:
        self._clock = cluster.clock
        self._outbox = cluster.outbox
        self._publisher = cluster.publisher

    def placed(self, booking: Booking) -> None:
        message = f"Successfully assigned {booking.ref} to {booking.node_name}"
        source = booking.spec.scheduler_name
        self._outbox.tell(booking.ref, "Scheduled", message, action="Binding", source=source)

    def refused(self, booking: Booking, message: str) -> None:
        message = shortened(message, _LONGEST_MESSAGE)
        if message != booking.refusal:
            booking.refusal = message
            if not says(booking.reservation.status.conditions, _refusal(booking)):
                self.warn(booking, "FailedScheduling", message)
            self.report(booking)

    def warn(self, booking: Booking, reason: str, message: str) -> None:
        source = booking.spec.scheduler_name
        self._outbox.warn(booking.ref, reason, message, action="Scheduling", source=source)

    def mark_members(self, booking: Booking) -> None:
        """A binding brings the annotation with it, but an adopted pod has yet to get it."""
        unmarked = [
            claim.pod
            for claim in booking.pod_claims()
            if claim.pod.spec.node_name and not _is_marked(booking, claim.pod)
        ]
        for pod in unmarked:
            self._publisher.publish(pod, partial(_mark, booking), subresource="", topic="member")

    def report(self, booking: Booking) -> None:
        # An object's updates go in order, so whatever is Available has its devices on record.
        if booking.hold is not None and booking.hold.devices:
            record = partial(_record_devices, booking)
            self._publisher.publish(booking.reservation, record, subresource="", topic="devices")
        self._publisher.publish(booking.reservation, partial(self._status, booking))

    def _status(self, booking: Booking, current: Reservation) -> Json | None:
        if current.is_final:
            return None
        status, use = current.status, None
        conditions = [_PLACED] if booking.node_name else []
        if (ending := booking.ending) is not None:
            phase, use = ending.phase, ending.use
            conditions.append(Condition(READY, "False", ending.reason, ending.message))
        elif booking.hold is not None:
            phase, use, unusable = "Available", booking.use(), booking.spec.unusable
            # After a crash, a booking whose adopted pods do not name it would count them twice.
            if not all(_is_marked(booking, pod) for pod in use.members):
                return None
            message = f"no pod can use it: {unusable}" if unusable else ""
            conditions.append(Condition(READY, "True", "Available", message))
        elif booking.refusal:
            phase, conditions = "Pending", [_refusal(booking)]
        else:
            return None
        patch: Json = {} if use is None else _use_patch(status, use)
        if status.phase != phase:
            patch["phase"] = phase
        if status.node_name != booking.node_name:
            patch["nodeName"] = booking.node_name or None
        if booking.size and not status.allocatable:
            patch["allocatable"] = format_amounts(booking.size)
        patch |= conditions_patch(status.conditions, *conditions, now=self._clock.now)
        for each in patch.get("conditions", ()):
            each["lastProbeTime"] = format_time(self._clock.now)
        return {"status": patch} if patch else None


def _refusal(booking: Booking) -> Condition:
    return Condition(SCHEDULED, "False", "Unschedulable", booking.refusal)


def _use_patch(status: ReservationStatus, use: Use) -> Json:
    patch: Json = {}
    if (before := status.allocated or NOTHING) != use.allocated:
        amounts = dict.fromkeys(before) | format_amounts(use.allocated)
        patch["allocated"] = amounts if use.allocated else None
    members = [pod.metadata for pod in use.members]
    if [each.uid for each in status.current_owners] != [each.uid for each in members]:
        listed = [{"namespace": m.namespace, "name": m.name, "uid": m.uid} for m in members]
        patch["currentOwners"] = listed or None
    return patch


def _is_marked(booking: Booking, pod: Pod) -> bool:
    return allocated_uid(pod.metadata.annotations) == booking.ref.uid


def _mark(booking: Booking, pod: Pod) -> Json | None:
    if _is_marked(booking, pod):
        return None
    return {"metadata": {"annotations": allocated_annotation(booking.ref)}}


def _record_devices(booking: Booking, current: Reservation) -> Json | None:
    hold = booking.hold
    if hold is None or hold.shape.gpu is None:
        return None
    if recorded_devices(current.metadata.annotations) == hold.devices:
        return None
    return {"metadata": {"annotations": device_annotation(hold.shape.gpu, hold.devices)}}
