"""The kinds that never finish and cannot be suspended: LeaderWorkerSet, StatefulSet, Deployment."""

from dataclasses import replace
from typing import Annotated, Literal

from msgspec import Meta

from moorage.job_kinds.document import read_description
from moorage.job_kinds.kind import JobKind, JobLayout, JobPodSet, Lookup
from moorage.job_kinds.paths import fields_of
from moorage.kube.controllers import Deployment
from moorage.kube.decode import from_dict
from moorage.kube.errors import BadValue, in_field
from moorage.kube.job_objects import LeaderWorkerSet
from moorage.kube.kueue import Count
from moorage.kube.meta import ApiObject, Fields, Json
from moorage.kube.topology import LEADER_WORKER_EXCLUSIVE, SUB_GROUP_EXCLUSIVE, SUB_GROUP_SIZE
from moorage.kube.workload import MAIN

LABEL = "leaderworkerset.sigs.k8s.io/"
GROUP_INDEX, WORKER_INDEX = f"{LABEL}group-index", f"{LABEL}worker-index"
_SUB_GROUP_INDEX = f"{LABEL}subgroup-index"


class _SubGroups(Fields, frozen=True):
    sub_group_size: Annotated[int, Meta(ge=1, le=2**31 - 1)] | None = None
    sub_group_policy_type: Literal["LeaderWorker", "LeaderExcluded"] = "LeaderWorker"


class _Group(Fields, frozen=True):
    worker_template: Json
    leader_template: Json | None = None
    size: Annotated[int, Meta(ge=1, le=2**31 - 1)] = 1
    restart_policy: str = "RecreateGroupOnPodRestart"
    sub_group_policy: _SubGroups = _SubGroups()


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
    notes, unsupported = job.metadata.annotations, ""
    if (label := notes.get(SUB_GROUP_EXCLUSIVE)) and notes.get(LEADER_WORKER_EXCLUSIVE):
        unsupported = f"the annotation {SUB_GROUP_EXCLUSIVE} beside exclusive-topology; keep one"
    elif label:
        pod_sets = _by_sub_group(group, pod_sets[0], rest, label)
    return JobLayout(pod_sets, groups=spec.replicas, unsupported=unsupported)


def _by_sub_group(
    group: _Group, leader: JobPodSet, workers: JobPodSet, label: str
) -> tuple[JobPodSet, ...]:
    """Split a group into its leader, the workers of the leader's subgroup, and the others."""
    size = group.sub_group_policy.sub_group_size
    is_apart = group.sub_group_policy.sub_group_policy_type == "LeaderExcluded"
    if (
        not size
        or size > group.size
        or ((group.size - 1) % size and (is_apart or group.size % size))
    ):
        whole = "size - 1" if is_apart else "size or size - 1"
        field = "spec.leaderWorkerTemplate.subGroupPolicy.subGroupSize"
        raise BadValue(f"{SUB_GROUP_EXCLUSIVE} needs this to divide {whole}; correct it", field)
    # A leader that is left over joins the first subgroup as one more.
    mates = 0 if is_apart else size if group.size % size else size - 1
    asks = {SUB_GROUP_EXCLUSIVE: label}
    leader = replace(leader, name="leader", count=1, labels={WORKER_INDEX: "0"})
    first = replace(workers, name="first", count=mates, first_rank=1, annotations=asks)
    others = replace(workers, name="worker", count=group.size - 1 - mates, first_rank=1 + mates)
    pod_sets = (
        leader if is_apart else replace(leader, annotations=asks),
        replace(first, labels={_SUB_GROUP_INDEX: "0"}),
        replace(others, annotations=asks | {SUB_GROUP_SIZE: str(size)}),
    )
    return tuple(each for each in pod_sets if each.count)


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
