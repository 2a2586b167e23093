"""Node groups, and how Cluster Autoscaler's annotations on Cluster API objects describe one."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from moorage.kube.cluster_api import Infrastructure, InfrastructureStatus, Scalable
from moorage.kube.decode import from_dict
from moorage.kube.device_slices import (
    MOST_DEVICES_IN_SLICE,
    DeviceAttribute,
    ResourcePool,
    ResourceSliceSpec,
    SliceDevice,
)
from moorage.kube.errors import BadValue, in_field, shown
from moorage.kube.meta import Ref
from moorage.kube.node import Node
from moorage.kube.quantity import CPU, EPHEMERAL_STORAGE, MEMORY, PODS, parse_amount
from moorage.kube.taints import Taint
from moorage.kube.times import parse_duration

T = TypeVar("T")

MIN_SIZE = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size"
MAX_SIZE = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size"
CAPACITY = "capacity.cluster-autoscaler.kubernetes.io/"
OPTION = "cluster.x-k8s.io/autoscaling-options-"

DEFAULT_PODS = 110
SOME_NODE = "(node)"
PLATFORM = {"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}

_RESOURCES = {"cpu": CPU, "memory": MEMORY, "ephemeral-disk": EPHEMERAL_STORAGE, "maxPods": PODS}
_WHOLE_NUMBER = re.compile(r"\+?\d{1,9}", re.ASCII)
_TAINT = re.compile(r"(?P<key>[^=:\s]+)(?:=(?P<value>[^=:\s]*))?:(?P<effect>\w+)")


class Outline(NamedTuple):
    """What a group says of the nodes that it makes. Any part may be missing."""

    capacity: Mapping[str, int]
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    slices: tuple[ResourceSliceSpec, ...] = ()
    """As they would be on a node named `SOME_NODE`."""
    startup_taints: tuple[str, ...] = ()
    """The keys of the taints that a node has until it has started, beyond the well-known ones."""
    is_promised: bool = False
    """Whether each order names these labels and taints, so that no older node can gainsay them."""

    @property
    def is_complete(self) -> bool:
        return self.is_promised or (CPU in self.capacity and MEMORY in self.capacity)


class GroupId(NamedTuple):
    """Names a node group: the object that describes it, and which of that object's shapes it is."""

    source: Ref
    shape: str = ""

    def __str__(self) -> str:
        return f"{self.source}/{self.shape}" if self.shape else str(self.source)


@dataclass(frozen=True, slots=True)
class NodeGroup:
    """A group of like nodes that may be resized, with its size and limits."""

    ref: Ref
    size: int
    """How many nodes it has been asked for."""
    min_size: int
    max_size: int
    outline: Outline
    unneeded_seconds: float | None = None
    provision_seconds: float | None = None
    revision: tuple[str, ...] = ()
    """Changes when the group is to make other machines."""
    pause: str = ""
    """Why it cannot grow for now, if it cannot."""
    shape: str = ""
    """Of a NodePool. Each node of such a group is ordered singly, and only by moorage."""
    weight: int = 0
    """Groups of a higher weight are grown first."""
    charge: Mapping[str, int] = field(default_factory=dict)
    """What one node counts against the limits that the groups of one object share."""
    examples: tuple[Node, ...] = ()
    """Of a shape: healthy nodes, whoever ordered them, that show what the next will be like."""

    @property
    def id(self) -> GroupId:
        return GroupId(self.ref, self.shape)


def node_group(source: Scalable, infrastructure: Infrastructure | None = None) -> NodeGroup | None:
    """Read the node group that an object describes; `None` if it is not meant to be scaled.

    Raises `BadValue` for a malformed annotation.
    """
    annotations = source.metadata.annotations
    least = annotated(annotations, MIN_SIZE, whole_number) or 0
    most = annotated(annotations, MAX_SIZE, whole_number) or 0
    if most == 0 or source.metadata.deletion_timestamp is not None:
        return None
    if most < least:
        raise BadValue(f"{most} is below the minimum of {least}; raise it", MAX_SIZE)
    if source.spec.replicas is None:
        raise BadValue("it is not set, so there is no size to change; set it", "spec.replicas")
    return NodeGroup(
        source.ref,
        source.spec.replicas,
        least,
        most,
        outline_of(source, infrastructure),
        annotated(annotations, f"{OPTION}scaledownunneededtime", parse_duration),
        annotated(annotations, f"{OPTION}maxnodeprovisiontime", parse_duration),
        source.spec.template.spec.revision,
    )


def outline_of(source: Scalable, infrastructure: Infrastructure | None = None) -> Outline:
    """Read the capacity, labels and taints of a group's nodes.

    The annotations win over the Machines' template and what the infrastructure template reports.
    """
    reported = infrastructure.status if infrastructure else InfrastructureStatus()
    annotations = source.metadata.annotations
    resources = dict(_RESOURCES)
    if gpu_type := annotations.get(f"{CAPACITY}gpu-type", "").strip():
        resources["gpu-count"] = gpu_type
    capacity = dict(reported.capacity or {})
    for key, resource in resources.items():
        if (text := annotations.get(CAPACITY + key)) is not None:
            with in_field(CAPACITY + key):
                capacity[resource] = parse_amount(resource, text)
    platform = (reported.node_info.operating_system, reported.node_info.architecture)
    labels = {key: value for key, value in zip(PLATFORM, platform, strict=True) if value}
    labels |= source.spec.template.node_labels
    labels |= annotated(annotations, f"{CAPACITY}labels", _labels) or {}
    listed = annotated(annotations, f"{CAPACITY}taints", _taints) or ()
    taints = {(each.key, each.effect): each for each in source.spec.template.spec.taints + listed}
    return Outline(capacity, labels, tuple(taints.values()), _slices(annotations))


def _slices(annotations: Mapping[str, str]) -> tuple[ResourceSliceSpec, ...]:
    driver = annotations.get(f"{CAPACITY}dra-driver", "").strip()
    count = annotated(annotations, f"{CAPACITY}gpu-count", _device_count) if driver else 0
    return (gpu_slice(driver, count),) if count else ()


def gpu_slice(driver: str, count: int) -> ResourceSliceSpec:
    """Describe so many GPUs of a node to come. Only their type is known."""
    attributes = {"type": DeviceAttribute(string="gpu")}
    devices = tuple(SliceDevice(f"gpu-{index}", attributes) for index in range(count))
    pool = ResourcePool(SOME_NODE)
    return ResourceSliceSpec(driver=driver, pool=pool, node_name=SOME_NODE, devices=devices)


def _device_count(text: str) -> int:
    count = parse_amount("devices", text)
    if count > MOST_DEVICES_IN_SLICE:
        raise BadValue(f"a slice has at most {MOST_DEVICES_IN_SLICE} devices; lower it")
    return count


def annotated(annotations: Mapping[str, str], key: str, parse: Callable[[str], T]) -> T | None:
    with in_field(key):
        return parse(annotations[key]) if key in annotations else None


def whole_number(text: str) -> int:
    if not _WHOLE_NUMBER.fullmatch(text.strip()):
        raise BadValue(f"{shown(text)} is not a number of nodes; write a whole number such as 10")
    return int(text)


def _labels(text: str) -> dict[str, str]:
    labels = {}
    for item in _items(text):
        key, equals, value = item.partition("=")
        if not key or not equals:
            raise BadValue(f"{shown(item)} is not a label; write the list like pool=gpu,disk=ssd")
        labels[key.strip()] = value.strip()
    return labels


def _taints(text: str) -> tuple[Taint, ...]:
    taints = []
    for item in _items(text):
        parts = _TAINT.fullmatch(item)
        if parts is None:
            raise BadValue(f"{shown(item)} is not a taint; write it like accel=gpu:NoSchedule")
        fields: dict[str, Any] = parts.groupdict()
        taints.append(from_dict(Taint, fields))
    return tuple(taints)


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]
