"""Plans the moves that let a gang of whole nodes start on a fragmented GPU cluster.

Every node has 8 GPUs, of which 3 to 7 are taken by pods of one or two. One pod in fifty has no
controller and cannot move, and one app in five has a budget that allows one disruption. Only the
engine's own steps are timed. The run then goes on until the gang has started.
"""

import argparse
import gc
import random
from collections.abc import Iterator

from benchmarks.descheduling import START, timed_pass
from benchmarks.figures import figure, heading
from moorage.kube.document import Document
from moorage.kube.meta import Json
from moorage.kube.pod import Pod
from moorage.simulation.driver import Simulation
from moorage.simulation.options import Options

_GPUS = 8
_PODS_PER_APP = 20
_GANG = "scheduling.x-k8s.io/pod-group"
_POLICY = {
    "apiVersion": "descheduler/v1alpha2",
    "kind": "DeschedulerPolicy",
    "profiles": [{"name": "main", "plugins": {"balance": {"enabled": ["Defragment"]}}}],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--gang", type=int, default=32, help="how many whole nodes it needs")
    parser.add_argument("--shares", action="store_true", help="half the small pods share a GPU")
    given = parser.parse_args()
    objects = list(_cluster(given.nodes, shares=given.shares))
    heading(f"A gang of {given.gang} whole nodes on {given.nodes:,} fragmented GPU nodes")
    figure("running pods", sum(each["kind"] == "Pod" for each in objects))
    documents = [Document(each, "benchmark") for each in (_POLICY, *objects, *_gang(given.gang))]
    simulation = Simulation(documents, Options(START, until_seconds=0))
    simulation.run()
    gc.freeze()
    figure("members running before", _members_bound(simulation), at_most=0)
    steps, moves = timed_pass(simulation)
    planning = [each for each in steps if each.is_deciding]
    figure("moves", moves["Defragment"])
    figure("steps of the plan", len(planning))
    figure("the plan: CPU", sum(each.cpu_seconds for each in planning), "s")
    figure("the plan: wall time", sum(each.seconds for each in planning), "s", at_most=2)
    figure("longest step: CPU", 1000 * max(each.cpu_seconds for each in planning), "ms")
    simulation.end = START + 90
    simulation.run()
    figure("members running after", _members_bound(simulation), at_least=given.gang)


def _members_bound(simulation: Simulation) -> int:
    pods = simulation.engine.core.cluster.store[Pod]
    return sum(_GANG in pod.metadata.labels and bool(pod.spec.node_name) for pod in pods)


def _cluster(count: int, *, shares: bool) -> Iterator[Json]:
    dice, seats = random.Random(1), list[tuple[str, int]]()
    room = {"cpu": "96", "memory": "768Gi", "pods": "110", "nvidia.com/gpu": str(_GPUS)}
    if shares:
        room |= {f"koordinator.sh/gpu-{name}": "800" for name in ("core", "memory-ratio")}
    for name in (f"node-{index}" for index in range(count)):
        meta = {"name": name, "labels": {"kubernetes.io/hostname": name}}
        yield {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": meta,
            "status": {"allocatable": room},
        }
        left = dice.randint(3, _GPUS - 1)
        while left:
            seats.append((name, gpus := min(left, dice.choice((1, 1, 1, 2)))))
            left -= gpus
    dice.shuffle(seats)
    for index, (node, gpus) in enumerate(seats):
        number = index // _PODS_PER_APP
        app, is_shared = f"app-{number}", shares and gpus == 1 and number % 2
        asked = {"koordinator.sh/gpu": 50} if is_shared else {"nvidia.com/gpu": gpus}
        pod = _pod(f"{app}-{index}", {"app": app}, asked, (4 + number % 5) * gpus)
        pod["spec"]["nodeName"] = node
        if index % 50:
            owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "uid": app}
            pod["metadata"]["ownerReferences"] = [owner | {"controller": True}]
        yield pod
        if index % (5 * _PODS_PER_APP) == 0:
            spec = {"selector": {"matchLabels": {"app": app}}, "maxUnavailable": 1}
            head = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget"}
            yield head | {"metadata": {"name": app}, "spec": spec}


def _gang(size: int) -> Iterator[Json]:
    head = {"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup"}
    yield head | {"metadata": {"name": "train"}, "spec": {"minMember": size}}
    for index in range(size):
        yield _pod(f"train-{index}", {_GANG: "train"}, {"nvidia.com/gpu": _GPUS}, 64)


def _pod(name: str, labels: Json, gpus: Json, cpus: int) -> Json:
    limits = {"cpu": cpus, "memory": f"{8 * cpus}Gi", **gpus}
    resources = {"limits": {key: str(amount) for key, amount in limits.items()}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": labels},
        "spec": {"containers": [{"name": "main", "image": "app", "resources": resources}]},
    }


if __name__ == "__main__":
    main()
