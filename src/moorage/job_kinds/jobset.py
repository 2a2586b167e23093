"""JobSet."""

from dataclasses import replace
from typing import Literal

from moorage.job_kinds.document import read_description
from moorage.job_kinds.kind import JobLayout
from moorage.job_kinds.paths import at, fields_of
from moorage.kube.decode import from_dict
from moorage.kube.errors import BadValue, in_field, shown
from moorage.kube.kueue import Count
from moorage.kube.limits import MOST_PODS, TOO_MANY_PODS
from moorage.kube.meta import ApiObject, Fields, Json

LABEL = "jobset.sigs.k8s.io/"
COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
_EXCLUSIVE = f"alpha.{LABEL}exclusive-topology"
_BY_SELECTOR = f"alpha.{LABEL}node-selector"
_LONGEST_NAME = 63

DESCRIPTION = read_description(
    {
        "for": {"group": "jobset.x-k8s.io", "kind": "JobSet"},
        "suspend": "spec.suspend",
        "podSets": [
            {
                "each": "spec.replicatedJobs",
                "name": "name",
                "template": "template.spec.template",
                "count": [
                    "replicas",
                    {"min": ["template.spec.parallelism", "template.spec.completions"]},
                ],
                "podLabel": f"{LABEL}replicatedjob-name",
                "rank": [f"{LABEL}job-index", COMPLETION_INDEX],
            }
        ],
        "succeeded": {"condition": "Completed"},
        "failed": {"condition": "Failed"},
    }
)


class Dependency(Fields, frozen=True):
    """An earlier step, and the state in which it must be."""

    name: str
    status: Literal["Ready", "Complete"]


class ReplicatedJob(Fields, frozen=True):
    """One step of a JobSet."""

    name: str
    template: Json
    replicas: Count = 1
    depends_on: tuple[Dependency, ...] = ()


class _Startup(Fields, frozen=True):
    startup_policy_order: Literal["AnyOrder", "InOrder"] = "AnyOrder"


class _Success(Fields, frozen=True):
    operator: Literal["All", "Any"] = "All"
    target_replicated_jobs: tuple[str, ...] = ()


class _Failure(Fields, frozen=True):
    max_restarts: Count = 0
    rules: tuple[Json, ...] = ()


class JobSetSpec(Fields, frozen=True):
    """The fields that decide which of a JobSet's Jobs exist."""

    replicated_jobs: tuple[ReplicatedJob, ...] = ()
    startup_policy: _Startup = _Startup()
    success_policy: _Success = _Success()
    failure_policy: _Failure = _Failure()
    suspend: bool = False
    managed_by: str = f"{LABEL}jobset-controller"

    @property
    def is_in_order(self) -> bool:
        return self.startup_policy.startup_policy_order == "InOrder"


def check_job_set(job: ApiObject, layout: JobLayout) -> JobLayout:
    return checked_steps(job, fields_of(job)["spec"], layout)


def checked_steps(job: ApiObject, given: Json, layout: JobLayout) -> JobLayout:
    """Check the spec of a JobSet that has this job's name and annotations."""
    with in_field("spec"):
        spec = from_dict(JobSetSpec, given)
    if (jobs := sum(each.replicas for each in spec.replicated_jobs)) > MOST_PODS:
        raise BadValue(f"this makes {jobs} Jobs, and {TOO_MANY_PODS}; ask for fewer", "spec")
    earlier: set[str] = set()
    for index, step in enumerate(spec.replicated_jobs):
        where = f"spec.replicatedJobs[{index}]"
        for each in step.depends_on:
            if spec.is_in_order:
                raise BadValue("startupPolicy InOrder forbids this; drop one", f"{where}.dependsOn")
            if each.name not in earlier:
                problem = f"no earlier step is named {shown(each.name)}; name one that is"
                raise BadValue(problem, f"{where}.dependsOn")
        earlier.add(step.name)
        if len(name := f"{job.metadata.name}-{step.name}-{step.replicas - 1}") > _LONGEST_NAME:
            raise BadValue(f"the Job name {name} is over 63 characters; shorten it", where)
    for name in spec.success_policy.target_replicated_jobs:
        if name not in earlier:
            raise BadValue(f"no step is named {shown(name)}; name one", "spec.successPolicy")
    return _with_exclusive_steps(job, spec, layout)


def _with_exclusive_steps(job: ApiObject, spec: JobSetSpec, layout: JobLayout) -> JobLayout:
    """Note on its pod set the `exclusive-topology` of each step that has its own."""
    notes = {e.name: at(e.template, "metadata", "annotations") for e in spec.replicated_jobs}
    if any(
        at(e, _EXCLUSIVE) and _BY_SELECTOR in e for e in (job.metadata.annotations, *notes.values())
    ):
        return replace(layout, unsupported=f"the annotation {_BY_SELECTOR}; remove it")
    pod_sets = tuple(
        replace(each, annotations={_EXCLUSIVE: str(label)})
        if (label := at(notes, each.name, _EXCLUSIVE))
        else each
        for each in layout.pod_sets
    )
    return replace(layout, pod_sets=pod_sets)


JOB_SET = replace(DESCRIPTION.job_kind(), check=check_job_set)
