"""The part of a pod that decides where it can go, parsed once for all pods that share it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from weakref import WeakValueDictionary

import msgspec
from msgspec.structs import replace

from moorage.kube.affinity import NodeAffinity
from moorage.kube.device_slices import CLASS_RESOURCE_PREFIX
from moorage.kube.errors import BadValue
from moorage.kube.features import required_features
from moorage.kube.gpu import GPU_CORE, GPU_MEMORY_RATIO, GPU_SHARE, GPU_SHARED, GpuNeed, gpu_need
from moorage.kube.limits import excess_of, has_too_many_peer_rules
from moorage.kube.pod import Pod, PodResourceClaim, PodSpec, PodStatus, Volume
from moorage.kube.quantity import CPU, LARGEST, MEMORY, PODS
from moorage.kube.requests import is_resizing, pod_requests
from moorage.kube.selectors import Selector
from moorage.kube.taints import Toleration
from moorage.ledger.affinity import AffinityTerm, PodLabels, Spread, affinity_terms_of, spread_of
from moorage.ledger.conflicts import (
    ConflictKey,
    Exclusive,
    VolumeClaimName,
    claim_names,
    disks,
    host_ports,
)

SCORED = {CPU: "cpu as scored", MEMORY: "memory as scored"}
"""Columns in which a container that asks for nothing counts as asking for a little, so that
such pods do not all look free and pile onto one node."""

_A_LITTLE = {CPU: 100, MEMORY: 200 * 1024**2}
_SPREAD_BY = ("ReplicaSet", "StatefulSet", "ReplicationController")
_NO_AFFINITY = NodeAffinity()

_encode = msgspec.msgpack.Encoder().encode


@dataclass(slots=True, eq=False, weakref_slot=True)
class NodeRules:
    """What a pod asks of the Node object alone. Equal rules are one object."""

    selector: Selector
    affinity: NodeAffinity
    tolerations: tuple[Toleration, ...]
    features: tuple[str, ...] = ()
    """What the node must declare."""


@dataclass(slots=True, eq=False, weakref_slot=True)
class Shape:
    """The part of a pod that decides where it can go.

    Equal shapes are one object, so they compare and hash by identity. Only `Shapes` changes one.
    """

    identity: PodLabels
    scheduler_name: str
    requests: Mapping[str, int]
    """The non-zero effective requests, and one of the node's `pods`."""
    amounts: Mapping[str, int]
    """What an occupant charges: `requests` and the `SCORED` columns."""
    scored: Mapping[str, int]
    """CPU and memory as they count while this pod is being scored."""
    gpu: GpuNeed | None
    rules: NodeRules
    images: tuple[str, ...]
    ports: tuple[Exclusive, ...]
    disks: tuple[Exclusive, ...]
    volumes: Mapping[VolumeClaimName, bool]
    affinity_terms: tuple[AffinityTerm, ...]
    spreads: tuple[Spread, ...]
    controller: tuple[str, str] | None
    """The kind and name of a controller whose pods are spread by default."""
    unsupported: str
    """A field that would change the decision and that moorage cannot honour, or a limit that
    the pod is past."""
    claims: tuple[PodResourceClaim, ...] = ()
    asks_for_class: bool = False
    """Whether it asks for a DeviceClass as an extended resource, which is not among `requests`."""
    is_backed: bool = False
    """Whether it does so, or asks for a resource that a DeviceClass stands behind just now."""
    wants_devices: bool = False
    """Whether it has claims, or `is_backed`."""
    needs_allocation: bool = False
    """Whether it asks for more than amounts, so that the allocators must be asked."""
    conflict_keys: tuple[ConflictKey, ...] = ()
    row_key: object = None
    """Equal for shapes that every single node answers alike, whatever their labels."""


class Shapes:
    """Interns shapes. One lives only as long as a pod, an occupant or a cache refers to it."""

    def __init__(self) -> None:
        self._shapes: WeakValueDictionary[bytes, Shape] = WeakValueDictionary()
        self._rules: WeakValueDictionary[bytes, NodeRules] = WeakValueDictionary()
        self._pod_labels: WeakValueDictionary[bytes, PodLabels] = WeakValueDictionary()
        self._backed: frozenset[str] = frozenset()

    def back_by_devices(self, resources: Collection[str]) -> None:
        """Say which extended resources a DeviceClass stands behind from now on."""
        if self._backed != (backed := frozenset(resources)):
            self._backed = backed
            for shape in list(self._shapes.values()):
                self._note_allocation(shape)

    def _note_allocation(self, shape: Shape) -> None:
        shape.is_backed = shape.asks_for_class or not self._backed.isdisjoint(shape.requests)
        shape.wants_devices = bool(shape.claims) or shape.is_backed
        shape.needs_allocation = bool(shape.gpu or shape.volumes or shape.wants_devices)

    def of(self, pod: Pod, requests: Mapping[str, int] | None = None) -> Shape:
        """Return the pod's shape. `requests` overrides what the pod's spec asks for."""
        meta, spec = pod.metadata, pod.spec
        owner = meta.controller
        controller = (owner.kind, owner.name) if owner and owner.kind in _SPREAD_BY else None
        # Most volumes, such as the token with its random name, say nothing about placement.
        volumes = [each for each in spec.volumes if _matters(each)] if spec.volumes else ()
        has_sizes = pod.status.container_statuses or pod.status.resources
        status = pod.status if has_sizes and is_resizing(pod) else None
        key = _encode(
            (
                (meta.namespace, meta.labels, controller, spec.scheduler_name),
                (spec.containers, spec.init_containers, spec.resources, spec.overhead),
                (spec.node_selector, spec.affinity, spec.tolerations),
                (spec.host_network, spec.host_users),
                (spec.topology_spread_constraints, spec.resource_claims, volumes),
                meta.name if volumes and any(each.ephemeral for each in volumes) else "",
                repr(requests) if requests is not None else None,
                status and [pod_requests(spec, status, each) for each in ({}, _A_LITTLE)],
            )
        )
        shape = self._shapes.get(key)
        if shape is None:
            shape = self._shapes[key] = self._parse(pod, controller, status, requests)
        return shape

    def _parse(
        self,
        pod: Pod,
        controller: tuple[str, str] | None,
        status: PodStatus | None,
        override: Mapping[str, int] | None,
    ) -> Shape:
        spec = pod.spec
        pod_labels = self._labels_of(pod.metadata.namespace, pod.metadata.labels)
        if override is None:
            asked, padded = pod_requests(spec, status), pod_requests(spec, status, _A_LITTLE)
        else:
            asked, padded = dict(override), {**_A_LITTLE, **override}
        requests = _placeable(asked)
        scored, once_placed = _scored(spec, asked, padded)
        gpu, unsupported = _gpu_and_unsupported(requests)
        requests.pop(GPU_SHARED, None)
        classes = {
            n: requests.pop(n) for n in asked if n.startswith(CLASS_RESOURCE_PREFIX) and asked[n]
        }
        containers = (*spec.init_containers, *spec.containers)
        rules = self._node_rules(spec)
        if excess := excess_of(spec, volumes=sum(map(_matters, spec.volumes))):
            unsupported = excess
            # Somebody else may bind it. It then takes its room, but costs no other pod's turn.
            if has_too_many_peer_rules(spec):
                spec = replace(spec, affinity=None, topology_spread_constraints=())
        shape = Shape(
            pod_labels,
            spec.scheduler_name,
            requests,
            requests | {SCORED[name]: once_placed[name] for name in SCORED},
            scored,
            gpu,
            rules,
            tuple([each.image for each in containers]),
            tuple(host_ports(spec)) if any(each.ports for each in containers) else (),
            tuple(disks(spec)) if spec.volumes else (),
            claim_names(pod),
            affinity_terms_of(spec.affinity, pod_labels) if spec.affinity else (),
            tuple([spread_of(each, pod_labels) for each in spec.topology_spread_constraints]),
            controller,
            unsupported,
            spec.resource_claims,
            bool(classes),
        )
        self._note_allocation(shape)
        exclusive = (key for each in shape.ports + shape.disks for key in each.conflict_keys)
        shape.conflict_keys = (*dict.fromkeys(exclusive), *shape.volumes, *shape.affinity_terms)
        room = _encode((requests, gpu, scored, shape.images, shape.ports, shape.disks))
        if spec.resource_claims or classes:
            room += _encode((pod.metadata.namespace, spec.resource_claims, classes))
        shape.row_key = (shape.rules, room)
        return shape

    def _labels_of(self, namespace: str, labels: Mapping[str, str]) -> PodLabels:
        key = _encode((namespace, labels))
        pod_labels = self._pod_labels.get(key)
        if pod_labels is None:
            pod_labels = self._pod_labels[key] = PodLabels(namespace, labels)
        return pod_labels

    def _node_rules(self, spec: PodSpec) -> NodeRules:
        affinity = spec.affinity.node_affinity if spec.affinity else _NO_AFFINITY
        features = required_features(spec)
        key = _encode((spec.node_selector, affinity, spec.tolerations, features))
        rules = self._rules.get(key)
        if rules is None:
            selector = Selector.of(spec.node_selector or {})
            rules = self._rules[key] = NodeRules(selector, affinity, spec.tolerations, features)
        return rules


def _matters(volume: Volume) -> bool:
    return bool(
        volume.persistent_volume_claim
        or volume.ephemeral
        or volume.aws_elastic_block_store
        or volume.gce_persistent_disk
        or volume.iscsi
        or volume.rbd
    )


def _placeable(asked: Mapping[str, int]) -> dict[str, int]:
    requests = {PODS: 1} | {name: min(amount, LARGEST) for name, amount in asked.items() if amount}
    if share := requests.pop(GPU_SHARE, 0):
        for name in (GPU_CORE, GPU_MEMORY_RATIO):
            requests[name] = min(requests.get(name, 0) + share, LARGEST)
    return requests


def _scored(
    spec: PodSpec, asked: Mapping[str, int], padded: Mapping[str, int]
) -> tuple[dict[str, int], dict[str, int]]:
    """CPU and memory for scoring: while the pod is placed, and once it is on its node."""
    scored = {name: min(padded.get(name, 0), LARGEST) for name in SCORED}
    if spec.resources is None or not spec.resources.wanted:
        return scored, scored
    # kube-scheduler counts pod-level resources only once the pod is on its node, and then pads
    # only what is not asked for at all.
    inner = pod_requests(replace(spec, resources=None), if_missing=_A_LITTLE)
    placing = {name: min(inner.get(name, 0), LARGEST) for name in SCORED}
    return placing, {name: asked.get(name, scored[name]) for name in SCORED}


def _gpu_and_unsupported(requests: Mapping[str, int]) -> tuple[GpuNeed | None, str]:
    try:
        return gpu_need(requests), ""
    except BadValue as error:
        return None, str(error)
