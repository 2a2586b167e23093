"""Volcano's Job."""

from dataclasses import replace

import msgspec

from moorage.job_kinds.document import read_description
from moorage.job_kinds.kind import JobLayout, JobPodSet
from moorage.job_kinds.paths import at, fields_of, spelled
from moorage.kube.decode import from_dict
from moorage.kube.errors import BadValue, in_field, shown
from moorage.kube.meta import ApiObject, Json
from moorage.kube.pod_group import TaskTopology
from moorage.kube.topology import VOLCANO_TASK

TASK, INDEX = "volcano.sh/task-spec", "volcano.sh/task-index"
PARTITION = "volcano.sh/partition-id"

_DESCRIPTION = read_description(
    {
        "for": {"group": "batch.volcano.sh", "kind": "Job"},
        "priorityClass": "spec.priorityClassName",
        "podSets": [
            {
                "each": "spec.tasks",
                "name": "name",
                "template": "template",
                "count": "replicas",
                "podLabel": TASK,
                "rank": INDEX,
            }
        ],
        "succeeded": {"path": "status.state.phase", "in": ["Completed"]},
        "failed": {"path": "status.state.phase", "in": ["Failed", "Terminated"]},
    }
)


def _defaulted(spec: Json) -> Json:
    """Return the spec with the task names and pod fields that Volcano fills in."""
    if not isinstance(tasks := spec.get("tasks"), list):
        return spec
    filled = [
        _defaulted_task(spec, task, index) if isinstance(task, dict) else task
        for index, task in enumerate(tasks)
    ]
    return {**spec, "tasks": filled}


def _defaulted_task(spec: Json, task: Json, index: int) -> Json:
    named = {**task, "name": task.get("name") or f"default{index}"}
    template = task.get("template")
    if not isinstance(template, dict) or not isinstance(pod := template.get("spec"), dict):
        return named
    of_job = {
        "schedulerName": spec.get("schedulerName") or "volcano",
        "priorityClassName": spec.get("priorityClassName"),
    }
    lacking = {key: value for key, value in of_job.items() if value and not pod.get(key)}
    return {**named, "template": {**template, "spec": pod | lacking}}


def _check(job: ApiObject, layout: JobLayout) -> JobLayout:
    least = fields_of(job)["spec"].get("minAvailable") or 0
    total = sum(each.count for each in layout.pod_sets)
    if type(least) is not int or not 0 <= least <= total:
        problem = f"{shown(least)} is not from 0 to its {total} pods; correct it"
        raise BadValue(problem, "spec.minAvailable")
    asked = [task_topology(job, each) for each in layout.pod_sets]
    pod_sets = tuple(
        replace(each, annotations={VOLCANO_TASK: msgspec.json.encode(own).decode()})
        if own != TaskTopology()
        else each
        for each, own in zip(layout.pod_sets, asked, strict=True)
    )
    if asked[1:] and any(
        e.network_topology and e.partition_policy and e.partition_policy.network_topology
        for e in asked
    ):
        both = "spec.networkTopology beside that of a partitionPolicy, with several tasks; keep one"
        layout = replace(layout, unsupported=both)
    return replace(layout, pod_sets=pod_sets)


def task_topology(job: ApiObject, task: JobPodSet) -> TaskTopology:
    """Read the job's `networkTopology` and one task's `partitionPolicy`. Raises `BadValue`."""
    fields, path = fields_of(job), task.path[:-1]
    with in_field("spec"):
        whole = from_dict(TaskTopology, {"networkTopology": fields["spec"].get("networkTopology")})
    with in_field(spelled(path)):
        own = from_dict(TaskTopology, {"partitionPolicy": at(fields, *path, "partitionPolicy")})
    if policy := own.partition_policy:
        size, total = policy.partition_size, policy.total_partitions
        if size < 1 or size * total != task.count or not 0 <= policy.min_partitions <= total:
            remedy = "make totalPartitions times partitionSize its replicas, and minPartitions"
            raise BadValue(f"{remedy} at most totalPartitions", f"{spelled(path)}.partitionPolicy")
    return TaskTopology(whole.network_topology, policy)


VOLCANO_JOB = replace(
    _DESCRIPTION.job_kind(),
    lay_out=lambda job, _: _DESCRIPTION.layout_of({"spec": _defaulted(fields_of(job)["spec"])}),
    check=_check,
)
