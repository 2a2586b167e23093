"""Fake nodes. No controller doubts them, so they stay Ready without heartbeats."""

import time
from itertools import chain

from moorage.cluster.node_groups import PLATFORM
from moorage.kube.conditions import Condition, condition_json
from moorage.kube.gpu import FULL, GPU_CORE, GPU_MEMORY_RATIO, WHOLE_GPU
from moorage.kube.meta import Json
from moorage.kube.node import HOSTNAME, ZONE
from moorage.sandbox import nvidia
from moorage.sandbox.binaries import KUBERNETES_VERSION

_ZONES = "abc"


def fake_nodes(count: int, gpus: int) -> list[Json]:
    room = {"cpu": "32", "memory": "256Gi", "ephemeral-storage": "1Ti", "pods": "110"}
    if gpus:
        shares = str(gpus * FULL)
        room |= {WHOLE_GPU: str(gpus), GPU_CORE: shares, GPU_MEMORY_RATIO: shares}
    return [
        fake_node(f"node-{index}", {ZONE: f"zone-{_ZONES[index % len(_ZONES)]}"}, room)
        for index in range(count)
    ]


def fake_nodes_with_slices(count: int, gpus: int, *, with_mig: bool) -> list[Json]:
    """Return nodes that offer their GPUs only through DRA, with the classes and the slices."""
    nodes = fake_nodes(count, 0)
    pools = (nvidia.slices_of(each["metadata"]["name"], gpus, with_mig=with_mig) for each in nodes)
    return [*nvidia.device_classes(), *nodes, *chain.from_iterable(pools)]


def fake_node(name: str, labels: dict[str, str], room: dict[str, str]) -> Json:
    ready = Condition(type="Ready", status="True", reason="KubeletReady")
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {HOSTNAME: name, **PLATFORM, **labels}},
        "status": {
            "capacity": room,
            "allocatable": room,
            "conditions": [condition_json((), ready, time.time())],
            "nodeInfo": {"kubeletVersion": f"v{KUBERNETES_VERSION}-fake"},
        },
    }
