"""The nodes and pending pods that the benchmarks place, valid for a real API server too."""

from collections.abc import Callable

from moorage.kube.meta import Json

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
ZONES = 10
PODS_PER_APP = 100


def nodes(count: int) -> list[Json]:
    """Ready nodes of 32 CPUs and 128 GiB, dealt out over ten zones."""
    return [_node(f"node-{index:05}", f"zone-{index % ZONES}") for index in range(count)]


def identical(count: int) -> list[Json]:
    return [_pod(index) for index in range(count)]


def different(count: int) -> list[Json]:
    """No two pods have the same size. Ten of the largest still fit on a node."""
    return [
        _pod(index, cpu=f"{100 + index * 37 % 1901}m", memory=f"{128 + index * 101 % 3989}Mi")
        for index in range(count)
    ]


def spread(count: int) -> list[Json]:
    """Apps of 100 pods, each of which must stay even over the zones."""

    def rule(app: Json) -> Json:
        constraint = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
        return {"topologySpreadConstraints": [{**constraint, "labelSelector": app}]}

    return _apps(count, rule)


def anti_affinity(count: int) -> list[Json]:
    """Apps of 100 pods, no two of which may share a node."""

    def rule(app: Json) -> Json:
        terms = [{"topologyKey": HOSTNAME, "labelSelector": app}]
        required = {"requiredDuringSchedulingIgnoredDuringExecution": terms}
        return {"affinity": {"podAntiAffinity": required}}

    return _apps(count, rule)


LOADS: dict[str, Callable[[int], list[Json]]] = {
    "identical": identical,
    "different": different,
    "spread": spread,
    "anti-affinity": anti_affinity,
}


def _apps(count: int, rule: Callable[[Json], Json]) -> list[Json]:
    pods = identical(count)
    for index, pod in enumerate(pods):
        labels = {"app": f"app-{index // PODS_PER_APP}"}
        pod["metadata"]["labels"] = labels
        pod["spec"] |= rule({"matchLabels": dict(labels)})
    return pods


def _node(name: str, zone: str) -> Json:
    room = {"cpu": "32", "memory": "128Gi", "pods": "110"}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {HOSTNAME: name, ZONE: zone}},
        "status": {
            "allocatable": room,
            "capacity": dict(room),
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def _pod(index: int, cpu: str = "500m", memory: str = "1Gi") -> Json:
    resources = {"requests": {"cpu": cpu, "memory": memory}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": f"pod-{index:06}", "namespace": "default"},
        "spec": {"containers": [{"name": "main", "image": "app:1", "resources": resources}]},
    }
