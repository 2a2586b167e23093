"""SparkApplication, whose pod templates are assembled from its fields."""

import re

from moorage.job_kinds.kind import JobEnd, JobKind, JobLayout, JobPodSet, Lookup
from moorage.job_kinds.paths import at, fields_of, overlaid
from moorage.kube.decode import from_dict
from moorage.kube.errors import BadValue, in_field, shown
from moorage.kube.job_objects import SparkApplication
from moorage.kube.kueue import Count
from moorage.kube.meta import ApiObject, Fields, Json

ROLE = "spark-role"
_COPIED = ("affinity", "tolerations", "schedulerName", "priorityClassName", "initContainers")


class _Gpu(Fields, frozen=True):
    name: str
    quantity: Count


class _Role(Fields, frozen=True):
    instances: Count | None = None
    cores: Count = 1
    core_request: str | int = ""
    memory: str = "1g"
    gpu: _Gpu | None = None
    image: str = ""
    labels: Json | None = None
    annotations: Json | None = None
    node_selector: Json | None = None
    sidecars: tuple[Json, ...] = ()
    template: Json | None = None


class _Dynamic(Fields, frozen=True):
    enabled: bool = False
    initial_executors: Count = 0
    min_executors: Count = 0


class _Spec(Fields, frozen=True):
    driver: _Role
    executor: _Role
    mode: str = "cluster"
    image: str = "spark"
    node_selector: Json | None = None
    dynamic_allocation: _Dynamic = _Dynamic()


def _lay_out(job: ApiObject, lookup: Lookup) -> JobLayout:
    given = fields_of(job)["spec"]
    with in_field("spec"):
        spec = from_dict(_Spec, given)
    count, dynamic, unsupported = spec.executor.instances, spec.dynamic_allocation, ""
    if dynamic.enabled:
        count = max(count or 0, dynamic.initial_executors, dynamic.min_executors)
        unsupported = "spec.dynamicAllocation; turn it off, and set spec.executor.instances"
    if spec.mode != "cluster":
        unsupported = f"spec.mode {spec.mode}; use cluster"
    roles = (("driver", spec.driver, 1), ("executor", spec.executor, 1 if count is None else count))
    pod_sets = (
        JobPodSet(name, _template(name, role, spec, given[name]), pods, {ROLE: name})
        for name, role, pods in roles
    )
    return JobLayout(tuple(pod_sets), unsupported=unsupported)


def _template(name: str, role: _Role, spec: _Spec, given: Json) -> Json:
    requests = {"cpu": str(role.core_request or role.cores), "memory": _memory(role.memory, name)}
    resources: Json = {"requests": requests}
    if role.gpu and role.gpu.quantity:
        resources["limits"] = {role.gpu.name: str(role.gpu.quantity)}
    main = {"name": f"spark-kubernetes-{name}", "image": role.image or spec.image}
    pod = {key: given[key] for key in _COPIED if given.get(key)}
    pod["containers"] = [main | {"resources": resources}, *role.sidecars]
    if selector := (spec.node_selector or {}) | (role.node_selector or {}):
        pod["nodeSelector"] = selector
    metadata = overlaid({}, {"labels": role.labels, "annotations": role.annotations})
    return dict(overlaid(role.template or {}, {"metadata": metadata, "spec": pod}))


def _memory(text: str, role: str) -> str:
    """Return Java's way of writing a size as a quantity. A bare number is in MiB."""
    if (size := re.fullmatch(r"(\d{1,15})(?:([kmgtp])i?b?)?", text.lower())) is None:
        problem = f"{shown(text)} is no size; write it like 512m or 4g"
        raise BadValue(problem, f"spec.{role}.memory")
    return f"{size[1]}{(size[2] or 'm').upper()}i"


def _judge(fields: Json) -> JobEnd | None:
    state = at(fields, "status", "applicationState", "state")
    if state not in ("COMPLETED", "FAILED", "SUBMISSION_FAILED"):
        return None
    message = at(fields, "status", "applicationState", "errorMessage")
    return JobEnd(state == "COMPLETED", str(message or ""))


SPARK_APPLICATION = JobKind(
    SparkApplication, _lay_out, "sparkoperator.k8s.io/sparkapplication", ("spec", "suspend"), _judge
)
