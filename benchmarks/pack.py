"""The experiment of "Beware of Fragmentation" (USENIX ATC 2023), played by `moorage.simulate`.

The trace's pods are shuffled, and topped up or cut at random until they ask for 130% of the GPUs.
They arrive one by one and never leave. The figure is the GPU capacity allocated at the end.
"""

import argparse
import gc
import os
import random
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import moorage
from benchmarks.figures import figure, heading
from moorage.kube.meta import Json
from moorage.reading import manifest_of, read_trace
from moorage.reading.trace_rows import WHOLE_MILLI, NodeRow, PodRow
from tests.support.auditor import audit

DEMAND = 1.3
FGD = {"default": 95.39, "cpu250": 93.41, "gpushare80": 89.30, "gpuspec33": 94.55}
"""The paper's means over ten seeds."""
MARGIN = 0.2
POLICIES = ("pack", "spread", "first-fit")

_NO_SCORES: Json = {
    "apiVersion": "kubescheduler.config.k8s.io/v1",
    "kind": "KubeSchedulerConfiguration",
    "profiles": [{"plugins": {"score": {"disabled": [{"name": "*"}]}}}],
}


def main() -> None:
    options = _options()
    nodes = [each for each in read_trace(options.nodes)[0] if each.gpus]
    with ProcessPoolExecutor(options.jobs) as pool:
        for trace in options.traces:
            heading(f"{trace.name}: {len(nodes):,} nodes, {options.seeds} seeds")
            pods, published = read_trace(trace)[1], FGD.get(trace.stem.rpartition("_")[2])
            for policy in options.policies:
                runs = pool.map(partial(run, nodes, pods, policy), range(options.seeds))
                percents, seconds = zip(*runs, strict=True)
                target = published + MARGIN if published and policy == "pack" else None
                print(f"  {policy}: {_spread(percents)}", flush=True)
                if target is not None:
                    above = statistics.mean(percents) - target + MARGIN
                    figure("  above FGD", above, "points", at_least=MARGIN)
                if policy == "pack":
                    figure("  slowest run", max(seconds), "s", at_most=20)


def run(nodes: list[NodeRow], trace: list[PodRow], policy: str, seed: int) -> tuple[float, float]:
    """The percentage allocated, and the seconds that the simulation took."""
    capacity = sum(each.gpus for each in nodes) * WHOLE_MILLI
    pods = arrivals(trace, DEMAND * capacity, random.Random(seed))
    objects = [*map(manifest_of, nodes), *map(manifest_of, pods)]
    objects += [_NO_SCORES] * (policy == "first-fit")
    gc.collect()
    started = time.perf_counter()
    result = moorage.simulate(objects, scoring="pack" if policy == "pack" else "spread")
    seconds = time.perf_counter() - started
    if findings := audit(result.objects):
        raise AssertionError(f"the auditor found: {findings[0]}")
    allocated = sum(_milli(each) for each in pods if f"default/{each.name}" in result.placed)
    return 100 * allocated / capacity, seconds


def arrivals(trace: list[PodRow], demand_milli: float, dice: random.Random) -> list[PodRow]:
    pods = dice.sample(trace, len(trace))
    asked = sum(map(_milli, pods))
    while asked > demand_milli:
        asked -= _milli(pods.pop())
    while asked and (asked := asked + _milli(drawn := dice.choice(trace))) <= demand_milli:
        pods.append(drawn)
    return [
        each._replace(name=f"pod-{at}", arrives_after_seconds=float(at), runs_for_seconds=None)
        for at, each in enumerate(pods)
    ]


def _milli(pod: PodRow) -> int:
    return pod.gpus * pod.gpu_milli


def _spread(percents: tuple[float, ...]) -> str:
    deviation = statistics.stdev(percents) if len(percents) > 1 else 0
    span = f"from {min(percents):.2f} to {max(percents):.2f}"
    return f"{statistics.mean(percents):.2f}% ± {deviation:.2f}, {span}"


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pack", description=__doc__)
    parser.add_argument("nodes", type=Path, help="the trace's list of nodes")
    parser.add_argument("traces", type=Path, nargs="+", help="one or more lists of pods")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--policies", nargs="+", choices=POLICIES, default=POLICIES)
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="runs at a time")
    return parser.parse_args()


if __name__ == "__main__":
    main()
