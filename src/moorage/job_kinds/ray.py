"""RayCluster, RayJob and RayService, with the containers that KubeRay adds to their templates."""

from dataclasses import replace
from typing import Literal

from moorage.job_kinds.kind import ELASTIC, JobEnd, JobKind, JobLayout, JobPodSet, Lookup
from moorage.job_kinds.paths import Path, at, fields_of, spelled
from moorage.kube.decode import from_dict
from moorage.kube.errors import BadValue, in_field
from moorage.kube.job import parse_template
from moorage.kube.job_objects import RayCluster, RayJob, RayService
from moorage.kube.kueue import Count
from moorage.kube.meta import ApiObject, Fields, Json

HEAD, SUBMITTER = "head", "submitter"
GROUP, NODE_TYPE = "ray.io/group", "ray.io/node-type"
REPLICA_INDEX, HOST_INDEX = "ray.io/worker-group-replica-index", "ray.io/replica-host-index"

_OF_AUTOSCALER = {"cpu": "500m", "memory": "512Mi"}
_OF_SUBMITTER = {
    "requests": {"cpu": "500m", "memory": "200Mi"},
    "limits": {"cpu": "1", "memory": "1Gi"},
}


class _Head(Fields, frozen=True):
    template: Json


class _Workers(Fields, frozen=True):
    group_name: str
    template: Json
    replicas: Count = 0
    min_replicas: Count = 0
    max_replicas: Count = 2**31 - 1
    num_of_hosts: Count = 1
    suspend: bool = False


class _Autoscaler(Fields, frozen=True):
    resources: Json | None = None


class _Cluster(Fields, frozen=True):
    head_group_spec: _Head
    worker_group_specs: tuple[_Workers, ...] = ()
    enable_in_tree_autoscaling: bool = False
    autoscaler_options: _Autoscaler = _Autoscaler()


class RayJobSpec(Fields, frozen=True):
    """The fields that decide which pods a RayJob has."""

    ray_cluster_spec: Json | None = None
    cluster_selector: dict[str, str] | None = None
    submitter_pod_template: Json | None = None
    submission_mode: Literal["K8sJobMode", "HTTPMode", "InteractiveMode", "SidecarMode"] = (
        "K8sJobMode"
    )
    shutdown_after_job_finishes: bool = False
    ttl_seconds_after_finished: Count = 0
    suspend: bool = False


def with_sidecar_submitter(head: Json) -> Json:
    """Return a head's template as it is in `SidecarMode`."""
    return _with_container(head, "ray-job-submitter", _OF_SUBMITTER)


def _with_container(template: Json, name: str, resources: Json) -> Json:
    if not (containers := parse_template(template).spec.containers):
        return template
    added = {"name": name, "image": containers[0].image, "resources": resources}
    spec = template["spec"]
    return {**template, "spec": {**spec, "containers": [*spec["containers"], added]}}


def _cluster(job: ApiObject, given: object, path: Path) -> JobLayout:
    with in_field(spelled(path)):
        spec = from_dict(_Cluster, given or {})
        head = spec.head_group_spec.template
        if spec.enable_in_tree_autoscaling:
            usual = {"requests": _OF_AUTOSCALER, "limits": _OF_AUTOSCALER}
            head = _with_container(head, "autoscaler", spec.autoscaler_options.resources or usual)
    where = (*path, "headGroupSpec", "template")
    pod_sets = [JobPodSet(HEAD, head, 1, {NODE_TYPE: HEAD}, path=where)]
    for index, group in enumerate(spec.worker_group_specs):
        pod_sets.append(_workers(group, (*path, "workerGroupSpecs", index)))
    is_elastic, unsupported = job.metadata.annotations.get(ELASTIC) == "true", ""
    if spec.enable_in_tree_autoscaling and not is_elastic:
        field = spelled((*path, "enableInTreeAutoscaling"))
        unsupported = f'{field}; turn it off, or annotate the job {ELASTIC}: "true"'
    if any(each.name == HEAD for each in pod_sets[1:]):
        unsupported = f"{spelled(path)}.workerGroupSpecs has a group named head; rename it"
    return JobLayout(tuple(pod_sets), unsupported=unsupported, is_elastic=is_elastic)


def _workers(group: _Workers, path: Path) -> JobPodSet:
    if group.min_replicas > group.max_replicas:
        raise BadValue("minReplicas is above maxReplicas; lower it", spelled(path))
    replicas = min(max(group.replicas, group.min_replicas), group.max_replicas)
    hosts = group.num_of_hosts
    return JobPodSet(
        group.group_name.lower(),
        group.template,
        0 if group.suspend else replicas * hosts,
        labels={GROUP: group.group_name, NODE_TYPE: "worker"},
        rank=((REPLICA_INDEX, hosts), (HOST_INDEX, 1)) if hosts > 1 else ((REPLICA_INDEX, 1),),
        path=(*path, "template"),
    )


def _as_scaled(job: ApiObject, layout: JobLayout, name: object, lookup: Lookup) -> JobLayout:
    """Take an elastic job's counts from its RayCluster, which is what the autoscaler edits."""
    if not layout.is_elastic or not isinstance(name, str):
        return layout
    if (cluster := lookup(RayCluster, name, job.metadata.namespace)) is None:
        return layout
    counts = {each.name: each.count for each in _lay_out_cluster(cluster, lookup).pod_sets}
    scaled = (replace(each, count=counts.get(each.name, each.count)) for each in layout.pod_sets)
    return replace(layout, pod_sets=tuple(scaled))


def _lay_out_cluster(job: ApiObject, lookup: Lookup) -> JobLayout:
    return _cluster(job, fields_of(job)["spec"], ("spec",))


def _lay_out_service(job: ApiObject, lookup: Lookup) -> JobLayout:
    fields, path = fields_of(job), ("spec", "rayClusterConfig")
    name = at(fields, "status", "activeServiceStatus", "rayClusterName")
    return _as_scaled(job, _cluster(job, at(fields, *path), path), name, lookup)


def _lay_out_job(job: ApiObject, lookup: Lookup) -> JobLayout:
    fields = fields_of(job)
    with in_field("spec"):
        spec = from_dict(RayJobSpec, fields["spec"])
    if spec.suspend and not spec.shutdown_after_job_finishes:
        raise BadValue("only with shutdownAfterJobFinishes; set that to true", "spec.suspend")
    if spec.cluster_selector:
        layout = JobLayout(is_exempt=True, may_suspend=False)
    elif spec.ray_cluster_spec is None:
        raise BadValue("there is no rayClusterSpec and no clusterSelector; add one", "spec")
    else:
        layout = _cluster(job, spec.ray_cluster_spec, ("spec", "rayClusterSpec"))
        layout = _as_scaled(job, layout, at(fields, "status", "rayClusterName"), lookup)
        if not spec.shutdown_after_job_finishes:
            unsupported = "spec.shutdownAfterJobFinishes is not true; set it"
            layout = replace(layout, unsupported=unsupported, may_suspend=False)
    pod_sets = layout.pod_sets
    if spec.submission_mode == "K8sJobMode":
        pod_sets += (_submitter(job, spec, pod_sets),)
    elif spec.submission_mode == "SidecarMode" and pod_sets:
        head = replace(pod_sets[0], template=with_sidecar_submitter(pod_sets[0].template))
        pod_sets = (head, *pod_sets[1:])
    return replace(layout, pod_sets=pod_sets)


def _submitter(job: ApiObject, spec: RayJobSpec, others: tuple[JobPodSet, ...]) -> JobPodSet:
    labels = {"batch.kubernetes.io/job-name": job.metadata.name}
    if (template := spec.submitter_pod_template) is not None:
        return JobPodSet(SUBMITTER, template, 1, labels, path=("spec", "submitterPodTemplate"))
    image = at(others[0].template, "spec", "containers", 0, "image") if others else None
    container = {"name": "ray-job-submitter", "image": image or "rayproject/ray"}
    pod = {"containers": [container | {"resources": _OF_SUBMITTER}], "restartPolicy": "Never"}
    return JobPodSet(SUBMITTER, {"spec": pod}, 1, labels)


def _judge(fields: Json) -> JobEnd | None:
    status = fields["status"]
    if status.get("jobDeploymentStatus") not in ("Complete", "Failed", "ValidationFailed"):
        return None
    return JobEnd(status.get("jobStatus") == "SUCCEEDED", str(status.get("message") or ""))


RAY_CLUSTER = JobKind(RayCluster, _lay_out_cluster, "ray.io/raycluster", ("spec", "suspend"))
RAY_JOB = JobKind(
    RayJob, _lay_out_job, "ray.io/rayjob", ("spec", "suspend"), _judge, reads=(RayCluster,)
)
RAY_SERVICE = JobKind(
    RayService,
    _lay_out_service,
    "ray.io/rayservice",
    ("spec", "rayClusterConfig", "suspend"),
    reads=(RayCluster,),
)
