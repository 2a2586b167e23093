"""The objects of the input that would matter in a cluster, and that the simulation cannot play."""

from collections.abc import Iterable

from moorage.kube import kueue
from moorage.kube.controllers import ReplicationController
from moorage.kube.karpenter import SHAPES, NodePool
from moorage.kube.meta import Json, Kind
from moorage.simulation.merging import dig

_POLICIES = {
    ("", "ReplicationController"): "make no pods",
    ("", "ResourceQuota"): "are not enforced",
    ("admissionregistration.k8s.io", "MutatingAdmissionPolicy"): "change no objects",
    ("admissionregistration.k8s.io", "MutatingWebhookConfiguration"): "change no objects",
    ("admissionregistration.k8s.io", "ValidatingAdmissionPolicy"): "refuse no objects",
    ("autoscaling", "HorizontalPodAutoscaler"): "change no replica counts",
    ("autoscaling.k8s.io", "VerticalPodAutoscaler"): "change no requests",
    ("keda.sh", "ScaledObject"): "change no replica counts",
    ("kueue.x-k8s.io", "MultiKueueConfig"): "send no jobs elsewhere",
    ("kyverno.io", "ClusterPolicy"): "are not enforced",
    ("config.koordinator.sh", "ClusterColocationProfile"): "change no pods",
    ("scheduling.run.ai", "Queue"): "of scheduling.run.ai are not enforced",
    ("scheduling.sigs.k8s.io", "ElasticQuota"): "are not enforced",
    ("scheduling.x-k8s.io", "ElasticQuota"): "are not enforced",
}
_AS_QUEUES = "state the quota in ClusterQueues"
_OF_OTHER_SCHEDULERS = {
    ("kueue.x-k8s.io", "MultiKueueConfig"): "keep Kueue for the queues that use it",
    ("scheduling.run.ai", "Queue"): _AS_QUEUES,
    ("scheduling.sigs.k8s.io", "ElasticQuota"): _AS_QUEUES,
    ("scheduling.x-k8s.io", "ElasticQuota"): _AS_QUEUES,
}
"""The policies that a cluster loses too, with the remedy. The rest have their own controllers."""
_NO_JOBS = ("ControllerRevision", "CustomResourceDefinition", "ConfigMap", "Secret", "Service")
_DEEPEST_TEMPLATE = 12


def unhonoured_policy(kind: Kind) -> str:
    """Say what objects of this kind fail to do here; empty for most kinds."""
    if (failure := _POLICIES.get((kind.group, kind.name))) is None:
        return ""
    return f"{kind.name.replace('Policy', 'Policie')}s {failure}"


def unplayed_policy(kind: Kind, body: Json) -> str:
    """Say what an object would do in a cluster and does not in a simulation, if anything."""
    if kind is NodePool.KIND and dig(body, "metadata", "annotations", SHAPES) is None:
        return f"NodePools add no nodes unless they have {SHAPES}"
    return unhonoured_policy(kind)


def lost_policy(kind: Kind) -> str:
    """Say what objects of this kind fail to do in a cluster that moorage schedules, if anything."""
    remedy = _OF_OTHER_SCHEDULERS.get((kind.group, kind.name))
    return f"{unhonoured_policy(kind)}; {remedy}" if remedy else ""


def is_unknown_job(kind: Kind, body: Json) -> bool:
    """Whether an object of a kind that is not played has a pod template or a queue label."""
    if kind is ReplicationController.KIND:
        return dig(body, "spec", "replicas") != 0 and _has_containers(body.get("spec"))
    if kind.plural or kind.name in _NO_JOBS:
        return False
    is_queued = dig(body, "metadata", "labels", kueue.QUEUE_NAME) is not None
    return is_queued or _has_containers(body.get("spec"))


def owners_in(bodies: Iterable[Json]) -> set[tuple[str, str, str]]:
    """Return the kind, namespace and name of each object that owns one of these."""
    found = set()
    for body in bodies:
        owners = dig(body, "metadata", "ownerReferences")
        namespace = str(dig(body, "metadata", "namespace") or "default")
        for each in owners if isinstance(owners, list) else ():
            found.add((str(dig(each, "kind")), namespace, str(dig(each, "name"))))
    return found


def _has_containers(value: object, depth: int = 0) -> bool:
    if isinstance(value, dict):
        containers = value.get("containers")
        if isinstance(containers, list) and any(isinstance(each, dict) for each in containers):
            return True
        value = list(value.values())
    if not isinstance(value, list) or depth >= _DEEPEST_TEMPLATE:
        return False
    return any(_has_containers(each, depth + 1) for each in value)
