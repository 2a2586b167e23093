"""The name by which a user knows a pod or a Workload."""

from typing import NamedTuple

from moorage.feature import Core
from moorage.kube import kinds
from moorage.kube.meta import ApiObject, OwnerReference
from moorage.kube.node import Namespace
from moorage.status.history import JobName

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
        uids.append(owner.uid or f"{kind} {meta.namespace}/{name}")
        found = core.cluster.store[type_].get(name, meta.namespace) if type_ else None
        if found is None or owner.uid not in ("", found.metadata.uid):
            break
        objects.append(found)
        owner = found.metadata.controller
    return Parentage(JobName(kind, meta.namespace, name), uids, objects)


def label_of(core: Core, key: str, objects: list[ApiObject]) -> str:
    """Return a label from the topmost of the objects that has it, else from their namespace."""
    if not key:
        return ""
    namespace = core.cluster.store[Namespace].get(objects[0].metadata.namespace)
    holders = filter(None, (*reversed(objects), namespace))
    return next((it.metadata.labels[key] for it in holders if key in it.metadata.labels), "")
