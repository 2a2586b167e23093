"""Keeps a job's own pods at the counts of its pod sets, and makes its PodGroup."""

from collections.abc import Callable, Iterable, Mapping
from itertools import islice

from moorage.job_kinds import JobPodSet
from moorage.job_kinds.paths import overlaid
from moorage.kube.meta import Json
from moorage.kube.pod import Pod
from moorage.kube.pod_group import PLUGINS_NAME, VOLCANO_NAME, PluginsGroup, VolcanoGroup
from moorage.simulation.merging import dig
from moorage.simulation.operators.scene import Child, Scene, is_leaving, phase_of
from moorage.simulation.server import letters_of

VOLCANO, PLUGINS_SCHEDULER = "volcano", "scheduler-plugins-scheduler"

GroupType = type[PluginsGroup] | type[VolcanoGroup]


def members(scene: Scene) -> dict[str, list[Child]]:
    """Return the pods of each set that are not being deleted, and delete those of no set."""
    found: dict[str, list[Child]] = {each.name: [] for each in scene.layout.pod_sets}
    for pod in scene.all_of(Pod.KIND):
        if (pod_set := scene.layout.pod_set_of(pod.view.metadata.labels)) is None:
            scene.delete(pod)
        elif not is_leaving(pod):
            found[pod_set.name].append(pod)
    return found


def count_in(pods: Iterable[Child], *phases: str) -> int:
    return sum(phase_of(pod) in phases for pod in pods)


def stop_pods(scene: Scene, *, keeps_finished: bool = False) -> None:
    for pod in scene.all_of(Pod.KIND):
        if not (keeps_finished and phase_of(pod) in ("Succeeded", "Failed")):
            scene.delete(pod)


def fill(
    scene: Scene,
    pod_set: JobPodSet,
    pods: list[Child],
    name_of: Callable[[int], str],
    added: Json,
    labels_of: Callable[[int], Mapping[str, str]] = lambda _: {},
    *,
    keeps_names: bool = True,
) -> None:
    """Bring a set to its count, and replace its failed pods. `added` is laid over the template.

    `labels_of` gives a rank more labels.
    With `keeps_names` a replacement waits for its forerunner to be gone.
    """
    scene.delete(*(pod for pod in pods if phase_of(pod) == "Failed"))
    if len(pods) == pod_set.count:
        return
    ranks = [pod_set.rank_of(pod.view.metadata.labels) for pod in pods]
    ranked = sorted(zip(ranks, pods, strict=True), key=lambda pair: pair[0] or 0)
    scene.delete(*(pod for _, pod in ranked[pod_set.count :]))
    taken, names = set(ranks), {pod.view.metadata.name for pod in pods}
    free = (r for r in range(pod_set.count) if r not in taken and name_of(r) not in names)
    template = overlaid(pod_set.template, added)
    for rank in islice(free, max(0, pod_set.count - len(pods))):
        name = name_of(rank)
        while (in_the_way := scene.child(Pod.KIND, name)) and not keeps_names:
            name = f"{name_of(rank)}-{letters_of(in_the_way.view.metadata.uid.encode(), 5)}"
        if in_the_way is None:
            labels = {**pod_set.labels, **_rank_labels(pod_set, rank), **labels_of(rank)}
            metadata = overlaid(template.get("metadata") or {}, {"labels": labels})
            scene.create(Pod.KIND, name, {"metadata": metadata, "spec": template["spec"]})


def _rank_labels(pod_set: JobPodSet, rank: int) -> dict[str, str]:
    labels, rest = {}, rank + pod_set.first_rank
    for label, stride in pod_set.rank:
        labels[label], rest = str(rest // max(1, stride)), rest % max(1, stride)
    return labels


def labelled(labels: Mapping[str, str]) -> Json:
    return {"metadata": {"labels": dict(labels)}}


def group_type_for(scene: Scene) -> GroupType | None:
    """Return the PodGroup of the scheduler that the job's templates name.

    An operator's own flags are in no manifest, so that name stands for them.
    """
    names = [dig(each.template, "spec", "schedulerName") for each in scene.layout.pod_sets]
    if VOLCANO in names:
        return VolcanoGroup
    return PluginsGroup if PLUGINS_SCHEDULER in names else None


def keep_group(
    scene: Scene, type_: GroupType, name: str, least: int, **for_volcano: object
) -> Json:
    """Have a PodGroup, and return what its members' templates need."""
    spec: Json = {"minMember": least}
    if type_ is VolcanoGroup:
        spec |= {key: value for key, value in for_volcano.items() if value}
    if (group := scene.child(type_.KIND, name)) is None:
        scene.create(type_.KIND, name, {"spec": spec})
    else:
        scene.patch(group, {"spec": {"minMember": least}})
    if type_ is VolcanoGroup:
        return {"metadata": {"annotations": {VOLCANO_NAME: name}}}
    return labelled({PLUGINS_NAME: name})


def drop_groups(scene: Scene) -> None:
    scene.delete(*scene.all_of(PluginsGroup.KIND), *scene.all_of(VolcanoGroup.KIND))


def awaits_volcano(scene: Scene, name: str) -> bool:
    """Whether the job's Volcano PodGroup is still Pending, before which it gets no pods."""
    group = scene.child(VolcanoGroup.KIND, name)
    if scene.all_of(Pod.KIND) or (group and phase_of(group) not in ("", "Pending")):
        return False
    scene.obstacle = f"its operator makes no pods while the PodGroup {name} is Pending"
    return True
