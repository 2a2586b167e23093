"""TrainJob, whose pods are those of a JobSet that is built from its runtime."""

from dataclasses import replace
from typing import Literal

from moorage.job_kinds import jobset
from moorage.job_kinds.kind import JobEnd, JobKind, JobLayout, Lookup
from moorage.job_kinds.paths import at, fields_of, nested, overlaid, true_condition
from moorage.kube.decode import from_dict
from moorage.kube.errors import BadValue, in_field
from moorage.kube.job_objects import ClusterTrainingRuntime, JobSet, TrainingRuntime, TrainJob
from moorage.kube.kueue import Count
from moorage.kube.meta import ApiObject, Fields, Json
from moorage.kube.pod import Named

_STEP = "trainer.kubeflow.org/trainjob-ancestor-step"
_NODE = "node"


class _RuntimeRef(Fields, frozen=True):
    name: str
    kind: Literal["ClusterTrainingRuntime", "TrainingRuntime"] = "ClusterTrainingRuntime"


class _Trainer(Fields, frozen=True):
    num_nodes: Count | None = None
    resources_per_node: Json | None = None
    image: str | None = None


class _Override(Fields, frozen=True):
    target_jobs: tuple[Named, ...] = ()
    metadata: Json | None = None
    spec: Json | None = None


class _Spec(Fields, frozen=True):
    runtime_ref: _RuntimeRef
    trainer: _Trainer = _Trainer()
    runtime_patches: tuple[Json, ...] = ()
    pod_template_overrides: tuple[_Override, ...] = ()
    """What Trainer had before `runtimePatches`."""


class _Mpi(Fields, frozen=True):
    run_launcher_as_node: bool = False


class _Policy(Fields, frozen=True):
    num_nodes: Count = 1
    mpi: _Mpi | None = None


def runtime_of(job: ApiObject, lookup: Lookup) -> Json | None:
    """Return the spec of the TrainJob's runtime, if that exists. Raises `BadValue`."""
    ref = _spec(job).runtime_ref
    if ref.kind == "TrainingRuntime":
        found = lookup(TrainingRuntime, ref.name, job.metadata.namespace)
    else:
        found = lookup(ClusterTrainingRuntime, ref.name, "")
    return None if found is None else fields_of(found)["spec"]


def job_set_of(job: ApiObject, runtime: Json) -> Json:
    """Return the metadata and spec of the JobSet that Trainer makes. Raises `BadValue`."""
    spec = _spec(job)
    with in_field("its runtime's spec.mlPolicy"):
        policy = from_dict(_Policy, runtime.get("mlPolicy") or {})
    template = runtime.get("template") or {}
    for patch in spec.runtime_patches:
        template = overlaid(template, at(patch, "trainingRuntimeSpec", "template") or {})
    with in_field("its runtime's spec.template.spec"):
        from_dict(jobset.JobSetSpec, at(template, "spec") or {})
    if not (steps := at(template, "spec", "replicatedJobs")):
        raise BadValue("its runtime has no replicatedJobs; add one there", "spec.runtimeRef")
    steps = [_step(each, spec, policy) for each in steps if each]
    return {**template, "spec": {**template["spec"], "replicatedJobs": steps}}


def _step(step: Json, spec: _Spec, policy: _Policy) -> Json:
    for each in spec.pod_template_overrides:
        if Named(step["name"]) in each.target_jobs:
            given = {"metadata": each.metadata, "spec": each.spec}
            step = overlaid(step, nested(("template", "spec", "template"), given))
    trainer, mpi = spec.trainer, policy.mpi
    is_trainer = at(step, "template", "metadata", "labels", _STEP) == "trainer"
    is_node, launcher_trains = step["name"] == _NODE, bool(mpi and mpi.run_launcher_as_node)
    if is_node if mpi else is_trainer:
        count = policy.num_nodes if trainer.num_nodes is None else trainer.num_nodes
        count = max(1, count - 1) if launcher_trains else count
        sizes = {"parallelism": count, "completions": count}
        step = overlaid(step, {"replicas": 1, "template": {"spec": sizes}})
    path = ("template", "spec", "template", "spec", "containers")
    containers = at(step, *path)
    has_node = isinstance(containers, list) and any(at(c, "name") == _NODE for c in containers)
    if has_node and (is_trainer or (is_node and launcher_trains)):
        own = {"name": _NODE, "image": trainer.image, "resources": trainer.resources_per_node}
        step = overlaid(step, nested(path, [own]))
    return step


def _spec(job: ApiObject) -> _Spec:
    with in_field("spec"):
        return from_dict(_Spec, fields_of(job)["spec"])


def _lay_out(job: ApiObject, lookup: Lookup) -> JobLayout:
    made = lookup(JobSet, job.metadata.name, job.metadata.namespace)
    owner = made.metadata.controller if made else None
    if made and owner and owner.uid == job.metadata.uid:
        # The operator keeps to the runtime as it was when the job began.
        spec = fields_of(made)["spec"]
    elif (runtime := runtime_of(job, lookup)) is not None:
        spec = job_set_of(job, runtime)["spec"]
    else:
        ref = _spec(job).runtime_ref
        return JobLayout(missing=f"the {ref.kind} {ref.name} does not exist; create it")
    layout = jobset.checked_steps(job, spec, jobset.DESCRIPTION.layout_of({"spec": spec}))
    return replace(layout, pod_sets=tuple(replace(each, path=()) for each in layout.pod_sets))


def _judge(fields: Json) -> JobEnd | None:
    if (end := true_condition(fields, "Complete", "Failed")) is None:
        return None
    return JobEnd(end["type"] == "Complete", str(end.get("message") or ""))


TRAIN_JOB = JobKind(
    TrainJob,
    _lay_out,
    "trainer.kubeflow.org/trainjob",
    ("spec", "suspend"),
    _judge,
    reads=(TrainingRuntime, ClusterTrainingRuntime, JobSet),
)
