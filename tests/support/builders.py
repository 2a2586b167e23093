"""Terse builders of manifests, as plain dictionaries.

Keywords that a builder does not name go into the object's `spec` as they are, so they are spelled
as in Kubernetes: `pod("a", cpu=1, nodeSelector={"disk": "ssd"})`.
"""

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"


def manifest(api_version, kind, name, *, namespace=None, labels=None, annotations=None, **fields):
    metadata = _given(name=name, namespace=namespace, labels=labels, annotations=annotations)
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def namespace(name, labels=None):
    return manifest("v1", "Namespace", name, labels=labels)


def node(
    name,
    *,
    cpu=4,
    memory="16Gi",
    pods=110,
    gpus=0,
    shared_gpus=0,
    resources=None,
    zone=None,
    labels=None,
    annotations=None,
    **spec,
):
    """`gpus` can be asked for only whole; `shared_gpus` also by the share."""
    room = {"cpu": cpu, "memory": memory, "pods": pods, **(resources or {})}
    if gpus or shared_gpus:
        room["nvidia.com/gpu"] = gpus or shared_gpus
    if shared_gpus:
        room["koordinator.sh/gpu-core"] = 100 * shared_gpus
        room["koordinator.sh/gpu-memory-ratio"] = 100 * shared_gpus
    labels = {HOSTNAME: name, **({ZONE: zone} if zone else {}), **(labels or {})}
    status = {"allocatable": _quantities(room), "capacity": _quantities(room)}
    return manifest(
        "v1", "Node", name, labels=labels, annotations=annotations, spec=spec, status=status
    )


def container(
    name="main",
    *,
    image="app:1",
    cpu=None,
    memory=None,
    gpus=None,
    gpu_share=None,
    resources=None,
    host_port=None,
    **fields,
):
    """`gpu_share` is a percentage of one device."""
    asked = {"cpu": cpu, "memory": memory, "nvidia.com/gpu": gpus, "koordinator.sh/gpu": gpu_share}
    requests = _quantities(_given(**asked) | (resources or {}))
    # The API server wants a limit for whatever cannot be overcommitted.
    limits = {key: value for key, value in requests.items() if "/" in key or "hugepages" in key}
    built = {"name": name, "image": image, **fields}
    if requests:
        built["resources"] = _given(requests=requests, limits=limits or None)
    if host_port:
        built["ports"] = [{"containerPort": host_port, "hostPort": host_port}]
    return built


_OF_CONTAINER = ("image", "cpu", "memory", "gpus", "gpu_share", "resources", "host_port")


def template(*, labels=None, annotations=None, runs_for=None, on=None, **spec):
    """A pod template. It takes the keywords of `container` for its one container."""
    main = container(**{key: spec.pop(key) for key in _OF_CONTAINER if key in spec})
    if runs_for:
        annotations = {**(annotations or {}), "moorage.dev/runs-for": runs_for}
    return {
        "metadata": _given(labels=labels, annotations=annotations),
        "spec": {"containers": [main], **_given(nodeName=on), **spec},
    }


def pod(name, *, namespace="default", arrives_after=None, status=None, **rest):
    """Takes the keywords of `template`; `on` names the node that it is bound to already."""
    made = template(**rest)
    built = manifest("v1", "Pod", name, namespace=namespace, **made["metadata"], spec=made["spec"])
    if arrives_after:
        metadata = built["metadata"]
        arrival = {"moorage.dev/arrives-after": arrives_after}
        metadata["annotations"] = metadata.get("annotations", {}) | arrival
    return built | _given(status=status)


def deployment(name, *, replicas=1, namespace="default", labels=None, **rest):
    """Its pods have the label `app: NAME` unless given others."""
    labels = labels or {"app": name}
    spec = {
        "replicas": replicas,
        "selector": {"matchLabels": labels},
        "template": template(labels=labels, **rest),
    }
    return manifest("apps/v1", "Deployment", name, namespace=namespace, spec=spec)


def job(name, *, parallelism=1, completions=None, suspend=None, namespace="default", **rest):
    spec = _given(
        parallelism=parallelism,
        completions=completions or parallelism,
        suspend=suspend,
        template=template(restartPolicy="Never", **rest),
    )
    return manifest("batch/v1", "Job", name, namespace=namespace, spec=spec)


def scheduler_configuration(strategy, **profile):
    """One profile, with this `scoringStrategy` for NodeResourcesFit."""
    fit = {"name": "NodeResourcesFit", "args": {"scoringStrategy": strategy}}
    return {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "profiles": [{"schedulerName": "default-scheduler", "pluginConfig": [fit], **profile}],
    }


def taint(key, value="", effect="NoSchedule"):
    return {"key": key, "value": value, "effect": effect}


def affinity(labels, key=HOSTNAME):
    return {"podAffinity": _required(labels, key)}


def anti_affinity(labels, key=HOSTNAME):
    return {"podAntiAffinity": _required(labels, key)}


def spread(labels, key=ZONE, max_skew=1, when="DoNotSchedule", **fields):
    return {
        "maxSkew": max_skew,
        "topologyKey": key,
        "whenUnsatisfiable": when,
        "labelSelector": {"matchLabels": labels},
        **fields,
    }


def _required(labels, key):
    term = {"labelSelector": {"matchLabels": labels}, "topologyKey": key}
    return {"requiredDuringSchedulingIgnoredDuringExecution": [term]}


def _quantities(amounts):
    return {name: str(amount) for name, amount in amounts.items()}


def _given(**fields):
    return {key: value for key, value in fields.items() if value is not None}
