"""`moorage run` beside kube-scheduler, on a backlog of pods that each claim one GPU.

Each drains the same backlog on a fresh, real control plane whose nodes have slices like those of
NVIDIA's driver. The claims are made beforehand, as the claim controller would make them. A pod
costs three writes: the claim's finalizer, its allocation and the Binding. A bare loop of those
writes shows what the API server can take. A rate runs from the first bind to the last, and counts
only if no device was given twice. moorage has its default flags, and kube-scheduler QPS 10,000.
"""

import argparse
import asyncio
import signal
import tempfile
from collections.abc import Iterator
from pathlib import Path

import psutil
import uvloop

from benchmarks import live_seeds as seeds
from benchmarks import live_trials as trials
from benchmarks import loads
from benchmarks.figures import figure, heading
from benchmarks.live_http import LANES, PODS, connect, post, post_all
from benchmarks.live_trials import CEILING, CONTENDERS, MOORAGE, PEER, Drain
from moorage.kube.device_claims import DELETE_PROTECTION, POD_CLAIM_NAME
from moorage.kube.meta import Json
from moorage.sandbox import nvidia
from moorage.sandbox.plane import ControlPlane

GPUS_PER_NODE = 8
TIMES_THE_RATE = 2
SHARE_OF_THE_CPU = 0.2

_API = "/apis/resource.k8s.io/v1"
_CLAIMS = f"{_API}/namespaces/default/resourceclaims"
_SPEC = {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": nvidia.DRIVER}}]}}


def seed(data: Path, nodes: Path, options: argparse.Namespace) -> Path:
    with ControlPlane(nodes) as plane:
        for each in nvidia.device_classes():
            plane.admin.create(each)
        template = {"metadata": {"name": "gpu"}, "spec": {"spec": _SPEC}}
        plane.admin.request("POST", f"{_API}/namespaces/default/resourceclaimtemplates", template)
        uvloop.run(post_all(plane.kubeconfig(), _slices_and_pods(options)))
        uvloop.run(_make_claims(plane.kubeconfig(), plane.admin.request("GET", PODS)["items"]))
        plane.save(data)
    return data


def _slices_and_pods(options: argparse.Namespace) -> Iterator[tuple[str, Json]]:
    for node in loads.nodes(options.nodes):
        for each in nvidia.slices_of(node["metadata"]["name"], GPUS_PER_NODE):
            yield f"{_API}/resourceslices", each
    claims = [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]
    for pod in loads.identical(options.pods):
        yield PODS, pod | {"spec": pod["spec"] | {"resourceClaims": claims}}


async def _make_claims(kubeconfig: Path, pods: list[Json]) -> None:
    remaining = (pod["metadata"] for pod in pods)

    async def lane() -> None:
        for pod in remaining:
            owner = {"apiVersion": "v1", "kind": "Pod", "name": pod["name"], "uid": pod["uid"]}
            meta = {
                "name": f"{pod['name']}-gpu",
                "annotations": {POD_CLAIM_NAME: "gpu"},
                "ownerReferences": [owner | {"controller": True}],
            }
            await post(session, _CLAIMS, {"metadata": meta, "spec": _SPEC})
            made = {"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": meta["name"]}]}
            await post(session, f"{PODS}/{pod['name']}/status", {"status": made}, as_patch=True)

    async with connect(kubeconfig) as session:
        await asyncio.gather(*(lane() for _ in range(LANES)))


async def _bare_loop(kubeconfig: Path, pods: int, nodes: int) -> None:
    names = [each["metadata"]["name"] for each in loads.nodes(nodes)]
    remaining = enumerate(each["metadata"]["name"] for each in loads.identical(pods))

    async def lane() -> None:
        for index, pod in remaining:
            node, claim = names[index % nodes], f"{_CLAIMS}/{pod}-gpu"
            device = {"driver": nvidia.DRIVER, "pool": node, "device": f"gpu-{index // nodes}"}
            term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
            status = {
                "allocation": {
                    "devices": {"results": [{"request": "gpu", **device}]},
                    "nodeSelector": {"nodeSelectorTerms": [term]},
                },
                "reservedFor": [{"resource": "pods", "name": pod, "uid": pod}],
            }
            protection = {"metadata": {"finalizers": [DELETE_PROTECTION]}}
            await post(session, claim, protection, as_patch=True)
            await post(session, f"{claim}/status", {"status": status}, as_patch=True)
            binding = {"metadata": {"name": pod}, "target": {"kind": "Node", "name": node}}
            await post(session, f"{PODS}/{pod}/binding", binding)

    async with connect(kubeconfig) as session:
        await asyncio.gather(*(lane() for _ in range(LANES)))


def check_allocations(plane: ControlPlane) -> None:
    """Each bound pod has one device of its node, and no device is given twice."""
    pods = plane.admin.request("GET", PODS, fieldSelector="spec.nodeName!=")["items"]
    given = {
        claim["metadata"]["name"]: [(each["pool"], each["device"]) for each in devices["results"]]
        for claim in plane.admin.request("GET", _CLAIMS)["items"]
        if (devices := claim["status"].get("allocation", {}).get("devices"))
    }
    for pod in pods:
        own = given.get(f"{pod['metadata']['name']}-gpu", [])
        if [pool for pool, _ in own] != [pod["spec"]["nodeName"]]:
            raise AssertionError(f"{pod['metadata']['name']} has the devices {own}")
    if len({devices[0] for devices in given.values()}) < len(given):
        raise AssertionError("a device is given twice")


def _print(name: str, result: Drain, options: argparse.Namespace) -> None:
    window = "" if result.bound == options.pods else f" over the first {options.cap} s"
    figure(f"{name}: rate{window}", result.pods_per_second, "pods/s")
    if name != CEILING:
        figure(f"{name}: first bind after", result.first_bind_seconds, "s")
        draining = (result.bound - 1) / result.pods_per_second
        figure(f"{name}: last bind after", result.first_bind_seconds + draining, "s")
        figure(f"{name}: CPU a pod, from launch", result.whole_cpu_ms_per_pod, "ms")
        figure(f"{name}: CPU a pod, with its Events", result.cpu_ms_with_events, "ms")
        figure(f"{name}: peak memory", result.peak_mib, "MiB")


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--nodes", type=int, default=500, help="nodes of 8 GPUs (500)")
    parser.add_argument("--pods", type=int, default=2000, help="pods in the backlog (2,000)")
    parser.add_argument("--cap", type=int, default=180, help="seconds that a drain may take (180)")
    parser.add_argument("--bare-loop-on", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not 2 <= options.pods <= GPUS_PER_NODE * options.nodes:
        parser.error(f"--pods must be from 2 to {GPUS_PER_NODE} for each of --nodes")
    return options


def _drain(data: Path, name: str, options: argparse.Namespace) -> Drain:
    with ControlPlane(data) as plane:
        before = _server_seconds(plane)
        sizes = f"--pods={options.pods}", f"--nodes={options.nodes}"
        bare = ["benchmarks.devices", f"--bare-loop-on={plane.kubeconfig('moorage')}", *sizes]
        trial = trials.drain(plane, name, options.pods, options.nodes, options.cap, bare_loop=bare)
        result = uvloop.run(trial)
        served = _server_seconds(plane) - before
        check_allocations(plane)
    _print(name, result, options)
    figure(f"{name}: API server's and etcd's CPU a pod", 1000 * served / result.bound, "ms")
    figure(f"{name}: Events written meanwhile", result.events)
    figure(f"{name}: Events written in all", result.all_events)
    return result


def _server_seconds(plane: ControlPlane) -> float:
    times = (psutil.Process(each.pid).cpu_times() for each in (plane.api_server, plane.etcd))
    return sum(each.user + each.system for each in times)


def main() -> None:
    options = _options()
    if options.bare_loop_on:
        uvloop.run(_bare_loop(options.bare_loop_on, options.pods, options.nodes))
        signal.pause()  # Like a scheduler, it stays to be measured and is then killed.
    heading(f"Draining {options.pods:,} pods with a one-GPU claim onto {options.nodes:,} nodes")
    results = {}
    with tempfile.TemporaryDirectory(prefix="moorage-benchmark-") as folder:
        nodes = seeds.seed_nodes(Path(folder, "nodes"), options.nodes)
        data = seed(Path(folder, "backlog"), nodes, options)
        for name in options.contenders:
            results[name] = _drain(data, name, options)
    if (ours := results.get(MOORAGE)) and (peer := results.get(PEER)):
        speed = ours.pods_per_second / peer.pods_per_second
        cpu = ours.cpu_ms_with_events / peer.cpu_ms_with_events
        figure("moorage's rate over kube-scheduler's", speed, "x", at_least=TIMES_THE_RATE)
        figure("moorage's CPU over kube-scheduler's", cpu, "x", at_most=SHARE_OF_THE_CPU)
    if ours and (ceiling := results.get(CEILING)):
        share = 100 * ours.pods_per_second / ceiling.pods_per_second
        figure("moorage's share of the bare loop's rate", share, "%")


if __name__ == "__main__":
    main()
