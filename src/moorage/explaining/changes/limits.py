"""A time limit by which the subject would be gone before the room that it wants is due."""

import math
from collections.abc import Iterator
from functools import partial

from moorage.explaining.changes.edits import Templates, patch
from moorage.explaining.changes.sized import Change, SizedChange
from moorage.explaining.changes.workload import queue_labels
from moorage.explaining.trail import Trail
from moorage.kube import kueue
from moorage.kube.job import Job
from moorage.kube.pod import Pod
from moorage.kube.times import format_duration
from moorage.kube.workload import Workload
from moorage.simulation.driver import Simulation

_DEFAULT_GRACE_SECONDS = 30
_LONGEST_LIMIT = 2**31 - 1


def shorter_limit(
    trail: Trail, templates: Templates, simulation: Simulation
) -> Iterator[SizedChange]:
    """Suggest the longest limit, in whole minutes, with which it passes a plan or a booking."""
    if trail.waiting is not None:
        change = partial(_with_execution_time, templates)
    elif trail.pending and all(isinstance(each.view, Pod | Job) for each in templates.objects):
        change = partial(_with_deadline, templates)
    else:
        return
    graces = (
        each.get("terminationGracePeriodSeconds", _DEFAULT_GRACE_SECONDS)
        for each in templates.specs
    )
    earliest_end = simulation.now + max(graces, default=_DEFAULT_GRACE_SECONDS)
    gaps = {int(start - earliest_end) // 60 * 60 for start in _starts(simulation)}
    yield SizedChange(sorted((n for n in gaps if 0 < n <= _LONGEST_LIMIT), reverse=True), change)


def _starts(simulation: Simulation) -> Iterator[float]:
    """Yield the known times from which room or quota is planned, booked or under maintenance."""
    core = simulation.engine.core
    starts = (*(held.span.start for held in core.ahead), *(plan.start for plan in core.plans))
    return filter(math.isfinite, starts)


def _with_execution_time(templates: Templates, seconds: int) -> Change:
    edits, field = [], f"the label {kueue.MAX_EXEC_TIME}"
    for each in templates.objects:
        changes = queue_labels(each, {kueue.MAX_EXEC_TIME: str(seconds)})
        if isinstance(each.view, Workload):
            field = "maximumExecutionTimeSeconds"
            changes = {"spec": {field: seconds}}
        edits.append(patch(each, changes))
    return Change(_told(field, seconds), edits)


def _with_deadline(templates: Templates, seconds: int) -> Change:
    edits = templates.changed(lambda spec: {**spec, "activeDeadlineSeconds": seconds})
    return Change(_told("each pod's activeDeadlineSeconds", seconds), edits)


def _told(field: str, seconds: int) -> str:
    return f"Limit its run time to {format_duration(seconds)}: set {field} to {seconds}"
