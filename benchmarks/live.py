"""`moorage run` beside kube-scheduler, each time on a fresh, real control plane.

drain    A backlog, also bound by a bare loop, which shows what the API server can take. A rate
         runs from the first bind to the last, or to the cap if the backlog outlasts it.
latency  From creating a pod to seeing it bound, at a steady rate.
start    From launch to the first bind, in a cluster full of running pods.

moorage has its default flags, but for the scheduler name. kube-scheduler has QPS 10,000 and no
leader election. Memory is the resident set, sampled every 20 ms. It all takes about ten minutes.
"""

import argparse
import shutil
import statistics
import tempfile
from pathlib import Path

import uvloop

from benchmarks import live_seeds as seeds
from benchmarks import live_trials as trials
from benchmarks.figures import figure, heading
from benchmarks.live_trials import CEILING, CONTENDERS, MOORAGE, PEER, Drain
from benchmarks.loads import LOADS, PODS_PER_APP
from moorage.sandbox.plane import ControlPlane

TIMES_THE_PEER = {"identical": 2, "different": 2, "spread": 6, "anti-affinity": 6}
PERCENT_OF_CEILING = 70
CPU_MS_PER_POD = 1
STEADY_PODS_PER_SECOND = 50
_MOST_PODS_PER_NODE = 10


def drain(options: argparse.Namespace, nodes: Path) -> None:
    for load in options.loads:
        heading(f"Draining {options.pods:,} pods ({load}) onto {options.nodes:,} nodes")
        data = seeds.seed_backlog(nodes.with_name("backlog"), nodes, LOADS[load](options.pods))
        results = {}
        for name in options.contenders:
            with ControlPlane(data) as plane:
                trial = trials.drain(plane, name, options.pods, options.nodes, options.cap)
                results[name] = result = uvloop.run(trial)
                if result.bound == options.pods:
                    trials.check_placements(plane, load)
            _print_drain(name, result, options)
        _print_ratios(load, results)
        shutil.rmtree(data)


def _print_drain(name: str, result: Drain, options: argparse.Namespace) -> None:
    window = "" if result.bound == options.pods else f" over the first {options.cap} s"
    figure(f"{name}: rate{window}", result.pods_per_second, "pods/s")
    if name == CEILING:
        return
    target = CPU_MS_PER_POD if name == MOORAGE else None
    figure(f"{name}: first bind after", result.first_bind_seconds, "s")
    figure(f"{name}: CPU a pod, from the first bind", result.cpu_ms_per_pod, "ms")
    figure(f"{name}: CPU a pod, from launch", result.whole_cpu_ms_per_pod, "ms")
    figure(f"{name}: CPU a pod, with its Events", result.cpu_ms_with_events, "ms", at_most=target)
    figure(f"{name}: peak memory", result.peak_mib, "MiB")
    figure(f"{name}: Events written meanwhile", result.events)
    figure(f"{name}: Events written in all", result.all_events)


def _print_ratios(load: str, results: dict[str, Drain]) -> None:
    if not (ours := results.get(MOORAGE)):
        return
    if peer := results.get(PEER):
        speed, memory = ours.pods_per_second / peer.pods_per_second, ours.peak_mib / peer.peak_mib
        figure("moorage's rate over kube-scheduler's", speed, "x", at_least=TIMES_THE_PEER[load])
        figure("moorage's memory over kube-scheduler's", memory, "x", at_most=1)
    if ceiling := results.get(CEILING):
        share = 100 * ours.pods_per_second / ceiling.pods_per_second
        figure("moorage's share of the bare loop's rate", share, "%", at_least=PERCENT_OF_CEILING)


def latency(options: argparse.Namespace, nodes: Path) -> None:
    rate, seconds = STEADY_PODS_PER_SECOND, options.seconds
    heading(f"Creation to bind at {rate} pods/s for {seconds} s on {options.nodes:,} nodes")
    for name in _schedulers(options):
        with ControlPlane(nodes) as plane:
            waits = uvloop.run(trials.latencies(plane, name, rate, seconds))
        percentiles = statistics.quantiles(waits, n=100, method="inclusive")
        for rank in 50, 90, 99:
            figure(f"{name}: p{rank}", 1000 * percentiles[rank - 1], "ms")


def start(options: argparse.Namespace, nodes: Path) -> None:
    heading(f"Starting with {options.nodes:,} nodes and {options.running:,} running pods")
    data = seeds.seed_running(nodes.with_name("running"), nodes, options.nodes, options.running)
    for name in _schedulers(options):
        with ControlPlane(data) as plane:
            result = uvloop.run(trials.start_up(plane, name))
        figure(f"{name}: first bind after", result.ready_seconds, "s")
        figure(f"{name}: CPU until then", result.cpu_seconds, "s")
        figure(f"{name}: peak memory", result.peak_mib, "MiB")


def _schedulers(options: argparse.Namespace) -> list[str]:
    return [name for name in options.contenders if name != CEILING]


PARTS = {"drain": drain, "latency": latency, "start": start}


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for flag, choices in ("--parts", PARTS), ("--loads", LOADS), ("--contenders", CONTENDERS):
        parser.add_argument(flag, nargs="+", choices=[*choices], default=[*choices])
    for flag, default, meaning in (
        ("--nodes", 5000, "nodes in the cluster"),
        ("--pods", 10_000, "pods in a backlog"),
        ("--cap", 30, "seconds after its first bind at which any drain is cut short"),
        ("--seconds", 20, "seconds of steady arrivals"),
        ("--running", 50_000, "running pods at a start"),
    ):
        parser.add_argument(flag, type=int, default=default, help=f"{meaning} ({default:,})")
    options = parser.parse_args()
    if min(options.nodes, options.pods, options.running) < PODS_PER_APP:
        parser.error(f"--nodes, --pods and --running must be at least {PODS_PER_APP}")
    if min(options.cap, options.seconds) < 1:
        parser.error("--cap and --seconds must be at least 1")
    steady = options.seconds * STEADY_PODS_PER_SECOND
    pods = {"drain": options.pods, "latency": steady, "start": options.running}
    for part in options.parts:
        if pods[part] > _MOST_PODS_PER_NODE * options.nodes:
            parser.error(f"{part} has over {_MOST_PODS_PER_NODE} pods a node; add --nodes")
    return options


def main() -> None:
    options = _options()
    with tempfile.TemporaryDirectory(prefix="moorage-benchmark-") as folder:
        nodes = seeds.seed_nodes(Path(folder, "nodes"), options.nodes)
        for part in options.parts:
            PARTS[part](options, nodes)


if __name__ == "__main__":
    main()
