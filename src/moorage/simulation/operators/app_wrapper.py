"""AppWrapper's operator."""

from moorage.job_kinds.app_wrapper import AppWrapperSpec
from moorage.job_kinds.paths import overlaid
from moorage.kube.conditions import Condition
from moorage.kube.controllers import Deployment, ReplicaSet, StatefulSet
from moorage.kube.decode import from_dict
from moorage.kube.job import Job
from moorage.kube.meta import Json, Kind
from moorage.kube.pod import Pod
from moorage.kube.pod_group import PluginsGroup, VolcanoGroup
from moorage.kube.storage import PersistentVolumeClaim
from moorage.simulation.kinds import kind_of
from moorage.simulation.merging import dig, without
from moorage.simulation.operators.pods import labelled
from moorage.simulation.operators.scene import Child, Scene, phase_of, true_condition

_WITH_TEMPLATE = (Job.KIND, Deployment.KIND, ReplicaSet.KIND, StatefulSet.KIND)
_WITHOUT_PODS = (PersistentVolumeClaim.KIND, PluginsGroup.KIND, VolcanoGroup.KIND)
CHILD_KINDS = (Pod.KIND, *_WITH_TEMPLATE, *_WITHOUT_PODS)
"""What any player makes, beside jobs. Other wrapped objects have no bearing on scheduling."""


def play_app_wrapper(scene: Scene) -> None:
    if scene.has_ended:
        return
    if scene.is_suspended:
        _withdraw(scene, "Suspended")
        return
    ends = []
    for index, each in enumerate(from_dict(AppWrapperSpec, scene.spec).components):
        kind = kind_of(each.template, scene.job_kinds)
        name = dig(each.template, "metadata", "name") or f"{scene.name}-{index}"
        if kind not in CHILD_KINDS and not kind.is_operated:
            if each.pod_sets:
                scene.obstacle = f"it wraps a {kind.name}, which no JobKind describes; add one"
            continue
        if (child := scene.child(kind, name)) is None:
            scene.create(kind, name, _component(scene, kind, each.template))
        if kind not in _WITHOUT_PODS:
            ends.append(child and _has_succeeded(scene, child))
    if False in ends:
        _withdraw(scene, "Failed")
        return
    scene.report({"phase": "Succeeded" if ends and all(ends) else "Running"})
    scene.set_condition(Condition("ResourcesDeployed", "True", "Resuming", "they are made"))


def _withdraw(scene: Scene, phase: str) -> None:
    scene.delete(*scene.children.values())
    scene.report({"phase": phase})
    scene.set_condition(Condition("ResourcesDeployed", "False", phase, "they are deleted"))


def _component(scene: Scene, kind: Kind, template: Json) -> Json:
    mark = labelled({"workload.codeflare.dev/appwrapper": scene.name})
    added = mark | ({"spec": {"template": mark}} if kind in _WITH_TEMPLATE else {})
    return dict(overlaid(without(template, ("status",)), added))


def _has_succeeded(scene: Scene, child: Child) -> bool | None:
    """`None` while the wrapped object has not ended."""
    if child.kind is Pod.KIND:
        is_stopped = child.view.metadata.deletion_timestamp is not None
        return None if is_stopped else {"Succeeded": True, "Failed": False}.get(phase_of(child))
    if child.kind is Job.KIND:
        ends = (end for end in ("Complete", "Failed") if true_condition(child, end))
        return next((end == "Complete" for end in ends), None)
    kind = scene.job_kinds.of(child.kind) if child.kind.is_operated else None
    verdict = kind.verdict(child.view) if kind else None
    return verdict.has_succeeded if verdict else None
