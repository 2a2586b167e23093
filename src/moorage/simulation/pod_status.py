"""A pod's status at each turn of its life."""

from collections.abc import Callable

from moorage.kube.conditions import is_true
from moorage.kube.decode import from_dict
from moorage.kube.job_failure import DISRUPTION_TARGET
from moorage.kube.meta import Json
from moorage.kube.pod import Pod, PodStatus
from moorage.kube.times import format_time
from moorage.simulation.merging import without

PENDING: Json = {"phase": "Pending"}

_OF_A_RUNNING_POD = ("PodScheduled", "Initialized", "Ready")


def is_ready(pod: Pod) -> bool:
    return not pod.is_finished and is_true(pod.status.conditions, "Ready")


def condition(type_: str, status: str, now: float, **more: str) -> Json:
    return {"type": type_, "status": status, **more, "lastTransitionTime": format_time(now)}


def gated(now: float) -> Json:
    message = "Scheduling is blocked due to non-empty scheduling gates"
    blocked = condition("PodScheduled", "False", now, reason="SchedulingGated", message=message)
    return {**PENDING, "conditions": [blocked]}


def scheduled(status: Json, now: float) -> Json:
    kept = without(status, ("nominatedNodeName", "startTime"))
    return _with_condition(kept, condition("PodScheduled", "True", now))


def running(status: Json, now: float) -> Json:
    """Return the status of a running pod. What `status` says of start and conditions stands."""
    given = status.get("conditions", [])
    known = {each.get("type") for each in given}
    added = [condition(type_, "True", now) for type_ in _OF_A_RUNNING_POD if type_ not in known]
    start = status.get("startTime") or format_time(now)
    return {**status, "phase": "Running", "startTime": start, "conditions": [*given, *added]}


def ended(pod: Pod, status: Json, phase: str, when: float) -> Json:
    code, reason = (0, "Completed") if phase == "Succeeded" else (137, "Error")
    finish = format_time(when)
    start = status.get("startTime", finish)
    state = {
        "terminated": {"exitCode": code, "reason": reason, "startedAt": start, "finishedAt": finish}
    }
    containers = [
        {"name": each.name, "image": each.image, "ready": False, "restartCount": 0, "state": state}
        for each in pod.spec.containers
    ]
    why = "PodCompleted" if phase == "Succeeded" else "PodFailed"
    status = _with_condition(status, condition("Ready", "False", when, reason=why))
    return {**status, "phase": phase, "containerStatuses": containers}


def disrupted(status: Json, reason: str, now: float) -> Json:
    return _with_condition(status, condition(DISRUPTION_TARGET, "True", now, reason=reason))


def _with_condition(status: Json, new: Json) -> Json:
    others = [each for each in status.get("conditions", ()) if each.get("type") != new["type"]]
    return {**status, "conditions": [*others, new]}


class Transition:
    """One change of status. Pods that make it together, from one status, share the result."""

    def __init__(self, change: Callable[[Json, float], Json]) -> None:
        self._change = change
        self._before: Json | None = None
        self._when = 0.0
        self._after = PENDING, PodStatus()

    def __call__(self, status: Json, now: float) -> tuple[Json, PodStatus]:
        if status is not self._before or now != self._when:
            changed = self._change(status, now)
            self._before, self._when = status, now
            self._after = changed, from_dict(PodStatus, changed)
        return self._after
