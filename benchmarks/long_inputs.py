"""Small objects that ask much of the engine, with the cluster that each arrives in."""

from collections.abc import Callable
from typing import NamedTuple

from moorage.kube import limits
from moorage.kube.meta import Json

HOSTNAME = "kubernetes.io/hostname"
_KUEUE = "kueue.x-k8s.io/v1beta2"
_SPEC = {"schedulerName": "moorage", "containers": [{"name": "c", "image": "x"}]}


class LongInput(NamedTuple):
    """One object, and what must be there before it beside the nodes."""

    before: list[Json]
    culprit: Json


def nodes(count: int) -> list[Json]:
    """Nodes that take 110 pods each."""
    status = {
        "allocatable": {"cpu": "64", "memory": "256Gi", "pods": "110"},
        "conditions": [{"type": "Ready", "status": "True"}],
    }
    return [
        _object("v1", "Node", f"n{index}", {HOSTNAME: f"n{index}"}, status=status)
        for index in range(count)
    ]


def pod(name: str, labels: dict[str, str] | None = None, **spec: object) -> Json:
    return _object("v1", "Pod", name, labels, spec=_SPEC | spec)


def job(pods: int, **pod_spec: object) -> LongInput:
    """A queued Job whose pods ask for nothing, so that no quota stops it."""
    flavor = {"name": "f", "resources": [{"name": "cpu", "nominalQuota": 4}]}
    groups = [{"coveredResources": ["cpu"], "flavors": [flavor]}]
    queues = [
        _object(_KUEUE, "ResourceFlavor", "f"),
        _object(_KUEUE, "LocalQueue", "q", spec={"clusterQueue": "q"}),
        _object(
            _KUEUE, "ClusterQueue", "q", spec={"namespaceSelector": {}, "resourceGroups": groups}
        ),
    ]
    template = {"spec": _SPEC | {"restartPolicy": "Never"} | pod_spec}
    spec = {"suspend": True, "parallelism": pods, "template": template}
    labels = {"kueue.x-k8s.io/queue-name": "q"}
    return LongInput(queues, _object("batch/v1", "Job", "wide", labels, spec=spec))


def request(pod_sets: int = 9, count: int = 16_384) -> LongInput:
    spec = {
        "provisioningClassName": "check-capacity.autoscaling.x-k8s.io",
        "podSets": [{"podTemplateRef": {"name": "t"}, "count": count}] * pod_sets,
    }
    return LongInput(
        [_object("v1", "PodTemplate", "t", template={"spec": _SPEC})],
        _object("autoscaling.x-k8s.io/v1", "ProvisioningRequest", "wide", spec=spec),
    )


def terms(count: int, node_count: int, **spec: object) -> LongInput:
    """A pod with anti-affinity terms that each match all of five running pods a node."""
    running = [
        pod(f"w{index}", {"app": f"a{index}"}, nodeName=f"n{index % node_count}")
        for index in range(5 * node_count)
    ]
    required = [
        {
            "topologyKey": HOSTNAME,
            "labelSelector": {"matchExpressions": [{"key": f"k{n}", "operator": "DoesNotExist"}]},
        }
        for n in range(count)
    ]
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}
    return LongInput(running, pod("wide", None, affinity=affinity, **spec))


def gang(members: int, **spec: object) -> LongInput:
    """The PodGroup comes last, so that the gang has one turn."""
    labels = {"scheduling.x-k8s.io/pod-group": "wide"}
    return LongInput(
        [pod(f"wide-{index}", labels, **spec) for index in range(members)],
        _object("scheduling.x-k8s.io/v1alpha1", "PodGroup", "wide", spec={"minMember": members}),
    )


def preemption(node_count: int) -> LongInput:
    """A gang that needs the room of four running pods on each node."""
    quarter = [{"name": "c", "image": "x", "resources": {"requests": {"cpu": "16"}}}]
    running = [
        pod(f"low-{index}", containers=quarter, nodeName=f"n{index // 4}")
        for index in range(4 * node_count)
    ]
    members, group = gang(len(running), containers=quarter, priority=1)
    return LongInput(running + members, group)


def ephemeral(pods: int) -> LongInput:
    """A queued Job whose pods each get a volume."""
    claim = {
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
        "storageClassName": "disk",
    }
    terms = {"provisioner": "disk.example.com", "volumeBindingMode": "WaitForFirstConsumer"}
    volume = {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": claim}}}
    queues, wide = job(pods, volumes=[volume])
    storage_class = _object("storage.k8s.io/v1", "StorageClass", "disk") | terms
    return LongInput([*queues, storage_class], wide)


INPUTS: dict[str, Callable[[int], LongInput]] = {
    "job": lambda nodes: job(100 * nodes),
    "job-at-limit": lambda _: job(limits.MOST_PODS - 1),
    "request": lambda _: request(),
    "terms": lambda nodes: terms(4000, nodes),
    "bound-terms": lambda nodes: terms(4000, nodes, nodeName="n0"),
    "terms-at-limit": lambda nodes: terms(limits.PEER_TERMS.most, nodes),
}
"""Each is made for a number of nodes."""

POD_BY_POD: dict[str, Callable[[int], LongInput]] = {
    "gang": lambda nodes: gang(16 * nodes),
    "preemption": preemption,
    "ephemeral": lambda nodes: ephemeral(4 * nodes),
}
"""These cost time for each pod, and may miss the targets. They are run only by name."""


def _object(
    api_version: str, kind: str, name: str, labels: dict[str, str] | None = None, **rest: object
) -> Json:
    meta = {"name": name, "labels": labels or {}}
    return {"apiVersion": api_version, "kind": kind, "metadata": meta, **rest}
