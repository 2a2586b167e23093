"""Works out a pool's shapes from its Nodes and launched claims."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from moorage.kube.errors import BadValue
from moorage.kube.karpenter import INSTANCE_TYPE, NODE_POOL, NodeClaim, NodePool
from moorage.kube.node import Node
from moorage.kube.quantity import Amounts
from moorage.provisioning.providers.karpenter.shapes import (
    WrittenShape,
    capacity_of,
    marking_keys,
    shape_of,
    written_shapes,
)

_OF_THE_TYPE = (
    "kubernetes.io/arch",
    "kubernetes.io/os",
    "topology.kubernetes.io/region",
    "karpenter.k8s.aws/instance-",
    "karpenter.azure.com/sku-",
    "nvidia.com/gpu.product",
    "nvidia.com/gpu.count",
    "nvidia.com/gpu.memory",
)
"""Prefixes of the labels that all nodes of one type share. Any other may be one node's own."""


class Sighting(NamedTuple):
    """One machine, as its Node or its claim shows it."""

    labels: Mapping[str, str]
    allocatable: Mapping[str, int]
    capacity: Mapping[str, int]


def sightings(nodes: Iterable[Node], claims: Iterable[NodeClaim]) -> dict[str, list[Sighting]]:
    """Return by pool the Ready Nodes, and the launched claims that have no such Node."""
    ready = {node.metadata.name: node for node in nodes if node.is_ready and node.allocatable}
    found = []
    for claim in claims:
        offered: Mapping[str, int] = claim.status.allocatable or {}
        node = ready.pop(claim.status.node_name, None)
        labels, capacity = claim.node_labels, claim.status.capacity or offered
        if node is not None:
            # A Node is Ready before it reports the GPUs that its claim promises.
            labels |= node.metadata.labels
            offered = {**offered, **_nonzero(node.allocatable)}
            capacity = {**capacity, **_nonzero(capacity_of(node))}
        if offered:
            found.append(Sighting(labels, _nonzero(offered), _nonzero(capacity)))
    for node in ready.values():
        offered, capacity = _nonzero(node.allocatable), _nonzero(capacity_of(node))
        found.append(Sighting(node.metadata.labels, offered, capacity))
    by_pool: dict[str, list[Sighting]] = {}
    for each in found:
        if NODE_POOL in each.labels and INSTANCE_TYPE in each.labels:
            by_pool.setdefault(each.labels[NODE_POOL], []).append(each)
    return by_pool


def observed_shapes(pool: NodePool, seen: list[Sighting]) -> tuple[list[WrittenShape], list[str]]:
    """Return the listed shapes and then those newly seen, and what was left out and why."""
    notes = []
    try:
        shapes = written_shapes(pool)
    except BadValue as fault:
        shapes, notes = [], [f"its present shapes are dropped: {fault}"]
    keys = marking_keys(pool)
    alike: dict[tuple[str, ...], list[Sighting]] = {}
    for each in seen:
        if not any(_covers(shape, each, keys) for shape in shapes):
            alike.setdefault(tuple(each.labels.get(key, "") for key in keys), []).append(each)
    for _, machines in sorted(alike.items()):
        shape = _shape_of(machines, keys)
        try:
            shape_of(pool, shape)
        except BadValue as fault:
            notes.append(f"{shape.instance_type} is left out: {fault}")
        else:
            shapes.append(shape)
    return shapes, notes


def _covers(shape: WrittenShape, machine: Sighting, keys: tuple[str, ...]) -> bool:
    given = {**(shape.labels or {}), INSTANCE_TYPE: shape.instance_type}
    return all(machine.labels.get(key) == given[key] for key in keys if key in given)


def _shape_of(machines: list[Sighting], keys: tuple[str, ...]) -> WrittenShape:
    """Promise the least that any machine offered, and count the most against the limits."""
    first = machines[0].labels
    labels = {
        key: value
        for key, value in sorted(first.items())
        if key != INSTANCE_TYPE and (key in keys or key.startswith(_OF_THE_TYPE))
        if all(each.labels.get(key, value) == value for each in machines)
    }
    allocatable, capacity = Amounts(), Amounts()
    for each in machines:
        allocatable |= {k: min(n, allocatable.get(k, n)) for k, n in each.allocatable.items()}
        capacity |= {k: max(n, capacity.get(k, n)) for k, n in each.capacity.items()}
    larger = Amounts({k: n for k, n in capacity.items() if n > allocatable.get(k, 0)})
    return WrittenShape(first[INSTANCE_TYPE], allocatable, larger or None, labels or None)


def _nonzero(amounts: Mapping[str, int]) -> dict[str, int]:
    return {name: amount for name, amount in amounts.items() if amount}
