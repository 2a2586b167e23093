"""The operators of LeaderWorkerSet, SparkApplication, Volcano's Job, and a user's own kind."""

from dataclasses import replace
from functools import partial
from itertools import starmap

from moorage.job_kinds import JobPodSet, serving, volcano
from moorage.job_kinds.paths import at, nested, overlaid
from moorage.kube.conditions import Condition
from moorage.kube.controllers import StatefulSet
from moorage.kube.decode import from_dict
from moorage.kube.encode import to_json
from moorage.kube.meta import Json
from moorage.kube.pod import Pod
from moorage.kube.pod_group import PartitionPolicy, VolcanoGroup
from moorage.simulation.merging import dig
from moorage.simulation.operators import pods
from moorage.simulation.operators.scene import (
    SPARK_APP,
    Child,
    Scene,
    is_leaving,
    number_at,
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


def play_spark_application(scene: Scene) -> None:
    if scene.has_ended or scene.is_suspended:
        pods.stop_pods(scene, keeps_finished=scene.has_ended)
        if not scene.has_ended:
            scene.report({"applicationState": {"state": "SUSPENDED"}})
        return
    members, (driver, executor) = pods.members(scene), scene.layout.pod_sets
    phase = next(map(phase_of, members[driver.name]), "")
    states = {"Succeeded": "COMPLETED", "Failed": "FAILED", "Running": "RUNNING"}
    scene.report({"applicationState": {"state": states.get(phase, "SUBMITTED")}})
    if phase in ("Succeeded", "Failed"):
        return
    own = pods.labelled({SPARK_APP: scene.name}) | {"spec": {"restartPolicy": "Never"}}
    pods.fill(scene, driver, members[driver.name], lambda _: f"{scene.name}-driver", own)
    wanted = executor if phase == "Running" else replace(executor, count=0)
    name = f"{scene.name}-exec"
    pods.fill(scene, wanted, members[executor.name], lambda rank: f"{name}-{rank + 1}", own)


def play_volcano_job(scene: Scene) -> None:
    if scene.has_ended:
        pods.stop_pods(scene, keeps_finished=True)
        pods.drop_groups(scene)
        return
    spec, members, pod_sets = scene.spec, pods.members(scene), scene.layout.pod_sets
    tasks = {each.name: at(scene.stored.body, *each.path[:-1]) for each in pod_sets}
    policies = {e.name: volcano.task_topology(scene.job, e).partition_policy for e in pod_sets}
    partitioned = {name: policy for name, policy in policies.items() if policy}
    fewest = {name: e.min_partitions * e.partition_size for name, e in partitioned.items()}
    leasts = (
        number_at(tasks[each.name], "minAvailable") or fewest.get(each.name) or each.count
        for each in pod_sets
    )
    least = number_at(spec, "minAvailable") or sum(leasts)
    phase = _volcano_phase(scene, members, tasks, least)
    scene.report({"state": {"phase": phase}, "minAvailable": least})
    if phase in ("Completed", "Failed"):
        return
    made = (each.view.metadata.name for each in scene.all_of(VolcanoGroup.KIND))
    name = next(made, f"{scene.name}-{scene.job.metadata.uid}")
    given = {"queue": spec.get("queue") or "default"}
    given["priorityClassName"] = spec.get("priorityClassName")
    given["networkTopology"] = spec.get("networkTopology")
    given["subGroupPolicy"] = [*starmap(_sub_group_policy, partitioned.items())] or None
    mark = pods.keep_group(scene, VolcanoGroup, name, least, **given)
    if pods.awaits_volcano(scene, name):
        return
    for each in pod_sets:
        if not _are_up(scene, members, dig(tasks[each.name], "dependsOn")):
            continue
        own = pods.labelled({"volcano.sh/job-name": scene.name})
        own["metadata"]["annotations"] = {volcano.TASK: each.name}
        by_rank = partial(_partition_label, policies[each.name])
        name_of = partial("{}-{}-{}".format, scene.name, each.name)
        pods.fill(scene, each, members[each.name], name_of, overlaid(own, mark), by_rank)


def _sub_group_policy(task: str, policy: PartitionPolicy) -> Json:
    topology = policy.network_topology
    return {
        "name": task,
        "labelSelector": {"matchLabels": {volcano.TASK: task}},
        "matchLabelKeys": [volcano.PARTITION],
        "subGroupSize": policy.partition_size,
        "minSubGroups": policy.min_partitions,
    } | ({"networkTopology": to_json(topology)} if topology else {})


def _partition_label(policy: PartitionPolicy | None, rank: int) -> dict[str, str]:
    return {volcano.PARTITION: str(rank // policy.partition_size)} if policy else {}


def _volcano_phase(
    scene: Scene, members: dict[str, list[Child]], tasks: dict[str, Json], least: int
) -> str:
    everyone = [pod for each in members.values() for pod in each]
    for each in scene.layout.pod_sets:
        is_done = each.count and pods.count_in(members[each.name], "Succeeded") >= each.count
        if is_done and (_ends_with(tasks[each.name]) or _ends_with(scene.spec)):
            return "Completed"
    total = sum(each.count for each in scene.layout.pod_sets)
    if total and pods.count_in(everyone, "Succeeded", "Failed") >= total:
        return "Completed" if pods.count_in(everyone, "Succeeded") >= least else "Failed"
    return "Running" if pods.count_in(everyone, "Running", "Succeeded") >= least else "Pending"


def _ends_with(holder: Json) -> bool:
    policies = holder.get("policies")
    return isinstance(policies, list) and any(
        (dig(each, "event"), dig(each, "action")) == ("TaskCompleted", "CompleteJob")
        for each in policies
    )


def _are_up(scene: Scene, members: dict[str, list[Child]], depends_on: object) -> bool:
    names = dig(depends_on, "name")
    states = [
        pods.count_in(members[each.name], "Running", "Succeeded") >= each.count
        for each in scene.layout.pod_sets
        if isinstance(names, list) and each.name in names
    ]
    return any(states) if states and dig(depends_on, "iteration") == "any" else all(states)


def play_described(scene: Scene) -> None:
    """Make the pods of a user's kind, which succeeds when all of them have."""
    if scene.has_ended or scene.is_suspended:
        pods.stop_pods(scene, keeps_finished=scene.has_ended)
        return
    everyone, done = scene.all_of(Pod.KIND), 0
    for each in scene.layout.pod_sets:
        prefix = f"{scene.name}-{each.name}-"
        # With no pod label, only its name tells a pod's set.
        is_told = bool(each.labels) or len(scene.layout.pod_sets) == 1
        own = [
            pod
            for pod in everyone
            if not is_leaving(pod)
            and each.labels.items() <= pod.view.metadata.labels.items()
            and (is_told or pod.view.metadata.name.removeprefix(prefix).isdecimal())
        ]
        pods.fill(scene, each, own, partial("{}{}".format, prefix), {})
        done += min(each.count, pods.count_in(own, "Succeeded"))
    end = scene.job_kinds.described[scene.job.KIND].succeeded
    if end is not None and 0 < done == sum(each.count for each in scene.layout.pod_sets):
        if end.condition:
            scene.set_condition(Condition(end.condition, "True", "PodsSucceeded", "all succeeded"))
        elif steps := tuple(end.path.split("."))[1:]:
            scene.report(nested(steps, end.among[0]))
