"""The kinds that the in-memory API server knows: the engine's, a few more, and any by name."""

from functools import cache

from moorage.job_kinds import JobKinds
from moorage.kube.controllers import DaemonSet, Deployment, ReplicaSet, StatefulSet
from moorage.kube.job import Job
from moorage.kube.job_objects import RayJob, VolcanoJob
from moorage.kube.kinds import TYPES, type_named
from moorage.kube.meta import Json, Kind

EVENT = Kind("", "Event", "events")

DAEMON_SET = DaemonSet.KIND
DEPLOYMENT = Deployment.KIND
JOB = Job.KIND
REPLICA_SET = ReplicaSet.KIND
STATEFUL_SET = StatefulSet.KIND
CRON_JOBS = {
    Kind("batch", "CronJob", "cronjobs"): JOB,
    Kind("batch.volcano.sh", "CronJob", "cronjobs", ("v1alpha1",)): VolcanoJob.KIND,
    Kind("ray.io", "RayCronJob", "raycronjobs"): RayJob.KIND,
}
"""Each with the kind of job that it starts."""
NAMES = frozenset(each.KIND.name for each in TYPES)


@cache
def kind_named(api_version: str, name: str) -> Kind:
    """The one `Kind` of that group and name. One that nothing here knows has no plural."""
    type_ = type_named(api_version, name)
    return type_.KIND if type_ else _other_kind(api_version.rpartition("/")[0], name)


def kind_of(body: Json, job_kinds: JobKinds) -> Kind:
    """The `Kind` of a manifest, which may be one that a user has described."""
    kind = kind_named(body["apiVersion"], body["kind"])
    described = None if kind.plural else job_kinds.of(kind)
    return described.object_type.KIND if described else kind


@cache
def _other_kind(group: str, name: str) -> Kind:
    known = (each for each in (EVENT, *CRON_JOBS) if (each.group, each.name) == (group, name))
    return next(known, None) or Kind(group, name, "", namespaced=False)


def matters(kind: Kind, name: object) -> bool:
    """Whether the simulation has a use for an object of this kind and name."""
    return bool(kind.plural) and (not kind.only_named or name == kind.only_named)
