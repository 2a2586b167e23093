"""The name by which a user knows a pod or a Workload."""

import re
from collections.abc import Callable
from typing import NamedTuple

from moorage.feature import Core
from moorage.kube import kinds
from moorage.kube.job_objects import JobSet
from moorage.kube.meta import ApiObject, OwnerReference, Ref
from moorage.kube.node import Namespace
from moorage.kube.pod import Pod
from moorage.kube.text import printable
from moorage.kube.workload import Workload
from moorage.queueing.jobs.lineage import JOB_SET_NAME
from moorage.status.history import JobName

MENTION = re.compile(r"(?:\b(Workload|[Pp]od) )?(?<![\w./-])([a-z0-9-]+)/([a-z0-9.-]*[a-z0-9])")
"""An object in a message: its kind if that is given, its namespace and its name."""

_DEEPEST = 12
"""Owner references can form a loop."""


class Parentage(NamedTuple):
    """An object with the controllers above it."""

    name: JobName
    """That of the topmost."""
    uids: list[str]
    """The object's own first. The last may be of a controller that is not known."""
    objects: list[ApiObject]
    """Those that are known, in the same order."""


def parentage_of(core: Core, of: ApiObject, owner: OwnerReference | None) -> Parentage:
    """Follow controllers upwards from `owner`. A CronJob's runs are jobs of their own."""
    meta = of.metadata
    kind, name, uids, objects = of.KIND.name, meta.name, [meta.uid], [of]
    while owner is not None and owner.kind != "CronJob" and len(uids) < _DEEPEST:
        known = core.job_kinds.named(owner.api_version, owner.kind)
        type_ = known.object_type if known else kinds.type_named(owner.api_version, owner.kind)
        kind, name = type_.KIND.title if type_ else owner.kind, owner.name
        found = core.cluster.store[type_].get(name, meta.namespace) if type_ else None
        if found is not None and owner.uid in ("", found.metadata.uid):
            uids.append(found.metadata.uid)
            objects.append(found)
            owner = found.metadata.controller
        else:
            uids.append(owner.uid or str(JobName(kind, meta.namespace, name)))
            owner = _job_set_of(of) if kind == "Job" else None
    return Parentage(JobName(kind, meta.namespace, name), uids, objects)


def _job_set_of(of: ApiObject) -> OwnerReference | None:
    """Return the JobSet that a pod's label names, which bridges a Job that a dump lacks."""
    if not (isinstance(of, Pod) and (name := of.metadata.labels.get(JOB_SET_NAME))):
        return None
    return OwnerReference(api_version=JobSet.KIND.api_version(), kind=JobSet.KIND.name, name=name)


def maker_of(of: Workload | Pod) -> OwnerReference | None:
    """Return the object's controller, or else an owner that is not one of a group of pods."""
    meta, owners = of.metadata, of.metadata.owner_references
    if meta.controller or isinstance(of, Pod):
        return meta.controller
    return next((each for each in owners if each.kind != Pod.KIND.name), None)


def job_of(core: Core, ref: Ref) -> JobName:
    """Name the job that a Workload or pod is part of; anything else by its own kind and name."""
    found = core.cluster.store.find(ref)
    if not isinstance(found, Workload | Pod):
        return JobName(ref.kind.title, ref.namespace, ref.name)
    return parentage_of(core, found, maker_of(found)).name


def with_job_names(core: Core, message: str) -> str:
    """Put its job's name in place of each Workload that a message names."""

    def name_of(namespace: str, name: str) -> str | None:
        found = core.cluster.store[Workload].get(name, namespace)
        return str(job_of(core, found.ref)) if found and maker_of(found) else None

    return translated(message, name_of)


def translated(message: str, name_of: Callable[[str, str], str | None]) -> str:
    """Like `with_job_names`, for the Workloads that `name_of` knows by namespace and name."""

    def in_place_of(mention: re.Match[str]) -> str:
        kind, namespace, name = mention.groups()
        job = name_of(namespace, name) if kind in (None, Workload.KIND.name) else None
        return printable(job) if job else mention[0]

    return MENTION.sub(in_place_of, message)


def label_of(core: Core, key: str, objects: list[ApiObject]) -> str:
    """Return a label from the topmost of the objects that has it, else from their namespace."""
    if not key:
        return ""
    namespace = core.cluster.store[Namespace].get(objects[0].metadata.namespace)
    holders = filter(None, (*reversed(objects), namespace))
    return next((it.metadata.labels[key] for it in holders if key in it.metadata.labels), "")
