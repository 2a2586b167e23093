"""What each feature may do in a cluster. The sandbox's roles and the Helm chart's come from here.

Resources are written as kubectl writes them: `jobs.batch`, `pods/binding`, `jobs.batch/status`.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from moorage.kube import job_objects, kinds
from moorage.kube.meta import Json, Kind

READ = "get list watch"
ALWAYS_ON = ("scheduling", "reservations")
LEASE_NAMESPACE = "default"

IF_ALLOWED = frozenset(
    (
        "jobs.batch",
        "daemonsets.apps",
        "workloads.scheduling.k8s.io",
        "volumeattachments.storage.k8s.io",
        "devices.scheduling.koordinator.sh",
        "clusters.cluster.x-k8s.io",
        "topologies.kueue.x-k8s.io",
        "topologies.kai.scheduler",
        "hypernodes.topology.volcano.sh",
        "clusternetworktopologies.scheduling.koordinator.sh",
        "queues.scheduling.volcano.sh",
        "deviceclasses.resource.k8s.io",
        "devicetaintrules.resource.k8s.io",
        "resourceclaims.resource.k8s.io",
        "resourceclaimtemplates.resource.k8s.io",
        "resourceslices.resource.k8s.io",
    )
)
"""Always read, but done without if a role lacks them and no feature that is on lists them."""

_CRDS = "customresourcedefinitions.apiextensions.k8s.io"
_COHORT_STATUS = "cohorts.kueue.x-k8s.io/status"
_WEBHOOKS = [
    f"{each}webhookconfigurations.admissionregistration.k8s.io"
    for each in ("mutating", "validating")
]
_OF_OPERATORS = {
    each.KIND.resource: READ if each.KIND.name.endswith("Runtime") else f"{READ} patch"
    for each in job_objects.TYPES
}
_TO_ALLOCATE = {
    # A claim is made, and owned by the pod, for an extended resource that devices stand behind.
    "resourceclaims.resource.k8s.io": "create patch delete",
    "pods/finalizers": "update",
    "resourceclaims.resource.k8s.io/status": "patch",
    # From Kubernetes 1.36 a write of `allocation` or `reservedFor` needs this too.
    "resourceclaims.resource.k8s.io/binding": "patch",
}
DISPENSABLE = frozenset([_CRDS, *_WEBHOOKS, *_OF_OPERATORS, _COHORT_STATUS, *_TO_ALLOCATE])
"""`run` starts without these. The first show a CRD's removal and Kueue's leftovers best."""

_OF_KARPENTER = {
    "nodepools.karpenter.sh": READ,
    "nodeclaims.karpenter.sh": f"{READ} create delete",
}
_FOR_DRAINING = {"pods/eviction": "create", "reservations.scheduling.koordinator.sh": "create"}
_IF_USED = {"provisioning": _OF_KARPENTER | _FOR_DRAINING}
"""The grants that a feature starts without, as only some of its users need them."""

FEATURES: dict[str, dict[str, str]] = {
    "scheduling": {
        "pods/binding": "create",
        "pods/status": "patch",
        "pods": "delete",
        "podgroups.scheduling.godel.kubewharf.io/status": "patch",
        "podgroups.scheduling.x-k8s.io/status": "patch",
        "podgroups.scheduling.k8s.io/status": "patch",
        # For a gang's planned start.
        "podgroups.scheduling.godel.kubewharf.io": "patch",
        "podgroups.scheduling.x-k8s.io": "patch",
        "podgroups.scheduling.k8s.io": "patch",
        # These two have no status subresource.
        "podgroups.scheduling.volcano.sh": "patch",
        "podgroups.scheduling.sigs.k8s.io": "patch",
        "persistentvolumes": "patch",
        "persistentvolumeclaims": "patch",
        **_TO_ALLOCATE,
        "events.events.k8s.io": "create",
    },
    "reservations": {
        "reservations.scheduling.koordinator.sh": "patch delete",
        "reservations.scheduling.koordinator.sh/status": "patch",
        "pods": "patch",
    },
    "provisioning": {
        _CRDS: "get",
        "provisioningrequests.autoscaling.x-k8s.io": f"{READ} delete",
        "provisioningrequests.autoscaling.x-k8s.io/status": "patch",
        "podtemplates": READ,
        "daemonsets.apps": READ,
        "configmaps": READ,
        "nodes": "patch",
        "machinedeployments.cluster.x-k8s.io": READ,
        "machinedeployments.cluster.x-k8s.io/scale": "patch",
        "machinepools.cluster.x-k8s.io": READ,
        "machinepools.cluster.x-k8s.io/scale": "patch",
        # Each cloud has its own kind of machine template.
        "*.infrastructure.cluster.x-k8s.io": "get",
        "machinesets.cluster.x-k8s.io": READ,
        "machines.cluster.x-k8s.io": f"{READ} patch",
        **_IF_USED["provisioning"],
    },
    "guards": {"nodes": "patch"},
    "queueing": {
        _CRDS: "get",
        **dict.fromkeys(_WEBHOOKS, "list"),
        "resourceflavors.kueue.x-k8s.io": f"{READ} patch",
        "workloadpriorityclasses.kueue.x-k8s.io": READ,
        "provisioningrequestconfigs.kueue.x-k8s.io": READ,
        "cohorts.kueue.x-k8s.io": READ,
        _COHORT_STATUS: "patch",
        "admissionchecks.kueue.x-k8s.io": f"{READ} patch",
        "admissionchecks.kueue.x-k8s.io/status": "patch",
        "clusterqueues.kueue.x-k8s.io": f"{READ} patch",
        "clusterqueues.kueue.x-k8s.io/status": "patch",
        "localqueues.kueue.x-k8s.io": READ,
        "localqueues.kueue.x-k8s.io/status": "patch",
        "workloads.kueue.x-k8s.io": f"{READ} create patch delete",
        "workloads.kueue.x-k8s.io/status": "patch",
        "jobs.batch": f"{READ} patch",
        "jobs.batch/status": "patch",
        **_OF_OPERATORS,
        "deployments.apps": READ,
        "pods": "patch delete",
        "podtemplates": f"{READ} create delete",
        "provisioningrequests.autoscaling.x-k8s.io": f"{READ} create delete",
    },
    "descheduling": {
        _CRDS: "get",
        "pods": "delete",
        "pods/eviction": "create",
        "deployments.apps": READ,
        "podmigrationjobs.scheduling.koordinator.sh": f"{READ} create patch delete",
        "podmigrationjobs.scheduling.koordinator.sh/status": "patch",
        "reservations.scheduling.koordinator.sh": "create patch delete",
        "nodemetrics.slo.koordinator.sh": READ,
        "nodes.metrics.k8s.io": READ,
        "pods.metrics.k8s.io": READ,
    },
}
"""Each feature's verbs by resource.

Every kind in `kinds.TYPES` may be read, unless only optional features list it with `READ`.
"""


def rules(enabled: Iterable[str] = ()) -> list[Json]:
    """The ClusterRole of `run`, with these optional features on."""
    return _as_rules(_grants(enabled))


def needed_rules(enabled: Iterable[str] = ()) -> list[Json]:
    """The part of `rules` without which `run` does not start."""
    grants = [{k: v for k, v in _common_reads().items() if k not in IF_ALLOWED}]
    for name in {*ALWAYS_ON, *enabled}:
        grants.append({k: v for k, v in FEATURES[name].items() if k not in _IF_USED.get(name, ())})
    return _as_rules({k: v for k, v in each.items() if k not in DISPENSABLE} for each in grants)


def may_be_denied(kind: Kind) -> bool:
    """Whether moorage goes on without a kind that its role does not let it read."""
    return kind.is_operated or kind.resource in IF_ALLOWED or kind.resource in _OF_KARPENTER


def readable(enabled: Iterable[str]) -> set[str]:
    """The resources that the engine reads, with these optional features on."""
    return {name for each in _grants(enabled) for name, verbs in each.items() if READ in verbs}


def optional_rules() -> dict[str, list[Json]]:
    """What each optional feature adds to `rules()`."""
    return {name: _as_rules([each]) for name, each in FEATURES.items() if name not in ALWAYS_ON}


def shadow_rules() -> list[Json]:
    """The ClusterRole of `run --shadow`, `explain` and `simulate --from-cluster`."""
    return _as_rules([{each.KIND.resource: READ for each in kinds.TYPES}])


def lease_rules() -> list[Json]:
    """The Role for leader election, in the Lease's namespace."""
    return _as_rules([{"leases.coordination.k8s.io": "create get update"}])


def _grants(enabled: Iterable[str]) -> list[dict[str, str]]:
    return [_common_reads(), *(FEATURES[name] for name in {*ALWAYS_ON, *enabled})]


def _common_reads() -> dict[str, str]:
    optional = {
        resource
        for name, grants in FEATURES.items()
        for resource, verbs in grants.items()
        if name not in ALWAYS_ON and READ in verbs and resource not in IF_ALLOWED
    }
    resources = (each.KIND.resource for each in kinds.TYPES)
    return {resource: READ for resource in resources if resource not in optional}


def _as_rules(grants: Iterable[Mapping[str, str]]) -> list[Json]:
    verbs_of: dict[str, set[str]] = defaultdict(set)
    for each in grants:
        for resource, verbs in each.items():
            verbs_of[resource].update(verbs.split())
    only_named = {each.KIND.resource: each.KIND.only_named for each in kinds.TYPES}
    alike: dict[tuple[str, tuple[str, ...], str], list[str]] = defaultdict(list)
    for resource, allowed in verbs_of.items():
        qualified, slash, subresource = resource.partition("/")
        plural, _, group = qualified.partition(".")
        name = only_named.get(resource, "")
        alike[group, tuple(sorted(allowed)), name].append(plural + slash + subresource)
    return [
        {"apiGroups": [group], "resources": sorted(resources), "verbs": list(verbs)}
        | ({"resourceNames": [name]} if name else {})
        for (group, verbs, name), resources in sorted(alike.items())
    ]
