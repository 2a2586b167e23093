"""How quickly a wide gang gets its plan, and what standing plans cost other pods.

    python -m benchmarks.plans [--nodes 5000] [--parts gang standing]

Times are CPU seconds of the engine alone, from the objects' arrival to the last write asked for.
"""

import gc
import statistics
from collections.abc import Iterable, Iterator

from benchmarks import loads
from benchmarks.figures import figure, heading
from benchmarks.gangs import (
    PODS_PER_NODE,
    RACKS,
    count,
    gang,
    placing,
    pod,
    run_parts,
    timed,
    typed,
)
from moorage.engine import Engine, Settings
from moorage.kube.document import Document
from moorage.kube.meta import Json
from moorage.kube.planning import PLANNED_START, UNKNOWN
from moorage.kube.writes import Bind, Patch, Write

_PLANS = 100
_KUEUE = "kueue.x-k8s.io/v1beta2"
_AT_ONCE = {
    "apiVersion": "moorage.dev/v1alpha1",
    "kind": "PlanningConfiguration",
    "protectAfter": "0s",
}
UNPROTECTED = Settings(features=frozenset({"queueing"}))
PROTECTED = Settings(features=UNPROTECTED.features, config=(Document(_AT_ONCE, "the benchmark"),))


def running(nodes: int, cpu: str) -> Iterator[Json]:
    """Ten pods a node, whose deadlines are spread over a day, to the second."""
    for index in range(nodes * PODS_PER_NODE):
        node, deadline = f"node-{index % nodes:05}", 3600 + index * 7919 % 86400
        made = pod(f"old-{index}", cpu, nodeName=node, activeDeadlineSeconds=deadline)
        yield made | {"status": {"phase": "Running", "startTime": "1970-01-01T00:00:00Z"}}


def started(node_count: int, others: Iterable[Json], settings: Settings) -> tuple[Engine, int]:
    """Return an engine that has come to rest, and how many starts it has promised."""
    nodes = loads.nodes(node_count)
    for index, node in enumerate(nodes):
        node["metadata"]["labels"]["rack"] = f"rack-{index % RACKS}"
    engine = Engine(settings, 0.0)
    _, writes = timed(engine, typed([*nodes, *others]))
    gc.collect()
    gc.freeze()
    return engine, promises(writes)


def promises(writes: list[Write]) -> int:
    """Count the objects that were promised a time."""
    patches = (each for each in writes if isinstance(each, Patch))
    notes = {
        each.target: each.body.get("metadata", {}).get("annotations", {})
        for each in patches
        if "metadata" in each.body
    }
    return sum(each.get(PLANNED_START) not in (None, UNKNOWN) for each in notes.values())


def one_gang(nodes: int) -> None:
    size = nodes // 5
    heading(f"A gang of {size:,} on {nodes:,} full nodes with {nodes * PODS_PER_NODE:,} pods")
    engine, _ = started(nodes, running(nodes, "3200m"), PROTECTED)
    cases = (("whole nodes", "32", False), ("8 CPUs", "8", False), ("3 CPUs, one rack", "3", True))
    for index, (name, cpu, in_one_rack) in enumerate(cases):
        arriving = typed(gang(f"train-{index}", size, cpu, in_one_rack=in_one_rack))
        seconds, writes = timed(engine, arriving)
        assert (promises(writes), count(writes, Bind)) == (1, 0)
        figure(f"refused and planned, members of {name}", seconds, "s", at_most=0.5)
        for each in arriving:
            engine.forget(each.ref)
        timed(engine, [])


def queue_with_a_wide_workload(name: str, size: int) -> list[Json]:
    flavor = {"name": "any", "resources": [{"name": "cpu", "nominalQuota": 32 * size}]}
    groups = [{"coveredResources": ["cpu"], "flavors": [flavor]}]
    container = {"name": "main", "resources": {"requests": {"cpu": "32"}}}
    pod_set = {"name": "main", "count": size, "template": {"spec": {"containers": [container]}}}
    specs: dict[str, Json] = {
        "ClusterQueue": {"namespaceSelector": {}, "resourceGroups": groups},
        "LocalQueue": {"clusterQueue": name},
        "Workload": {"queueName": name, "podSets": [pod_set]},
    }
    return [
        {
            "apiVersion": _KUEUE,
            "kind": kind,
            "metadata": {"name": name}
            | ({} if kind == "ClusterQueue" else {"namespace": "default"}),
            "spec": spec,
        }
        for kind, spec in specs.items()
    ]


def standing(nodes: int) -> None:
    size = max(1, nodes // 500)
    heading(f"{_PLANS} plans of {size} whole nodes each beside other pods, on {nodes:,} nodes")
    engines = []
    for settings, expected in ((UNPROTECTED, 0), (PROTECTED, _PLANS)):
        flavor = {"apiVersion": _KUEUE, "kind": "ResourceFlavor", "metadata": {"name": "any"}}
        queued = (each for n in range(_PLANS) for each in queue_with_a_wide_workload(f"q{n}", size))
        engine, promised = started(nodes, [*running(nodes, "3"), flavor, *queued], settings)
        assert promised == expected, promised
        engines.append(engine)
    cases: tuple[tuple[str, Json, bool], ...] = (
        ("placing pods with no limit", {}, False),
        ("placing pods that end in time", {"activeDeadlineSeconds": 600}, False),
        ("placing while as many pods end", {}, True),
    )
    for case, (name, spec, with_churn) in enumerate(cases):
        ratios = []
        for turn in range(20):
            times = {}
            for engine in engines[:: 1 if turn % 2 else -1]:
                names = (f"new-{case}-{turn}-{index}" for index in range(nodes // 25))
                pods = typed(pod(each, "100m", **spec) for each in names)
                times[engine] = placing(engine, pods, with_churn=with_churn)
            ratios.append(times[engines[1]] / times[engines[0]])
        figure(f"slowdown of {name}", (statistics.median(ratios) - 1) * 100, "%", at_most=15)


PARTS = {"gang": one_gang, "standing": standing}


if __name__ == "__main__":
    run_parts(PARTS, about=__doc__, sizes="a multiple of 50, from 200")
