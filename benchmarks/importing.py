"""`moorage import` against a bare loop that makes the same three writes for each pod.

Each starts from a copy of one control plane. moorage is timed from its start to its exit, so its
check and both listings count. The bare loop is timed only while it writes.
"""

import argparse
import asyncio
import json
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import uvloop

from benchmarks.figures import figure, heading
from benchmarks.live_http import PODS, connect
from benchmarks.live_seeds import seed_nodes, seed_running
from moorage.kube.meta import Json
from moorage.sandbox.plane import ControlPlane

K = "kueue.x-k8s.io/"
WORKLOADS = f"/apis/{K}v1beta2/namespaces/default/workloads"
_NODES = 100
_RULES = [{"match": {"labels": {"team": "research"}}, "toLocalQueue": "team"}, {"skip": True}]

Write = tuple[str, str, bytes]


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mib: float


def _add_queue(plane: ControlPlane) -> None:
    quotas = [{"name": "cpu", "nominalQuota": "1M"}, {"name": "memory", "nominalQuota": "1Pi"}]
    flavors = [{"name": "std", "resources": quotas}]
    groups = [{"coveredResources": ["cpu", "memory"], "flavors": flavors}]
    for kind, metadata, spec in (
        ("ResourceFlavor", {"name": "std"}, {}),
        ("ClusterQueue", {"name": "team"}, {"namespaceSelector": {}, "resourceGroups": groups}),
        ("LocalQueue", {"name": "team", "namespace": "default"}, {"clusterQueue": "team"}),
    ):
        body = {"apiVersion": f"{K}v1beta2", "kind": kind, "metadata": metadata, "spec": spec}
        plane.admin.create(body)


def _verify(plane: ControlPlane, count: int) -> None:
    workloads = plane.admin.request("GET", WORKLOADS)["items"]
    admitted = sum("admission" in each.get("status", {}) for each in workloads)
    labelled = len(plane.admin.request("GET", PODS, labelSelector=f"{K}managed")["items"])
    if (admitted, labelled) != (count, count):
        raise RuntimeError(f"of {count} pods, {admitted} are admitted and {labelled} labelled")


def _run_moorage(plane: ControlPlane, rules: Path, workers: int) -> Run:
    flags = [f"--kubeconfig={plane.kubeconfig('moorage')}", f"--queuemapping-file={rules}"]
    flags += ["-n", "default", "--dry-run=false", "--qps=0", f"--concurrent-workers={workers}"]
    started_at, peak_bytes, cpu_seconds = time.monotonic(), 0, 0.0
    process = plane.family.start("import", sys.executable, "-m", "moorage", "import", *flags)
    usage = psutil.Process(process.pid)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak_bytes = max(peak_bytes, usage.memory_info().rss)
            cpu_seconds = sum(usage.cpu_times()[:2])
        time.sleep(0.05)
    if process.returncode:
        raise RuntimeError(process.last_words())
    return Run(time.monotonic() - started_at, cpu_seconds, peak_bytes / 2**20)


def _writes_for(pod: Json) -> Iterator[Write]:
    name, uid = pod["metadata"]["name"], pod["metadata"]["uid"]
    owner = {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid, "controller": True}
    pod_set = {"name": "main", "count": 1, "template": {"spec": pod["spec"]}}
    workload = {
        "apiVersion": f"{K}v1beta2",
        "kind": "Workload",
        "metadata": {
            "name": f"pod-{name}",
            "labels": {f"{K}job-uid": uid},
            "ownerReferences": [owner],
            "finalizers": [f"{K}resource-in-use"],
        },
        "spec": {"queueName": "team", "priority": 0, "podSets": [pod_set]},
    }
    usage = {"cpu": "600m", "memory": "1Gi"}
    share = {"name": "main", "count": 1, "flavors": dict.fromkeys(usage, "std")}
    condition = {
        "status": "True",
        "reason": "Imported",
        "message": "Imported into ClusterQueue team",
        "lastTransitionTime": "2030-01-01T00:00:00Z",
    }
    status = {
        "admission": {
            "clusterQueue": "team",
            "podSetAssignments": [share | {"resourceUsage": usage}],
        },
        "conditions": [condition | {"type": each} for each in ("QuotaReserved", "Admitted")],
    }
    labels = {f"{K}queue-name": "team", f"{K}managed": "true"}
    for method, path, body in (
        ("POST", WORKLOADS, workload),
        ("PATCH", f"{WORKLOADS}/pod-{name}/status", {"status": status}),
        ("PATCH", f"{PODS}/{name}", {"metadata": {"labels": labels}}),
    ):
        yield method, path, json.dumps(body).encode()


async def _bare_loop(plane: ControlPlane, pods: list[Json], workers: int) -> float:
    remaining = iter([list(_writes_for(pod)) for pod in pods])

    async def lane() -> None:
        for method, path, data in (write for writes in remaining for write in writes):
            sent = "application/json" if method == "POST" else "application/merge-patch+json"
            headers = {"Content-Type": sent, "Accept": "application/json"}
            async with session.request(method, path, data=data, headers=headers) as reply:
                await reply.read()
                reply.raise_for_status()

    async with connect(plane.kubeconfig("moorage")) as session:
        started_at = time.monotonic()
        await asyncio.gather(*(lane() for _ in range(workers)))
        return time.monotonic() - started_at


def _time_moorage(seed: Path, count: int, workers: int) -> tuple[Run, Run]:
    """The import, and the same command once more."""
    rules = seed.with_name("rules.json")
    rules.write_text(json.dumps(_RULES))
    with ControlPlane(seed) as plane:
        _add_queue(plane)
        _running(plane)
        first = _run_moorage(plane, rules, workers)
        _verify(plane, count)
        return first, _run_moorage(plane, rules, workers)


def _time_bare_loop(seed: Path, count: int, workers: int) -> float:
    with ControlPlane(seed) as plane:
        _add_queue(plane)
        seconds = uvloop.run(_bare_loop(plane, _running(plane), workers))
        _verify(plane, count)
        return seconds


def _running(plane: ControlPlane) -> list[Json]:
    """This also waits until a server that has just started has filled its cache."""
    pods: list[Json] = plane.admin.request("GET", PODS, labelSelector="team=research")["items"]
    return pods


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, default=10_000)
    parser.add_argument("--workers", type=int, default=8)
    given = parser.parse_args()
    count, few, workers = given.pods, max(1, given.pods // 5), given.workers
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        nodes = seed_nodes(folder / "nodes", _NODES)
        small, _ = _time_moorage(seed_running(folder / "few", nodes, _NODES, few), few, workers)
        seed = seed_running(folder / "all", nodes, _NODES, count)
        bare_seconds = _time_bare_loop(seed, count, workers)
        full, again = _time_moorage(seed, count, workers)
    heading(f"Importing {count:,} pods with {workers} workers")
    figure("bare loop", count / bare_seconds, "pods/s")
    figure("moorage, from start to exit", count / full.seconds, "pods/s")
    figure("moorage's share of the bare rate", 100 * bare_seconds / full.seconds, "%", at_least=70)
    figure("moorage's CPU time", 1000 * full.cpu_seconds / count, "ms/pod")
    figure("a second run, with nothing to write", again.seconds, "s")
    heading("Peak memory")
    figure(f"{few:,} pods", small.peak_mib, "MiB")
    figure(f"{count:,} pods", full.peak_mib, "MiB", at_most=1.05 * small.peak_mib)
    figure(f"{count:,} pods, a second run", again.peak_mib, "MiB", at_most=1.05 * small.peak_mib)


if __name__ == "__main__":
    main()
