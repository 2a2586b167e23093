"""What draining saves over a busy week, and how long its decisions take on a large cluster.

The week is that of `benchmarks.busy`, whose services run on fixed nodes that nothing could remove.
Here as many nodes are moorage's own, in a NodePool, and none of them is cordoned or lost.
Times are CPU time in a simulation.
"""

import argparse
import json
import time
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from benchmarks import busy
from benchmarks.figures import figure, heading
from moorage.kube.cluster_api import DEPLOYMENT_NAME
from moorage.kube.conditions import is_true
from moorage.kube.job import Job
from moorage.kube.karpenter import INSTANCE_TYPE, NODE_POOL, ORDERED, SHAPES, NodeClaim
from moorage.kube.meta import Json
from moorage.kube.node import HOSTNAME, Node
from moorage.kube.writes import Write
from moorage.reading import read_objects
from moorage.reading.objects import collector_paused
from moorage.simulation.driver import Simulation
from moorage.simulation.options import Options
from moorage.simulation.shelf import Stored

_HOUR = 3600
_DUE_SECONDS = 600
_NODE_CLASS = {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"}
_CLAIM_SPEC = {"nodeClassRef": _NODE_CLASS, "requirements": []}
_CPUS, _GIB, _ = busy.POOLS["cpu"]
_ROOM = {"cpu": str(_CPUS), "memory": f"{_GIB}Gi", "pods": "110"}


class Week(NamedTuple):
    """What the node groups did in one week, and at whose cost."""

    pool_node_hours: float
    node_hours: float
    evictions: int
    evictions_of_jobs: int
    removed: int
    bought_again: int
    jobs_complete: int
    jobs_failed: int


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.clouds", description=__doc__)
    parser.add_argument("--part", choices=("week", "decision"), action="append")
    parser.add_argument("--nodes", type=int, default=150, help="of the week's cluster")
    parser.add_argument("--jobs", type=int, default=600)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--threshold", type=float, default=0.5)
    parser.add_argument("--scoring", choices=("spread", "pack"), action="append")
    parser.add_argument("--decision-nodes", type=int, default=5000)
    given = parser.parse_args()
    parts = given.part or ("week", "decision")
    for scoring in given.scoring or ("spread", "pack") if "week" in parts else ():
        week(given.nodes, given.jobs, given.seed, given.threshold, scoring)
    if "decision" in parts:
        decision(given.decision_nodes)


def week(nodes: int, jobs: int, seed: int, threshold: float, scoring: str) -> None:
    generated = busy.week(nodes, jobs, seed)
    count = sum(busy.pool_of(index) == "cpu" for index in range(nodes))
    objects = [*(each for each in generated if not _is_cpu_node(each)), _pool(), *_machines(count)]
    off, on = (_play([*objects, _settings(each)], scoring) for each in (0, threshold))
    for name, played in ("off", off), (f"below {threshold:g}", on):
        heading(f"A week of {jobs:,} Jobs on {nodes:,} nodes, {scoring}, with draining {name}")
        figure("node-hours of the services' pool", played.pool_node_hours)
        figure("node-hours of all groups", played.node_hours)
        figure("evictions by drains", played.evictions)
        figure("of which Jobs' pods", played.evictions_of_jobs, at_most=0)
        figure("nodes removed from the pool", played.removed)
        figure("bought again within an hour", played.bought_again)
        figure("Jobs complete", played.jobs_complete)
        figure("Jobs failed", played.jobs_failed, at_most=off.jobs_failed)
    saved = 1 - on.pool_node_hours / off.pool_node_hours
    figure("node-hours saved", off.node_hours - on.node_hours, at_least=1)
    figure("share of the pool's that is saved", 100 * saved, "%")


def decision(count: int) -> None:
    heading(f"One decision on {count:,} underused nodes of a pool")
    apart = {"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": HOSTNAME}
    shuns = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
    scenes = {
        "the emptiest can be drained": ([_pod(n, 1000 + n) for n in range(count)], True),
        "no pod finds room": ([_pod(n, 33_000 + n) for n in range(count)], False),
        "every pod shuns the others": (
            [_pod(n, 1000, affinity=shuns) for n in range(count)],
            False,
        ),
    }
    cluster = [_settings(0.9), _pool(limits={"cpu": str(10**7)}), *_machines(count)]
    for name, (pods, drains) in scenes.items():
        simulation = _timed(name, [*cluster, *pods])
        reasons = {event.reason for event, *_ in simulation.server.events}
        assert ("ScaleDownDrain" in reasons) == drains
    size, group = max(1, count // 50), {"scheduling.x-k8s.io/pod-group": "train"}
    spec, late = busy.pod_spec(_CPUS, 1), _DUE_SECONDS
    gang = [
        busy.make("scheduling.x-k8s.io/v1alpha1", "PodGroup", "train", spec={"minMember": size}),
        *(busy.make("v1", "Pod", f"t{n}", labels=group, at=late, spec=spec) for n in range(size)),
    ]
    busy_nodes = [*cluster[1:], *(_pod(n, 1000) for n in range(count))]
    simulation = _timed(f"a gang buys {size} more", [*busy_nodes, *gang])
    assert len(simulation.server[NodeClaim]) == count + size


def _timed(name: str, objects: list[Json]) -> Simulation:
    """Time the engine's steps at the moment when the nodes have been underused for long enough."""
    with collector_paused():
        options = Options(until_seconds=_DUE_SECONDS - 1)
        simulation = Simulation(read_objects(objects, name), options)
        simulation.run()
        steps, step = list[float](), simulation.engine.step

        def timed_step(may_bind: bool = True) -> list[Write]:
            began = time.process_time()
            writes = step(may_bind)
            steps.append(time.process_time() - began)
            return writes

        simulation.engine.step = timed_step  # type: ignore[method-assign]
        simulation.end = simulation.now + 2
        simulation.run()
    figure(name, sum(steps), "s", at_most=2)
    figure(f"  longest of {len(steps)} steps", max(steps), "s")
    return simulation


def _play(objects: list[Json], scoring: str) -> Week:
    options = Options(until_seconds=busy.WEEK, scoring=scoring)
    simulation = Simulation(read_objects(objects, "the week"), options)
    server, seconds = simulation.server, {NODE_POOL: 0.0, DEPLOYMENT_NAME: 0.0}
    end, removals, removed, again = simulation.start + busy.WEEK, deque[float](), 0, 0

    def on_node(old: Stored[Node] | None, new: Stored[Node] | None) -> None:
        nonlocal removed, again
        if (old and new) or not (node := old or new):
            return
        for key in seconds.keys() & node.view.metadata.labels.keys():
            seconds[key] += (end - simulation.now) * (1 if new else -1)
            if key == NODE_POOL and old:
                removals.append(simulation.now)
                removed += 1
            elif key == NODE_POOL:
                while removals and removals[0] < simulation.now - _HOUR:
                    removals.popleft()
                again += bool(removals and removals.popleft())

    server[Node].listen(on_node)
    simulation.run()
    events = (event for event, *_ in server.events)
    drained = [e.target for e in events if (e.reason, e.source) == ("Descheduled", "scale-down")]
    endings = [each.view.status.conditions for each in server[Job]]
    return Week(
        pool_node_hours=seconds[NODE_POOL] / _HOUR,
        node_hours=sum(seconds.values()) / _HOUR,
        evictions=len(drained),
        evictions_of_jobs=sum(each.name.startswith("job-") for each in drained),
        removed=removed,
        bought_again=again,
        jobs_complete=sum(is_true(each, "Complete") for each in endings),
        jobs_failed=sum(is_true(each, "Failed") for each in endings),
    )


def _is_cpu_node(body: Json) -> bool:
    return bool(body["kind"] == "Node" and body["metadata"]["labels"]["pool"] == "cpu")


def _settings(threshold: float) -> Json:
    kind = {"apiVersion": "moorage.dev/v1alpha1", "kind": "ProvisioningConfiguration"}
    return {**kind, "scaleDownUtilizationThreshold": threshold}


def _pool(**spec: object) -> Json:
    zones = ({busy.ZONE: f"z{index}"} for index in range(3))
    shapes = [{"instanceType": "c64", "allocatable": _ROOM, "labels": each} for each in zones]
    template = {"metadata": {"labels": {"pool": "cpu"}}, "spec": _CLAIM_SPEC}
    notes = {SHAPES: json.dumps(shapes)}
    return busy.make(
        "karpenter.sh/v1", "NodePool", "cpu", notes=notes, spec={"template": template, **spec}
    )


def _machines(count: int) -> Iterator[Json]:
    for index in range(count):
        name = f"cpu-{index}"
        labels = {NODE_POOL: "cpu", ORDERED: "true", INSTANCE_TYPE: "c64", "pool": "cpu"}
        labels[busy.ZONE] = f"z{index % 3}"
        status = {"nodeName": name}
        yield busy.make(
            "karpenter.sh/v1", "NodeClaim", name, labels=labels, spec=_CLAIM_SPEC, status=status
        )
        labels = labels | {HOSTNAME: name}
        yield busy.make("v1", "Node", name, labels=labels, status={"allocatable": _ROOM})


def _pod(index: int, millicpus: int, **more: Any) -> Json:
    spec = busy.pod_spec(1, 1, nodeName=f"cpu-{index}", **more)
    spec["containers"][0]["resources"]["requests"]["cpu"] = f"{millicpus}m"
    pod = busy.make("v1", "Pod", f"web-{index}", labels={"app": "web"}, spec=spec)
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "web"}
    pod["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    return pod


if __name__ == "__main__":
    main()
