"""Volcano's Job."""

from dataclasses import replace

from moorage.job_kinds.document import read_description
from moorage.job_kinds.kind import JobLayout
from moorage.job_kinds.paths import fields_of
from moorage.kube.errors import BadValue, shown
from moorage.kube.meta import ApiObject, Json

TASK, INDEX = "volcano.sh/task-spec", "volcano.sh/task-index"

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
    """Return the spec as Volcano's webhook leaves it, which names the tasks that have no name."""
    if not isinstance(tasks := spec.get("tasks"), list):
        return spec
    named = [
        {**task, "name": task.get("name") or f"default{index}"} if isinstance(task, dict) else task
        for index, task in enumerate(tasks)
    ]
    return {**spec, "tasks": named}


def _check(job: ApiObject, layout: JobLayout) -> JobLayout:
    least = fields_of(job)["spec"].get("minAvailable") or 0
    total = sum(each.count for each in layout.pod_sets)
    if type(least) is not int or not 0 <= least <= total:
        problem = f"{shown(least)} is not from 0 to its {total} pods; correct it"
        raise BadValue(problem, "spec.minAvailable")
    return layout


VOLCANO_JOB = replace(
    _DESCRIPTION.job_kind(),
    lay_out=lambda job, _: _DESCRIPTION.layout_of({"spec": _defaulted(fields_of(job)["spec"])}),
    check=_check,
)
