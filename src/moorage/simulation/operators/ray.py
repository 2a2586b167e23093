"""KubeRay."""

from functools import partial

from moorage.job_kinds import ray
from moorage.job_kinds.paths import overlaid
from moorage.kube.conditions import Condition
from moorage.kube.decode import from_dict
from moorage.kube.job import Job
from moorage.kube.job_objects import RayCluster
from moorage.kube.meta import Json
from moorage.kube.pod_group import PluginsGroup, VolcanoGroup
from moorage.kube.times import format_time, parse_time
from moorage.simulation.annotations import DELETED_AFTER
from moorage.simulation.merging import dig, filled, without
from moorage.simulation.operators import pods
from moorage.simulation.operators.scene import Child, Scene, true_condition

_HEAD_ENDED = "HeadPodCompleted"
"""A real head never ends. A played one does by `runs-for`, and this condition tells its RayJob."""
_VOLCANO_QUEUE = "volcano.sh/queue-name"


def play_cluster(scene: Scene) -> None:
    if scene.is_suspended:
        pods.stop_pods(scene)
        pods.drop_groups(scene)
        scene.report({"state": "suspended", "readyWorkerReplicas": None})
        return
    members, mark = pods.members(scene), _gang_mark(scene)
    head, *groups = scene.layout.pod_sets
    own = overlaid(mark, pods.labelled({"ray.io/cluster": scene.name}))
    of_head = overlaid(own, pods.labelled({ray.GROUP: "headgroup"}))
    name = f"{scene.name}-head"
    pods.fill(scene, head, members[head.name], lambda _: name, of_head, keeps_names=False)
    for each in groups:
        name_of = partial("{}-{}-worker-{}".format, scene.name, each.name)
        pods.fill(scene, each, members[each.name], name_of, own, keeps_names=False)
    up = {name: pods.count_in(each, "Running", "Succeeded") for name, each in members.items()}
    is_ready = all(up[each.name] >= each.count for each in scene.layout.pod_sets)
    workers = sum(up[each.name] for each in groups)
    scene.report({"state": "ready" if is_ready else None, "readyWorkerReplicas": workers or None})
    if pods.count_in(members[head.name], "Succeeded"):
        scene.set_condition(Condition(_HEAD_ENDED, "True", "PodCompleted", "the head has ended"))


def _gang_mark(scene: Scene) -> Json:
    labels, type_ = scene.job.metadata.labels, pods.group_type_for(scene)
    if _VOLCANO_QUEUE in labels or labels.get("ray.io/scheduler-name") == pods.VOLCANO:
        type_ = VolcanoGroup
    elif "ray.io/gang-scheduling-enabled" in labels:
        type_ = type_ or PluginsGroup
    if type_ is None:
        return {}
    owner, least = scene.job.metadata.controller, sum(e.count for e in scene.layout.pod_sets)
    name, scheduler = scene.name, pods.PLUGINS_SCHEDULER
    if type_ is VolcanoGroup:
        name, scheduler = f"ray-{owner.name if owner else name}-pg", pods.VOLCANO
    mark = pods.keep_group(scene, type_, name, least, queue=labels.get(_VOLCANO_QUEUE))
    return mark | {"spec": {"schedulerName": scheduler}}


def play_job(scene: Scene) -> None:
    spec = from_dict(ray.RayJobSpec, scene.spec)
    cluster = next(iter(scene.all_of(RayCluster.KIND)), None)
    submitter = scene.child(Job.KIND, scene.name)
    if scene.has_ended:
        _shut_down(scene, spec, cluster)
    elif scene.is_suspended:
        scene.delete(cluster, submitter)
        cleared = dict.fromkeys(("jobStatus", "rayClusterName", "rayClusterStatus"))
        scene.report({"jobDeploymentStatus": "Suspended", **cleared})
    elif true_condition(submitter, "Failed"):
        _finish(scene, "Failed", "FAILED")
    elif true_condition(submitter, "Complete"):
        _finish(scene, "Complete", "SUCCEEDED")
    elif true_condition(cluster, _HEAD_ENDED):
        _finish(scene, "Complete", "SUCCEEDED")
        scene.delete(submitter)
    elif not spec.cluster_selector and cluster is None:
        given = spec.ray_cluster_spec or {}
        if spec.submission_mode == "SidecarMode":
            head = ray.with_sidecar_submitter(given["headGroupSpec"]["template"])
            given = {**given, "headGroupSpec": {**given["headGroupSpec"], "template": head}}
        name = _make_cluster(scene, scene.status.get("rayClusterName"), given)
        scene.report({"jobDeploymentStatus": "Initializing", "rayClusterName": name})
    elif cluster is None or dig(cluster.body, "status", "state") == "ready":
        scene.report({"jobDeploymentStatus": "Running", "jobStatus": "RUNNING"})
        scene.report({"rayClusterStatus": {"state": "ready"}})
        if submitter is None and spec.submission_mode == "K8sJobMode":
            template = filled(
                scene.layout.pod_sets[-1].template, {"spec": {"restartPolicy": "Never"}}
            )
            scene.create(Job.KIND, scene.name, {"spec": {"backoffLimit": 2, "template": template}})


def _finish(scene: Scene, deployment: str, job: str) -> None:
    ended = format_time(scene.now)
    scene.report({"jobDeploymentStatus": deployment, "jobStatus": job, "endTime": ended})


def _shut_down(scene: Scene, spec: ray.RayJobSpec, cluster: Child | None) -> None:
    if cluster is not None and spec.shutdown_after_job_finishes:
        ended = scene.status.get("endTime")
        due = parse_time(str(ended)) + spec.ttl_seconds_after_finished if ended else scene.now
        if due > scene.now:
            scene.wake_at = due
        else:
            scene.delete(cluster)


def _make_cluster(scene: Scene, recorded: object, spec: Json) -> str:
    name, meta = str(recorded or f"{scene.name}-raycluster"), scene.job.metadata
    metadata = {"labels": meta.labels, "annotations": without(meta.annotations, (DELETED_AFTER,))}
    scene.create(RayCluster.KIND, name, {"metadata": metadata, "spec": spec})
    return name


def play_service(scene: Scene) -> None:
    given, generation = scene.spec["rayClusterConfig"], scene.job.metadata.generation
    recorded = dig(scene.status, "activeServiceStatus", "rayClusterName")
    if not (clusters := scene.all_of(RayCluster.KIND)):
        name = _make_cluster(scene, recorded, given)
        scene.report({"activeServiceStatus": {"rayClusterName": name}})
    elif scene.status.get("observedGeneration", generation) != generation:
        for each in clusters:
            scene.patch(each, {"spec": {**given, "suspend": scene.is_suspended}})
    is_ready = any(dig(each.body, "status", "state") == "ready" for each in clusters)
    scene.report({"observedGeneration": generation})
    scene.set_condition(Condition("Ready", str(is_ready), "RayCluster", "as its RayCluster is"))
