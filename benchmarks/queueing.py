"""Admission at scale: `python -m benchmarks.queueing`.

The loads follow those of Kueue: small, medium and large Workloads with rising priorities, in
queues that borrow from their cohort and preempt.
"""

import argparse
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from benchmarks.figures import figure, heading
from moorage.cli.offline import prepare_process
from moorage.cluster.clock import Timer
from moorage.kube.conditions import Condition, with_conditions
from moorage.kube.meta import Json
from moorage.kube.workload import Workload
from moorage.reading import read_objects
from moorage.simulation.driver import Simulation
from moorage.simulation.merging import merged
from moorage.simulation.options import Options
from moorage.simulation.server import ApiServer
from moorage.simulation.shelf import Stored

_KUEUE = "kueue.x-k8s.io/v1beta2"
_QUOTA_CPUS = 20
_TIMED_MOMENTS = 200
_FAIR_SHARING: Json = {
    "apiVersion": f"config.{_KUEUE}",
    "kind": "Configuration",
    "fairSharing": {
        "preemptionStrategies": ["LessThanOrEqualToFinalShare", "LessThanInitialShare"]
    },
}


class Size(NamedTuple):
    name: str
    cpus: int
    priority: int
    per_queue: int
    every_seconds: int
    runs_seconds: int


_SIZES = (
    Size("small", 1, 50, 350, 10, 20),
    Size("medium", 5, 100, 100, 50, 50),
    Size("large", 20, 200, 50, 120, 100),
)


def _object(kind: str, name: str, api_version: str = _KUEUE, **fields: object) -> Json:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def _cluster(nodes: int, queues: int, cohorts: int) -> Iterator[Json]:
    room = {"cpu": "32", "memory": "256Gi", "pods": "110"}
    for index in range(nodes):
        yield _object("Node", f"node-{index}", "v1", status={"allocatable": room})
    yield _object("ResourceFlavor", "std")
    for size in _SIZES:
        yield _object("WorkloadPriorityClass", size.name, value=size.priority)
    quota = {"name": "cpu", "nominalQuota": _QUOTA_CPUS, "borrowingLimit": 100}
    group = {"coveredResources": ["cpu"], "flavors": [{"name": "std", "resources": [quota]}]}
    for index in range(queues):
        spec = {
            "cohortName": f"cohort-{index % cohorts}",
            "namespaceSelector": {},
            "resourceGroups": [group],
            "preemption": {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"},
        }
        yield _object("ClusterQueue", f"queue-{index}", spec=spec)
        yield _object("LocalQueue", f"queue-{index}", spec={"clusterQueue": f"queue-{index}"})


def _template(cpus: int) -> Json:
    container = {"name": "main", "image": "app:1", "resources": {"requests": {"cpu": str(cpus)}}}
    return {"spec": {"restartPolicy": "Never", "containers": [container]}}


def _job(name: str, queue: int, size: Size, arrives: int) -> Json:
    runs = {"metadata": {"annotations": {"moorage.dev/runs-for": f"{size.runs_seconds}s"}}}
    job = _object(
        "Job", name, "batch/v1", spec={"suspend": True, "template": _template(size.cpus) | runs}
    )
    job["metadata"] |= {
        "labels": {
            "kueue.x-k8s.io/queue-name": f"queue-{queue}",
            "kueue.x-k8s.io/priority-class": size.name,
        },
        "annotations": {"moorage.dev/arrives-after": f"{arrives}s"},
    }
    return job


def _workload(name: str, queue: int, size: Size, **timing: int) -> Json:
    pod_sets = [{"template": _template(size.cpus)}]
    spec = {"queueName": f"queue-{queue}", "priority": size.priority, "podSets": pod_sets}
    workload = _object("Workload", name, spec=spec)
    annotations = {f"moorage.dev/{key}-after": f"{seconds}s" for key, seconds in timing.items()}
    workload["metadata"]["annotations"] = annotations
    return workload


def _simulation(objects: list[Json]) -> Simulation:
    return Simulation(read_objects(objects, "benchmark"), Options())


def _finish_in_time(server: ApiServer) -> None:
    """As Kueue's own runner does, mark each Workload `Finished` once it has run for its time."""
    runs_seconds = {size.priority: size.runs_seconds for size in _SIZES}
    timers: dict[str, Timer] = {}

    def finish(name: str) -> None:
        stored = server[Workload].get(name, "default")
        assert stored is not None
        done = Condition("Finished", "True", "Succeeded")
        conditions = with_conditions(stored.view.status.conditions, done, now=server.clock.now)
        server.update(stored, merged(stored.body, {"status": {"conditions": conditions}}))

    def follow(_: object, stored: Stored[Workload] | None) -> None:
        assert stored is not None
        workload, name = stored.view, stored.view.metadata.name
        if workload.status.admission is None:
            if timer := timers.pop(name, None):
                timer.cancel()
        elif name not in timers:
            seconds = runs_seconds[workload.spec.priority or 0]
            timers[name] = server.clock.after(seconds, partial(finish, name), awaited=True)

    server[Workload].listen(follow)


def to_completion(shrink: int, *, as_jobs: bool = False, is_fair: bool = False) -> float:
    """Play the load, and return the CPU time that it took."""
    make = _job if as_jobs else _workload
    work = [
        make(f"{size.name}-{queue}-{n}", queue, size, arrives=n * size.every_seconds + queue % 10)
        for queue in range(30)
        for size in _SIZES
        for n in range(size.per_queue // shrink)
    ]
    what = "Jobs, with their Workloads and pods," if as_jobs else "Workloads"
    what += ", under fair sharing," * is_fair
    heading(f"{len(work):,} {what} over 30 queues in 5 cohorts on 1,000 nodes, to completion")
    objects = [*_cluster(1000, 30, 5), *work, *[_FAIR_SHARING] * is_fair]
    began, began_cpu = time.perf_counter(), time.process_time()
    simulation = _simulation(objects)
    if not as_jobs:
        _finish_in_time(simulation.server)
    simulation.run()
    wall, cpu = time.perf_counter() - began, time.process_time() - began_cpu
    finished = sum(each.view.has("Finished") for each in simulation.server[Workload])
    events = Counter(event.reason for event, _, _ in simulation.server.events)
    figure("Workloads finished", finished, at_least=len(work))
    figure("wall time", wall, "s", at_most=None if as_jobs or is_fair else 30 / shrink)
    figure("CPU time", cpu, "s")
    figure("admissions", events["Admitted"])
    figure("preemptions", events["Preempted"])
    return cpu


def with_fair_sharing(shrink: int) -> None:
    without = to_completion(shrink)
    figure("cost of fair sharing", to_completion(shrink, is_fair=True) / without, "x", at_most=1.5)


def _seconds_per_moment(queues: int, waiting_each: int) -> tuple[float, int]:
    """Every queue is full. Each second one Workload ends, and a waiting one takes its quota."""
    large = _SIZES[-1]
    objects = list(_cluster(queues, queues, max(1, queues // 100)))
    moments = min(queues, _TIMED_MOMENTS)
    for queue in range(queues):
        ends = {"deleted": 10 + queue} if queue < moments else {}
        objects.append(_workload(f"running-{queue}", queue, large, **ends))
        # Without a backlog, the successor comes just as it is needed.
        if not waiting_each and ends:
            objects.append(_workload(f"next-{queue}", queue, large, arrives=10 + queue))
        for index in range(waiting_each):
            size = _SIZES[-1 - index % len(_SIZES)]
            objects.append(_workload(f"waiting-{queue}-{index}", queue, size, arrives=1))
    simulation = _simulation(objects)
    stamps: list[float] = []
    simulation.moment_listeners.append(lambda: stamps.append(time.process_time()))
    simulation.run()
    waiting = sum(each.view.status.admission is None for each in simulation.server[Workload])
    timed = stamps[-moments - 1 :]
    return statistics.median(b - a for a, b in pairwise(timed)), waiting


def with_backlog(shrink: int) -> None:
    queues = 1000 // shrink
    heading(f"A step that ends one Workload and admits the next, over {queues:,} queues")
    idle, _ = _seconds_per_moment(queues, 0)
    loaded, waiting = _seconds_per_moment(queues, 50)
    figure("with none waiting", idle * 1000, "ms")
    figure(f"with {waiting:,} waiting", loaded * 1000, "ms")
    figure("slowdown", loaded / idle, "x", at_most=2)


def main() -> None:
    parts: dict[str, Callable[[int], object]] = {
        "completion": to_completion,
        "fair": with_fair_sharing,
        "backlog": with_backlog,
        "jobs": partial(to_completion, as_jobs=True),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=parts, help="run only this one")
    parser.add_argument("--shrink", type=int, default=1, help="divide the sizes by this")
    arguments = parser.parse_args()
    prepare_process()
    for name, part in parts.items():
        if arguments.part in (None, name):
            part(arguments.shrink)


if __name__ == "__main__":
    main()
