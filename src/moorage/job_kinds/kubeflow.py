"""The six kinds of `kubeflow.org`."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

from moorage.job_kinds.document import read_description
from moorage.job_kinds.kind import JobKind, JobLayout
from moorage.job_kinds.paths import at, fields_of, spelled
from moorage.kube.errors import BadValue, shown
from moorage.kube.job import parse_template
from moorage.kube.meta import ApiObject

LABEL = "training.kubeflow.org/"


class _Form(NamedTuple):
    field: str
    roles: tuple[str, ...]
    container: str
    """The name that the operator wants one container of each pod to have."""


_FORMS = {
    "PyTorchJob": _Form("pytorchReplicaSpecs", ("Master", "Worker"), "pytorch"),
    "XGBoostJob": _Form("xgbReplicaSpecs", ("Master", "Worker"), "xgboost"),
    "PaddleJob": _Form("paddleReplicaSpecs", ("Master", "Worker"), "paddle"),
    "TFJob": _Form(
        "tfReplicaSpecs", ("Chief", "Master", "PS", "Worker", "Evaluator"), "tensorflow"
    ),
    "JAXJob": _Form("jaxReplicaSpecs", ("Worker",), "jax"),
    "MPIJob": _Form("mpiReplicaSpecs", ("Launcher", "Worker"), ""),
}


def _check(form: _Form, job: ApiObject, layout: JobLayout) -> JobLayout:
    spec, where = fields_of(job)["spec"], f"spec.{form.field}"
    known = {role.lower() for role in form.roles}
    for role in spec.get(form.field) or ():
        if str(role).lower() not in known:
            raise BadValue(f"{shown(role)} is no role; use {', '.join(form.roles)}", where)
    for each in layout.pod_sets:
        if each.name in ("master", "launcher") and each.count > 1:
            raise BadValue(f"there can be only one {each.name}; set its replicas to 1", where)
        containers = parse_template(each.template, spelled(each.path)).spec.containers
        if form.container and all(one.name != form.container for one in containers):
            problem = f"no container is named {form.container}; give the main one that name"
            raise BadValue(problem, spelled(each.path))
    if "launcher" in known and all(each.name != "launcher" for each in layout.pod_sets):
        raise BadValue("there is no Launcher; add one", where)
    if at(spec, "runLauncherAsWorker") is True:
        shifted = (replace(s, first_rank=int(s.name == "worker")) for s in layout.pod_sets)
        return replace(layout, pod_sets=tuple(shifted))
    return layout


def _kind(name: str, form: _Form) -> JobKind:
    pod_sets = {
        "each": f"spec.{form.field}",
        "keys": form.roles,
        "template": "template",
        "count": "replicas",
        "podLabel": f"{LABEL}job-role" if name == "MPIJob" else f"{LABEL}replica-type",
        "rank": f"{LABEL}replica-index",
    }
    document = {
        "for": {"group": "kubeflow.org", "kind": name},
        "suspend": "spec.runPolicy.suspend",
        "priorityClass": "spec.runPolicy.schedulingPolicy.priorityClass",
        "podSets": [pod_sets],
        "succeeded": {"condition": "Succeeded"},
        "failed": {"condition": "Failed"},
    }
    return replace(read_description(document).job_kind(), check=partial(_check, form))


KINDS = tuple(_kind(name, form) for name, form in _FORMS.items())
