"""How fast requests are decided and new nodes estimated.

The offline figures are CPU time in a simulation, from when the demand exists until its answer is
written. The live one is wall time against a real API server.
"""

import argparse
import asyncio
import gc
import sys
import time
from collections.abc import Callable

import psutil
import uvloop

from benchmarks import loads
from benchmarks.figures import figure, heading
from benchmarks.live_http import connect, post, post_all
from moorage.kube import crds
from moorage.kube.cluster_api import MachineDeployment
from moorage.kube.conditions import find_condition
from moorage.kube.meta import Json
from moorage.kube.pod import Pod
from moorage.kube.provisioning import ATOMIC_SCALE_UP, CHECK_CAPACITY, ProvisioningRequest
from moorage.reading import read_objects
from moorage.reading.objects import collector_paused
from moorage.sandbox.plane import ControlPlane
from moorage.simulation.driver import Simulation
from moorage.simulation.options import options_from

GROUPS = 20
_ZONES = 4
_LANES = 8
_REQUESTS = "/apis/autoscaling.x-k8s.io/v1/namespaces/default/provisioningrequests"
_PATIENCE_SECONDS = 120


def main() -> None:
    options = _options()
    for name in options.part:
        PARTS[name](options.shrink)


def decide(shrink: int) -> None:
    nodes, pods = 5_000 // shrink, 10_000 // shrink
    heading(f"One request for {pods:,} pods on {nodes:,} nodes")
    for name in ("identical", "spread"):
        template = _template(loads.LOADS[name](1)[0])
        simulation, seconds = _timed([*loads.nodes(nodes), template], [_request("big", pods)])
        assert _reasons(simulation) == ["CapacityIsFound"]
        figure(f"{name} pods, booked in", seconds, "s", at_most=2)
    too_large = _template(_pod(0, cpu="17", memory="1Gi"))
    simulation, seconds = _timed([*loads.nodes(nodes), too_large], [_request("big", pods)])
    assert _reasons(simulation) == ["CapacityIsNotFound"]
    figure("twice as many as fit, refused in", seconds, "s", at_most=2)


def estimate(shrink: int) -> None:
    wanted = 1_000 // shrink
    heading(
        f"{wanted:,} new nodes from {GROUPS} groups, beside {5_000 // shrink:,} that are closed"
    )
    full: list[Json] = [
        each | {"spec": {"unschedulable": True}} for each in loads.nodes(5_000 // shrink)
    ]
    for index, each in enumerate(full):
        each["metadata"]["labels"][loads.ZONE] = f"zone-{index % _ZONES}"
    cluster = [*full, *map(_group, range(GROUPS)), _daemon_set()]
    # Eight fill a node of the first group exactly, which therefore wastes least.
    alike = [_pod(index, "4", "16Gi") for index in range(8 * wanted)]
    # No two are of one size, and two fit a node of any group.
    unlike = [_pod(index, f"{16_000 - index}m", "64Gi") for index in range(2 * wanted)]
    apart, even = (loads.LOADS[name](1)[0] for name in ("anti-affinity", "spread"))
    even["spec"]["containers"] = alike[0]["spec"]["containers"]
    demands = {
        f"a request for {len(alike):,} pods": [
            _template(alike[0]),
            _request("big", len(alike), ATOMIC_SCALE_UP),
        ],
        f"{wanted:,} pods that shun each other": [
            _template(apart),
            _request("big", wanted, ATOMIC_SCALE_UP),
        ],
        f"{len(alike):,} pods spread over {_ZONES} zones": [
            _template(even),
            _request("big", len(alike), ATOMIC_SCALE_UP),
        ],
        f"{len(alike):,} pending pods, all alike": alike,
        f"{len(unlike):,} pending pods, all different": unlike,
    }
    for name, demand in demands.items():
        simulation, seconds = _timed(cluster, demand)
        sizes = [each.view.spec.replicas for each in simulation.server[MachineDeployment]]
        assert sum(size or 0 for size in sizes[:_ZONES]) == wanted, sizes
        assert not any(sizes[_ZONES:]), sizes
        assert not any(each.view.spec.node_name for each in simulation.server[Pod])
        figure(f"{name}, ordered in", seconds, "s", at_most=3)


def live(shrink: int) -> None:
    count = 500 // shrink
    heading(f"{count:,} requests for 4 pods each, on 100 nodes, live")
    with ControlPlane() as plane:
        plane.install_crds(crds.definitions(with_foreign=True))
        uvloop.run(post_all(plane.kubeconfig(), (("/api/v1/nodes", n) for n in loads.nodes(100))))
        plane.admin.create(_template(loads.identical(1)[0]))
        flags = f"--kubeconfig={plane.kubeconfig('moorage')}", "--enable=provisioning"
        more = "--no-leader-elect", "--listen=127.0.0.1:0"
        process = plane.family.start(
            "moorage", sys.executable, "-m", "moorage", "run", *flags, *more
        )

        def await_answers(total: int) -> None:
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while sum(map(_is_provisioned, plane.admin.request("GET", _REQUESTS)["items"])) < total:
                process.check()
                assert time.monotonic() < deadline, process.last_words()
                time.sleep(0.25)

        plane.admin.create(_request("first", 1))
        await_answers(1)
        usage = psutil.Process(process.pid)
        started, used = time.monotonic(), sum(usage.cpu_times()[:2])
        uvloop.run(_create_all(plane, [_request(f"small-{index}", 4) for index in range(count)]))
        figure("creating them took", time.monotonic() - started, "s")
        await_answers(count + 1)
        figure(
            "from the first creation to the last answer",
            time.monotonic() - started,
            "s",
            at_most=10,
        )
        figure("moorage's CPU time", sum(usage.cpu_times()[:2]) - used, "s")


async def _create_all(plane: ControlPlane, requests: list[Json]) -> None:
    async def lane(bodies: list[Json]) -> None:
        for body in bodies:
            await post(session, _REQUESTS, body)

    async with connect(plane.kubeconfig()) as session:
        # Custom resources are not served as protobuf.
        session.headers["Accept"] = "application/json"
        await asyncio.gather(*(lane(requests[first::_LANES]) for first in range(_LANES)))


PARTS: dict[str, Callable[[int], None]] = {"decide": decide, "estimate": estimate, "live": live}


def _timed(cluster: list[Json], demand: list[Json]) -> tuple[Simulation, float]:
    simulation = Simulation(read_objects(cluster, "benchmark"), options_from(None, "1m", "spread"))
    simulation.run()
    for body in demand:
        simulation.server.create(body)
    gc.collect()
    with collector_paused():
        started = time.process_time()
        simulation.run()
        return simulation, time.process_time() - started


def _reasons(simulation: Simulation) -> list[str]:
    requests = (each.view for each in simulation.server[ProvisioningRequest])
    answers = (find_condition(each.status.conditions, "Provisioned") for each in requests)
    return [each.reason for each in answers if each]


def _is_provisioned(request: Json) -> bool:
    conditions = request.get("status", {}).get("conditions", ())
    return any((each["type"], each["status"]) == ("Provisioned", "True") for each in conditions)


def _pod(index: int, cpu: str, memory: str) -> Json:
    requests = {"cpu": cpu, "memory": memory}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": f"pod-{index:06}", "namespace": "default"},
        "spec": {"containers": [{"name": "c", "image": "x", "resources": {"requests": requests}}]},
    }


def _template(pod: Json) -> Json:
    template = {"metadata": {"labels": pod["metadata"].get("labels", {})}, "spec": pod["spec"]}
    head = {"apiVersion": "v1", "kind": "PodTemplate"}
    return {**head, "metadata": {"name": "worker"}, "template": template}


def _request(name: str, count: int, class_name: str = CHECK_CAPACITY) -> Json:
    pod_sets = [{"podTemplateRef": {"name": "worker"}, "count": count}]
    return {
        "apiVersion": ProvisioningRequest.KIND.api_version(),
        "kind": "ProvisioningRequest",
        "metadata": {"name": name},
        "spec": {"provisioningClassName": class_name, "podSets": pod_sets},
    }


def _group(index: int) -> Json:
    """Every group suits every pod, so all of them have to be estimated."""
    zone = f"{loads.ZONE}=zone-{index % _ZONES}"
    annotations = {
        "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size": "2000",
        "capacity.cluster-autoscaler.kubernetes.io/cpu": f"{33_000 + 100 * index}m",
        "capacity.cluster-autoscaler.kubernetes.io/memory": f"{129 + index}Gi",
        "capacity.cluster-autoscaler.kubernetes.io/labels": f"new=yes,{zone}",
    }
    return {
        "apiVersion": MachineDeployment.KIND.api_version(),
        "kind": "MachineDeployment",
        "metadata": {"name": f"group-{index:02}", "annotations": annotations},
        "spec": {"clusterName": "main", "replicas": 0},
    }


def _daemon_set() -> Json:
    labels, spec = {"app": "agent"}, _pod(0, "1", "1Gi")["spec"] | {"nodeSelector": {"new": "yes"}}
    template = {"metadata": {"labels": labels}, "spec": spec}
    return {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": "agent"},
        "spec": {"selector": {"matchLabels": labels}, "template": template},
    }


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.provisioning", description=__doc__)
    parser.add_argument("--part", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument(
        "--shrink", type=int, default=1, metavar="N", help="divide every count by N, to profile"
    )
    return parser.parse_args()


if __name__ == "__main__":
    main()
