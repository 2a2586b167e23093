"""What a job may ask of its operator that no player does."""

from collections.abc import Iterator

from moorage.job_kinds import JobKind
from moorage.kube.meta import Json
from moorage.simulation.merging import dig

_OWN_MANAGERS = (
    "jobset.sigs.k8s.io/jobset-controller",
    "trainer.kubeflow.org/trainjob-controller",
    "kubeflow.org/training-operator",
    "kubeflow.org/mpi-operator",
    "ray.io/kuberay-operator",
    "workload.codeflare.dev/appwrapper-controller",
)
_OF_RAY = ("", "rayClusterSpec.", "rayClusterConfig.")
_FIELDS = {
    "jobset.x-k8s.io": ("failurePolicy.rules", "volumeClaimPolicies"),
    "trainer.kubeflow.org": ("activeDeadlineSeconds",),
    "kubeflow.org": ("elasticPolicy", "runPolicy.activeDeadlineSeconds", "successPolicy"),
    "ray.io": (
        *(f"{each}enableInTreeAutoscaling" for each in _OF_RAY),
        *("activeDeadlineSeconds", "backoffLimit", "deletionStrategy"),
    ),
    "leaderworkerset.x-k8s.io": (
        "leaderWorkerTemplate.subGroupPolicy",
        "leaderWorkerTemplate.volumeClaimTemplates",
    ),
    "sparkoperator.k8s.io": ("dynamicAllocation.enabled", "batchScheduler"),
    "batch.volcano.sh": ("minSuccess",),
}


def other_manager(spec: Json) -> str:
    """Say who makes the job's pods, if its own operator does not."""
    manager = spec.get("managedBy") or dig(spec, "runPolicy", "managedBy")
    if not manager or manager in _OWN_MANAGERS:
        return ""
    return f"it is managed by {manager}, which is not played; remove managedBy"


def unplayed_fields(kind: JobKind, body: Json) -> Iterator[str]:
    group = kind.object_type.KIND.group
    for path in _FIELDS.get(group, ()):
        if dig(body, "spec", *path.split(".")):
            yield f"spec.{path} of a {kind.title} is not played"
    for key in dig(body, "metadata", "annotations") or ():
        if key.endswith("exclusive-topology"):
            yield f"the annotation {key} is not played, so unqueued pods may share domains"
    policies = dig(body, "spec", "policies") if group == "batch.volcano.sh" else None
    if isinstance(policies, list) and any(dig(p, "action") != "CompleteJob" for p in policies):
        yield f"of the policies of a {kind.title}, only CompleteJob is played"
