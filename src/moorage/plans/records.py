"""What users and a successor are told of a plan: an annotation, and Events."""

import math
from functools import partial

from moorage.cluster import Cluster
from moorage.cluster.tasks import Task
from moorage.kube.meta import ApiObject, Json
from moorage.kube.planning import PLANNED_START, format_start
from moorage.plans.waiter import Delay, Plan

PLANNED = "Planned"
PLAN_DELAYED = "PlanDelayed"


def describe(plan: Plan) -> str:
    """Say for whom, and until when, room or quota is kept."""
    subject = plan.waiter.subject
    return f"planned for {subject.KIND.name} {subject.ref} at {_when(plan.start)}"


class PlanRecords:
    """Writes each plan's start on its object, when that changes."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def write(self, subject: ApiObject, start: float | None) -> None:
        """Set the annotation, or remove it.

        It is removed only after the object's status is written. So a Workload whose admission is
        lost in a crash still has its plan.
        """
        patch = partial(_patch, None if start is None else format_start(start))
        self._cluster.publisher.publish(
            subject, patch, subresource="", topic=PLANNED_START, goes_last=start is None
        )

    def written(self, plan: Plan) -> Task[bool]:
        """Wait until the annotation shows the plan's start, and return whether it does."""
        patch, publisher = partial(_patch, format_start(plan.start)), self._cluster.publisher
        subject = plan.waiter.subject
        return (yield from publisher.written(subject, patch, subresource="", topic=PLANNED_START))

    def planned(self, plan: Plan) -> None:
        message = f"it will start no later than {_when(plan.start)}"
        if plan.start == math.inf:
            message = "room and quota are kept for it as they free; what it waits for has no limit"
        self._cluster.outbox.tell(plan.waiter.subject.ref, PLANNED, message, action="Planning")

    def delayed(self, plan: Plan, was: float, start: float | None, cause: Delay) -> None:
        change = "is withdrawn" if start is None else f"moves to {_when(start)}"
        message = f"its planned start of {_when(was)} {change}, because of {cause.value}"
        self._cluster.outbox.warn(plan.waiter.subject.ref, PLAN_DELAYED, message, action="Planning")


def _when(start: float) -> str:
    return "an unknown time" if start == math.inf else format_start(start)


def _patch(wanted: str | None, current: ApiObject) -> Json | None:
    if current.metadata.annotations.get(PLANNED_START) == wanted:
        return None
    return {"metadata": {"annotations": {PLANNED_START: wanted}}}
