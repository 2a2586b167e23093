"""One contender on one fresh control plane, timed from outside by a watch on bound pods."""

import asyncio
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import psutil

from benchmarks import loads
from benchmarks.live_http import PODS, connect, post, watching_binds
from moorage.kube.pod import DEFAULT_SCHEDULER
from moorage.sandbox.plane import ControlPlane

MOORAGE, PEER, CEILING = CONTENDERS = ("moorage", "kube-scheduler", "bare-loop")
_PATIENCE_SECONDS = 300


class Drain(NamedTuple):
    bound: int
    first_bind_seconds: float
    pods_per_second: float
    cpu_ms_per_pod: float
    """From the first bind on."""
    whole_cpu_ms_per_pod: float
    peak_mib: float
    events: int
    """Those written by the last bind."""
    cpu_ms_with_events: float
    """For each pod, from launch until the Events that a finished drain put off are written too."""
    all_events: int
    """Those written by then."""


class Start(NamedTuple):
    ready_seconds: float
    cpu_seconds: float
    peak_mib: float


class Contender:
    """A running process, and what it has used."""

    def __init__(self, plane: ControlPlane, name: str, bare_loop: Sequence[str] = ()) -> None:
        """`bare_loop` is the module that stands for the ceiling, with its arguments."""
        self.started_at = time.monotonic()
        self.peak_mib = 0.0
        kubeconfig = plane.kubeconfig("moorage")
        if name == PEER:
            unthrottled = {"clientConnection": {"qps": 10_000, "burst": 10_000}}
            self.process = plane.start_kube_scheduler(unthrottled)
        else:
            flags = [f"--kubeconfig={kubeconfig}", f"--scheduler-name={DEFAULT_SCHEDULER}"]
            arguments = ["moorage", "run", *flags] if name == MOORAGE else bare_loop
            self.process = plane.family.start(name, sys.executable, "-m", *arguments)
        self._usage = psutil.Process(self.process.pid)

    @property
    def cpu_seconds(self) -> float:
        times = self._usage.cpu_times()
        return times.user + times.system

    async def run_until(self, is_done: Callable[[], object]) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            self.process.check()
            self.peak_mib = max(self.peak_mib, self._usage.memory_info().rss / 2**20)
            if is_done():
                return
            if time.monotonic() > deadline:
                raise TimeoutError(f"{self.process.name} is stuck:\n{self.process.last_words()}")
            await asyncio.sleep(0.02)


async def drain(
    plane: ControlPlane,
    name: str,
    pods: int,
    nodes: int,
    cap_seconds: float,
    *,
    bare_loop: Sequence[str] = (),
) -> Drain:
    binds = ["benchmarks.live_http", str(plane.kubeconfig("moorage")), str(pods), str(nodes)]
    async with connect(plane.kubeconfig()) as session, watching_binds(session) as bound_at:
        contender = Contender(plane, name, bare_loop or binds)
        await contender.run_until(lambda: bound_at)
        first, early, early_cpu = min(bound_at.values()), len(bound_at), contender.cpu_seconds
        await contender.run_until(
            lambda: len(bound_at) == pods or time.monotonic() > first + cap_seconds
        )
        bound, cpu = len(bound_at), contender.cpu_seconds
        last = max(bound_at.values()) if bound == pods else time.monotonic()
    all_events = events = _events(plane)
    if bound == pods and name != CEILING:
        all_events = await _await_events(plane, pods)
        cpu_with_events = contender.cpu_seconds
    else:
        cpu_with_events = cpu
    contender.process.kill()
    return Drain(
        bound=bound,
        first_bind_seconds=first - contender.started_at,
        pods_per_second=(bound - 1) / (last - first),
        cpu_ms_per_pod=1000 * (cpu - early_cpu) / max(1, bound - early),
        whole_cpu_ms_per_pod=1000 * cpu / bound,
        peak_mib=contender.peak_mib,
        events=events,
        cpu_ms_with_events=1000 * cpu_with_events / bound,
        all_events=all_events,
    )


def _events(plane: ControlPlane) -> int:
    page = plane.admin.request("GET", "/api/v1/namespaces/default/events", limit="1")
    return len(page["items"]) + int(page["metadata"].get("remainingItemCount", 0))


async def _await_events(plane: ControlPlane, wanted: int) -> int:
    """Wait until so many are written, or until no more come, and return how many there are."""
    before, written = -1, _events(plane)
    while before < written < wanted:
        await asyncio.sleep(2)
        before, written = written, _events(plane)
    return written


def check_placements(plane: ControlPlane, load: str) -> None:
    """A rate counts only if the pods went where they may. Of a backlog that has drained."""
    nodes_of = defaultdict(list)
    for pod in plane.admin.request("GET", PODS, resourceVersion="0")["items"]:
        node = int(pod["spec"]["nodeName"].removeprefix("node-"))
        nodes_of[pod["metadata"].get("labels", {}).get("app")].append(node)
    for app, nodes in nodes_of.items():
        in_zone = Counter(node % loads.ZONES for node in nodes)
        counts = [in_zone[zone] for zone in range(loads.ZONES)]
        if load == "spread" and max(counts) - min(counts) > 1:
            raise AssertionError(f"{app} is uneven over the zones: {counts}")
        if load == "anti-affinity" and len(set(nodes)) < len(nodes):
            raise AssertionError(f"two pods of {app} share a node")


async def latencies(plane: ControlPlane, name: str, rate: int, seconds: int) -> list[float]:
    """Seconds from sending each pod to seeing it bound. A slow answer delays no later pod."""
    first, *pods = loads.identical(1 + rate * seconds)
    sent_at = {}
    async with connect(plane.kubeconfig()) as session, watching_binds(session) as bound_at:
        contender = Contender(plane, name)
        await post(session, PODS, first)
        await contender.run_until(lambda: bound_at)
        start = time.monotonic() + 1
        async with asyncio.TaskGroup() as tasks:
            for index, pod in enumerate(pods):
                await asyncio.sleep(start + index / rate - time.monotonic())
                sent_at[pod["metadata"]["name"]] = time.monotonic()
                tasks.create_task(post(session, PODS, pod))
        await contender.run_until(lambda: len(bound_at) > len(pods))
    return [bound_at[pod] - sent for pod, sent in sent_at.items()]


async def start_up(plane: ControlPlane, name: str) -> Start:
    """A scheduler is ready when it has bound the one pod that was waiting for it."""
    waiting = loads.identical(1)[0]["metadata"]["name"]
    async with connect(plane.kubeconfig()) as session, watching_binds(session, waiting) as bound_at:
        contender = Contender(plane, name)
        await contender.run_until(lambda: bound_at)
    ready_seconds = bound_at[waiting] - contender.started_at
    return Start(ready_seconds, contender.cpu_seconds, contender.peak_mib)
