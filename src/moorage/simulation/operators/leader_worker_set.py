"""LeaderWorkerSet's operator."""

from dataclasses import replace
from functools import partial

from moorage.job_kinds import JobPodSet, serving
from moorage.job_kinds.paths import overlaid
from moorage.kube.conditions import Condition
from moorage.kube.controllers import StatefulSet
from moorage.kube.decode import from_dict
from moorage.kube.pod import Pod
from moorage.kube.pod_group import VolcanoGroup
from moorage.simulation.operators import pods
from moorage.simulation.operators.scene import (
    Child,
    Scene,
    is_leaving,
    phase_of,
)


def play_leader_worker_set(scene: Scene) -> None:
    if scene.all_of(StatefulSet.KIND):
        return  # The real operator has made these, and they make the pods.
    spec = from_dict(serving.LeaderWorkerSetSpec, scene.spec)
    groups: dict[str, list[Child]] = {str(index): [] for index in range(spec.replicas)}
    for pod in scene.all_of(Pod.KIND):
        if (group := groups.get(pod.view.metadata.labels.get(serving.GROUP_INDEX, ""))) is None:
            scene.delete(pod)
        else:
            group.append(pod)
    for index, group in groups.items():
        _keep_group(scene, spec, index, group)
    size = spec.leader_worker_template.size
    ready = sum(pods.count_in(group, "Running") >= size for group in groups.values())
    scene.report({"replicas": spec.replicas, "readyReplicas": ready})
    is_whole = str(ready == spec.replicas)
    scene.set_condition(Condition("Available", is_whole, "Groups", "whether all groups are ready"))


def _keep_group(
    scene: Scene, spec: serving.LeaderWorkerSetSpec, index: str, group: list[Child]
) -> None:
    name, shape = f"{scene.name}-{index}", spec.leader_worker_template
    has_lost_one = any(is_leaving(pod) or phase_of(pod) == "Failed" for pod in group)
    if has_lost_one and shape.restart_policy not in ("None", "Default"):
        scene.delete(*group)
        return
    staying = [pod for pod in group if not is_leaving(pod)]
    leaders = [pod for pod in staying if pod.view.metadata.labels.get(serving.WORKER_INDEX) == "0"]
    workers = [pod for pod in staying if pod.view.metadata.labels.get(serving.WORKER_INDEX) != "0"]
    leads_alone = spec.startup_policy == "LeaderReady"
    own = pods.labelled({f"{serving.LABEL}name": scene.name, serving.GROUP_INDEX: index})
    if pods.group_type_for(scene) is VolcanoGroup:
        least = 1 if leads_alone else shape.size
        own = overlaid(own, pods.keep_group(scene, VolcanoGroup, name, least))
    first, *others = scene.layout.pod_sets
    pods.fill(scene, replace(first, count=1), leaders, lambda _: name, own)
    if not leads_alone or pods.count_in(leaders, "Running", "Succeeded"):
        for each in others or [replace(first, count=shape.size - 1, first_rank=1)]:
            mine = [pod for pod in workers if _set_of(others, pod) in (None, each)]
            pods.fill(scene, each, mine, partial(_numbered, name, each.first_rank), own)


def _set_of(pod_sets: list[JobPodSet], pod: Child) -> JobPodSet | None:
    labels = pod.view.metadata.labels.items()
    return next((each for each in pod_sets if each.labels.items() <= labels), None)


def _numbered(name: str, first: int, rank: int) -> str:
    return f"{name}-{first + rank}"
