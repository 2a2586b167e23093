"""Builds jobs with limits under protection, and reads their plans. Times are in minutes."""

from tests.support import kueue
from tests.support.acceptance import play

PLANNED_START = "moorage.dev/planned-start"


def protection(after="0s"):
    envelope = {"apiVersion": "moorage.dev/v1alpha1", "kind": "PlanningConfiguration"}
    return envelope | {"protectAfter": after}


def job(name, cpu, limit=None, *, runs=None, at=0, grace=0, **rest):
    """A queued Job, which runs for a minute less than its limit unless told otherwise."""
    runs = runs or (limit and limit - 1)
    return kueue.job(
        name,
        cpu,
        after=at and f"{at}m",
        marks={"max-exec-time-seconds": str(limit * 60)} if limit else None,
        runs_for=runs and f"{runs}m",
        terminationGracePeriodSeconds=grace,
        **rest,
    )


def played(objects, minutes, **options):
    state = play(objects, f"{minutes}m", **options)
    assert not state.findings
    return state


def planned(state, name, kind="Job"):
    if kind == "Job":
        kind, name = "Workload", state.workload(name)
    return state.get(kind, name, "metadata", "annotations", PLANNED_START)


def started(state, name, kind="Job"):
    return state.get(kind, name, "status", "startTime")


def delays(state):
    return [each["message"].partition("because of ")[2] for each in state.events("PlanDelayed")]
