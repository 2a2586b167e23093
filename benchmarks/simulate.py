"""Times the whole `moorage simulate -o json` process, from its start to its last byte of output."""

import argparse
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import msgspec

from benchmarks import loads
from benchmarks.figures import figure, heading
from moorage.kube.meta import Json
from tests.support.auditor import audit, audit_history

PARTS = ("loads", "scale", "trace")
PODS_PER_SECOND = {"identical": 5500, "different": 2500, "spread": 3000, "anti-affinity": 3000}
TRACE_FILES = ("openb_node_list_all_node.csv", "openb_pod_list_default.csv")


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_bytes: int


def main() -> None:
    options = _options()
    with tempfile.TemporaryDirectory(prefix="moorage-benchmark-") as name:
        folder = Path(name)
        if "loads" in options.part:
            for load in options.load or loads.LOADS:
                throughput(folder, load, 5_000 // options.shrink, 30_000 // options.shrink)
        if "scale" in options.part:
            for load in options.load or ["identical"]:
                scale(folder, load, 30_000 // options.shrink, 300_000 // options.shrink)
        if "trace" in options.part:
            trace(folder, options.traces)


def throughput(folder: Path, load: str, nodes: int, pods: int) -> None:
    heading(f"{load}: {nodes:,} nodes, {pods:,} pods")
    cost, objects = _place(folder, load, nodes, pods)
    figure("throughput", pods / cost.seconds, "pods/s", at_least=PODS_PER_SECOND[load])
    figure("CPU time", cost.cpu_seconds, "s")
    _check(objects, pods)


def scale(folder: Path, load: str, nodes: int, pods: int) -> None:
    heading(f"{load} at scale: {nodes:,} nodes, {pods:,} pods")
    tenth, _ = _place(folder, load, nodes, pods // 10)
    cost, objects = _place(folder, load, nodes, pods)
    figure("time", cost.seconds, "s", at_most=180)
    figure("CPU time", cost.cpu_seconds, "s")
    figure("peak memory", cost.peak_bytes / 2**30, "GiB", at_most=4)
    figure("time against a tenth of the pods", cost.seconds / tenth.seconds, "times", at_most=12)
    _check(objects, pods)


def trace(folder: Path, traces: str | None) -> None:
    heading("the real trace")
    if not traces:
        print(f"  not run: give --traces a folder that holds {' and '.join(TRACE_FILES)}")
        return
    cost, objects = _simulate(folder, [Path(traces, name) for name in TRACE_FILES])
    figure("time", cost.seconds, "s", at_most=10)
    figure("CPU time", cost.cpu_seconds, "s")
    figure("pods placed", _placed(objects))
    figure("pods in the trace", sum(each["kind"] == "Pod" for each in objects))
    _report(audit_history(objects))


def _place(folder: Path, load: str, nodes: int, pods: int) -> tuple[Cost, list[Json]]:
    path = folder / "input.json"
    items = loads.nodes(nodes) + loads.LOADS[load](pods)
    path.write_bytes(msgspec.json.encode({"apiVersion": "v1", "kind": "List", "items": items}))
    del items
    return _simulate(folder, [path])


def _simulate(folder: Path, inputs: list[Path]) -> tuple[Cost, list[Json]]:
    output = folder / "output.json"
    # A child's peak memory starts at its parent's, so the parent must be a fresh, small process.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as parent:
        cost = parent.submit(_measure, inputs, output).result()
    return cost, msgspec.json.decode(output.read_bytes())["items"]


def _measure(inputs: list[Path], output: Path) -> Cost:
    command = [sys.executable, "-m", "moorage", "simulate", "-o", "json", *map(str, inputs)]
    with output.open("wb") as stream:
        started = time.perf_counter()
        subprocess.run(command, stdout=stream, check=True)
        seconds = time.perf_counter() - started
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    unit_bytes = 1 if sys.platform == "darwin" else 1024
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * unit_bytes)


def _check(objects: list[Json], pods: int) -> None:
    """Speed counts for nothing unless every pod was placed, and placed lawfully."""
    figure("pods placed", _placed(objects), at_least=pods)
    _report(audit(objects))


def _placed(objects: list[Json]) -> int:
    return sum(each["kind"] == "Pod" and "nodeName" in each["spec"] for each in objects)


def _report(findings: list[str]) -> None:
    figure("findings of the auditor", len(findings), at_most=0)
    for finding in findings[:5]:
        print(f"    {finding}")


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.simulate", description=__doc__)
    parser.add_argument("--part", nargs="+", choices=PARTS, default=PARTS, help="default: all")
    parser.add_argument(
        "--load", nargs="+", choices=loads.LOADS, help="default: all, and identical for scale"
    )
    parser.add_argument(
        "--shrink", type=int, default=1, metavar="N", help="divide nodes and pods by N, to profile"
    )
    parser.add_argument(
        "--traces",
        default=os.environ.get("MOORAGE_TRACES"),
        metavar="FOLDER",
        help="where Alibaba's GPU trace of 2023 lies; default: $MOORAGE_TRACES",
    )
    return parser.parse_args()


if __name__ == "__main__":
    main()
