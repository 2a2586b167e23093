"""How quickly gangs and preemptions are decided, and what blocked gangs cost other pods.

    python -m benchmarks.gangs [--nodes 5000] [--parts gang preemption blocked]

Times are CPU seconds of the engine alone, from the objects' arrival to the last write asked for.
"""

import argparse
import gc
import itertools
import statistics
import time
from collections.abc import Callable, Iterable, Mapping

from benchmarks import loads
from benchmarks.figures import figure, heading
from moorage.engine import Engine, Settings
from moorage.kube.decode import from_dict
from moorage.kube.kinds import type_named
from moorage.kube.meta import ApiObject, Json
from moorage.kube.pod_group import GODEL_NAME
from moorage.kube.writes import DONE, Bind, Delete, Event, Write

RACKS = 50
PODS_PER_NODE = 10
_UIDS = itertools.count()


def typed(manifests: Iterable[Json]) -> list[ApiObject]:
    objects = []
    for each in manifests:
        each["metadata"]["uid"] = str(next(_UIDS))
        type_ = type_named(each["apiVersion"], each["kind"])
        assert type_ is not None
        objects.append(from_dict(type_, each))
    return objects


def pod(name: str, cpu: str, *, gang: str = "", app: str = "", **spec: object) -> Json:
    # Like those of an indexed Job, no two members have the same labels.
    labels = {GODEL_NAME: gang, "index": name} if gang else {"app": app}
    resources = {"requests": {"cpu": cpu, "memory": "1Gi"}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "default", "labels": labels},
        "spec": {"containers": [{"name": "main", "resources": resources}], **spec},
    }


def group(name: str, minimum: int, *, in_one_rack: bool = False) -> Json:
    spec: Json = {"minMember": minimum}
    if in_one_rack:
        spec["affinity"] = {"podGroupAffinity": {"required": [{"topologyKey": "rack"}]}}
    return {
        "apiVersion": "scheduling.godel.kubewharf.io/v1alpha1",
        "kind": "PodGroup",
        "metadata": {"name": name, "namespace": "default"},
        "spec": spec,
    }


def gang(name: str, size: int, cpu: str, *, in_one_rack: bool = False) -> list[Json]:
    members = [pod(f"{name}-{index}", cpu, gang=name) for index in range(size)]
    return [group(name, size, in_one_rack=in_one_rack), *members]


def started(node_count: int, others: Iterable[Json] = ()) -> Engine:
    nodes = loads.nodes(node_count)
    for index, node in enumerate(nodes):
        node["metadata"]["labels"]["rack"] = f"rack-{index % RACKS}"
    engine = Engine(Settings(), 0.0)
    timed(engine, typed([*nodes, *others]))
    gc.collect()
    gc.freeze()
    return engine


def timed(engine: Engine, arriving: list[ApiObject]) -> tuple[float, list[Write]]:
    began, writes = time.process_time(), list[Write]()
    for each in arriving:
        engine.observe(each)
    while engine.is_busy:
        for write in engine.step():
            writes.append(write)
            if not isinstance(write, Event):
                engine.settle(write, DONE)
    return time.process_time() - began, writes


def count(writes: list[Write], type_: type[Write]) -> int:
    return sum(isinstance(each, type_) for each in writes)


def one_gang(nodes: int) -> None:
    size = nodes // 5
    heading(f"A gang of {size:,} on {nodes:,} nodes")
    # A rack takes just the gang. Where it is refused, the best rack lacks room for one member.
    for in_one_rack, fits in itertools.product((False, True), (True, False)):
        if in_one_rack:
            taken = [(index, "3") for index in range(RACKS - 1 if fits else RACKS)]
        else:
            taken = (
                [] if fits else [(index, "32") for index in range(size // 10, nodes)] + [(0, "3")]
            )
        running = [pod(f"old-{i}", cpu, nodeName=f"node-{i:05}") for i, cpu in taken]
        engine = started(nodes, running)
        seconds, writes = timed(engine, typed(gang("train", size, "3", in_one_rack=in_one_rack)))
        assert count(writes, Bind) == size * fits
        where = f" in one of {RACKS} racks" if in_one_rack else ""
        figure(f"{'placed' if fits else 'refused'}{where}", seconds, "s", at_most=0.3)


def full_cluster(nodes: int, *, is_guarded: bool) -> Iterable[Json]:
    """If it is guarded, a third of the pods are in gangs of 8 and a third under budgets."""
    for index in range(nodes * PODS_PER_NODE):
        job, node = index // 8, f"node-{index % nodes:05}"
        is_gang, is_app = (is_guarded and job % 3 == n for n in (0, 1))
        app = f"app-{job // 30}" if is_app else ""
        if is_gang and index % 8 == 0:
            yield group(f"job-{job}", 8)
        if is_app and index % 240 == 8:
            yield {
                "apiVersion": "policy/v1",
                "kind": "PodDisruptionBudget",
                "metadata": {"name": app, "namespace": "default"},
                "spec": {"selector": {"matchLabels": {"app": app}}},
                "status": {"disruptionsAllowed": job // 30 % 3},
            }
        member_of = f"job-{job}" if is_gang else ""
        made = pod(
            f"old-{index}", "3200m", gang=member_of, app=app, nodeName=node, priority=job % 7
        )
        start = f"1970-01-01T00:{index * 7 % 60:02}:{index * 13 % 59:02}Z"
        yield made | {"status": {"phase": "Running", "startTime": start}}


def preemption(nodes: int) -> None:
    heading(f"A preemption on {nodes:,} full nodes with {nodes * PODS_PER_NODE:,} pods")
    for name, is_guarded in (("lone pods", False), ("gangs and budgets too", True)):
        engine, times = started(nodes, full_cluster(nodes, is_guarded=is_guarded)), []
        for index in range(41):
            urgent = pod(f"urgent-{index}", f"{3000 + index * 211}m", priority=100)
            seconds, writes = timed(engine, typed([urgent]))
            assert count(writes, Delete)
            times.append(seconds * 1000)
        figure(f"among {name}, median of 41 sizes", statistics.median(times), "ms", at_most=20)
        figure("  the slowest but for the first", max(times[1:]), "ms", at_most=20)
        figure("  the first", times[0], "ms", at_most=20)
        group_, *members = gang("train", nodes // 5, "8")
        for each in members:
            each["spec"]["priority"] = 100
        seconds, writes = timed(engine, typed([group_, *members]))
        figure(f"  a gang of {len(members):,} that evicts {count(writes, Delete):,}", seconds, "s")


def blocked(nodes: int) -> None:
    gangs = nodes // 5
    heading(f"{gangs:,} blocked gangs of 8 beside other pods, on {nodes:,} nodes")
    # Seven nodes have room for a member, so every gang nearly fits. Pods come and go there too.
    running = [pod(f"old-{i}", "8", nodeName=f"node-{i:05}") for i in range(7, nodes)]
    waiting = [each for index in range(gangs) for each in gang(f"job-{index}", 8, "25")]
    engines = [started(nodes, running), started(nodes, running + waiting)]
    assert engines[1].status().queue_sizes["unschedulable"] == gangs
    for name, with_churn in (("placing", False), ("placing while as many pods end", True)):
        ratios = []
        for turn in range(30):
            times = {}
            for engine in engines[:: 1 if turn % 2 else -1]:
                names = (f"{with_churn}-{turn}-{index}" for index in range(nodes // 25))
                pods = typed(pod(each, "100m") for each in names)
                times[engine] = placing(engine, pods, with_churn=with_churn)
            ratios.append(times[engines[1]] / times[engines[0]])
        figure(f"slowdown of {name}", (statistics.median(ratios) - 1) * 100, "%", at_most=10)


def placing(engine: Engine, pods: list[ApiObject], *, with_churn: bool) -> float:
    """In batches of 20. With churn, each batch ends as the next arrives."""
    total, last = 0.0, list[ApiObject]()
    for start in range(0, len(pods), 20):
        began = time.process_time()
        for each in last if with_churn else ():
            engine.forget(each.ref)
        total += time.process_time() - began
        last = pods[start : start + 20]
        seconds, writes = timed(engine, last)
        assert count(writes, Bind) == len(last)
        total += seconds
    return total


PARTS = {"gang": one_gang, "preemption": preemption, "blocked": blocked}


def run_parts(parts: Mapping[str, Callable[[int], None]], *, about: str | None, sizes: str) -> None:
    """Run the parts that the command line names, each on its number of nodes."""
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("--nodes", type=int, default=5000, help=sizes)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    for part in arguments.parts:
        parts[part](arguments.nodes)


if __name__ == "__main__":
    run_parts(PARTS, about=__doc__, sizes="a multiple of 50")
