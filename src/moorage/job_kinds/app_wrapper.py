"""AppWrapper, whose pod sets are those of the objects that it wraps."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from moorage.job_kinds.kind import JobEnd, JobKind, JobLayout, JobPodSet, Lookup
from moorage.job_kinds.paths import Path, at, fields_of, true_condition
from moorage.kube.decode import from_dict
from moorage.kube.errors import BadValue, in_field, shown
from moorage.kube.job import Job
from moorage.kube.job_objects import AppWrapper
from moorage.kube.kueue import Count
from moorage.kube.meta import ApiObject, Fields, Json

KindNamed = Callable[[str, str], JobKind | None]


class _Declared(Fields, frozen=True):
    path: str
    replicas: Count = 1


class Component(Fields, frozen=True):
    """One wrapped object."""

    template: Json
    pod_sets: tuple[_Declared, ...] = ()


class AppWrapperSpec(Fields, frozen=True):
    """The objects that an AppWrapper wraps."""

    components: tuple[Component, ...]


class _Replicas(Fields, frozen=True):
    replicas: Count = 1


def _lay_out(kind_named: KindNamed, job: ApiObject, lookup: Lookup) -> JobLayout:
    with in_field("spec"):
        spec = from_dict(AppWrapperSpec, fields_of(job)["spec"])
    pod_sets: list[JobPodSet] = []
    for index, component in enumerate(spec.components):
        with in_field(f"spec.components[{index}].template"):
            body = component.template
            meta = from_dict(ApiObject, body).metadata
            if not body.get("kind") or not body.get("apiVersion"):
                raise BadValue("there is no apiVersion or no kind; add both")
            if body["kind"] == AppWrapper.KIND.name:
                raise BadValue("an AppWrapper cannot wrap another; wrap its components")
            located = {**(body.get("metadata") or {}), "namespace": job.metadata.namespace}
            inner = _inferred({**body, "metadata": located}, kind_named, lookup)
        if inner.missing:
            return inner
        with in_field(f"spec.components[{index}].podSets"):
            found = list(_declared(component, inner)) or inner.pod_sets
        made_by = (str(body["kind"]), meta.name) if meta.name else None
        for each in found:
            name = f"{job.metadata.name}-{len(pod_sets)}"
            count = each.count * (1 if component.pod_sets else inner.groups)
            pod_sets.append(replace(each, name=name, count=count, made_by=made_by, path=()))
    if not pod_sets:
        raise BadValue("no component has pods; declare their podSets", "spec.components")
    return JobLayout(tuple(pod_sets))


def _inferred(body: Json, kind_named: KindNamed, lookup: Lookup) -> JobLayout:
    """Return a wrapped object's pod sets, with paths that start at that object."""
    named, path = (body["apiVersion"], body["kind"]), ("spec", "template")
    if named == ("v1", "Pod"):
        return JobLayout((JobPodSet("", _as_template(body), 1),))
    if named == ("batch/v1", "Job"):
        job = from_dict(Job, body)
        return JobLayout((JobPodSet("", job.spec.template, max(0, job.pods_at_once), path=path),))
    if named in (("apps/v1", "Deployment"), ("apps/v1", "ReplicaSet")):
        count = from_dict(_Replicas, body.get("spec") or {}).replicas
        return JobLayout((JobPodSet("", at(body, *path) or {}, count, path=path),))
    if (kind := kind_named(str(body["apiVersion"]), str(body["kind"]))) is None:
        return JobLayout()
    layout = kind.layout(from_dict(kind.object_type, body), lookup)
    if layout.rejected:
        raise BadValue(layout.rejected)
    return layout


def _declared(component: Component, inner: JobLayout) -> Iterator[JobPodSet]:
    by_path = {each.path: each for each in inner.pod_sets}
    for each in component.pod_sets:
        steps = re.findall(r"\[(\d{1,9})\]|([^.\[\]]+)", each.path)
        path: Path = tuple(int(index) if index else key for index, key in steps)
        if not isinstance(template := at({"template": component.template}, *path), dict):
            raise BadValue(f"{shown(each.path)} leads to no pod template; start it at template")
        known = by_path.get(path[1:], JobPodSet("", _as_template(template), 0))
        yield replace(known, count=each.replicas)


def _as_template(body: Json) -> Json:
    metadata = {key: at(body, "metadata", key) for key in ("labels", "annotations")}
    return {"metadata": {k: v for k, v in metadata.items() if v}, "spec": body.get("spec") or {}}


def _judge(fields: Json) -> JobEnd | None:
    phase = at(fields, "status", "phase")
    if phase == "Succeeded" or (
        phase == "Failed" and not true_condition(fields, "ResourcesDeployed")
    ):
        return JobEnd(phase == "Succeeded", f"status.phase is {phase}")
    return None


def app_wrapper_kind(kind_named: KindNamed) -> JobKind:
    """Return the kind, which asks `kind_named` about the objects that it wraps."""
    framework = "workload.codeflare.dev/appwrapper"
    lay_out = partial(_lay_out, kind_named)
    return JobKind(AppWrapper, lay_out, framework, ("spec", "suspend"), _judge)
