"""Each dialect's status, worked out from the gang as it stands."""

from typing import Any

from moorage.cluster.clock import Clock
from moorage.cluster.gangs import Gang
from moorage.kube import pod_group as api
from moorage.kube.conditions import (
    Condition,
    conditions_patch,
    find_condition,
    is_true,
    says,
    with_conditions,
)
from moorage.kube.encode import to_json
from moorage.kube.job_failure import DISRUPTION_TARGET
from moorage.kube.meta import Json
from moorage.kube.times import format_time
from moorage.scheduling.gangs import TOO_FEW_OF_ROLE, TOO_FEW_PODS, PendingGang
from moorage.scheduling.pending import Obstacle
from moorage.scheduling.pod_status import SCHEDULER_ERROR, UNSCHEDULABLE


def patch(pending: PendingGang, clock: Clock, group: api.PodGroup) -> Json | None:
    match group:
        case api.GodelGroup():
            status = _godel(pending, group.status, clock.now)
        case api.VolcanoGroup():
            status = _volcano(pending, group, clock.now)
        case api.KubernetesGroup():
            status = _kubernetes(pending, group, clock.now)
        case _:
            status = _plugins(pending.gang, group.status)
    return {"status": status} if status else None


def has_started(gang: Gang) -> bool:
    """Whether a gang has started, as Gödel has it: its minimum is bound, or any pod has run."""
    has_run = any(gang.phases[phase] for phase in ("Running", "Succeeded", "Failed"))
    return has_run or len(gang.counted) >= max(1, gang.rules.minimum)


def _godel(pending: PendingGang, status: api.GodelStatus, now: float) -> Json:
    gang, message = pending.gang, ""
    if status.phase in ("Scheduled", "Timeout"):
        return {}
    has_enough = len(gang.pods) >= gang.rules.minimum and not gang.rules.fault
    phases = ["Pending"]
    if has_enough or has_started(gang):
        phases.append("PreScheduling")
    if pending.is_timed_out:
        phases.append("Timeout")
        message = "it did not start in time, which includes any wait for quota or new nodes"
    elif has_started(gang):
        phases.append("Scheduled")
    if phases[-1] == status.phase:
        return {}
    conditions, time = [to_json(each) for each in status.conditions], format_time(now)
    for phase in phases:
        if all(each.phase != phase for each in status.conditions):
            conditions.append(
                {"phase": phase, "status": "True", "reason": phase, "lastTransitionTime": time}
                | ({"message": message} if phase == "Timeout" else {})
            )
    written: Json = {"phase": phases[-1], "conditions": conditions}
    if "PreScheduling" in phases and status.schedule_start_time is None:
        written["scheduleStartTime"] = time
    return written


def _counts(gang: Gang) -> dict[str, int]:
    return {name.lower(): gang.phases[name] for name in ("Running", "Succeeded", "Failed")}


def _if_news(status: api.PluginsStatus, wanted: dict[str, Any]) -> Json:
    return wanted if any(getattr(status, key) != value for key, value in wanted.items()) else {}


def _plugins(gang: Gang, status: api.PluginsStatus) -> Json:
    if status.phase in ("Failed", "Finished"):
        return {}
    counts, minimum, phase = _counts(gang), max(1, gang.rules.minimum), "Pending"
    if len(gang.pods) >= minimum:
        phase = "Scheduling"
    if counts["running"] + counts["succeeded"] >= minimum:
        phase = "Running"
    if counts["failed"] and sum(counts.values()) >= minimum:
        phase = "Failed"
    if counts["succeeded"] >= minimum:
        phase = "Finished"
    return _if_news(status, {"phase": phase, **counts})


def _volcano(pending: PendingGang, group: api.VolcanoGroup, now: float) -> Json:
    gang, status = pending.gang, group.status
    counts, minimum = _counts(gang), max(1, gang.rules.minimum)
    # Volcano's job controller makes no pods while the phase is empty or Pending.
    phase = "Pending" if gang.rules.fault else "Inqueue"
    ended = counts["succeeded"] + counts["failed"]
    if len(gang.counted) + counts["failed"] >= minimum and not gang.rules.fault:
        phase = "Completed" if ended == len(gang.counted) + counts["failed"] else "Running"
    elif status.phase == "Completed" and ended == len(gang.pods):
        phase = "Completed"
    written = _if_news(status, {"phase": phase, **counts})
    if (obstacle := _obstacle(pending)) is not None:
        is_too_few = obstacle.reason in (TOO_FEW_PODS, TOO_FEW_OF_ROLE)
        reason = obstacle.reason if is_too_few else "NotEnoughResources"
        wanted = Condition(UNSCHEDULABLE, "True", reason, obstacle.message)
    elif phase in ("Running", "Completed"):
        wanted = Condition("Scheduled", "True", "tasks in gang are ready to be scheduled")
    else:
        return written
    # Both are only ever True, so the one that no longer holds is taken away.
    kept = tuple(
        each
        for each in status.conditions
        if each.type == wanted.type or each.type not in ("Scheduled", UNSCHEDULABLE)
    )
    if not says(kept, wanted) or kept != status.conditions:
        written["conditions"] = with_conditions(kept, wanted, now=now)
    return written


def _kubernetes(pending: PendingGang, group: api.KubernetesGroup, now: float) -> Json:
    gang, status, is_v1alpha2 = pending.gang, group.status, group.api_version.endswith("/v1alpha2")
    type_ = "PodGroupScheduled" if is_v1alpha2 else "PodGroupInitiallyScheduled"
    if (obstacle := _obstacle(pending)) is not None:
        if not is_v1alpha2 and is_true(status.conditions, type_):
            return {}
        reason = SCHEDULER_ERROR if obstacle.reason == SCHEDULER_ERROR else UNSCHEDULABLE
        wanted = [Condition(type_, "False", reason, obstacle.message)]
    elif len(gang.counted) >= max(1, gang.rules.minimum):
        wanted = [Condition(type_, "True", "Scheduled", "its minimum of pods is bound")]
    else:
        return {}
    disrupted = find_condition(status.conditions, DISRUPTION_TARGET)
    is_news = not says(status.conditions, wanted[0])
    if obstacle is None and disrupted and (is_news or _has_restarted(gang, disrupted)):
        wanted.append(Condition(disrupted.type, "False", "Scheduled", "it has started again"))
    return conditions_patch(status.conditions, *wanted, now=now)


def _has_restarted(gang: Gang, disrupted: Condition) -> bool:
    """Return whether all members that count were made since the group was evicted."""
    return all(pod.metadata.created_at >= disrupted.changed_at for pod in gang.counted.values())


def _obstacle(pending: PendingGang) -> Obstacle | None:
    gang = pending.gang
    if gang.rules.fault:
        return Obstacle(gang.rules.fault)
    is_short = not gang.rules.counts_bound or len(gang.counted) < gang.rules.minimum
    is_stuck = pending.last_obstacle is not None and pending.last_obstacle.reason == TOO_FEW_OF_ROLE
    return pending.last_obstacle if pending.members and (is_short or is_stuck) else None
