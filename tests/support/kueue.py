"""Terse builders of Kueue's objects. Keywords that a builder does not name go into `spec`."""

from tests.support import builders as b

K = "kueue.x-k8s.io/"
V2, V1 = f"{K}v1beta2", f"{K}v1beta1"
ATOMIC = "best-effort-atomic-scale-up.autoscaling.x-k8s.io"
GATE = [{"name": f"{K}admission"}]


def flavor(name="std", annotations=None, **spec):
    return b.manifest(V2, "ResourceFlavor", name, annotations=annotations, spec=spec)


def group(resource="cpu", **flavors):
    """Each flavor's value is its nominal quota, or (nominal, borrowing limit, lending limit)."""
    fields = ("nominalQuota", "borrowingLimit", "lendingLimit")

    def quota(given):
        values = given if isinstance(given, tuple) else (given,)
        return {field: v for field, v in zip(fields, values, strict=False) if v is not None}

    return {
        "coveredResources": [resource],
        "flavors": [
            {"name": name, "resources": [{"name": resource, **quota(given)}]}
            for name, given in flavors.items()
        ],
    }


def queue(name="team", cpu=None, *, groups=None, cohort=None, version=V2, **spec):
    """A ClusterQueue, and a LocalQueue of the same name in `default`."""
    spec = {"namespaceSelector": {}, "resourceGroups": groups or [group(std=cpu)], **spec}
    if cohort:
        spec["cohortName" if version == V2 else "cohort"] = cohort
    return [
        b.manifest(version, "ClusterQueue", name, spec=spec),
        b.manifest(version, "LocalQueue", name, namespace="default", spec={"clusterQueue": name}),
    ]


def cohort(name, cpu=None, **spec):
    groups = {} if cpu is None else {"resourceGroups": [group(std=cpu)]}
    return b.manifest(V2, "Cohort", name, spec=groups | spec)


def priority_class(name, value):
    return b.manifest(V2, "WorkloadPriorityClass", name, value=value)


def at(when, obj, annotation="arrives-after"):
    meta = obj["metadata"]
    annotations = {**meta.get("annotations", {}), f"moorage.dev/{annotation}": when}
    return {**obj, "metadata": {**meta, "annotations": annotations}} if when else obj


def until(when, obj):
    return at(when, obj, "deleted-after")


def pod_set(name="main", count=1, min_count=None, **template):
    least = {"minCount": min_count} if min_count else {}
    return {"name": name, "count": count, "template": b.template(**template), **least}


def workload(name, cpu=1, *, queue="team", count=1, priority=0, after=None, sets=None, **spec):
    pod_sets = sets or [pod_set(count=count, cpu=cpu)]
    spec = {"queueName": queue, "priority": priority, "podSets": pod_sets, **spec}
    return at(after, b.manifest(V2, "Workload", name, namespace="default", spec=spec))


def job(name, cpu=1, *, queue="team", priority=None, after=None, marks=None, notes=None, **rest):
    """`marks` and `notes` are the Job's own labels and annotations, less Kueue's prefix."""
    built = b.job(name, **{"cpu": cpu, "suspend": True, "labels": {"app": name}, **rest})
    marks = {
        "queue-name": queue,
        **({"priority-class": priority} if priority else {}),
        **(marks or {}),
    }
    built["metadata"] |= {"labels": _prefixed(marks), "annotations": _prefixed(notes or {})}
    return at(after, built)


def pod(name, cpu=1, *, queue="team", gated=True, after=None, marks=None, notes=None, **rest):
    labels = _prefixed({"queue-name": queue, **(marks or {})})
    gates = {"schedulingGates": GATE} if gated else {}
    return at(
        after,
        b.pod(name, cpu=cpu, labels=labels, annotations=_prefixed(notes or {}), **gates, **rest),
    )


def member(name, cpu=1, *, of="group", total=2, notes=None, **rest):
    notes = {"pod-group-total-count": str(total), **(notes or {})}
    return pod(name, cpu, marks={"pod-group-name": of}, notes=notes, **rest)


def check(name="budget"):
    """One that another controller answers."""
    active = {
        "type": "Active",
        "status": "True",
        "reason": "Active",
        "message": "",
        "lastTransitionTime": "2030-01-01T00:00:00Z",
    }
    spec = {"controllerName": "example.com/budget"}
    return b.manifest(V2, "AdmissionCheck", name, spec=spec, status={"conditions": [active]})


def provisioning_check(class_name, name="capacity", **config):
    config = {"provisioningClassName": class_name, **config}
    parameters = {"apiGroup": K[:-1], "kind": "ProvisioningRequestConfig", "name": name}
    spec = {"controllerName": f"{K}provisioning-request", "parameters": parameters}
    return [
        b.manifest(V2, "ProvisioningRequestConfig", name, spec=config),
        b.manifest(V2, "AdmissionCheck", name, spec=spec),
    ]


def burst_group(most=4, boot=None, stock=None):
    """An empty group of 4-CPU nodes with the label `pool=burst`."""
    size = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-"
    capacity = "capacity.cluster-autoscaler.kubernetes.io/"
    given = {
        f"{size}min-size": 0,
        f"{size}max-size": most,
        f"{capacity}cpu": 4,
        f"{capacity}memory": "16Gi",
        f"{capacity}labels": "pool=burst",
        "moorage.dev/boot-time": boot,
        "moorage.dev/stock": stock,
    }
    infrastructure = {"apiGroup": "infrastructure.cluster.x-k8s.io", "kind": "Vm", "name": "burst"}
    machine = {
        "clusterName": "main",
        "bootstrap": {"dataSecretName": "join"},
        "infrastructureRef": infrastructure,
    }
    return b.manifest(
        "cluster.x-k8s.io/v1beta2",
        "MachineDeployment",
        "burst",
        namespace="default",
        annotations={key: str(value) for key, value in given.items() if value is not None},
        spec={"clusterName": "main", "replicas": 0, "selector": {}, "template": {"spec": machine}},
    )


def checked_by(name, **rule):
    return {"admissionChecksStrategy": {"admissionChecks": [{"name": name, **rule}]}}


def configuration(version="v1beta2", **fields):
    return {"apiVersion": f"config.{K}{version}", "kind": "Configuration", **fields}


def _prefixed(values):
    return {K + key: value for key, value in values.items()}
