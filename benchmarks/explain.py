"""How long `moorage explain KIND/NAME` takes on a large dump, reading and remedies included.

The dump is indented, as kubectl prints it. Its nodes are nearly full of Deployments' pods with
sidecars, probes and environment, and one pod in a hundred has a declared run time.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec

from benchmarks import loads
from benchmarks.figures import figure, heading
from benchmarks.live_seeds import realistic_pod, running_status
from moorage.kube.meta import Json

_TARGET_SECONDS = 5
_TIME = "2030-01-01T00:00:00Z"
_KUEUE = "kueue.x-k8s.io/v1beta2"
_GANG = 16
_NAMES = {
    "pod/notebook": "a pod that no node has room for",
    "podgroup/train": f"a gang of {_GANG} that no nodes have room for",
    "job/sweep": "a Job that lacks quota and room",
}


def _object(api_version: str, kind: str, name: str, **fields: object) -> Json:
    meta = {"name": name, "uid": f"{kind}-{name}", "resourceVersion": "1"}
    meta |= {"namespace": "default", "creationTimestamp": _TIME}
    return {"apiVersion": api_version, "kind": kind, "metadata": meta, **fields}


def _nodes(count: int, pods_each: int) -> Iterator[Json]:
    """Each has 2 CPUs to spare. One in fifty is empty and tainted."""
    room = {"cpu": f"{600 * pods_each + 2000}m", "memory": "256Gi", "pods": "110"}
    images = [{"names": [f"research/image-{n}:1.0"], "sizeBytes": 10**8} for n in range(20)]
    ready = [{"type": "Ready", "status": "True", "lastHeartbeatTime": _TIME}]
    for index in range(count):
        status = {"capacity": room, "allocatable": room, "conditions": ready, "images": images}
        node = _object("v1", "Node", f"node-{index:05}", status=status)
        node["metadata"]["labels"] = {"kubernetes.io/hostname": f"node-{index:05}"}
        if index >= _in_use(count):
            node["spec"] = {"taints": [{"key": "team", "value": "vision", "effect": "NoSchedule"}]}
        yield node


def _in_use(nodes: int) -> int:
    return nodes - nodes // 50


def _running(count: int, nodes: int) -> Iterator[Json]:
    model, status = realistic_pod(), running_status()
    given, owner = model["metadata"], model["metadata"]["ownerReferences"][0]
    for index in range(count):
        app = f"app-{index // loads.PODS_PER_APP:04}"
        spec = model["spec"] | {"nodeName": f"node-{index % _in_use(nodes):05}"}
        pod = _object("v1", "Pod", f"run-{index:06}", spec=spec, status=status)
        declared = {"moorage.dev/runs-for": f"{60 + index % 601}m"} if index % 101 == 0 else {}
        pod["metadata"] |= {
            "labels": given["labels"] | {"app": app},
            "annotations": given["annotations"] | declared,
            "ownerReferences": [owner | {"name": app, "uid": app}],
        }
        yield pod


def _waiting() -> Iterator[Json]:
    spec = {"containers": [{"name": "main", "resources": {"requests": {"cpu": "8"}}}]}
    yield _object("v1", "Pod", "notebook", spec=spec)
    yield _object("scheduling.x-k8s.io/v1alpha1", "PodGroup", "train", spec={"minMember": _GANG})
    for index in range(_GANG):
        member = _object("v1", "Pod", f"train-{index}", spec=spec)
        member["metadata"]["labels"] = {"scheduling.x-k8s.io/pod-group": "train"}
        yield member
    flavors = [{"name": "standard", "resources": [{"name": "cpu", "nominalQuota": "24"}]}]
    groups = [{"coveredResources": ["cpu"], "flavors": flavors}]
    yield _object(_KUEUE, "ResourceFlavor", "standard")
    queue = {"namespaceSelector": {}, "resourceGroups": groups}
    yield _object(_KUEUE, "ClusterQueue", "research", spec=queue)
    yield _object(_KUEUE, "LocalQueue", "research", spec={"clusterQueue": "research"})
    sweep = {"suspend": True, "parallelism": 4, "template": {"spec": spec}}
    job = _object("batch/v1", "Job", "sweep", spec=sweep)
    job["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "research"}
    yield job


def write_dump(path: Path, nodes: int, pods: int) -> None:
    pods_each = -(-pods // _in_use(nodes))
    items = [*_nodes(nodes, pods_each), *_running(pods, nodes), *_waiting()]
    dump = msgspec.json.encode({"apiVersion": "v1", "items": items, "kind": "List"})
    path.write_bytes(msgspec.json.format(dump, indent=4))


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _command(name: str, dump: Path) -> list[str]:
    return [sys.executable, "-m", "moorage", "explain", name, "-f", str(dump), "-o", "json"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--pods", type=int, default=30_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "dump.json"
        write_dump(path, arguments.nodes, arguments.pods)
        heading(f"{arguments.nodes:,} nodes and {arguments.pods:,} pods")
        figure("the dump", path.stat().st_size / 1e6, "MB")
        # An installed package has its bytecode, so compiling it is left out of the figures.
        environment = os.environ | {"PYTHONPYCACHEPREFIX": folder, "PYTHONDONTWRITEBYTECODE": ""}
        small = Path(folder) / "small.json"
        write_dump(small, nodes=2, pods=2)
        subprocess.check_output(_command("pod/notebook", small), env=environment)
        for name, about in _NAMES.items():
            began, cpu_before = time.perf_counter(), _cpu_seconds()
            answer = subprocess.check_output(_command(name, path), env=environment)
            seconds, cpu = time.perf_counter() - began, _cpu_seconds() - cpu_before
            found = json.loads(answer)[0]["diagnosis"]
            kinds = ", ".join(each["kind"] for each in found["remedies"]) or "none"
            heading(f"{name}: {about}. Stage: {found['stage']}. Remedies: {kinds}")
            figure(
                "from the start of the command to its end", seconds, "s", at_most=_TARGET_SECONDS
            )
            figure("CPU, trials included", cpu, "s")


if __name__ == "__main__":
    main()
