"""What the API server, its admission plugins and CRD schemas fill in.

To default another kind, add a line to `DEFAULTS`.
"""

from collections.abc import Callable
from typing import Any, Protocol

from moorage.cluster.clock import Clock
from moorage.kube import kueue
from moorage.kube.device_claims import ADMIN_ACCESS, ResourceClaim, ResourceClaimTemplate
from moorage.kube.encode import to_json
from moorage.kube.errors import shown
from moorage.kube.extended_resources import TolerationPlugin, is_extended, toleration_of
from moorage.kube.job_failure import NO_LIMIT
from moorage.kube.meta import Json, Kind
from moorage.kube.node import Namespace, Node
from moorage.kube.pod import DEFAULT_GRACE_SECONDS, DEFAULT_SCHEDULER, Pod
from moorage.kube.pod_defaults import LimitRange, RuntimeClass
from moorage.kube.policy import SYSTEM_PRIORITIES, PriorityClass
from moorage.kube.reservation import DEFAULT_TTL, Reservation
from moorage.kube.storage import PersistentVolumeClaim, StorageClass, default_class
from moorage.kube.times import format_time
from moorage.kube.workload import MAIN, Workload
from moorage.simulation import pod_status
from moorage.simulation.claim_rules import asks_for_admin_access, defaulted_claim_spec
from moorage.simulation.kinds import (
    DEPLOYMENT,
    JOB,
    REPLICA_SET,
    STATEFUL_SET,
)
from moorage.simulation.merging import dig, filled, merged
from moorage.simulation.shelf import Shelf

_POD_SPEC = {
    "restartPolicy": "Always",
    "schedulerName": DEFAULT_SCHEDULER,
    "terminationGracePeriodSeconds": DEFAULT_GRACE_SECONDS,
}
_CLUSTER_QUEUE_SPEC = {
    "queueingStrategy": "BestEffortFIFO",
    "stopPolicy": "None",
    "flavorFungibility": {"whenCanBorrow": "MayStopSearch", "whenCanPreempt": "TryNextFlavor"},
    "preemption": {
        "withinClusterQueue": "Never",
        "reclaimWithinCohort": "Never",
        "borrowWithinCohort": {"policy": "Never"},
    },
}
_RETRY_STRATEGY = {"backoffLimitCount": 3, "backoffBaseSeconds": 60, "backoffMaxSeconds": 1800}


class Surroundings(Protocol):
    """What defaulting may use of the server."""

    clock: Clock
    priorities_seen: dict[str, int]
    toleration_plugin: TolerationPlugin

    def shelf(self, kind: Kind) -> Shelf[Any]: ...

    def note(self, message: str) -> None: ...


Default = Callable[[Json, Surroundings], Json]
"""Returns the body with its defaults and leaves the given one as it is. A body with no
`resourceVersion` is new to the cluster; any other has been through admission before."""


def constants(defaults: Json) -> Default:
    """Fills in whatever is absent, as a CRD's schema does."""
    return lambda body, _: filled(body, defaults)


def _namespace(body: Json, _: Surroundings) -> Json:
    labels = {"kubernetes.io/metadata.name": body["metadata"]["name"]}
    return merged(body, {"metadata": {"labels": labels}})


def _node(body: Json, server: Surroundings) -> Json:
    status = body.get("status", {})
    if "pods" not in (status.get("allocatable") or status.get("capacity", ())):
        server.note('a Node with no pods in status.allocatable takes none; add pods: "110"')
    if "allocatable" in status or "capacity" not in status:
        return body
    return {**body, "status": {**status, "allocatable": status["capacity"]}}


def _job(body: Json, _: Surroundings) -> Json:
    spec = {"parallelism": 1, "backoffLimit": 6, "completionMode": "NonIndexed", "suspend": False}
    if "backoffLimitPerIndex" in body.get("spec", {}):
        spec["backoffLimit"] = NO_LIMIT
    if "parallelism" not in body.get("spec", {}):
        spec["completions"] = 1
    return filled(body, {"spec": spec})


def _workload(body: Json, _: Surroundings) -> Json:
    spec = body.get("spec", {})
    pod_sets = [{"name": MAIN, "count": 1, **each} for each in spec.get("podSets", ())]
    return {**body, "spec": {"active": True, **spec, "podSets": pod_sets}}


def _reservation(body: Json, _: Surroundings) -> Json:
    spec: Json = {"ttl": DEFAULT_TTL, "allocateOnce": True}
    if "preAllocationPolicy" in body.get("spec", {}):
        spec["preAllocationPolicy"] = {"mode": "Default", "enableMultiple": False}
    return filled(body, {"spec": spec, "status": {"phase": "Pending"}})


def _claim(body: Json, server: Surroundings) -> Json:
    if "storageClassName" in body.get("spec", {}) or dig(body, "spec", "volumeName"):
        return body
    name = default_class(each.view for each in server.shelf(StorageClass.KIND))
    return body if name is None else filled(body, {"spec": {"storageClassName": name}})


def _resource_claim(body: Json, server: Surroundings) -> Json:
    spec = _claim_spec(body.get("spec", {}), body["metadata"], server)
    return {**body, "spec": spec, "status": body.get("status", {})}


def _resource_claim_template(body: Json, server: Surroundings) -> Json:
    spec = _claim_spec(dig(body, "spec", "spec") or {}, body["metadata"], server)
    return {**body, "spec": {**body.get("spec", {}), "spec": spec}}


def _claim_spec(spec: Json, meta: Json, server: Surroundings) -> Json:
    if "resourceVersion" not in meta and asks_for_admin_access(spec):
        namespace = server.shelf(Namespace.KIND).get(meta["namespace"])
        if namespace is None or namespace.view.metadata.labels.get(ADMIN_ACCESS) != "true":
            server.note(
                f"a cluster refuses adminAccess in namespace {meta['namespace']}; "
                f'give it the label {ADMIN_ACCESS}: "true"'
            )
    return defaulted_claim_spec(spec)


def _pod(body: Json, server: Surroundings) -> Json:
    spec = dict(body.get("spec", {}))
    for field, value in _POD_SPEC.items():
        if spec.get(field, "") == "":
            spec[field] = value
    is_new = "resourceVersion" not in body["metadata"]
    ranges = _container_ranges(body["metadata"]["namespace"], server) if is_new else []
    for field in ("containers", "initContainers"):
        if field in spec:
            defaulted = [_container(each, ranges) for each in spec[field]]
            # Replicas may share the list, so one that gained nothing is kept.
            spec[field] = spec[field] if defaulted == spec[field] else defaulted
    if "priority" not in spec:
        _add_priority(spec, server)
    elif "priorityClassName" in spec:
        server.priorities_seen[spec["priorityClassName"]] = spec["priority"]
    if is_new and server.toleration_plugin.is_on:
        _tolerate_extended_resources(spec)
    if is_new and spec.get("runtimeClassName"):
        _add_runtime_class(spec, server)
    return {**body, "spec": spec, "status": _pod_status(body, spec, server.clock.now)}


def _container_ranges(namespace: str, server: Surroundings) -> list[Json]:
    return [
        limit
        for each in server.shelf(LimitRange.KIND)
        if each.view.metadata.namespace == namespace
        for limit in dig(each.body, "spec", "limits") or ()
        if limit.get("type") == "Container"
    ]


def _container(container: Json, ranges: list[Json]) -> Json:
    resources = container.get("resources", {})
    if not ranges and "limits" not in resources:
        return container
    limits = resources.get("limits", {})
    if not ranges and resources.get("requests", {}).keys() >= limits.keys():
        return container
    requests = {**limits, **resources.get("requests", {})}
    for each in ranges:
        default_limits = {**each.get("max", {}), **each.get("default", {})}
        limits = {**default_limits, **limits}
        requests = {
            **each.get("min", {}),
            **default_limits,
            **each.get("defaultRequest", {}),
            **requests,
        }
    present = {name: each for name, each in (("limits", limits), ("requests", requests)) if each}
    return {**container, "resources": {**resources, **present}}


def _add_priority(spec: Json, server: Surroundings) -> None:
    classes, name = server.shelf(PriorityClass.KIND), spec.get("priorityClassName")
    found = classes.get(name) if name else None
    if classes and not name:
        defaults = (each for each in classes if each.view.global_default)
        found = min(defaults, key=lambda each: each.view.value, default=None)
    if found is not None:
        spec["priorityClassName"], spec["priority"] = found.view.metadata.name, found.view.value
        spec.setdefault("preemptionPolicy", found.view.preemption_policy or "PreemptLowerPriority")
    elif not name:
        spec["priority"] = 0
    elif (known := SYSTEM_PRIORITIES.get(name, server.priorities_seen.get(name))) is not None:
        spec["priority"] = known
    else:
        # A dump seldom includes the classes, so this is no reason to stop.
        spec["priority"] = 0
        server.note(f"PriorityClass {shown(name)} is not in the input, so its pods get priority 0")


def _tolerate_extended_resources(spec: Json) -> None:
    containers = (*spec.get("containers", ()), *spec.get("initContainers", ()))
    names = {name for each in containers for name in dig(each, "resources", "requests") or ()}
    own = spec.get("tolerations", [])
    added = [to_json(toleration_of(name)) for name in sorted(names) if is_extended(name)]
    if more := [each for each in added if each not in own]:
        spec["tolerations"] = [*own, *more]


def _add_runtime_class(spec: Json, server: Surroundings) -> None:
    found = server.shelf(RuntimeClass.KIND).get(spec["runtimeClassName"])
    if found is None:
        name = shown(spec["runtimeClassName"])
        server.note(f"RuntimeClass {name} is not in the input, so its pods get no overhead")
        return
    if overhead := dig(found.body, "overhead", "podFixed"):
        spec.setdefault("overhead", overhead)
    if selector := dig(found.body, "scheduling", "nodeSelector"):
        spec["nodeSelector"] = {**selector, **spec.get("nodeSelector", {})}
    if tolerations := dig(found.body, "scheduling", "tolerations"):
        own = spec.get("tolerations", [])
        spec["tolerations"] = [*own, *(each for each in tolerations if each not in own)]


def _pod_status(body: Json, spec: Json, now: float) -> Json:
    status: Json = body.get("status", {})
    phase = status.get("phase")
    if spec.get("nodeName"):
        if not phase:
            return pod_status.running(status, now)
        is_dated = "startTime" in status or phase in ("Succeeded", "Failed")
        return status if is_dated else {**status, "startTime": format_time(now)}
    if phase:
        return status
    fresh = pod_status.gated(now) if spec.get("schedulingGates") else pod_status.PENDING
    return filled(status, fresh) if status else fresh


DEFAULTS: dict[Kind, Default] = {
    Namespace.KIND: _namespace,
    Node.KIND: _node,
    Pod.KIND: _pod,
    PersistentVolumeClaim.KIND: _claim,
    ResourceClaim.KIND: _resource_claim,
    ResourceClaimTemplate.KIND: _resource_claim_template,
    DEPLOYMENT: constants({"spec": {"replicas": 1}}),
    REPLICA_SET: constants({"spec": {"replicas": 1}}),
    STATEFUL_SET: constants({"spec": {"replicas": 1}}),
    JOB: _job,
    Reservation.KIND: _reservation,
    kueue.ClusterQueue.KIND: constants({"spec": _CLUSTER_QUEUE_SPEC}),
    kueue.LocalQueue.KIND: constants({"spec": {"stopPolicy": "None"}}),
    kueue.ProvisioningRequestConfig.KIND: constants({"spec": {"retryStrategy": _RETRY_STRATEGY}}),
    Workload.KIND: _workload,
}

READ_BY_DEFAULTS = (
    Namespace.KIND,
    PriorityClass.KIND,
    StorageClass.KIND,
    LimitRange.KIND,
    RuntimeClass.KIND,
)
"""Of objects that arrive together, these are stored first."""
