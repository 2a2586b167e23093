"""Writes each Reservation's state into its status, and into its members."""

from functools import partial

from moorage.cluster import Cluster
from moorage.kube.booking import WAITING
from moorage.kube.conditions import Condition, conditions_patch, find_condition, says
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
from moorage.reservations.state import ReservationState, ReservationUse

SCHEDULED, READY = "Scheduled", "Ready"

_LONGEST_MESSAGE = 1024
_PLACED = Condition(SCHEDULED, "True", "Scheduled")


class ReservationStatusWriter:
    """Publishes Reservations' statuses and Events, and their members' annotations."""

    def __init__(self, cluster: Cluster) -> None:
        self._clock = cluster.clock
        self._outbox = cluster.outbox
        self._publisher = cluster.publisher

    def placed(self, state: ReservationState) -> None:
        message = f"Successfully assigned {state.ref} to {state.node_name or state.booked_on}"
        source = state.spec.scheduler_name
        self._outbox.tell(state.ref, "Scheduled", message, action="Binding", source=source)

    def refused(self, state: ReservationState, message: str) -> None:
        message = shortened(message, _LONGEST_MESSAGE)
        if message != state.refusal:
            state.refusal = message
            if not says(state.reservation.status.conditions, _refusal(state)):
                self.warn(state, "FailedScheduling", message)
            self.report(state)

    def warn(self, state: ReservationState, reason: str, message: str) -> None:
        source = state.spec.scheduler_name
        self._outbox.warn(state.ref, reason, message, action="Scheduling", source=source)

    def mark_members(self, state: ReservationState) -> None:
        """Annotate the adopted members. Any other got the annotation with its binding."""
        unmarked = [
            placed.pod
            for placed in state.placed_pods()
            if placed.pod.spec.node_name and not _is_marked(state, placed.pod)
        ]
        for pod in unmarked:
            self._publisher.publish(pod, partial(_mark, state), subresource="", topic="member")

    def report(self, state: ReservationState) -> None:
        # An object's updates go in order, so whatever is Available has its devices on record.
        if state.hold is not None and state.hold.minors:
            record = partial(_record_devices, state)
            self._publisher.publish(state.reservation, record, subresource="", topic="devices")
        self._publisher.publish(state.reservation, partial(self._status, state))

    def _status(self, state: ReservationState, current: Reservation) -> Json | None:
        if current.is_final:
            return None
        status, use = current.status, None
        node_name = state.node_name or state.booked_on
        conditions = [_PLACED] if node_name else []
        if (ending := state.ending) is not None:
            phase, use = ending.phase, ending.use
            conditions.append(Condition(READY, "False", ending.reason, ending.message))
        elif state.hold is not None:
            phase, use, unusable = "Available", state.use(), state.spec.unusable
            # After a crash, a Reservation whose adopted pods do not name it would count them twice.
            if not all(_is_marked(state, pod) for pod in use.members):
                return None
            message = f"no pod can use it: {unusable}" if unusable else ""
            conditions.append(Condition(READY, "True", "Available", message))
        elif state.booking is not None:
            phase = WAITING
            message = f"it starts at {format_time(max(state.booking.span.start, 0))}"
            conditions.append(Condition(READY, "False", WAITING, message))
        elif state.refusal:
            phase, conditions = "Pending", [_refusal(state)]
            if (ready := find_condition(status.conditions, READY)) and ready.reason == WAITING:
                conditions.append(Condition(READY, "False", "Pending", "it has lost its booking"))
        else:
            return None
        patch: Json = {} if use is None else _use_patch(status, use)
        if status.phase != phase:
            patch["phase"] = phase
        if status.node_name != node_name:
            patch["nodeName"] = node_name or None
        if state.size and not status.allocatable:
            patch["allocatable"] = format_amounts(state.size)
        patch |= conditions_patch(status.conditions, *conditions, now=self._clock.now)
        for each in patch.get("conditions", ()):
            each["lastProbeTime"] = format_time(self._clock.now)
        return {"status": patch} if patch else None


def _refusal(state: ReservationState) -> Condition:
    return Condition(SCHEDULED, "False", "Unschedulable", state.refusal)


def _use_patch(status: ReservationStatus, use: ReservationUse) -> Json:
    patch: Json = {}
    if (before := status.allocated or NOTHING) != use.allocated:
        amounts = dict.fromkeys(before) | format_amounts(use.allocated)
        patch["allocated"] = amounts if use.allocated else None
    members = [pod.metadata for pod in use.members]
    if [each.uid for each in status.current_owners] != [each.uid for each in members]:
        listed = [{"namespace": m.namespace, "name": m.name, "uid": m.uid} for m in members]
        patch["currentOwners"] = listed or None
    return patch


def _is_marked(state: ReservationState, pod: Pod) -> bool:
    return allocated_uid(pod.metadata.annotations) == state.ref.uid


def _mark(state: ReservationState, pod: Pod) -> Json | None:
    if _is_marked(state, pod):
        return None
    return {"metadata": {"annotations": allocated_annotation(state.ref)}}


def _record_devices(state: ReservationState, current: Reservation) -> Json | None:
    hold = state.hold
    if hold is None or hold.shape.gpu is None:
        return None
    if recorded_devices(current.metadata.annotations) == hold.minors:
        return None
    return {
        "metadata": {"annotations": device_annotation(hold.shape.gpu, hold.minors, hold.row.gpus)}
    }
