"""The kinds that the in-memory API server knows: the engine's, and those of its own actors."""

from functools import cache

from moorage.kube.kinds import type_named
from moorage.kube.meta import Kind

_PLAYED = (
    Kind("", "Event", "events"),
    Kind("", "LimitRange", "limitranges"),
    Kind("apps", "Deployment", "deployments"),
    Kind("batch", "Job", "jobs"),
    Kind("node.k8s.io", "RuntimeClass", "runtimeclasses", namespaced=False),
)


@cache
def kind_named(api_version: str, name: str) -> Kind:
    """The one `Kind` of that group and name. One that nothing here knows has no plural."""
    type_ = type_named(api_version, name)
    return type_.KIND if type_ else _other_kind(api_version.rpartition("/")[0], name)


@cache
def _other_kind(group: str, name: str) -> Kind:
    played = (kind for kind in _PLAYED if (kind.group, kind.name) == (group, name))
    return next(played, Kind(group, name, "", namespaced=False))


def matters(kind: Kind, name: object) -> bool:
    """Whether the engine or an actor reads an object of this kind and name."""
    return bool(kind.plural) and (not kind.only_named or name == kind.only_named)


DAEMON_SET = kind_named("apps/v1", "DaemonSet")
DEPLOYMENT = kind_named("apps/v1", "Deployment")
EVENT = kind_named("v1", "Event")
JOB = kind_named("batch/v1", "Job")
LIMIT_RANGE = kind_named("v1", "LimitRange")
REPLICA_SET = kind_named("apps/v1", "ReplicaSet")
RUNTIME_CLASS = kind_named("node.k8s.io/v1", "RuntimeClass")
STATEFUL_SET = kind_named("apps/v1", "StatefulSet")
