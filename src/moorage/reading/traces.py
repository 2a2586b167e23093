"""A trace's rows as Nodes and Pods."""

from moorage.kube.gpu import FULL, GPU_CORE, GPU_MEMORY_RATIO, WHOLE_GPU
from moorage.kube.meta import Json
from moorage.kube.node import HOSTNAME
from moorage.reading.trace_rows import WHOLE_MILLI, NodeRow, PodRow

_GPU_MODEL = "nvidia.com/gpu.product"
PODS_PER_NODE = "1001"


def manifest_of(row: NodeRow | PodRow) -> Json:
    return _node(row) if isinstance(row, NodeRow) else _pod(row)


def _node(row: NodeRow) -> Json:
    labels = {HOSTNAME: row.name}
    if row.model:
        labels[_GPU_MODEL] = row.model
    room = {"cpu": f"{row.cpu_milli}m", "memory": f"{row.memory_mib}Mi", "pods": PODS_PER_NODE}
    if row.gpus:
        percent = str(row.gpus * FULL)
        room |= {WHOLE_GPU: str(row.gpus), GPU_CORE: percent, GPU_MEMORY_RATIO: percent}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": row.name, "labels": labels},
        "status": {"allocatable": room},
    }


def _pod(row: PodRow) -> Json:
    metadata: Json = {"name": row.name, "namespace": "default"}
    if annotations := timing(
        arrives_after=row.arrives_after_seconds, runs_for=row.runs_for_seconds
    ):
        metadata["annotations"] = annotations
    resources = {"requests": {"cpu": f"{row.cpu_milli}m", "memory": f"{row.memory_mib}Mi"}}
    if gpus := _gpus(row):
        resources["requests"] |= gpus
        resources["limits"] = gpus
    spec: Json = {"containers": [{"name": "main", "image": "trace", "resources": resources}]}
    if row.models:
        wanted = {"key": _GPU_MODEL, "operator": "In", "values": list(row.models)}
        required = {"nodeSelectorTerms": [{"matchExpressions": [wanted]}]}
        spec["affinity"] = {
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}
        }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def _gpus(row: PodRow) -> dict[str, str]:
    if not row.gpus:
        return {}
    if row.gpu_milli == WHOLE_MILLI:
        return {WHOLE_GPU: str(row.gpus)}
    percent = str(-(-row.gpu_milli * FULL // WHOLE_MILLI))
    return {GPU_CORE: percent, GPU_MEMORY_RATIO: percent}


def timing(*, arrives_after: float | None = None, runs_for: float | None = None) -> dict[str, str]:
    """Return the annotations that tell a simulation these seconds."""
    seconds = {"moorage.dev/arrives-after": arrives_after, "moorage.dev/runs-for": runs_for}
    return {
        name: f"{value:.3f}".rstrip("0").rstrip(".") + "s"
        for name, value in seconds.items()
        if value is not None
    }
