"""The kinds that never finish and cannot be suspended: LeaderWorkerSet, StatefulSet, Deployment."""

from dataclasses import replace
from typing import Annotated, Literal

from msgspec import Meta

from moorage.job_kinds.document import read_description
from moorage.job_kinds.kind import JobKind, JobLayout, JobPodSet, Lookup
from moorage.job_kinds.paths import fields_of
from moorage.kube.controllers import Deployment
from moorage.kube.decode import from_dict
from moorage.kube.errors import in_field
from moorage.kube.job_objects import LeaderWorkerSet
from moorage.kube.kueue import Count
from moorage.kube.meta import ApiObject, Fields, Json
from moorage.kube.workload import MAIN

LABEL = "leaderworkerset.sigs.k8s.io/"
GROUP_INDEX, WORKER_INDEX = f"{LABEL}group-index", f"{LABEL}worker-index"
_BY_SUBGROUP = f"{LABEL}subgroup-exclusive-topology"


class _Group(Fields, frozen=True):
    worker_template: Json
    leader_template: Json | None = None
    size: Annotated[int, Meta(ge=1, le=2**31 - 1)] = 1
    restart_policy: str = "RecreateGroupOnPodRestart"


class LeaderWorkerSetSpec(Fields, frozen=True):
    """The fields that decide which pods a LeaderWorkerSet has."""

    leader_worker_template: _Group
    replicas: Count = 1
    startup_policy: Literal["LeaderCreated", "LeaderReady"] = "LeaderCreated"


def _lay_out(job: ApiObject, lookup: Lookup) -> JobLayout:
    with in_field("spec"):
        spec = from_dict(LeaderWorkerSetSpec, fields_of(job)["spec"])
    group, path = spec.leader_worker_template, ("spec", "leaderWorkerTemplate")
    rank = ((WORKER_INDEX, 1),)
    rest = JobPodSet(
        MAIN, group.worker_template, group.size, {}, rank, 0, (*path, "workerTemplate")
    )
    pod_sets: tuple[JobPodSet, ...] = (rest,)
    if group.leader_template is not None:
        where = (*path, "leaderTemplate")
        leader = JobPodSet("leader", group.leader_template, 1, {WORKER_INDEX: "0"}, rank, 0, where)
        pod_sets = (leader, replace(rest, name="worker", count=group.size - 1, first_rank=1))
    is_asked = _BY_SUBGROUP in job.metadata.annotations
    unsupported = f"the annotation {_BY_SUBGROUP}; remove it" if is_asked else ""
    return JobLayout(pod_sets, groups=spec.replicas, unsupported=unsupported)


LEADER_WORKER_SET = JobKind(
    LeaderWorkerSet, _lay_out, "leaderworkerset.x-k8s.io/leaderworkerset", group_label=GROUP_INDEX
)
STATEFUL_SET = replace(
    read_description(
        {
            "for": {"group": "apps", "kind": "StatefulSet"},
            "podSets": [
                {
                    "template": "spec.template",
                    "count": "spec.replicas",
                    "rank": "apps.kubernetes.io/pod-index",
                }
            ],
        }
    ).job_kind(),
    framework="statefulset",
    check=lambda job, layout: replace(layout, is_elastic=True),
)
DEPLOYMENT = JobKind(
    Deployment, lambda job, lookup: JobLayout(), "deployment", queues_pods_singly=True
)
