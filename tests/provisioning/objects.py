"""Builders of node groups and requests, valid under upstream's CRDs too."""

from tests.support import builders as b

CHECK = "check-capacity.autoscaling.x-k8s.io"
ATOMIC = "best-effort-atomic-scale-up.autoscaling.x-k8s.io"
CONSUME = "autoscaling.x-k8s.io/consume-provisioning-request"
GROUP_LABEL = "cluster.x-k8s.io/deployment-name"
CAPACITY = "capacity.cluster-autoscaler.kubernetes.io/"
SIZE = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-"
REQUEST = "ProvisioningRequest"


def group(
    name="pool",
    *,
    replicas=0,
    least=0,
    most=10,
    cpu=4,
    memory="16Gi",
    boot=None,
    stock=None,
    kind="MachineDeployment",
    cluster="main",
    annotations=None,
    **capacity,
):
    """Other keywords are capacity annotations: `labels="pool=gpu"`, `gpu_count=8`."""
    capacity |= {"cpu": cpu, "memory": memory}
    given = {
        f"{SIZE}min-size": least,
        f"{SIZE}max-size": most,
        "moorage.dev/boot-time": boot,
        "moorage.dev/stock": stock,
        **{CAPACITY + key.replace("_", "-"): value for key, value in capacity.items()},
        **(annotations or {}),
    }
    infrastructure = {"apiGroup": "infrastructure.cluster.x-k8s.io", "name": name}
    machine = {
        "clusterName": cluster,
        "bootstrap": {"dataSecretName": "join"},
        "infrastructureRef": infrastructure | {"kind": "DockerMachineTemplate"},
    }
    spec = {"clusterName": cluster, "replicas": replicas, "template": {"spec": machine}}
    if kind == "MachineDeployment":
        spec["selector"] = {"matchLabels": {GROUP_LABEL: name}}
    written = {key: str(value) for key, value in given.items() if value is not None}
    return b.manifest("cluster.x-k8s.io/v1beta2", kind, name, annotations=written, spec=spec)


def member(name, of="pool", labels=None, **rest):
    return b.node(name, labels={GROUP_LABEL: of, **(labels or {})}, **rest)


def pod_template(name="worker", **rest):
    return b.manifest("v1", "PodTemplate", name, template=b.template(**rest))


def request(name="batch", class_name=ATOMIC, *, parameters=None, status=None, **counts):
    """Other keywords are pod sets: `worker=3`."""
    pod_sets = [{"podTemplateRef": {"name": key}, "count": count} for key, count in counts.items()]
    spec = {"provisioningClassName": class_name, "podSets": pod_sets}
    spec |= {"parameters": parameters} if parameters else {}
    built = b.manifest("autoscaling.x-k8s.io/v1", REQUEST, name, spec=spec)
    return built | ({"status": status} if status else {})


def consumer(name, of="batch", **rest):
    return b.pod(name, annotations={CONSUME: of}, **rest)


def daemon_set(name="agent", **rest):
    labels = {"daemon": name}
    spec = {"selector": {"matchLabels": labels}, "template": b.template(labels=labels, **rest)}
    return b.manifest("apps/v1", "DaemonSet", name, spec=spec)


def settings(**fields):
    return {"apiVersion": "moorage.dev/v1alpha1", "kind": "ProvisioningConfiguration", **fields}


def timed(body, *, arrives=None, deleted=None):
    times = {"moorage.dev/arrives-after": arrives, "moorage.dev/deleted-after": deleted}
    annotations = body["metadata"].get("annotations", {}) | {k: v for k, v in times.items() if v}
    return {**body, "metadata": {**body["metadata"], "annotations": annotations}}


def condition(type_, reason, at="2030-01-01T00:00:00Z", status="True"):
    return {"type": type_, "status": status, "reason": reason, "lastTransitionTime": at}
