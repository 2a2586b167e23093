"""Kubeflow's Training Operator and MPI Operator."""

from functools import partial

from moorage.job_kinds import JobPodSet
from moorage.job_kinds.kubeflow import LABEL
from moorage.job_kinds.paths import at, overlaid
from moorage.kube.conditions import Condition
from moorage.kube.job import Job
from moorage.kube.meta import Json
from moorage.kube.pod_group import PluginsGroup, VolcanoGroup
from moorage.kube.times import format_time
from moorage.simulation.merging import dig
from moorage.simulation.operators import pods
from moorage.simulation.operators.scene import Child, Scene, number_at, true_condition

_LEADS = ("chief", "master")


def play_training_job(scene: Scene) -> None:
    if scene.has_ended or _rests(scene):
        _clean_up(scene)
        return
    members = pods.members(scene)
    _report_counts(scene, members)
    if end := _end_of(scene, members):
        _finish(scene, end)
        return
    mark = _gang_mark(scene)
    if "annotations" in mark.get("metadata", ()) and pods.awaits_volcano(scene, scene.name):
        return
    for each in scene.layout.pod_sets:
        _fill(scene, each, members[each.name], mark)
    _show_running(scene, any(pods.count_in(each, "Running") for each in members.values()))


def play_mpi_job(scene: Scene) -> None:
    launcher = scene.child(Job.KIND, f"{scene.name}-launcher")
    if scene.has_ended or _rests(scene):
        if launcher and not scene.has_ended:
            scene.patch(launcher, {"spec": {"suspend": True}})
        _clean_up(scene)
        return
    members = pods.members(scene)
    _report_counts(scene, members)
    for theirs, ours in (("Complete", "Succeeded"), ("Failed", "Failed")):
        if true_condition(launcher, theirs):
            _finish(scene, Condition(ours, "True", f"MPIJob{ours}", f"its launcher is {theirs}"))
            return
    mark, are_up = _gang_mark(scene), True
    first, *workers = scene.layout.pod_sets
    for each in workers:
        _fill(scene, each, members[each.name], mark)
        are_up = pods.count_in(members[each.name], "Running", "Succeeded") >= each.count
    if launcher is not None:
        scene.patch(launcher, {"spec": {"suspend": False}})
        active = number_at(launcher.body, "status", "active")
        scene.report({"replicaStatuses": {"Launcher": {"active": active or None}}})
        _show_running(scene, are_up and number_at(launcher.body, "status", "ready") > 0)
    elif members[first.name]:
        return  # The first version of MPIJob has its launcher as a pod.
    elif are_up or scene.spec.get("launcherCreationPolicy") != "WaitForWorkersReady":
        template = overlaid(first.template, _added(scene, first, mark))
        if template["spec"]["restartPolicy"] == "Always":
            template = overlaid(template, {"spec": {"restartPolicy": "OnFailure"}})
        limit = {"backoffLimit": dig(scene.spec, "runPolicy", "backoffLimit")}
        job = pods.labelled({f"{LABEL}job-name": scene.name}) | {"spec": {"template": template}}
        scene.create(Job.KIND, f"{scene.name}-launcher", overlaid(job, {"spec": limit}))


def _rests(scene: Scene) -> bool:
    """Write whether the job is suspended, and return that."""
    scene.set_condition(Condition("Created", "True", f"{scene.job.KIND.name}Created", "created"))
    scene.show_suspension()
    if scene.is_suspended:
        _show_running(scene, False)
        _report_counts(scene, {each.name: [] for each in scene.layout.pod_sets})
    elif "startTime" not in scene.status:
        scene.report({"startTime": format_time(scene.now)})
    return scene.is_suspended


def _clean_up(scene: Scene) -> None:
    policy = dig(scene.spec, "runPolicy", "cleanPodPolicy") or "None"
    is_stopped = scene.is_suspended and not scene.has_ended
    if is_stopped or policy != "None":
        pods.stop_pods(scene, keeps_finished=policy == "Running" and not is_stopped)
        pods.drop_groups(scene)


def _finish(scene: Scene, end: Condition) -> None:
    _show_running(scene, False)
    scene.set_condition(end)
    scene.report({"completionTime": format_time(scene.now)})


def _show_running(scene: Scene, is_running: bool) -> None:
    reason = f"{scene.job.KIND.name}{'Running' if is_running else 'Stopped'}"
    scene.set_condition(Condition("Running", str(is_running), reason, reason))


def _report_counts(scene: Scene, members: dict[str, list[Child]]) -> None:
    for each in scene.layout.pod_sets:
        phases = {"active": "Running", "succeeded": "Succeeded", "failed": "Failed"}
        counts = {key: pods.count_in(members[each.name], it) or None for key, it in phases.items()}
        scene.report({"replicaStatuses": {str(each.path[-2]): counts}})


def _end_of(scene: Scene, members: dict[str, list[Child]]) -> Condition | None:
    kind, pod_sets = scene.job.KIND.name, scene.layout.pod_sets
    for each in pod_sets:
        if pods.count_in(members[each.name], "Failed") and _restart_policy(scene, each) == "Never":
            return Condition("Failed", "True", f"{kind}Failed", f"a {each.name} has failed")
    deciding = [each for each in pod_sets if each.name in _LEADS and each.count]
    deciding = deciding or [each for each in pod_sets if each.name == "worker" and each.count]
    if deciding and pods.count_in(members[deciding[0].name], "Succeeded") >= deciding[0].count:
        return Condition("Succeeded", "True", f"{kind}Succeeded", f"{kind} has completed")
    return None


def _restart_policy(scene: Scene, pod_set: JobPodSet) -> str:
    usual = "OnFailure" if scene.job.KIND.name in ("PyTorchJob", "PaddleJob") else "Never"
    return str(at(scene.stored.body, *pod_set.path[:-1], "restartPolicy") or usual)


def _gang_mark(scene: Scene) -> Json:
    policy = dig(scene.spec, "runPolicy", "schedulingPolicy")
    least, queue = number_at(policy, "minAvailable"), dig(policy, "queue")
    # These two fields mean something only to an operator that makes PodGroups.
    asked = VolcanoGroup if queue else PluginsGroup if least else None
    if (type_ := pods.group_type_for(scene) or asked) is None:
        return {}
    least = least or sum(each.count for each in scene.layout.pod_sets)
    priority = dig(policy, "priorityClass")
    return pods.keep_group(scene, type_, scene.name, least, queue=queue, priorityClassName=priority)


def _added(scene: Scene, pod_set: JobPodSet, mark: Json) -> Json:
    labels = {f"{LABEL}job-name": scene.name, f"{LABEL}replica-type": pod_set.name}
    policy = _restart_policy(scene, pod_set).replace("ExitCode", "Never")
    own = pods.labelled({**labels, **pod_set.labels}) | {"spec": {"restartPolicy": policy}}
    return dict(overlaid(own, mark))


def _fill(scene: Scene, pod_set: JobPodSet, members: list[Child], mark: Json) -> None:
    name_of = partial("{}-{}-{}".format, scene.name, pod_set.name)
    pods.fill(scene, pod_set, members, name_of, _added(scene, pod_set, mark))
