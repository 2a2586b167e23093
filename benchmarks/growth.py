"""Whether cost follows the change: `python -m benchmarks.growth`.

Each load is simulated at two sizes. Cost is counted in function calls and in writes, which are the
same on every machine, and in CPU time.
"""

import argparse
import cProfile
import gc
import random
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from benchmarks.figures import figure, heading
from moorage.cli.offline import prepare_process
from moorage.kube.meta import Json
from moorage.kube.writes import Event, Outcome, Write
from moorage.reading import read_objects
from moorage.simulation.driver import Simulation
from moorage.simulation.options import Options

MOST_FOR_TEN_TIMES = 12
MOST_FOR_DISTINCT_SIZES = 2

_KUEUE = "kueue.x-k8s.io/v1beta2"
_GPU = "nvidia.com/gpu"
_PREEMPTS = {"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"}
_JOBS_PER_WAVE = 30


class Cost(NamedTuple):
    """What one simulation took. `work` is in function calls, or in seconds of CPU time."""

    work: float
    writes: int
    """Without Events."""


def _object(api_version: str, kind: str, name: str, after: int = 0, **fields: object) -> Json:
    annotations = {"moorage.dev/arrives-after": f"{after}s"} if after else {}
    metadata = {"name": name, "annotations": annotations}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def _nodes(count: int = 20) -> Iterator[Json]:
    room = {"cpu": "64", "memory": "256Gi", "pods": "110", _GPU: "8"}
    for index in range(count):
        yield _object("v1", "Node", f"node-{index}", status={"allocatable": room})
    yield _object(_KUEUE, "ResourceFlavor", "std")


def _queue(name: str, quota: Json, after: int = 0, **spec: object) -> Iterator[Json]:
    resources = [{"name": each, "nominalQuota": amount} for each, amount in quota.items()]
    group = {"coveredResources": [*quota], "flavors": [{"name": "std", "resources": resources}]}
    spec |= {"namespaceSelector": {}, "resourceGroups": [group]}
    yield _object(_KUEUE, "ClusterQueue", name, after, spec=spec)
    yield _object(_KUEUE, "LocalQueue", name, after, spec={"clusterQueue": name})


def _pod_spec(asks: Json) -> Json:
    container = {"name": "main", "image": "app:1", "resources": {"limits": asks}}
    return {"restartPolicy": "Never", "containers": [container]}


def _job(name: str, asks: Json, *, queue: str = "team", after: int = 0, runs: int = 0) -> Json:
    annotations = {"moorage.dev/runs-for": f"{runs}s"} if runs else {}
    template = {"metadata": {"annotations": annotations}, "spec": _pod_spec(asks)}
    job = _object("batch/v1", "Job", name, after, spec={"suspend": True, "template": template})
    job["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": queue}
    return job


def backlog(size: int, *, are_distinct: bool) -> Iterator[Json]:
    """Jobs that all wait for one queue's quota, and run to completion."""
    dice = random.Random(0)
    yield from _nodes()
    yield from _queue("team", {"cpu": 16})
    for index in range(size):
        millis = 4001 + (index if are_distinct else 0)
        yield _job(f"job-{index}", {"cpu": f"{millis}m"}, runs=dice.randint(60, 600))


def no_room(size: int) -> Iterator[Json]:
    """Jobs of distinct sizes that have quota and no room, while small ones come and go."""
    yield from _nodes()
    for index in range(20):
        spec = _pod_spec({"cpu": "40"}) | {"nodeName": f"node-{index}"}
        yield _object("v1", "Pod", f"service-{index}", spec=spec)
    yield from _queue("team", {"cpu": 5000}, preemption=_PREEMPTS)
    for index in range(size):
        yield _job(f"large-{index}", {"cpu": f"{30_000 + index}m"})
    for index in range(size // 10):
        yield _job(f"small-{index}", {"cpu": "1"}, after=10 + 20 * index, runs=10)


def queues_one_by_one(size: int) -> Iterator[Json]:
    """Each second a queue joins one cohort, with a Job that must borrow."""
    yield from _nodes()
    for index in range(size):
        name, after = f"team-{index}", index + 1
        yield from _queue(name, {"cpu": "100m"}, after, cohortName="all", preemption=_PREEMPTS)
        yield _job(name, {"cpu": "200m"}, queue=name, after=after)


def defragment(size: int) -> Iterator[Json]:
    """Waves of small Jobs that scatter over 12 nodes, each with two Jobs that need a whole one."""
    yield from _nodes(12)
    yield from _queue("team", {_GPU: 96})
    profile = {"name": "main", "plugins": {"balance": {"enabled": ["Defragment"]}}}
    yield {"apiVersion": "descheduler/v1alpha2", "kind": "DeschedulerPolicy", "profiles": [profile]}
    for index in range(size):
        wave, place = divmod(index, _JOBS_PER_WAVE)
        gpus = 8 if place >= _JOBS_PER_WAVE - 2 else (1, 2, 4, 3)[place % 4]
        yield _job(f"job-{index}", {_GPU: str(gpus)}, after=3600 * wave + place, runs=1200)


LOADS: dict[str, Callable[[int], Iterator[Json]]] = {
    "distinct sizes": partial(backlog, are_distinct=True),
    "one size": partial(backlog, are_distinct=False),
    "no room": no_room,
    "queues one by one": queues_one_by_one,
    "Defragment": defragment,
}


def cost(load: str, size: int, *, in_seconds: bool = False) -> Cost:
    simulation = Simulation(read_objects(list(LOADS[load](size)), "benchmark"), Options())
    carry_out, writes = simulation.connection.carry_out, 0

    def counted(write: Write) -> Outcome | None:
        nonlocal writes
        writes += not isinstance(write, Event)
        return carry_out(write)

    simulation.connection.carry_out = counted  # type: ignore[method-assign]
    if in_seconds:
        # Or one load would pay for freeing all the simulations before it.
        gc.collect()
        began = time.process_time()
        simulation.run()
        return Cost(time.process_time() - began, writes)
    profile = cProfile.Profile()
    profile.runcall(simulation.run)
    return Cost(sum(each.callcount for each in profile.getstats()), writes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=300, help="the smaller of the two sizes (300)")
    parser.add_argument("--calls", action="store_true", help="count calls in place of CPU time")
    options = parser.parse_args()
    if options.size < _JOBS_PER_WAVE:
        parser.error(f"--size must be at least {_JOBS_PER_WAVE}")
    prepare_process()
    what, unit = ("function calls", "") if options.calls else ("CPU time", "s")
    largest = {}
    for load in LOADS:
        heading(f"{load}: {options.size:,}, and ten times as many")
        small, large = (
            cost(load, options.size * times, in_seconds=not options.calls) for times in (1, 10)
        )
        largest[load] = large
        figure(f"{what} at the larger size", large.work, unit)
        figure(f"growth in {what}", large.work / small.work, "x", at_most=MOST_FOR_TEN_TIMES)
        figure("growth in writes", large.writes / small.writes, "x", at_most=MOST_FOR_TEN_TIMES)
    heading("Jobs of distinct sizes, against Jobs of one size")
    distinct, equal = largest["distinct sizes"], largest["one size"]
    figure(what, distinct.work / equal.work, "x", at_most=MOST_FOR_DISTINCT_SIZES)
    figure("writes", distinct.writes / equal.writes, "x", at_most=MOST_FOR_DISTINCT_SIZES)


if __name__ == "__main__":
    main()
