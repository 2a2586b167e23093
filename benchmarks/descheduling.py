"""One pass of all eleven descheduler plugins over a large cluster.

The engine runs against the in-memory cluster, and only its own steps are timed. Each plugin is
given something to do. A pod that arrives just as a step begins waits for that step, and is then
placed at the start of the next, so the longest step bounds the wait that a pass causes.
"""

import argparse
import gc
import random
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple
from unittest.mock import patch

from benchmarks import loads
from benchmarks.figures import figure, heading
from moorage.descheduling.descheduler import Descheduler
from moorage.descheduling.framework.passes import Pass
from moorage.kube.document import Document
from moorage.kube.meta import Json
from moorage.kube.times import format_time, parse_time
from moorage.kube.writes import Write
from moorage.simulation.driver import Simulation
from moorage.simulation.options import Options

START = parse_time("2030-01-01T00:00:00Z")
_PODS_PER_NODE = 20
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"

_DESCHEDULE: dict[str, Json] = {
    "PodLifeTime": {"maxPodLifeTimeSeconds": 86400},
    "RemoveFailedPods": {},
    "RemovePodsHavingTooManyRestarts": {"podRestartThreshold": 10},
    "RemovePodsViolatingNodeTaints": {"includePreferNoSchedule": True},
    "RemovePodsViolatingNodeAffinity": {"nodeAffinityType": [_REQUIRED, _PREFERRED]},
    "RemovePodsViolatingInterPodAntiAffinity": {},
}
_BALANCE: dict[str, Json] = {
    "RemoveDuplicates": {},
    "RemovePodsViolatingTopologySpreadConstraint": {},
    "LowNodeUtilization": {"thresholds": {"cpu": 25}, "targetThresholds": {"cpu": 70}},
    "HighNodeUtilization": {"thresholds": {"cpu": 5}},
    "LowNodeLoad": {
        "lowThresholds": {"cpu": 30},
        "highThresholds": {"cpu": 70},
        "anomalyCondition": {"consecutiveAbnormalities": 1},
    },
}


class Step(NamedTuple):
    cpu_seconds: float
    seconds: float
    is_deciding: bool
    """It ran plugins. The other steps carry out what they decided."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000, help="each has 20 pods on average")
    nodes = parser.parse_args().nodes
    heading(f"A pass of all plugins over {nodes:,} nodes and {nodes * _PODS_PER_NODE:,} pods")
    simulation = prepared(nodes)
    steps, moves = timed_pass(simulation)
    deciding = [each for each in steps if each.is_deciding]
    for plugin in (*_DESCHEDULE, *_BALANCE):
        figure(plugin, moves[plugin], "evictions")
    figure("steps of the pass", len(deciding))
    figure("the pass: CPU", sum(each.cpu_seconds for each in deciding), "s")
    figure("the pass: wall time", sum(each.seconds for each in deciding), "s", at_most=5)
    figure("with records, evictions and binds: CPU", sum(each.cpu_seconds for each in steps), "s")
    figure("longest step: CPU", 1000 * max(each.cpu_seconds for each in steps), "ms")
    figure("longest step: wall time", 1000 * max(each.seconds for each in steps), "ms", at_most=100)


def prepared(nodes: int) -> Simulation:
    """Listed and settled, a moment before its first pass."""
    gc.disable()
    documents = [Document(each, "benchmark") for each in (_policy(), *_cluster(nodes))]
    simulation = Simulation(documents, Options(START, until_seconds=0))
    simulation.run()
    # As `run` does once it has listed the cluster.
    gc.freeze()
    gc.set_threshold(50_000)
    gc.enable()
    return simulation


def timed_pass(simulation: Simulation) -> tuple[list[Step], Counter[str]]:
    """The engine's steps, and the evictions by plugin."""
    engine = simulation.engine
    steps: list[Step] = []
    descheduler = engine.features["descheduling"]
    assert isinstance(descheduler, Descheduler)
    step = engine.step

    def timed(may_bind: bool = True) -> list[Write]:
        slices = advance.call_count
        cpu, wall = time.process_time(), time.perf_counter()
        writes = step(may_bind)
        cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
        steps.append(Step(cpu, wall, is_deciding=advance.call_count > slices))
        return writes

    engine.step = timed  # type: ignore[method-assign]
    simulation.end = START + 1
    with patch.object(Pass, "advance", autospec=True, side_effect=Pass.advance) as advance:
        simulation.run()
    assert engine.counters["descheduling_passes", "ok"] == 1
    moves = descheduler.state.tally.moves
    return steps, Counter(move.cause.asker for move in moves if move.is_evicted)


def _policy() -> Json:
    profile = {
        "name": "all",
        "plugins": {"deschedule": {"enabled": [*_DESCHEDULE]}, "balance": {"enabled": [*_BALANCE]}},
        "pluginConfig": [{"name": k, "args": v} for k, v in (_DESCHEDULE | _BALANCE).items()],
    }
    return {
        "apiVersion": "descheduler/v1alpha2",
        "kind": "DeschedulerPolicy",
        "profiles": [profile],
    }


def _cluster(count: int) -> Iterator[Json]:
    """Of every 500 nodes one is tainted, one cordoned and nearly empty, one nearly full and one
    running hot. A tenth are lightly used. Pods are dealt out at random, so some replicas
    share a node."""
    dice, nodes = random.Random(1), loads.nodes(count)
    seats: dict[int, list[str]] = defaultdict(list)
    for index, node in enumerate(nodes):
        node["metadata"]["labels"]["pool"] = "firm" if index % 7 else "spot"
        if index % 500 == 100:
            node["spec"] = {"taints": [{"key": "repair", "effect": "NoSchedule"}]}
        elif index % 500 == 201:
            node["spec"] = {"unschedulable": True}
        size = {201: 2, 302: 58}.get(index % 500, 11 if index // 10 % 10 == 9 else 21)
        seats[index % loads.ZONES] += [node["metadata"]["name"]] * size
    for zone in seats.values():
        zone += dice.choices(zone, k=max(0, count * _PODS_PER_NODE // loads.ZONES - len(zone)))
        dice.shuffle(zone)
    pods = loads.identical(count * _PODS_PER_NODE)
    on_node: dict[str, list[Json]] = defaultdict(list)
    for index, pod in enumerate(pods):
        # One app in twenty has a pod in the wrong zone, and the next app makes up for it.
        slip = {0: 1, 101: -1}.get(index % 2000, 0)
        name = pod["spec"]["nodeName"] = seats[(index + slip) % loads.ZONES].pop()
        on_node[name].append(_dressed(pod, index))
    yield from nodes
    yield from pods
    for index, node in enumerate(nodes):
        name = node["metadata"]["name"]
        yield _metric(name, on_node[name], "1200m" if index % 500 == 403 else "500m")


def _dressed(pod: Json, index: int) -> Json:
    """Apps of 100 pods. A quarter spread over zones, a quarter over nodes, a few prefer a pool."""
    number, spec = index // loads.PODS_PER_APP, pod["spec"]
    app = f"app-{number}"
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "uid": app}
    created = START - (200_000 if index % 1000 == 7 else 7200)
    pod["metadata"] |= {
        "labels": {"app": app},
        "ownerReferences": [owner | {"controller": True}],
        "creationTimestamp": format_time(created),
    }
    selected = {"labelSelector": {"matchLabels": {"app": app}}}
    if number % 4 == 0:
        spec["topologySpreadConstraints"] = [{"maxSkew": 1, "topologyKey": loads.ZONE, **selected}]
    elif number % 4 == 1:
        term = {"topologyKey": loads.HOSTNAME, **selected}
        spec["affinity"] = {"podAntiAffinity": {_REQUIRED: [term]}}
    elif number % 100 == 2:
        firm = {"matchExpressions": [{"key": "pool", "operator": "In", "values": ["firm"]}]}
        spec["affinity"] = {"nodeAffinity": {_PREFERRED: [{"weight": 1, "preference": firm}]}}
    pod["status"] = {
        "phase": "Failed" if index % 1000 == 311 else "Running",
        "conditions": [{"type": "Ready", "status": "True"}],
        "containerStatuses": [{"name": "main", "restartCount": 12 * (index % 1000 == 613)}],
    }
    return pod


def _metric(node: str, pods: list[Json], cpu_each: str) -> Json:
    used = {"namespace": "default", "podUsage": {"resources": {"cpu": cpu_each}}}
    return {
        "apiVersion": "slo.koordinator.sh/v1alpha1",
        "kind": "NodeMetric",
        "metadata": {"name": node},
        "status": {
            "updateTime": format_time(START),
            "nodeMetric": {"systemUsage": {"resources": {"cpu": "1"}}},
            "podsMetric": [used | {"name": pod["metadata"]["name"]} for pod in pods],
        },
    }


if __name__ == "__main__":
    main()
