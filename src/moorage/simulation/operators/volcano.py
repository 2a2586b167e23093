"""Volcano's controller of its own kind of Job."""

from functools import partial
from itertools import starmap

from moorage.job_kinds import volcano
from moorage.job_kinds.paths import at, overlaid
from moorage.kube.encode import to_json
from moorage.kube.meta import Json
from moorage.kube.pod_group import PartitionPolicy, VolcanoGroup
from moorage.simulation.merging import dig
from moorage.simulation.operators import pods
from moorage.simulation.operators.scene import (
    Child,
    Scene,
    number_at,
)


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
