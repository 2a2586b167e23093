"""The operator of a kind that a user has described in a `JobKind`."""

from functools import partial

from moorage.job_kinds.paths import nested
from moorage.kube.conditions import Condition
from moorage.kube.pod import Pod
from moorage.simulation.operators import pods
from moorage.simulation.operators.scene import (
    Scene,
    is_leaving,
)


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
