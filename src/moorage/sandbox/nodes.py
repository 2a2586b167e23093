"""Fake nodes. No controller doubts them, so they stay Ready without heartbeats."""

import time

from moorage.cluster.node_groups import PLATFORM
from moorage.kube.conditions import Condition, condition_json
from moorage.kube.gpu import FULL, GPU_CORE, GPU_MEMORY_RATIO, WHOLE_GPU
from moorage.kube.meta import Json
from moorage.kube.node import HOSTNAME, ZONE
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
