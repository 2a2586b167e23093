"""What a job's kind costs: `python -m benchmarks.job_kinds`.

The same pods are queued, admitted and run to their end twice: as JobSets, and as plain Jobs. Both
times include the simulated API server and the played controllers.
"""

import argparse
import cProfile
import gc
import pstats
import time
from collections.abc import Callable, Iterator

from benchmarks.figures import figure, heading
from moorage.cli.offline import prepare_process
from moorage.kube.meta import Json
from moorage.kube.workload import Workload
from moorage.reading import read_objects
from moorage.simulation.driver import Simulation
from moorage.simulation.options import Options

_KUEUE = "kueue.x-k8s.io/v1beta2"
_JOBS = 5000
_JOBS_PER_QUEUE = 50
_PODS_PER_JOB = 4
_RUNNING_PER_QUEUE = 8


def _object(api_version: str, kind: str, name: str, **fields: object) -> Json:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def _cluster(queues: int) -> Iterator[Json]:
    cpus = _PODS_PER_JOB * _RUNNING_PER_QUEUE
    yield _object(_KUEUE, "ResourceFlavor", "std")
    flavor = {"name": "std", "resources": [{"name": "cpu", "nominalQuota": cpus}]}
    groups = [{"coveredResources": ["cpu"], "flavors": [flavor]}]
    for index in range(queues):
        name, room = f"queue-{index}", {"cpu": str(cpus), "memory": "256Gi", "pods": "110"}
        yield _object("v1", "Node", f"node-{index}", status={"allocatable": room})
        spec = {"namespaceSelector": {}, "resourceGroups": groups}
        yield _object(_KUEUE, "ClusterQueue", name, spec=spec)
        yield _object(_KUEUE, "LocalQueue", name, spec={"clusterQueue": name})


def _job_spec(index: int) -> Json:
    container = {"name": "main", "image": "train", "resources": {"requests": {"cpu": "1"}}}
    template = {
        "metadata": {"annotations": {"moorage.dev/runs-for": f"{60 + index % 7 * 10}s"}},
        "spec": {"restartPolicy": "Never", "containers": [container]},
    }
    sizes = {"parallelism": _PODS_PER_JOB, "completions": _PODS_PER_JOB}
    return {**sizes, "completionMode": "Indexed", "template": template}


def _plain_job(index: int) -> Json:
    return _object("batch/v1", "Job", f"job-{index}", spec={"suspend": True, **_job_spec(index)})


def _job_set(index: int) -> Json:
    steps = [{"name": "work", "template": {"spec": _job_spec(index)}}]
    spec = {"suspend": True, "replicatedJobs": steps}
    return _object("jobset.x-k8s.io/v1alpha2", "JobSet", f"job-{index}", spec=spec)


def cost_of(build: Callable[[int], Json], jobs: int, *, counts_calls: bool) -> float:
    """Return the CPU seconds, or the millions of function calls, of running all the jobs."""
    queues = max(1, jobs // _JOBS_PER_QUEUE)
    objects = list(_cluster(queues))
    for index in range(jobs):
        objects.append(job := build(index))
        job["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": f"queue-{index % queues}"}
    documents, profile = read_objects(objects, "benchmark"), cProfile.Profile()
    gc.collect()
    start = time.process_time()
    if counts_calls:
        profile.enable()
    simulation = Simulation(documents, Options())
    simulation.run()
    profile.disable()
    seconds = time.process_time() - start
    finished = sum(each.view.has("Finished") for each in simulation.server[Workload])
    if finished != jobs:
        raise SystemExit(f"only {finished} of {jobs} Workloads finished")
    return pstats.Stats(profile).total_calls / 1e6 if counts_calls else seconds  # type: ignore[attr-defined]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shrink", type=int, default=1, help="divide the size by this")
    parser.add_argument("--calls", action="store_true", help="count function calls, not time")
    arguments = parser.parse_args()
    prepare_process()
    jobs, unit = _JOBS // arguments.shrink, "M calls" if arguments.calls else "s"
    heading(f"{jobs:,} queued jobs of {_PODS_PER_JOB} pods, from submission to their end")
    plain = cost_of(_plain_job, jobs, counts_calls=arguments.calls)
    figure("as plain Jobs", plain, unit)
    sets = cost_of(_job_set, jobs, counts_calls=arguments.calls)
    figure("as JobSets", sets, unit)
    figure("ratio", sets / plain, "x", at_most=1.5)


if __name__ == "__main__":
    main()
