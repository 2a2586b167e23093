"""The JSON that queueing writes: a new Workload, and what admission adds to its pods."""

from collections.abc import Callable, Mapping

from msgspec.structs import replace

from moorage.cluster import Cluster
from moorage.cluster.store import Store
from moorage.kube import kueue
from moorage.kube.encode import to_json
from moorage.kube.errors import BadValue, shown
from moorage.kube.kueue import ResourceFlavor, WorkloadPriorityClass
from moorage.kube.meta import ApiObject, Json, Ref
from moorage.kube.pod import ClaimVolume, Pod, Volume
from moorage.kube.policy import SYSTEM_PRIORITIES, PriorityClass
from moorage.kube.taints import Toleration
from moorage.kube.topology import OF_WHOLE_JOB, with_request
from moorage.kube.workload import PodSetUpdate, Workload, class_fields
from moorage.queueing.workloads.state import WorkloadState

WORKLOAD = f"{kueue.GROUP}/workload"
GIVEN_LIMIT = "moorage.dev/given-time-limit-v1"
"""On a Workload, the seconds that its queue's default put into its spec."""
_LONGEST_LABEL = 63
_REQUIRED = ("whenUnsatisfiable", "preference")
"""The fields of a pod that Kueue's CRD requires even when they have their default value."""
_KEYS_IN_POD: dict[str, Callable[[Json], object]] = {
    "hostAliases": lambda alias: alias.get("ip"),
    "imagePullSecrets": lambda secret: secret.get("name", ""),
}
_KEYS_IN_CONTAINER: dict[str, Callable[[Json], object]] = {
    "env": lambda variable: variable.get("name"),
    "ports": lambda port: (
        port.get("containerPort") or port.get("hostPort"),
        port.get("protocol") or "TCP",
    ),
}


def without_finalizer(name: str, of: ApiObject) -> Json | None:
    finalizers = of.metadata.finalizers
    kept = [each for each in finalizers if each != name]
    return {"metadata": {"finalizers": kept or None}} if name in finalizers else None


def owner_reference(to: Ref, version: str = "", *, is_controller: bool = True) -> Json:
    reference: Json = {"apiVersion": version or to.kind.api_version(), "kind": to.kind.name}
    return (
        reference
        | {"name": to.name, "uid": to.uid}
        | ({"controller": True} if is_controller else {})
    )


def whole_number(values: Mapping[str, str], key: str) -> int | None:
    """Read a label or annotation that must be 1 or more. Raises `BadValue`."""
    text = values.get(key)
    if text is None:
        return None
    if not (text.isascii() and text.isdecimal() and len(text) <= 10 and 0 < int(text) < 2**31):
        raise BadValue(f"{shown(text)} is not a number above 0; write one, in quotes", key)
    return int(text)


def given_limit(workload: Workload) -> int | None:
    """Return the Workload's time limit if that is its queue's default, and not its own."""
    limit = workload.spec.maximum_execution_time_seconds
    return limit if limit and workload.metadata.annotations.get(GIVEN_LIMIT) == str(limit) else None


def workload_spec(
    store: Store,
    labels: Mapping[str, str],
    pod_class: str,
    version: str,
    default: PriorityClass | None = None,
) -> Json:
    """Return the spec, less its pod sets, that an owner's labels ask for. Raises `BadValue`."""
    spec: Json = {"queueName": labels[kueue.QUEUE_NAME], "priority": 0}
    if not spec["queueName"]:
        del spec["queueName"]  # Kueue's CRD refuses an empty name.
    if seconds := whole_number(labels, kueue.MAX_EXEC_TIME):
        spec["maximumExecutionTimeSeconds"] = seconds
    if name := labels.get(kueue.PRIORITY_CLASS):
        if (own := store[WorkloadPriorityClass].get(name)) is None:
            raise BadValue(f"there is no WorkloadPriorityClass {shown(name)}; create it")
        return spec | {"priority": own.value} | class_fields(version, "WorkloadPriorityClass", name)
    found = store[PriorityClass].get(pod_class) if pod_class else default
    if found is None and not pod_class:
        return spec
    value = found.value if found else SYSTEM_PRIORITIES.get(pod_class)
    if value is None:
        raise BadValue(f"there is no PriorityClass {shown(pod_class)}; create it")
    name = found.metadata.name if found else pod_class
    return spec | {"priority": value} | class_fields(version, "PriorityClass", name)


def workload_body(of: ApiObject, version: str, metadata: Json, spec: Json) -> Json:
    inherited = {
        key: value
        for key, value in of.metadata.annotations.items()
        if key.startswith(kueue.PROVISIONING_PARAMETER) or key in (kueue.GATED_BY, *OF_WHOLE_JOB)
    }
    metadata = metadata | {
        "namespace": of.metadata.namespace,
        "finalizers": [kueue.RESOURCE_IN_USE],
    }
    if inherited:
        metadata["annotations"] = inherited | metadata.get("annotations", {})
    spec = spec | {"podSets": list(map(with_request, spec["podSets"]))}
    return {"apiVersion": version, "kind": "Workload", "metadata": metadata, "spec": spec}


def additions(cluster: Cluster, state: WorkloadState, pod_set: str) -> PodSetUpdate:
    """Return what admission adds to the pods of a set: its flavors, and what the checks ask for."""
    assert state.quota is not None
    workload, assigned = state.workload, state.quota.pod_sets.get(pod_set)
    names = {
        kueue.POD_SET: pod_set,
        f"{kueue.GROUP}/local-queue-name": workload.spec.queue_name,
        f"{kueue.GROUP}/cluster-queue-name": state.quota.cluster_queue,
    }
    labels = {key: name for key, name in names.items() if len(name) <= _LONGEST_LABEL}
    annotations = {WORKLOAD: workload.metadata.name}
    selector: dict[str, str] = {}
    tolerations: list[Toleration] = []
    for name in dict.fromkeys(assigned.flavors.values() if assigned else ()):
        if flavor := cluster.store[ResourceFlavor].get(name):
            selector |= flavor.spec.node_labels
            tolerations += flavor.spec.tolerations
    for check in workload.status.admission_checks:
        for update in check.pod_set_updates:
            if update.name == pod_set:
                labels |= update.labels
                annotations |= update.annotations
                selector |= update.node_selector
                tolerations += update.tolerations
    return PodSetUpdate(pod_set, labels, annotations, selector, tuple(dict.fromkeys(tolerations)))


def claimed_volumes(pod: Pod) -> tuple[Volume, ...]:
    """Return the pod's volumes that have claims, with an ephemeral one's claim named outright."""
    return tuple(
        Volume(each.name, ClaimVolume(f"{pod.metadata.name}-{each.name}"))
        if each.ephemeral
        else each
        for each in pod.spec.volumes
        if each.ephemeral or each.persistent_volume_claim
    )


def pod_set_json(name: str, count: int, pod: Pod) -> Json:
    """Make a pod set of pods like this one, with all that decides where they can run."""
    spec = to_json(replace(pod.spec, volumes=claimed_volumes(pod), scheduling_gates=()), _REQUIRED)
    metadata = {"labels": dict(pod.metadata.labels), "annotations": dict(pod.metadata.annotations)}
    template = {"metadata": metadata, "spec": spec}
    return {"name": name, "count": count, "template": without_repeats(template)}


def without_repeats(template: Json) -> Json:
    """Return a pod template with the last of each entry that Kueue's CRD takes only once.

    A pod or a Job may repeat a variable, a port, a host alias or a pull secret.
    """
    if not (given := template.get("spec")):
        return template
    spec = _last_of_each(given, _KEYS_IN_POD)
    for field in ("containers", "initContainers"):
        if spec.get(field):
            spec[field] = [_last_of_each(each, _KEYS_IN_CONTAINER) for each in spec[field]]
    return template | {"spec": spec}


def _last_of_each(holder: Json, keys: Mapping[str, Callable[[Json], object]]) -> Json:
    return holder | {
        field: list({str(key(each)): each for each in entries}.values())
        for field, key in keys.items()
        if isinstance(entries := holder.get(field), list)
        and all(isinstance(each, dict) for each in entries)
    }
