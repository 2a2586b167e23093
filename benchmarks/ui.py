"""`moorage ui` on a large, real control plane: how soon Chromium draws it, and shows a change.

Every node has eight GPUs. A change is a new pod on one GPU, timed from before the request that
creates it until the page has painted the new count.
"""

import argparse
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil
import uvloop

from benchmarks import live_seeds as seeds
from benchmarks.figures import figure, heading
from benchmarks.live_http import PODS, post_all
from moorage.kube import crds
from moorage.kube.meta import Json
from moorage.sandbox.plane import ControlPlane
from tests.support import builders, kueue
from tests.support.browser import chromium, opened, seconds_to_open
from tests.support.cluster import wait_until

_MODELS = ("A100", "H100", "L4")
_QUEUES = 20
_OPENINGS = 3
_CHANGES = 10
_PATIENCE_SECONDS = 900
_SHOWS = """count => document.documentElement.dataset.ready &&
  find("#map .legend").textContent.replaceAll(",", "").startsWith(`GPUs${count} running`)"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5_000)
    parser.add_argument("--gpu-jobs", type=int, default=5_000, help="running pods of 4 GPUs")
    parser.add_argument("--running", type=int, default=50_000, help="other pods, in apps of 100")
    parser.add_argument("--queued", type=int, default=1_000, help="Workloads that wait")
    parser.add_argument("--screenshot", type=Path, metavar="FILE")
    options = parser.parse_args()
    heading(
        f"The live page of {options.nodes:,} nodes, {options.gpu_jobs + options.running:,} pods "
        f"and {options.queued:,} queued Workloads"
    )
    with tempfile.TemporaryDirectory(prefix="moorage-benchmark-") as name:
        data = _seed(Path(name, "nodes"), options)
        if options.running:
            data = seeds.seed_running(Path(name, "all"), data, options.nodes, options.running)
        with ControlPlane(data) as plane:
            measure(plane, options)


def _seed(data: Path, options: argparse.Namespace) -> Path:
    requests = [("/api/v1/nodes", _node(index)) for index in range(options.nodes)]
    requests += [(PODS, _pod(f"train-{n}", n % options.nodes, 4)) for n in range(options.gpu_jobs)]
    with ControlPlane() as plane:
        plane.install_crds(crds.definitions(with_foreign=True))
        queues = (each for index in range(_QUEUES) for each in kueue.queue(f"team-{index}", 1))
        for each in (kueue.flavor(), *queues):
            plane.admin.create(each)
        for index in range(options.queued):
            plane.admin.create(
                kueue.workload(f"queued-{index}", 2, queue=f"team-{index % _QUEUES}")
            )
        uvloop.run(post_all(plane.kubeconfig(), requests))
        plane.save(data)
    return data


def _node(index: int) -> Json:
    labels = {"nvidia.com/gpu.product": _MODELS[index % len(_MODELS)]}
    made: Json = builders.node(f"node-{index:05}", cpu=64, memory="512Gi", gpus=8, labels=labels)
    return made


def _pod(name: str, node: int, gpus: int) -> Json:
    made: Json = builders.pod(name, gpus=gpus, on=f"node-{node:05}")
    return made


def measure(plane: ControlPlane, options: argparse.Namespace) -> None:
    began = time.perf_counter()
    flags = ("--port=0", f"--kubeconfig={plane.kubeconfig('shadow')}")
    ui = plane.family.start("ui", sys.executable, "-m", "moorage", "ui", *flags)
    address = wait_until(lambda: _address_of(ui), _PATIENCE_SECONDS)
    figure("from launch until it gives its address", time.perf_counter() - began, "s")
    process = psutil.Process(ui.pid)
    with chromium() as browser:
        openings = []
        for _ in range(_OPENINGS):
            with opened(browser, address) as page:
                openings.append(seconds_to_open(page)[1])
        figure("until the whole page is drawn, median", statistics.median(openings), "s", at_most=3)
        figure("the same, in a browser that has just started", openings[0], "s")
        with opened(browser, address) as page:
            cpu = sum(process.cpu_times()[:2])
            delays = [_change(plane, page, number, options) for number in range(_CHANGES)]
            cpu = sum(process.cpu_times()[:2]) - cpu
            if options.screenshot:
                page.screenshot(path=options.screenshot, full_page=True)
    figure("until a change is shown, median", statistics.median(delays), "s")
    figure(f"the same, slowest of {_CHANGES}", max(delays), "s", at_most=2)
    figure("the command's CPU time for each change", cpu / _CHANGES, "s")
    figure("the command's memory", process.memory_info().rss / 2**20, "MiB")


def _address_of(ui: Any) -> str:
    ui.check()
    found = re.search(r"^http://\S+", ui.log, re.MULTILINE)
    return found[0] if found else ""


def _change(plane: ControlPlane, page: Any, number: int, options: argparse.Namespace) -> float:
    began = time.perf_counter()
    plane.admin.create(_pod(f"new-{number}", options.nodes - 1 - number, 1))
    page.wait_for_function(_SHOWS, arg=4 * options.gpu_jobs + number + 1)
    return time.perf_counter() - began


if __name__ == "__main__":
    main()
