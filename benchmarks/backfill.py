"""Replays a batch log on moorage, with and without plans, beside plain batch schedulers.

Each job is a bare Workload that is deleted when it has run its time, which takes the same way
through admission and placement as a Job's and spares the pods. `--pods` plays whole Jobs, as
`moorage simulate LOG` does. The references count nodes, so the log's jobs must take whole ones.

moorage's starts are checked against a plain model of its plans, which replays a year in under a
second. That model then shows the trade-off between the settings, over many orders of the weeks.
"""

import argparse
import gc
import math
import random
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from benchmarks.batch_references import PLANS, POLICIES, BatchJob, starts
from benchmarks.figures import figure, heading
from moorage.kube.document import Document
from moorage.kube.meta import Json
from moorage.kube.times import parse_duration
from moorage.kube.workload import Workload
from moorage.reading.batch_logs.log import BatchLog, LoggedJob
from moorage.reading.batch_logs.manifests import implied_objects, manifests_of, pod_spec, queue_of
from moorage.reading.paths import read_batch_log
from moorage.report.batch_log import Run, slowdown
from moorage.simulation.driver import Simulation
from moorage.simulation.options import Options
from moorage.simulation.shelf import Stored

WEEK = 7 * 24 * 3600
OFF = "off"
TARGETED = ("KTH-SP2", "24h")
"""The log and the setting for which there are targets."""


class Outcome(NamedTuple):
    """How one replay went. A wide job takes half the machine or more."""

    slowdown: float
    longest_wait_hours: float
    wide_wait_hours: float
    mean_wait_hours: float
    cpu_seconds: float = 0
    unlike_model: int = 0
    """How many jobs started at another time than in the plain model."""


def main() -> None:
    options = _options()
    whole = read_batch_log(options.log)
    is_whole = not options.skip and options.weeks is None
    with ProcessPoolExecutor(options.jobs) as pool:
        for order in options.orders if options.protect_after else ():
            log = reordered(whole, order, options.skip, options.weeks)
            heading(
                f"{options.log.name}: {len(log.jobs):,} jobs on {len(log.machines):,} nodes, weeks "
                + (f"shuffled with seed {order}" if order else "as logged")
            )
            print(f"  {'':<28}slowdown  longest wait  wide jobs' wait  mean wait  CPU time")
            policies = [*POLICIES, *options.protect_after]
            outcomes = pool.map(partial(replay, log, has_pods=options.pods), policies)
            for policy, outcome in zip(policies, outcomes, strict=True):
                _print(policy, outcome)
                if is_whole and (options.log.name.partition(".")[0], policy) == TARGETED:
                    figure("  slowdown", outcome.slowdown, at_most=54)
                    figure("  longest wait", outcome.longest_wait_hours, "h", at_most=90)
                    figure("  wide jobs' mean wait", outcome.wide_wait_hours, "h", at_most=21)
                if policy not in POLICIES:
                    figure("  starts that differ from the model's", outcome.unlike_model, at_most=0)
    if options.trade_off:
        seeds = range(options.shuffles + 1)
        logs = [reordered(whole, each, options.skip, options.weeks) for each in seeds]
        trade_off(logs, [*POLICIES, *options.trade_off])


def trade_off(logs: list[BatchLog], policies: list[str]) -> None:
    """Print each policy's figures on the first log, and their mean and range on all."""
    heading(f"The plain models: as logged, and mean (least to most) with {len(logs) - 1} shuffles")
    titles = ("slowdown", "longest wait, h", "wide jobs' mean wait, h")
    print(f"  {'':<20}" + "".join(f"{each:>32}" for each in titles))
    for policy in policies:
        outcomes = [_outcome(log, reference_waits(log, policy))[:3] for log in logs]
        cells = (
            f"{each[0]:.1f}, {fmean(each):.1f} ({min(each):.1f} to {max(each):.1f})"
            for each in zip(*outcomes, strict=True)
        )
        name = policy if policy in POLICIES else f"plans after {policy}"
        print(f"  {name:<20}" + "".join(f"{each:>32}" for each in cells), flush=True)


def reordered(log: BatchLog, seed: int, skip: int = 0, weeks: int | None = None) -> BatchLog:
    """Shuffle the log's weeks, unless `seed` is 0, and keep `weeks` of them after `skip`."""
    places = list(range(int(max(job.submitted for job in log.jobs) // WEEK) + 1))
    if seed:
        random.Random(seed).shuffle(places)
    moved = (
        job._replace(submitted=place * WEEK + job.submitted % WEEK)
        for job in log.jobs
        if 0 <= (place := places[int(job.submitted // WEEK)]) - skip < (weeks or math.inf)
    )
    return log._replace(jobs=sorted(moved, key=lambda job: job.submitted))


def replay(log: BatchLog, policy: str, *, has_pods: bool = False) -> Outcome:
    began = time.process_time()
    waits = modelled = reference_waits(log, policy)
    if policy not in POLICIES:
        waits = moorage_waits(log, policy, has_pods=has_pods)
    return _outcome(log, waits)._replace(
        cpu_seconds=time.process_time() - began,
        unlike_model=sum(abs(a - b) > 0.001 for a, b in zip(waits, modelled, strict=True)),
    )


def _outcome(log: BatchLog, waits: list[float]) -> Outcome:
    pairs = list(zip(log.jobs, waits, strict=True))
    wide = [wait for job, wait in pairs if 2 * job.nodes >= len(log.machines)]
    return Outcome(
        slowdown=slowdown([Run(wait, job.allowed_seconds) for job, wait in pairs]),
        longest_wait_hours=max(waits) / 3600,
        wide_wait_hours=fmean(wide or [0]) / 3600,
        mean_wait_hours=fmean(waits) / 3600,
    )


def reference_waits(log: BatchLog, policy: str) -> list[float]:
    """Return each job's wait under a reference, or in the model of a setting of moorage's."""
    jobs = [
        BatchJob(
            number=number,
            submitted=job.submitted,
            run=job.allowed_seconds,
            limit=job.limit_seconds or math.inf,
            nodes=job.nodes,
            user=job.user,
        )
        for number, job in enumerate(log.jobs)
    ]
    if policy in (*POLICIES, OFF):
        started = starts(jobs, len(log.machines), POLICIES[0] if policy == OFF else policy)
    else:
        started = starts(jobs, len(log.machines), PLANS, parse_duration(policy))
    return [started[job.number] - job.submitted for job in jobs]


def moorage_waits(log: BatchLog, protect_after: str, *, has_pods: bool = False) -> list[float]:
    """Return each job's wait. Raises `KeyError` if a job never starts."""
    jobs = {f"job-{n}": job._replace(id=str(n)) for n, job in enumerate(log.jobs)}
    first = log.jobs[0].submitted
    if has_pods:
        objects = [each for each, _ in manifests_of(log._replace(jobs=list(jobs.values())))]
    else:
        objects = [*implied_objects(log), *(_workload(n, job, first) for n, job in jobs.items())]
    if protect_after != OFF:
        envelope = {"apiVersion": "moorage.dev/v1alpha1", "kind": "PlanningConfiguration"}
        objects.append(envelope | {"protectAfter": protect_after})
    simulation = Simulation([Document(each, "log") for each in objects], Options())
    server, waits = simulation.server, {}

    def on_workload(_: Stored[Workload] | None, new: Stored[Workload] | None) -> None:
        if new is None or not new.view.has("Admitted"):
            return
        name = new.view.metadata.owner_references[0].name if has_pods else new.ref.name
        if name not in waits:
            waits[name] = simulation.now - simulation.start - (jobs[name].submitted - first)
            if not has_pods:
                end = simulation.now + jobs[name].allowed_seconds
                server.clock.at(end, partial(remove, name), awaited=True)

    def remove(name: str) -> None:
        found = server[Workload].get(name, "default")
        assert found is not None
        server.remove(found)

    server[Workload].listen(on_workload)
    simulation.run()
    return [waits[name] for name in jobs]


def _workload(name: str, job: LoggedJob, first: float) -> Json:
    pod_set = {"name": "main", "count": job.nodes, "template": {"spec": pod_spec(job)}}
    spec: Json = {"queueName": queue_of(job), "podSets": [pod_set]}
    if job.limit_seconds:
        spec["maximumExecutionTimeSeconds"] = job.limit_seconds
    annotations = {"moorage.dev/arrives-after": f"{job.submitted - first:.3f}s"}
    return {
        "apiVersion": "kueue.x-k8s.io/v1beta2",
        "kind": "Workload",
        "metadata": {"name": name, "namespace": "default", "annotations": annotations},
        "spec": spec,
    }


def _print(policy: str, outcome: Outcome) -> None:
    name = policy if policy in POLICIES else f"moorage, protect after {policy}"
    print(
        f"  {'moorage, no plans' if policy == OFF else name:<28}{outcome.slowdown:>8.1f}"
        f"{outcome.longest_wait_hours:>12.0f} h{outcome.wide_wait_hours:>15.1f} h"
        f"{outcome.mean_wait_hours:>9.2f} h{outcome.cpu_seconds:>8.0f} s",
        flush=True,
    )


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path, help="such as KTH-SP2.swf.gz")
    parser.add_argument(
        "--protect-after", nargs="*", default=["24h"], metavar="DURATION", help=f"or {OFF}"
    )
    parser.add_argument(
        "--trade-off",
        nargs="*",
        default=["0s", "1h", "4h", "12h", "24h", "48h", "96h"],
        metavar="DURATION",
        help="the settings to compare in the plain model",
    )
    parser.add_argument("--shuffles", type=int, default=12, help="other orders, for the trade-off")
    parser.add_argument(
        "--orders", nargs="+", type=int, default=[0], metavar="SEED", help="0 is as logged"
    )
    parser.add_argument("--weeks", type=int, help="replay only so many")
    parser.add_argument("--skip", type=int, default=0, help="weeks to leave out at the start")
    parser.add_argument("--pods", action="store_true", help="play Jobs and their pods")
    parser.add_argument("--jobs", type=int, default=1, help="replays at a time")
    return parser.parse_args()


if __name__ == "__main__":
    # As the command line does: a run makes millions of containers, and few cycles.
    gc.set_threshold(3_000_000, 100)
    main()
