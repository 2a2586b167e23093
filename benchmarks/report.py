"""The size of `simulate --report`'s page, and the time that Chromium takes to open it."""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import msgspec

from benchmarks.figures import figure, heading
from benchmarks.simulate import TRACE_FILES
from moorage.kube.meta import Json
from tests.support import builders, kueue
from tests.support.browser import chromium, opened, seconds_to_open

_MODELS = ("A100", "H100", "L4")
_PODS_PER_JOB = 50
_QUEUES = 20
_OPENINGS = 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5_000)
    parser.add_argument("--pods", type=int, default=100_000)
    parser.add_argument("--traces", type=Path, default=os.environ.get("MOORAGE_TRACES"))
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave the pages there")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="moorage-benchmark-") as name:
        folder = options.keep or Path(name)
        scenario = Path(name, "cluster.json")
        scenario.write_bytes(msgspec.json.encode(cluster(options.nodes, options.pods)))
        heading(f"{options.nodes:,} nodes, {options.pods:,} pods over two hours")
        measure(folder / "cluster.html", [scenario])
        if options.traces:
            heading("The real trace")
            measure(folder / "trace.html", [options.traces / each for each in TRACE_FILES])


def cluster(nodes: int, pods: int) -> list[Json]:
    """Half the nodes have GPUs, too few for all: many pods end up pending, for several reasons."""
    dice = random.Random(1)
    objects = [_node(index) for index in range(nodes)]
    objects.append(kueue.flavor())
    for index in range(_QUEUES):
        objects += kueue.queue(f"team-{index}", max(1, nodes // 25), cohort="all")
    jobs = pods // 10 // _PODS_PER_JOB
    for index in range(jobs):
        queue, after = f"team-{dice.randrange(_QUEUES)}", f"{dice.randrange(120)}m"
        size = {"parallelism": _PODS_PER_JOB, "runs_for": "20m"}
        objects.append(kueue.job(f"job-{index}", 2, queue=queue, after=after, **size))
    return objects + [_pod(dice) for _ in range(pods - jobs * _PODS_PER_JOB)]


def _node(index: int) -> Json:
    has_gpus = index % 2 == 0
    labels = {"nvidia.com/gpu.product": _MODELS[index % len(_MODELS)]} if has_gpus else {}
    room = {"cpu": 64, "memory": "512Gi", "shared_gpus": 8 * has_gpus}
    made: Json = builders.node(f"node-{index:05}", labels=labels, **room)
    return made


def _pod(dice: random.Random) -> Json:
    gpus = dice.choice([{}, {}, {}, {"gpu_share": 30}, {"gpu_share": 50}, {"gpus": 1}, {"gpus": 4}])
    made: Json = builders.pod(
        f"service-{dice.randrange(1000)}-{dice.getrandbits(60):015x}",
        namespace=f"team-{dice.randrange(_QUEUES)}",
        cpu=dice.choice([1, 2, 4]),
        memory=dice.choice(["2Gi", "16Gi"]),
        arrives_after=f"{dice.randrange(120)}m",
        **gpus,
    )
    return made


def measure(page: Path, inputs: list[Path]) -> None:
    command = [sys.executable, "-m", "moorage", "simulate", *map(str, inputs), f"--report={page}"]
    began = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    figure("simulating and writing", time.perf_counter() - began, "s")
    figure("size", page.stat().st_size / 1e6, "MB", at_most=10)
    with chromium() as browser:
        openings = [_open(browser, page) for _ in range(_OPENINGS)]
    in_view, whole, cpu, search = zip(*openings, strict=True)
    figure("until all in view is drawn, median", statistics.median(in_view), "s", at_most=3)
    figure("the same, in a browser that has just started", in_view[0], "s")
    figure("until the charts out of view are drawn too, median", statistics.median(whole), "s")
    figure("CPU time of the page's process, median", statistics.median(cpu), "s")
    figure("first search, median", statistics.median(search), "s")


def _open(browser: Any, page: Path) -> tuple[float, ...]:
    """Each opening has a new profile, so nothing is cached."""
    with opened(browser, page) as shown:
        wall, cpu, began = seconds_to_open(shown), _cpu_seconds(shown), time.perf_counter()
        shown.locator("[type=search]:visible").last.fill("team-1 gpu")
        return *wall, cpu, time.perf_counter() - began


def _cpu_seconds(shown: Any) -> float:
    session = shown.context.new_cdp_session(shown)
    session.send("Performance.enable")
    metrics = session.send("Performance.getMetrics")["metrics"]
    return float(next(each["value"] for each in metrics if each["name"] == "ProcessTime"))


if __name__ == "__main__":
    main()
